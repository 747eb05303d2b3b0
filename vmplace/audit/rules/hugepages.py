"""Huge pages: the guests' needs against the pools, now and after the next boot."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from vmplace.audit import needs
from vmplace.audit.rule import Gap, Hit, Rule, each_vm
from vmplace.audit.scene import Scene
from vmplace.capacity.memory import Claim, Shortage, confining_nodes, is_hooked, shortages
from vmplace.host.bootargs import parse_bootargs
from vmplace.host.model import Pool
from vmplace.idset import IdSet
from vmplace.model.state import ExistingDomain
from vmplace.phrases import count_of, listed, named
from vmplace.startable.memory import lacks_page_size
from vmplace.units import format_size

_Pools = Mapping[int, Mapping[int, int]]  # pages, by size and then by node


@dataclass(frozen=True)
class _Moment:
    """Pools at one time, and the VMs that must then fit in them."""

    vms: list[ExistingDomain]
    pools: _Pools
    default_kib: int
    has: str  # words for the number of pages in the pool
    fix: str | None = None
    unknown: frozenset[int] = frozenset()  # page sizes whose pools cannot be told


def _claims(
    scene: Scene, vms: Iterable[ExistingDomain], default_kib: int
) -> dict[int, list[Claim]]:
    """Claims on pages, by size."""
    claims = defaultdict(list)
    for vm in vms:
        for demand in vm.placement.demands:
            if demand.huge and demand.memory_kib:
                size = demand.page_kib or default_kib
                nodes = confining_nodes(scene.host, demand) or scene.host.memory_nodes
                pages = -(-demand.memory_kib // size)
                claims[size].append(Claim(vm.name, nodes, pages, vm.dormant))
    return claims


def _by_size(counts: Iterable[tuple[int, int, int]]) -> _Pools:
    pools: dict[int, dict[int, int]] = defaultdict(dict)
    for size, node, count in counts:
        pools[size][node] = count
    return pools


def _now(scene: Scene) -> Iterator[_Moment | Gap]:
    pools = [(node.id, pool) for node in scene.host.nodes for pool in node.pools]
    vms = [vm for vm in scene.vms if vm.running or not is_hooked(scene.host, vm.placement)]
    default = scene.default_page_kib
    if hook := scene.system.pool_hook:
        yield Gap(f"{hook} may make the pages when a guest starts, so only running guests count")
        vms = [vm for vm in vms if vm.running]
    totals = _by_size((p.page_kib, n, p.total) for n, p in pools)
    yield _Moment(vms, totals, default, "the pool has")
    if scene.connected and all(pool.free is not None for _, pool in pools):
        # A running guest's pages are out of the free count already, like those of DPDK.
        free = _by_size((p.page_kib, n, p.free or 0) for n, p in pools)
        yield _Moment([vm for vm in vms if not vm.running], free, default, "the free pages number")


def _next_boot(scene: Scene) -> Iterator[_Moment | Gap]:
    """The pools from the kernel's arguments, as host-config's unit then changes them."""
    system, host = scene.system, scene.host
    if system.pool_hook or host.enforced:  # either makes the pages that the guests need
        return
    if system.pool_script:
        yield Gap(f"the next boot is not checked, as {system.pool_script} also sets the pools")
        return
    boot = parse_bootargs(system.next_cmdline or host.cmdline or "", host)
    lasting = (vm for vm in scene.vms if not vm.dormant and vm.persistent)
    vms = [vm for vm in lasting if not is_hooked(host, vm.stored.placement)]
    pools = _by_size((p.page_kib, p.node, p.count) for p in (*boot.pages, *system.own_pools))
    unknown: frozenset[int] = frozenset()
    if system.next_cmdline is None and not boot.pages:
        unknown = frozenset(_claims(scene, vms, boot.default_page_kib).keys() - pools.keys())
        if unknown or not pools:
            yield Gap("the next boot is not checked, as the boot loader's arguments cannot be read")
    fix = (
        "Run `vmplace host-config` for all of the host's VMs, and install its files again."
        if system.own_pools
        else "Make the pools last, with the arguments or the unit from `vmplace host-config`."
    )
    yield _Moment(
        vms, pools, boot.default_page_kib, "after the next boot the pool has", fix, unknown
    )


@Rule(
    "hugepage-node-shortfall",
    "error",
    cost="A guest fails to start, even if other nodes have pages to spare.",
    fix="Grow the pool on that node: `vmplace apply --domain NAME --allocate-hugepages` does it "
    "now, and `vmplace host-config` at each boot.",
    spares="A shortfall that arises only if a running guest's pages are counted twice; "
    "`preferred` and interleaved memory, while the host as a whole has the pages; pools "
    "that a libvirt hook or someone else's boot script makes; the next boot, on a host "
    "with the units of `vmplace enforce`.",
    needs=(needs.pools,),
)
def hugepage_node_shortfall(scene: Scene) -> Iterator[Hit | Gap]:
    """A node's pool of one page size is too small for the guests, now or after the next boot."""
    if not _claims(scene, scene.vms, scene.default_page_kib):
        return
    seen: set[tuple[int, IdSet, str]] = set()
    for moment in (*_now(scene), *_next_boot(scene)):
        if isinstance(moment, Gap):
            yield moment
            continue
        for size, claims in _claims(scene, moment.vms, moment.default_kib).items():
            if size in moment.unknown or lacks_page_size(scene.host, size):
                continue
            groups: dict[tuple[tuple[str, ...], bool], list[str]] = defaultdict(list)
            for short in shortages(claims, moment.pools.get(size, {})):
                keys = {(size, short.nodes, name) for name in short.domains}
                if not keys <= seen:
                    groups[short.domains, short.dormant].append(
                        _shortfall(scene, moment, size, short)
                    )
                seen |= keys
            for (domains, dormant), phrases in groups.items():
                yield Hit(domains, listed(phrases, "; "), dormant, moment.fix)


def _shortfall(scene: Scene, moment: _Moment, size: int, short: Shortage) -> str:
    anywhere = short.nodes == scene.host.memory_nodes and len(short.nodes) > 1
    where = "the host" if anywhere else named("node", short.nodes)
    pages = f"{count_of(short.need, 'page')} of {format_size(size)}"
    return f"{where} must supply {pages}, but {moment.has} {short.room}"


@Rule(
    "balloon-with-hugepages",
    "warning",
    cost="Inflating the balloon takes memory from the guest, and gives the host nothing back.",
    fix="Set <memballoon model='none'/>, and make <currentMemory> equal to <memory>.",
    spares="A balloon on ordinary pages.",
)
@each_vm
def balloon_with_hugepages(scene: Scene, vm: ExistingDomain) -> Iterator[str]:
    """A guest on huge pages has a balloon. libvirt adds one unless the XML says otherwise."""
    domain, kib = vm.domain, vm.placement.memory_kib
    if domain.balloon and vm.placement.on_huge_pages:
        held = kib - (domain.current_memory_kib or kib)
        holding = f", which holds back {format_size(held)}" if held else ""
        yield f"it is on huge pages and has a balloon{holding}"


@Rule(
    "hugepages-stranded",
    "info",
    cost="Neither the host nor a guest on ordinary pages can use that memory.",
    fix="Shrink the pool, or back a guest with it.",
    spares="Pages that a stopped domain will need; pages that another program is known to hold.",
    needs=(needs.pools,),
)
def hugepages_stranded(scene: Scene) -> Iterator[Hit]:
    """A pool has pages that no audited domain asks for."""
    now = _claims(scene, scene.vms, scene.default_page_kib)
    defined = _claims(scene, scene.as_defined().vms, scene.default_page_kib)
    pools = [(node.id, pool) for node in scene.host.nodes for pool in node.pools if pool.total]
    for size in sorted({pool.page_kib for _, pool in pools}):
        own = {node: pool for node, pool in pools if pool.page_kib == size}
        spare = _unclaimed(own, now.get(size, ())) & _unclaimed(own, defined.get(size, ()))
        if spare:
            pages = f"{count_of(spare.total(), 'page')} of {format_size(size)}"
            kib = format_size(spare.total() * size)
            yield Hit((), f"no domain asks for {pages} ({kib}) on {named('node', spare)}")


def _unclaimed(pools: Mapping[int, Pool], claims: Iterable[Claim]) -> Counter[int]:
    """The free pages of each node's pool that these claims leave."""
    spare = Counter({node: pool.total for node, pool in pools.items()})
    for claim in sorted(claims, key=lambda claim: len(claim.nodes)):
        need = claim.amount
        for node in sorted(claim.nodes.intersection(pools), key=lambda n: (pools[n].free or 0, n)):
            taken = min(need, spare[node])
            spare[node] -= taken
            need -= taken
    return spare & Counter({n: p.total if p.free is None else p.free for n, p in pools.items()})
