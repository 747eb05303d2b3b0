"""The parts of `vmplace host-config` that are installed on this host.

Each part is installed and removed by its own commands, from a kept copy of host-config's folder.
A record there has the parts as they were installed, so that a later plan can replace them.
"""

import json
import os
import shlex
import shutil
from pathlib import Path


class Installation:
    """What is on the host. Only `replace` changes it."""

    def __init__(self, module):
        self.module = module
        self.root = Path(os.environ.get("DESTDIR") or "/")  # as in host-config's own scripts
        self.folder = self.root / "var/lib/vmplace/host-config"
        self._record = self.folder / "installed.json"
        self._reboot_flag = self.root / "run/vmplace-reboot-required"  # a boot empties /run
        self.parts = self._read_record()

    @property
    def reboot_required(self):
        """Whether something was changed since the host booted that needs another boot."""
        return self._reboot_flag.exists()

    def read(self, path):
        """The text of a file of the host, or None if there is none."""
        file = self.root / path
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else None

    def differences(self, part, texts):
        """The part's files, and those that it no longer has, whose text is not as in `texts`."""
        hosts_own = self.parts.get(part["name"], {}).get("left_to_host", ())
        wanted = {path: texts[path] for path in part["files"] if path not in hosts_own}
        wanted.update(dict.fromkeys(self._leftovers(part)))
        return {path: text for path, text in wanted.items() if self.read(path) != text}

    def has_disabled_unit(self, part):
        """Whether one of the part's services would not run at the next boot."""
        units = [Path(path).name for path in part["files"] if path.endswith(".service")]
        return any(self._shell(f"systemctl is-enabled {shlex.quote(unit)}")[0] for unit in units)

    def has_run(self, part):
        """Whether these very commands of the part have been run to their end."""
        old = self.parts.get(part["name"])
        return bool(old and old["complete"] and old["install"] == part["install"])

    def replace(self, dropped, parts, texts, reboot):
        """Remove the parts named in `dropped`, and install `parts`, whose files are in `texts`."""
        for path, text in texts.items():
            self._write(self.folder / path, text)
        if reboot:  # first, so that a run that stops halfway does not lose it
            self._write(self._reboot_flag, "")
        for name in dropped:
            self._run(self.parts[name]["remove"])
            del self.parts[name]
            self._write_record()
        for part in parts:
            self._install(part, texts)
        if not self.parts:
            shutil.rmtree(self.folder)

    def _install(self, part, texts):
        old = self.parts.get(part["name"])
        entry = {**part, "complete": False}
        if old and not part["files"]:
            # grubby's part edits in place, and only the first removal restores the host's own.
            self._run(old["remove"])
            entry["remove"] = part["remove"] + old["remove"]
        leftovers = self._leftovers(part)
        if leftovers:
            self._run([shlex.join(["sh", "files.sh", "remove", *leftovers])])
        self.parts[part["name"]] = entry
        self._write_record()
        self._run(part["install"])
        # files.sh leaves out a mount unit for a place that the host mounts by itself.
        entry["left_to_host"] = [path for path in part["files"] if self.read(path) != texts[path]]
        entry["complete"] = True
        self._write_record()

    def _leftovers(self, part):
        old = self.parts.get(part["name"], {})
        kept = [*part["files"], *old.get("left_to_host", ())]
        return [path for path in old.get("files", ()) if path not in kept]

    def _shell(self, line, cwd=None):
        return self.module.run_command(["sh", "-c", line], cwd=cwd, expand_user_and_vars=False)

    def _run(self, lines):
        for line in lines:
            status, _, stderr = self._shell(line, str(self.folder))
            if status:
                self.module.fail_json(
                    msg=f"`{line}` failed: {stderr.strip()}",
                    hint="mend the cause and run again, which completes the change",
                    rc=status,
                    changed=True,
                )

    def _read_record(self):
        if not self._record.exists():
            return {}
        try:
            record = json.loads(self._record.read_bytes())
            return record["parts"]
        except (ValueError, KeyError, TypeError):
            self.module.fail_json(
                msg=f"{self._record} is damaged",
                hint="remove the parts as README.txt beside it says, and delete the folder",
            )

    def _write_record(self):
        self._write(self._record, json.dumps({"version": 1, "parts": self.parts}, indent=2))

    def _write(self, path, text):
        path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        staged = path.with_name(f".{path.name}.part")
        with staged.open("w", encoding="utf-8") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        staged.chmod(0o644)
        staged.replace(path)
