"""What the modules `migrate`, `drain` and `undrain` share."""

from ansible.module_utils.basic import AnsibleModule

from ansible_collections.vmplace.host.plugins.module_utils.command import (
    COMMAND_OPTIONS,
    POLICY_OPTIONS,
    Command,
)

SWITCH = {"type": "bool", "default": False}
HOST_OF_FLEET = {
    "host": {"type": "str", "required": True},
    "fleet": {"type": "path", "required": True},
    "partial": SWITCH,
}

_SWITCHES = (
    *("move_others", "allocate_hugepages", "auto_converge", "post_copy", "tls", "plaintext"),
    *("copy_storage", "shared_storage", "ignore_cpu", "peer_to_peer"),
)
_LIST = {"type": "list", "elements": "str", "default": []}
_OPTIONS = {
    "executable": COMMAND_OPTIONS["executable"],
    **POLICY_OPTIONS,
    **dict.fromkeys(_SWITCHES, SWITCH),
    **dict.fromkeys(("copy_disks", "overwrite_disks", "forget"), _LIST),
    "migrate_uri": {"type": "str"},
    "bandwidth": {"type": "int"},
    "timeout": {"type": "int"},
}


def run_module(name, subject, own_options):
    """Run the command `name` on the domain or host in the parameter `subject`, and exit."""
    options = {**_OPTIONS, **own_options}
    module = AnsibleModule(
        options, supports_check_mode=True, mutually_exclusive=[("policy", "policy_content")]
    )
    params, command = module.params, Command(module, name)
    command.file("policy")
    command.switches(*(key for key, option in options.items() if option is SWITCH))
    for key in ("to", "fleet", "migrate_uri", "bandwidth", "timeout"):
        command.option("--" + key.replace("_", "-"), params.get(key))
    command.option("--copy-disk", *params["copy_disks"])
    command.option("--overwrite-disk", *params["overwrite_disks"])
    command.option("--forget", ",".join(params["forget"]) or None)
    command.words += ["--dry-run" if module.check_mode else "--yes", "--", params[subject]]
    result = command.run(kept_on_failure=("moves", "made_way", "staying"))

    del result["error"]
    if module._diff and result["moves"]:
        before, after = (
            "".join(f"{move['vm']}: {move[end]}\n" for move in result["moves"])
            for end in ("from", "to")
        )
        result["diff"] = {"before": before, "after": after}
    module.exit_json(**result)
