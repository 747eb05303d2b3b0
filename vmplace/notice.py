"""A sentence for the user, together with the values that a program decides by."""

from typing import Any


class Notice(str):
    """A notice or a reason. It is its own text, and also has a `code` and `subjects`.

    The code names the kind of notice, such as "cannot-be-saved". The subjects are the VMs, hosts
    or devices that it is about. Decide by those two, as the wording may change in any release.
    It is a `str` because the public API and stored plans give notices as text.
    """

    code: str
    subjects: tuple[str, ...]

    def __new__(cls, code: str, text: str, *subjects: str) -> "Notice":
        notice = super().__new__(cls, text)
        notice.code, notice.subjects = code, subjects
        return notice

    def prefixed(self, prefix: str, *subjects: str) -> "Notice":
        """The same notice with a prefix, such as a host's name, and with these subjects first."""
        return Notice(self.code, prefix + self, *subjects, *self.subjects)

    def __getnewargs__(self) -> Any:
        return (self.code, str(self), *self.subjects)
