"""The errors that users see. Each has a cause, a hint and an exit status."""

from collections.abc import Iterable


class VmplaceError(Exception):
    """A failure with a cause (`message`) and a way forward (`hint`)."""

    exit_status = 4

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message


class InputError(VmplaceError):
    """Bad usage or input, or a request that vmplace refuses to carry out."""

    exit_status = 2


class DoesNotFitError(VmplaceError):
    """The VMs do not fit on the host."""

    exit_status = 3


class SystemFailureError(VmplaceError):
    """libvirt or the operating system failed."""

    exit_status = 4


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the choice nearest to `word`, or all of them when none is near."""
    import difflib  # here, as every command imports this module

    known = sorted(choices)
    nearest = difflib.get_close_matches(word.lower()[:100], known, n=1)
    return f'did you mean "{nearest[0]}"?' if nearest else f"use one of: {', '.join(known)}"
