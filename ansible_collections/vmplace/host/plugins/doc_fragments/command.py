"""The documentation of the options that modules share."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  uri:
    description:
      - The libvirt connection, as the managed host reaches it.
      - By default E(LIBVIRT_DEFAULT_URI), or else the system's daemon.
    type: str
  executable:
    description: The vmplace command on the managed host, as a name in E(PATH) or a path.
    type: path
    default: vmplace
requirements:
  - vmplace, on the managed host
"""

    POLICY = r"""
options:
  policy:
    description:
      - A file on the managed host with its C(reserve) and C(set_aside).
      - By default C(/etc/vmplace/host.yaml), or else what the domains record.
    type: path
  policy_content:
    description: The text of a policy, in place of O(policy).
    type: str
"""

    SPEC = r"""
options:
  spec:
    description:
      - A spec or a saved plan on the managed host.
      - Either this or O(spec_content) is required.
    type: path
  spec_content:
    description:
      - The text of a spec, as from the P(ansible.builtin.file#lookup) lookup.
      - Check mode then judges the controller's spec, and not an earlier copy of it.
    type: str
  chdir:
    description: The folder on the managed host where relative paths in O(spec_content) start.
    type: path
    default: /
  profiles:
    description: Profiles to start from, as bundled names or as files on the managed host.
    type: list
    elements: str
    default: []
  hypervisor:
    description: The domain type. By default, that of the connection.
    type: str
    choices: [kvm, qemu, xen]
"""
