"""Real domains from public projects, placed anew and given back to libvirt."""

import functools

import pytest

from tests.domain.helpers import placed, read, reread, schema_errors, without_placement
from tests.support.hosts import make_host
from vmplace.domain.read import parse_domain
from vmplace.domain.write import to_text
from vmplace.errors import InputError
from vmplace.hypervisor.connection import connect, libvirt

# <memory> is corrected where cells overrode it; a vhost-user device gets its shared memory.
_SHARING = "| memoryBacking/access | memoryBacking/source"


@functools.cache
def _host(arch):
    arch = "x86_64" if arch in (None, "i686") else arch
    return make_host(
        nodes=2, l3=4, cores=8, threads=4 if arch == "ppc64" else 2, gib=256, arch=arch
    )


@pytest.fixture(scope="module")
def outcomes(corpus):
    """Each file's original, and its placed copy or the refusal."""
    found = {}
    for path in sorted(corpus.glob("domains/*.xml")):
        root = parse_domain(path.read_bytes(), path.name)
        try:
            found[path.name] = root, reread(placed(root, _host(read(root).arch)))
        except InputError as error:
            found[path.name] = root, error
    return found


@pytest.fixture(scope="module")
def pairs(outcomes):
    return {name: pair for name, pair in outcomes.items() if not isinstance(pair[1], InputError)}


def test_most_are_placed_and_the_rest_refused_for_a_true_reason(outcomes, pairs):
    assert len(pairs) >= 72
    for name in outcomes.keys() - pairs.keys():
        root, error = outcomes[name]
        assert root.xpath("cputune/cachetune"), f"{name}: {error}"


def test_each_is_pinned_with_its_size_and_all_else_unchanged(pairs):
    for name, (root, after) in pairs.items():
        old, new = read(root), read(after).placement
        also = "| memory | devices/memory/source/nodemask | self::*[vcpu = 1]/vcpu" + (
            _SHARING if old.vhostuser and not old.shared_memory else ""
        )
        assert without_placement(after, also) == without_placement(root, also), name
        assert new.memory_kib == old.placement.memory_kib, name
        assert len(new.dedicated_cpus) == len(old.placement.pins), name
        assert {c.page_kib for c in new.cells} == {c.page_kib for c in old.placement.cells}, name


def test_placing_each_again_changes_nothing(pairs):
    for name, (root, after) in pairs.items():
        assert to_text(placed(after, _host(read(root).arch))) == to_text(after), name


@pytest.mark.libvirt
def test_the_schema_accepts_each_that_it_accepted(pairs):
    for name, (root, after) in pairs.items():
        assert not schema_errors(after) or schema_errors(root), name


def _refusal(connection, root):
    try:
        guest = connection.raw.defineXML(to_text(root))
    except libvirt().libvirtError as error:
        return str(error)
    guest.undefine()
    return None


def _count_accepted(connection, pairs):
    accepted = [name for name, (root, _) in pairs.items() if not _refusal(connection, root)]
    refusals = {name: _refusal(connection, pairs[name][1]) for name in accepted}
    assert {name: why for name, why in refusals.items() if why} == {}
    return len(accepted)


@pytest.mark.libvirt
def test_the_test_driver_accepts_each(pairs):
    with connect("test:///default", readonly=False) as connection:
        assert _count_accepted(connection, pairs) == len(pairs)


@pytest.mark.libvirt
def test_the_qemu_driver_accepts_each_that_it_accepted(pairs, embed):
    assert _count_accepted(embed, pairs) >= 45
