"""The errors that users see. Each has a cause, a hint, an exit status, a code and subjects.

The four public classes give the exit status. Their subclasses below say what kind of failure it
is, and a class's name is its code: `NotOnHostError` has the code "not-on-host". Codes are printed
in JSON, so a released class keeps its name.
"""

import re
from collections.abc import Iterable
from typing import TypeVar

from vmplace.notice import Notice

E = TypeVar("E", bound="VmplaceError")


class VmplaceError(Exception):
    """A failure with a cause (`message`) and a way forward (`hint`).

    Decide by the class or `code`, and by `subjects`, as the wording may change in any release.
    """

    exit_status = 4
    subjects: tuple[str, ...] = ()

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return self.message

    @property
    def code(self) -> str:
        """The kind of failure, such as "not-on-host"."""
        return "-".join(re.findall("[A-Z][a-z]*", type(self).__name__)[:-1]).lower()

    def about(self: E, *subjects: str) -> E:
        """This error, with the names of the VMs or hosts that it concerns added to `subjects`."""
        self.subjects += subjects
        return self

    def reworded(self: E, message: str, hint: str | None = None) -> E:
        """An error with the same code and subjects, and by default with the same hint."""
        return type(self)(message, hint or self.hint).about(*self.subjects)

    def as_notice(self, text: str | None = None) -> Notice:
        """A notice with the same code and subjects, for a failure that does not end the command."""
        return Notice(self.code, text or f"{self.message}; {self.hint}", *self.subjects)


class InputError(VmplaceError):
    """Bad usage or input, or a request that vmplace refuses to carry out."""

    exit_status = 2


class DoesNotFitError(VmplaceError):
    """The VMs do not fit on the host."""

    exit_status = 3


class SystemFailureError(VmplaceError):
    """libvirt or the operating system failed."""

    exit_status = 4


class UsageError(InputError):
    """The options or arguments do not go together, or a needed one is missing."""


class BadValueError(InputError):
    """A size, a list of ids, a name or another single value is not valid."""


class InvalidSpecError(InputError):
    """A spec, or another YAML file, has a wrong key or keys that do not go together."""


class MalformedError(InputError):
    """A file or a domain's XML is damaged or incomplete."""


class WrongFormatError(InputError):
    """A file is not of the kind that the command reads."""


class NewerVersionError(InputError):
    """A file needs a later release of vmplace."""


class UnreadableError(InputError):
    """An input file cannot be opened."""


class PastLimitError(InputError):
    """A count or a size is past a limit."""


class NotFoundError(InputError):
    """A name matches no VM, host, file, rule or command."""


class DuplicateError(InputError):
    """A name, an address or a UUID is used twice."""


class NotOnHostError(InputError):
    """The host lacks a CPU, a node, a page size or a device that is asked for."""


class BadReserveError(InputError):
    """The CPUs or pages that are reserved or set aside cannot be kept."""


class ContradictionError(InputError):
    """Two rules, or two records of the host's policy, contradict each other."""


class InUseError(InputError):
    """A device, a disk, an address, a core or memory is in use by another VM or by the host."""


class UnsupportedError(InputError):
    """The hypervisor, the machine type or the domain's other XML rules the request out."""


class CannotStartError(InputError):
    """libvirt would define the domain, but could not start it."""


class OnHoldError(InputError):
    """The domain is on hold."""


class NotOursError(InputError):
    """The domain belongs to another manager or another spec, or vmplace did not create it."""


class UnchangeableError(InputError):
    """The domain is in a state, or has settings, that vmplace cannot change."""


class StaleError(InputError):
    """A domain or a file has changed since the plan was made."""


class WrongHostError(InputError):
    """The host or the connection is not the one that the plan or the command needs."""


class WouldLoseDataError(InputError):
    """Going on would overwrite or endanger a file, a disk or a domain."""


class NotConfirmedError(InputError):
    """The user did not agree, or could not be asked."""


class NothingToUndoError(InputError):
    """There is no run left to undo."""


class CannotUndoError(InputError):
    """Undoing a run would conflict with what happened since."""


class CannotMigrateError(InputError):
    """Something about the guest or a host rules the migration out."""


class UnencryptedError(InputError):
    """A guest's memory would cross the network unencrypted."""


class UnprovenError(DoesNotFitError):
    """The search found no placement, but has not proven that none exists."""


class TooFewPagesError(DoesNotFitError):
    """The host's huge page pools are too small, or cannot grow far enough."""


class TooFewDevicesError(DoesNotFitError):
    """The host has too few free devices of the kinds that the VMs ask for."""


class DrainedError(DoesNotFitError):
    """The host is drained, and takes no VMs until `undrain`."""


class UnreachableError(SystemFailureError):
    """A host or a guest does not answer."""


class NoLibvirtError(SystemFailureError):
    """libvirt's Python module is missing, or its daemon does not run."""


class LibvirtFailedError(SystemFailureError):
    """libvirt refused a call, or the result is not what was asked for."""


class FileSystemError(SystemFailureError):
    """A file or a folder cannot be read or written."""


class MeasuringError(SystemFailureError):
    """The benchmark could not be built or run, or gave no usable answer."""


class DamagedRecordError(SystemFailureError):
    """A journal, or another record that vmplace keeps, cannot be read or written."""


class TimedOutError(SystemFailureError):
    """A lock, a shutdown or a migration took longer than allowed."""


class UnfinishedError(SystemFailureError):
    """A run or a migration stopped partway, and the next run has to finish or undo it."""


class OvertakenError(SystemFailureError):
    """Someone else changed a guest or a host while vmplace was working on it."""


class SignalledError(SystemFailureError):
    """A signal interrupted a change."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that names the choice nearest to `word`, or all of them when none is near."""
    import difflib  # here, as every command imports this module

    known = sorted(choices)
    nearest = difflib.get_close_matches(word.lower()[:100], known, n=1)
    return f'did you mean "{nearest[0]}"?' if nearest else f"use one of: {', '.join(known)}"
