"""The documentation of the options that `migrate`, `drain` and `undrain` share."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  executable:
    description: The vmplace command, as a name in E(PATH) or a path.
    type: path
    default: vmplace
  policy:
    description: A file with the C(reserve) and C(set_aside) of each destination that names none.
    type: path
  policy_content:
    description: The text of a policy, in place of O(policy).
    type: str
  move_others:
    description: Repin the fewest dedicated VMs of a destination, live, to make room.
    type: bool
    default: false
  allocate_hugepages:
    description: Grow the destination's pools of huge pages if they are short.
    type: bool
    default: false
  auto_converge:
    description: Slow down a guest that changes memory faster than it can be sent.
    type: bool
    default: false
  post_copy:
    description:
      - After one pass over its memory, run the guest on the destination and fetch the rest.
      - The guest is lost if either host fails meanwhile.
    type: bool
    default: false
  tls:
    description: Encrypt by TLS only. By default, TLS is tried first and then a tunnel.
    type: bool
    default: false
  plaintext:
    description: Let memory and disks cross the network unencrypted.
    type: bool
    default: false
  copy_storage:
    description: Copy the image files that are not shared. The originals stay.
    type: bool
    default: false
  copy_disks:
    description: Disks to copy. A block device overwrites the destination's device.
    type: list
    elements: str
    default: []
  overwrite_disks:
    description: Files on the destination that a copy may replace.
    type: list
    elements: str
    default: []
  shared_storage:
    description: Vouch that both hosts reach the same disks, where nothing proves it.
    type: bool
    default: false
  ignore_cpu:
    description: Migrate a running guest even if the hosts' CPUs differ.
    type: bool
    default: false
  peer_to_peer:
    description: Let the source's daemon log in to the destination and migrate.
    type: bool
    default: false
  migrate_uri:
    description: Where memory is sent, such as C(tcp://{host}-fast), with the name in the fleet.
    type: str
  bandwidth:
    description: The most MiB to send in a second. By default there is no limit.
    type: int
  timeout:
    description: The seconds after which a migration is cancelled, or post-copy begins.
    type: int
  forget:
    description: Recorded constraints to lift, such as V(nodes) or V(apart).
    type: list
    elements: str
    default: []
attributes:
  check_mode:
    description: Passes C(--dry-run), which makes every check and changes nothing.
    support: full
  diff_mode:
    description: Shows each domain's host before and after.
    support: full
notes:
  - Delegate the task to a machine that can reach every host, such as the controller.
  - The paths of the fleet and the policy are those of that machine.
requirements:
  - vmplace, on the machine that runs the task
"""

    HOST = r"""
options:
  host:
    description: The host's name in the fleet file.
    type: str
    required: true
  fleet:
    description: The fleet file.
    type: path
    required: true
  partial:
    description: If there is no room for all, move those that fit. The task still fails.
    type: bool
    default: false
"""
