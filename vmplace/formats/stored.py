"""The keys of snapshots, plans, journals and other records, in the order in which they are written.

Released keys never change. To store a new field, give it a default and add its name here.
"""

from vmplace.formats.codec import Converted, Layout

_PAGES = Layout("node page_kib count")
HOST = Layout(
    "name cores nodes arch vendor model l3_kib huge_page_kib offline isolated devices",
    "cmdline kernel hypervisor libvirt_version unknown",
    "qemu_version security_driver cgroup_version max_vcpus mounted_page_kib libvirt_page_kib",
    "on_shutdown denies_realtime xen hooked tsc pool_shares",
    "l3_ids l3_way_kib cpu_features fences enforced runs_tuned",
    fences=Layout("domain cpus kind invalid closed"),
    tsc=Layout("frequency_hz scaling"),
    pool_shares=Layout("own kept", own=_PAGES, kept=_PAGES),
    hooked=_PAGES,
    xen=Layout(
        "free_kib dma_zone_kib dom0_kib dom0_balloons running cpupools other_hook",
        cpupools=Layout("name cpus domains takes takes_by_pins"),
    ),
    cores=Layout("cpus socket node l3 kind"),
    nodes=Layout("id memory_kib pools distances latency_ns", pools=Layout("page_kib total free")),
    devices=Layout(
        "address node pci_class interfaces iommu_group driver",
        "pci_id root_bus parent physical_function bars_kib speed_mbit host_use",
    ),
)
LEDGER = Layout("fenced altered refused", altered=Layout("before values"))

_PLACEMENT = Layout(
    "name pins cells guest_numa topology disabled emulator iothreads realtime_vcpus locked",
    "preallocated floating automatic shares cache_passthrough device_cells core_pins own_l3",
    "grows_vcpus grows_memory",
    cells=Layout(
        "vcpus memory_kib nodes mode page_kib distances devices",
        devices=Layout("memory_kib growth_kib nodes page_kib block_kib"),
    ),
    topology=Layout("sockets dies clusters cores threads"),
)
_REQUEST = Layout(
    "name count numbered per each vcpus memory_kib cpus page_kib memory_mode emulator iothreads",
    "realtime migratable constraints.max_nodes constraints.nodes constraints.near",
    "constraints.core_kind constraints.largest_l3 weight os preallocated",
    "devices.disks devices.networks devices.hostdevs base domain",
    "existing.current existing.fixed_cells existing.fixed_topology existing.fingerprint",
    "constraints.share_devices constraints.per_l3 constraints.memberships forget",
    "devices.disk_options devices.network_options devices.firmware devices.secure_boot devices.tpm",
    "keep_topology dedicated_iothreads iothread_near devices.disk_controllers",
    "autostart device_queries=devices.queries chosen_devices=devices.chosen",
    "hold existing.stated existing.current_memory_kib",
    "far_memory_kib existing.far_demands",
    "migratable_choice=migratable",
    "max_vcpus max_memory_kib",
    "shared_vcpus core_pins constraints.own_l3 devices.switched",
    # Earlier releases stored false where a spec left the key out, so that reads as the default.
    # `migratable_choice` has all three values, and wins.
    migratable=Converted(bool, lambda asked: asked or None, bool),
    unstored="max_sizes bare_first existing.file",
    device_queries=Layout("class=kind vendor device vf_of count"),
    disk_options=Layout("format cache io bus"),
    network_options=Layout("model mac queues"),
    current=_PLACEMENT,
    memberships=Layout("group others", group=Layout("rule level vms at_most prefer")),
)
_PLANNED_VM = Layout(
    "request policy placement reasons given_up kept makes_way",
    request=_REQUEST,
    placement=_PLACEMENT,
    given_up=Layout("text rules"),
)
_SET_ASIDE = Layout("name cpus pages isolate", unstored="cores near local_pages", pages=_PAGES)
_RESERVE = Layout(
    "cpus cores_per_node cores_per_socket memory_percent memory_kib total_memory_kib",
    "unused_cores per_vm_kib",
)
_POLICY = Layout("id replaces reserve set_aside enforce", reserve=_RESERVE, set_aside=_SET_ASIDE)
_SCORE = Layout("sockets nodes l3_groups")
PLAN = Layout(
    "host hypervisor vms host_cpus budgets pages score bound proven taken set_aside isolate",
    "max_cstate notices policy_record policy_changed held",
    "spec_id chosen_cpus ignore_stopped holding lifting stated",
    host=HOST,
    vms=_PLANNED_VM,
    budgets=Layout("node total_kib host_kib taken_kib planned_kib"),
    pages=_PAGES,
    score=_SCORE,
    bound=_SCORE,
    taken=_PLACEMENT,
    set_aside=_SET_ASIDE,
    policy_record=_POLICY,
    unstored="device_owners",
)

_PINS = Layout("vcpus emulator iothreads nodes")
_SIZE = Layout("vcpus device_kib other_kib pins")
_CHANGES = Layout(
    "pools definitions repins starts prunes autostarts holds policies units resizes",
    resizes=Layout(
        "name uuid run_id before after seconds taken online", before=_SIZE, after=_SIZE, taken=_SIZE
    ),
    units=Layout("domains"),
    pools=Layout("node page_kib before after granted"),
    definitions=Layout("name uuid before wanted stored"),
    repins=Layout("name uuid run_id before after", before=_PINS, after=_PINS),
    starts=Layout("name uuid run_id paused"),
    prunes=Layout("name uuid before autostart done"),
    autostarts=Layout("name uuid after"),
    holds=Layout("name uuid after"),
    policies=Layout("before after", before=_POLICY, after=_POLICY),
)
JOURNAL = Layout("time changes id", changes=_CHANGES)

IDENTITY = Layout("uuid hostname id")
LOCK = Layout("user machine pid time pid_space")
HOST_RECORD = Layout(
    "policies departed unfinished overtaken drained",
    policies=_POLICY,
    departed=Layout("uuid name to home"),
    unfinished=Layout("journal command by starting"),
)
DRAIN = Layout("domains", domains=Layout("uuid placement", placement=_PLACEMENT))

_ENDPOINT = Layout("name uri policy id", unstored="timeout")
MIGRATION = Layout(
    "name uuid time source destination options run_id paused autostart fingerprint arrived",
    source=_ENDPOINT,
    destination=_ENDPOINT,
    options=Layout(
        "auto_converge post_copy tls peer_to_peer migrate_uri bandwidth_mib timeout copy_storage",
        "shared_storage ignore_cpu allocate_hugepages",
        unstored="plaintext copy_disks overwrite_disks channel",
    ),
)
MARK = Layout("end by migration", migration=MIGRATION)
