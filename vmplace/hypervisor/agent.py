"""Running a shell script in a guest through the QEMU guest agent."""

import base64
import json
import time
from typing import Any

from vmplace.errors import MeasuringError
from vmplace.hypervisor.connection import Connection, failing
from vmplace.hypervisor.inventory import Guest

# With libvirt 9.0 and QEMU 7.2, a request of 130 KB is never answered.
MAX_INPUT_BYTES = 45 * 1024

_REPLY_SECONDS = 30  # Ctrl-C takes effect only once a call has returned
_PAUSE = 0.1  # between polls, each of which takes a little of the guest's CPU


def agent_shell(
    connection: Connection, guest: Guest, timeout: float, script: str, data: bytes
) -> tuple[int, bytes]:
    """The exit status and output of `sh -c script`, given `data` as its input."""
    hint = (
        "run qemu-guest-agent in it with guest-exec allowed; or pass "
        f"--ssh {guest.name}=USER@ADDRESS, or --twin"
    )

    def call(command: str, arguments: dict[str, object]) -> Any:
        request = json.dumps({"execute": command, "arguments": arguments})
        reply = libvirt_qemu.qemuAgentCommand(domain, request, _REPLY_SECONDS, 0)
        return json.loads(reply)["return"]

    start = {"path": "/bin/sh", "arg": ["-c", script], "capture-output": True}
    if data:
        start["input-data"] = base64.b64encode(data).decode()
    with failing(f'reach the guest agent of "{guest.name}"', hint):
        import libvirt_qemu

        domain = connection.raw.lookupByUUIDString(guest.uuid)
        deadline = time.monotonic() + timeout
        try:
            pid = int(call("guest-exec", start)["pid"])
            while not (status := call("guest-exec-status", {"pid": pid}))["exited"]:
                if time.monotonic() > deadline:
                    raise MeasuringError(
                        f'"{guest.name}" gave no answer in {timeout:g} s',
                        "look at its console, or raise --timeout",
                    ).about(guest.name)
                time.sleep(_PAUSE)
            return _outcome(status)
        except (KeyError, TypeError, ValueError) as error:
            raise MeasuringError(
                f'the guest agent of "{guest.name}" gave a malformed reply', hint
            ).about(guest.name) from error


def _outcome(status: dict[str, Any]) -> tuple[int, bytes]:
    code = status["exitcode"] if "exitcode" in status else 128 + status["signal"]
    streams = (base64.b64decode(status.get(key, "")) for key in ("out-data", "err-data"))
    return int(code), b"".join(streams)
