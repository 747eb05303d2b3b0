"""The largest inputs that vmplace accepts. docs/limits.md lists them for users."""

MAX_CPUS = 16384  # libvirt's own bound on the ids in a cpuset
MAX_NODES = 1024
MAX_VMS = 4096  # on one host
MAX_FLEET_VMS = 16384  # in one spec, for a fleet
MAX_HOSTS = 2048  # in a fleet
MAX_VCPUS = 4096  # in one VM
MAX_SIZE_KIB = 2**42  # 4 PiB
MAX_FILE_BYTES = 64 * 2**20  # XML, JSON and lscpu text
MAX_SPEC_BYTES = 2 * 2**20
MAX_NESTING = 32  # levels in a spec file
RESIZE_SECONDS = 30  # that `apply --live` waits, by default, for a guest to take its new size
