"""Plan where libvirt VMs go on a NUMA host.

The names here are the public API; every submodule is internal. They are imported on first use, so
that the command line does not pay for those it has no need of.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vmplace.api import (
        apply,
        audit_domains,
        domain_xml,
        drain,
        kernel_cmdline,
        load_spec,
        migrate,
        parse_spec,
        plan,
        probe,
        undrain,
    )
    from vmplace.audit.findings import Report as AuditReport
    from vmplace.errors import DoesNotFitError, InputError, SystemFailureError, VmplaceError
    from vmplace.host.model import Host
    from vmplace.model.plan import Plan
    from vmplace.model.request import Spec
    from vmplace.report.applyresult import ApplyResult
    from vmplace.report.migration import MigrationResult

__version__ = "0.3.0"

__all__ = [
    "ApplyResult",
    "AuditReport",
    "DoesNotFitError",
    "Host",
    "InputError",
    "MigrationResult",
    "Plan",
    "Spec",
    "SystemFailureError",
    "VmplaceError",
    "apply",
    "audit_domains",
    "domain_xml",
    "drain",
    "kernel_cmdline",
    "load_spec",
    "migrate",
    "parse_spec",
    "plan",
    "probe",
    "undrain",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "vmplace.errors" if name.endswith("Error") else "vmplace.api"
    return getattr(importlib.import_module(module), name)
