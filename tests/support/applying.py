"""An apply that changes a running guest, and a connection that dies partway through it."""

from tests.hypervisor.guests import PASSWORD, SPEC
from tests.support.faults import around_libvirt, failure
from tests.support.said import run_command


def arguments(tmp_path, uri, start=True):
    """An apply that changes and repins the running `db`, and defines and starts `web`."""
    (tmp_path / "spec.yaml").write_text(SPEC)
    options = ["--hypervisor", "qemu", "--reserve-cores", "0", "--live", "--yes"]
    options += ["--start"] if start else []  # powering a guest off again takes a second or two
    return ["apply", str(tmp_path / "spec.yaml"), "-c", uri, *options]


def run(arguments):
    result = run_command(arguments)
    assert PASSWORD not in result.output
    return result


def lose_libvirt_after(change, command):
    """Run a command whose connection dies for good as this change takes effect."""
    lost = []

    def around(name, call):
        result = None if lost else call()
        if lost or name == change:
            lost.append(name)
            raise failure()
        return result

    with around_libvirt(around):
        result = run(command)
    assert result.exit_code == 4 and "vmplace rollback" in result.stderr
