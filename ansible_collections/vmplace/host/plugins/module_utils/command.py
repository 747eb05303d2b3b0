"""Running vmplace for a module, and reading its JSON."""

import json
import re
from pathlib import Path

COMMAND_OPTIONS = {
    "uri": {"type": "str"},
    "executable": {"type": "path", "default": "vmplace"},
}
POLICY_OPTIONS = {
    "policy": {"type": "path"},
    "policy_content": {"type": "str"},
}
SPEC_OPTIONS = {
    "spec": {"type": "path"},
    "spec_content": {"type": "str"},
    "chdir": {"type": "path", "default": "/"},
    "profiles": {"type": "list", "elements": "str", "default": []},
    "hypervisor": {"type": "str", "choices": ["kvm", "qemu", "xen"]},
}
SPEC_RULES = {
    "required_one_of": [("spec", "spec_content")],
    "mutually_exclusive": [("spec", "spec_content"), ("policy", "policy_content")],
}

_VERSION = 1  # of the JSON documents that these modules read
_STDIN = "/dev/stdin"


class Command:
    """One call of vmplace, built from a module's parameters."""

    def __init__(self, module, name):
        self.module = module
        self.words = [name, "--format=json"]
        self.stdin = None
        self.sources = {}  # the parameter behind each path that the user did not choose
        self.option("--connect", module.params.get("uri"))

    def option(self, flag, *values):
        """Give an option once for each value that is not None."""
        self.words += [f"{flag}={value}" for value in values if value is not None]

    def switches(self, *names):
        """Give the flag of each of these parameters that is true."""
        self.words += ["--" + name.replace("_", "-") for name in names if self.module.params[name]]

    def file(self, name):
        """Give --NAME for the path in the parameter NAME, or for the text in NAME_content."""
        path, parameter = self.module.params[name], f"{name}_content"
        if self.module.params[parameter] is not None:
            path = Path(self.module.tmpdir, parameter)
            path.write_text(self.module.params[parameter], encoding="utf-8")
            self.sources[str(path)] = parameter
        self.option(f"--{name}", path)

    def spec(self):
        """Give the spec, the policy and the other inputs of a plan."""
        params = self.module.params
        self.file("policy")
        self.option("--profile", *params["profiles"])
        self.option("--hypervisor", params["hypervisor"])
        if params["spec_content"] is None:
            self.words.append(str(Path(params["spec"]).absolute()))
            return
        # In a temporary file, relative paths would start in a folder that differs at each run.
        self.stdin = params["spec_content"] + "\n"
        self.sources[_STDIN] = "spec_content"
        self.words.append(_STDIN)

    def run(self, kept_on_failure=()):
        """The command's JSON document. If the command fails, so does the module.

        `kept_on_failure` names the keys of the document that the module then returns all the same.
        """
        module = self.module
        program = module.get_bin_path(module.params["executable"], opt_dirs=["/usr/local/bin"])
        if program is None:
            module.fail_json(
                msg=f"cannot find {module.params['executable']} on this host",
                hint="install vmplace there, or give its path as `executable`",
            )
        status, stdout, stderr = module.run_command(
            [program, *self.words],
            data=self.stdin,
            binary_data=True,
            cwd=module.params.get("chdir"),
            ignore_invalid_cwd=False,
            expand_user_and_vars=False,
        )
        for path, parameter in self.sources.items():
            stderr = stderr.replace(path, parameter)
        try:
            document = json.loads(stdout)
        except ValueError:
            document = {}
        if status not in (0, 1) or not document:  # 1 stands for findings, or for drift
            self._fail(status, stderr, document, kept_on_failure)
        if document.pop("version") > _VERSION:
            module.fail_json(
                msg="this host's vmplace prints a newer format than the collection reads",
                hint="install the collection that comes with that vmplace",
                changed=document.get("changed", False),
            )
        del document["format"]
        return document

    def _fail(self, status, stderr, document, kept):
        said = re.search(r"^error: (.*)\nhint: (.*)", stderr, re.M | re.S)
        if said:
            details = {"msg": said[1], "hint": said[2].strip()}
        else:
            details = {"msg": f"vmplace ended with status {status}", "stderr": stderr}
        error = document.get("error") or {}
        details.update({key: error[key] for key in ("code", "subjects") if key in error})
        details.update({key: document[key] for key in kept if key in document})
        self.module.fail_json(rc=status, changed=document.get("changed", False), **details)
