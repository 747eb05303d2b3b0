---
argument_specs:
  main:
    short_description: Prepare a host for a vmplace spec
    description:
      - Installs the units of C(vmplace enforce), with M(vmplace.host.enforce).
      - Installs the boot arguments, huge page pools and settings that a spec needs, with M(vmplace.host.config).
      - Afterwards, the variable C(prepare_reboot_required) says whether a reboot is still due.
    options:
      prepare_spec:
        description: A spec or a saved plan on the managed host. Either this or O(prepare_spec_content) is required.
        type: path
      prepare_spec_content:
        description: The text of a spec.
        type: str
      prepare_policy:
        description: A policy on the managed host.
        type: path
      prepare_policy_content:
        description: The text of a policy.
        type: str
      prepare_profiles:
        description: Profiles to start from.
        type: list
        elements: str
      prepare_parts:
        description: The parts to install, as for M(vmplace.host.config).
        type: list
        elements: str
      prepare_replace_tuning:
        description: Drop the host's own huge pages and CPU isolation, instead of adding to them.
        type: bool
      prepare_enforce:
        description: Install the units that fence dedicated cores and make the pools at every boot.
        type: bool
        default: true
      prepare_reboot:
        description: Reboot the host if that is due. Its running guests go down with it.
        type: bool
        default: false
      prepare_reboot_timeout:
        description: The seconds that the host may take to come back.
        type: int
        default: 1800
