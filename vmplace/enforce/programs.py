"""Running systemctl and mount."""

from vmplace.errors import SystemFailureError


def run_program(*command: str, check: bool = True) -> str:
    """What a program prints. With `check`, a status other than 0 is an error."""
    import subprocess  # slow to import, and most runs need no program

    hint = "the system's log may say more: journalctl -e"
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise SystemFailureError(f"cannot run {command[0]}: {error.strerror}", hint) from error
    if check and done.returncode:
        raise SystemFailureError(f"`{' '.join(command)}` failed: {done.stderr.strip()}", hint)
    return done.stdout.strip()
