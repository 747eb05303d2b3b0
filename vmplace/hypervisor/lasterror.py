"""Keep the code and the message of each libvirt error until Python has raised it.

libvirt holds one last error for each thread, and every call clears it. Python's bindings read it
only while they build their exception. If the garbage collector frees a domain or a connection at
that moment, the exception has no code, and "no such domain" would look like a failure of libvirt.
"""

import threading
from typing import Any


def keep_errors(module: Any) -> None:
    """Make the `libvirt` module raise complete errors, and print none to standard error."""
    thread, initialise = threading.local(), module.libvirtError.__init__

    def remember(_context: object, error: tuple[Any, ...]) -> None:
        thread.error = error

    def complete(self: Any, *args: object, **kwargs: object) -> None:
        reported = vars(thread).pop("error", None)
        initialise(self, *args, **kwargs)
        if reported and not self.get_error_code():
            self.err = reported
            self.args = (self.get_error_message(),)

    module.registerErrorHandler(remember, None)
    module.libvirtError.__init__ = complete
