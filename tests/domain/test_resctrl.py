"""Reserved cache and bandwidth follow their vCPUs, by the kernel's cache ids."""

from dataclasses import replace

import pytest

from tests.domain.helpers import domain, placed, read, schema_errors
from tests.host.dumps import CPU, sysfs_files, write_folder
from tests.support.hosts import make_host
from tests.support.said import Code, raising
from vmplace.domain.write import to_text
from vmplace.host.load import load_host
from vmplace.host.snapshot import dump_snapshot, read_snapshot

# Two nodes of two L3 groups, whose ids skip as those of an EPYC with idle dies do.
IDS = {0: 0, 1: 2, 2: 8, 3: 10}
HOST = make_host(nodes=1, l3_ids=IDS)


def reserving(*caches, vcpus=4, level=3, more=""):
    entries = "".join(
        f"<cache id='{number}' level='{level}' type='{kind}' size='{mib}' unit='MiB'/>"
        for number, kind, mib in caches
    )
    tune = f"<cputune><cachetune vcpus='0-{vcpus - 1}'>{entries}</cachetune>{more}</cputune>"
    return domain(tune, vcpu=f"<vcpu>{vcpus}</vcpu>")


def reserved(root):
    return sorted((s.cache_id, s.size_kib // 1024) for s in read(root).settings.cache_shares)


def caches_of(root):
    return {IDS[core.l3] for core in HOST.cores_of(read(root).placement.cpus)}


def test_cache_and_bandwidth_go_to_the_new_cache():
    more = "<memorytune vcpus='0-3'><node id='0' bandwidth='40'/></memorytune>"
    after = placed(reserving((0, "code", 4), (0, "data", 8), more=more), HOST, nodes={1})
    (cache,) = caches_of(after)
    assert cache in (8, 10) and reserved(after) == [(cache, 0), (cache, 4), (cache, 8)]
    assert to_text(placed(after, HOST)) == to_text(after)


def test_each_further_cache_gets_the_same_share():
    after = placed(reserving((0, "both", 4), vcpus=12), HOST, nodes={1})
    assert reserved(after) == [(8, 4), (10, 4)]


def test_unlike_shares_keep_their_order():
    after = placed(reserving((0, "both", 4), (2, "both", 6), vcpus=12), HOST, nodes={1})
    assert reserved(after) == [(8, 4), (10, 6)]


def test_a_cache_that_is_given_up_is_no_longer_reserved():
    after = placed(reserving((0, "both", 4), (2, "both", 4)), HOST, nodes={1})
    assert reserved(after) == [(*caches_of(after), 4)]


def test_they_follow_a_migration_too():
    after = placed(reserving((0, "both", 4)), HOST, nodes={1}, keep_topology=True)
    assert {cache for cache, _ in reserved(after)} == caches_of(after)


@pytest.mark.libvirt
def test_the_schema_accepts_the_result():
    assert not schema_errors(placed(reserving((0, "both", 4), vcpus=12), HOST, nodes={1}))


def test_a_share_that_the_new_cache_cannot_give_is_refused():
    host = replace(HOST, l3_kib={**HOST.l3_kib, 2: 4096, 3: 4096})
    with raising(Code("cannot-start", "cache-reservation-invalid")):
        placed(reserving((0, "both", 4)), host, nodes={1})


@pytest.mark.parametrize(("host", "level"), [(replace(HOST, l3_ids={}), 3), (HOST, 2)])
def test_a_move_is_refused_where_the_ids_are_unknown(host, level):
    with raising(Code("unsupported", "vm", "cachetune")):
        placed(reserving((0, "both", 4), level=level), host)


def test_a_cache_that_spans_a_socket_has_the_sockets_id():
    assert make_host(nodes=1, l3=1).cache_ids == {0: 0, 1: 1}


def test_the_ids_come_from_sysfs_and_stay_in_a_snapshot(tmp_path):
    ids = {f"{CPU}/cpu{cpu}/cache/index3/id": IDS[core.l3] for cpu, core in HOST.core_of.items()}
    host = load_host(str(write_folder(tmp_path, sysfs_files(HOST) | ids)))
    assert read_snapshot(dump_snapshot(host).encode(), "host.json").cache_ids == IDS


@pytest.mark.parametrize(("summary", "ids"), [("L3: 128 MiB (4 instances)\n", IDS), ("", {})])
def test_only_a_recent_lscpu_shows_the_kernels_ids(tmp_path, summary, ids):
    rows = (f"{n} {c.node} {c.socket} {c.cpus[0]} {IDS[c.l3]}\n" for n, c in HOST.core_of.items())
    (tmp_path / "host.txt").write_text(f"{summary}CPU NODE SOCKET CORE L3\n{''.join(rows)}")
    assert load_host(str(tmp_path / "host.txt")).cache_ids == ids
