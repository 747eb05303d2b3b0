"""Where memory comes from: hugetlbfs for huge pages, and memfd only where it works."""

from dataclasses import replace

import pytest

from tests.domain.helpers import HOST, adopted, build, cells, domain, placed, plan_of, read
from tests.support.said import Code, Said, raising
from vmplace.domain.notices import domain_notices
from vmplace.domain.source import source_of
from vmplace.domain.write import to_text
from vmplace.startable.checks import check_startable
from vmplace.units import GIB, MIB

APPARMOR = replace(HOST, security_driver="apparmor")
OPEN = replace(HOST, security_driver="none")
PAGES = "<hugepages><page size='2048'/></hugepages>"
MEMFD = "<source type='memfd'/>"
SHARED = "<access mode='shared'/>"
VHOST = "<interface type='vhostuser'><source type='unix' path='/s' mode='server'/></interface>"


def backed(backing, body="", **parts):
    return domain(f"<memoryBacking>{backing}</memoryBacking>{body}", **parts)


def first_release(created="", backing=PAGES + MEMFD):
    entry = f"<v:placement xmlns:v='urn:vmplace:domain' version='1' policy='dedicated' {created}/>"
    return backed(backing, f"<metadata>{entry}</metadata>")


def notices(root, host, **fields):
    plan = plan_of(adopted(root, **fields), host=host)
    return Said.of(domain_notices(root, plan.vms[0], plan))


def settled(root, host, **fields):
    once = placed(root, host, **fields)
    assert to_text(placed(once, host, **fields)) == to_text(once)
    return once


@pytest.mark.parametrize("host", [HOST, APPARMOR, OPEN])
@pytest.mark.parametrize("page_kib", [2 * MIB, GIB])
def test_a_new_domain_names_no_source(host, page_kib):
    root, placement = build(host, page_kib=page_kib)
    assert placement.on_huge_pages
    assert source_of(root) is None


@pytest.mark.parametrize("host", [HOST, APPARMOR, OPEN])
@pytest.mark.parametrize("created", ["", "created='yes'"])
def test_the_first_releases_memfd_goes_with_a_notice(host, created):
    after = settled(first_release(created), host)
    assert (source_of(after), read(after).placement.cells[0].page_kib) == (None, 2 * MIB)
    assert "from hugetlbfs" in notices(first_release(created), host)


def test_a_memfd_that_works_stays_until_there_is_a_mount():
    waiting = settled(first_release(), replace(OPEN, libvirt_page_kib=(GIB,)))
    assert source_of(waiting) == "memfd"
    assert source_of(placed(waiting, replace(OPEN, libvirt_page_kib=(2 * MIB,)))) is None
    assert source_of(placed(waiting, replace(APPARMOR, libvirt_page_kib=()))) is None


def test_a_users_memfd_stays_unless_apparmor_denies_it():
    own = backed(PAGES + MEMFD)
    assert source_of(settled(own, OPEN)) == source_of(settled(own, HOST)) == "memfd"
    assert not {n.code for n in notices(own, OPEN).notices} & {"keeps-memfd", "loses-memfd"}
    assert Code("keeps-memfd") in notices(own, HOST)
    assert source_of(settled(own, APPARMOR)) is None
    assert "AppArmor denies" in notices(own, APPARMOR)
    exempt = backed(PAGES + MEMFD, "<seclabel type='none' model='apparmor'/>")
    assert source_of(settled(exempt, APPARMOR)) == "memfd"


def test_a_bases_memfd_is_the_users():
    root, _ = build(OPEN, base_xml=backed(MEMFD), page_kib=2 * MIB)
    assert source_of(root) == source_of(placed(root, OPEN)) == "memfd"


def test_a_file_source_stays_and_an_anonymous_one_goes_with_a_notice():
    assert source_of(settled(backed("<source type='file'/>"), APPARMOR, page_kib=GIB)) == "file"
    anonymous = backed("<source type='anonymous'/>")
    assert source_of(settled(anonymous, HOST)) == "anonymous"
    assert "loses <source" in notices(anonymous, HOST, page_kib=GIB)


def test_shared_memory_is_memfd_on_ordinary_pages_and_hugetlbfs_on_huge_ones():
    ordinary = settled(domain(devices=VHOST), APPARMOR)
    huge = settled(ordinary, APPARMOR, page_kib=GIB)
    again = settled(huge, APPARMOR, page_kib=0)
    assert [source_of(root) for root in (ordinary, huge, again)] == ["memfd", None, "memfd"]
    assert all(read(root).shared_memory for root in (ordinary, huge, again))


def test_shared_cells_with_and_without_huge_pages_avoid_memfd():
    pages = "<hugepages><page size='2048' nodeset='1'/></hugepages>"
    mixed = backed(pages, cells("0-1", "2-3"), devices=VHOST)
    assert source_of(settled(mixed, APPARMOR)) is None
    assert "memory_backing_dir" in notices(mixed, APPARMOR)


@pytest.mark.parametrize(
    ("mounted", "known", "hint"),
    [
        ((GIB,), None, "mount -t hugetlbfs -o pagesize=2M"),
        (None, (), "host-config"),
        ((2 * MIB,), (GIB,), "looks only when it starts"),
    ],
)
def test_a_size_without_a_mount_is_refused_with_what_to_do(mounted, known, hint):
    host = replace(HOST, mounted_page_kib=mounted, libvirt_page_kib=known)
    with raising(Code("cannot-start", "2 MiB")) as error:
        check_startable(host, [read(backed(PAGES))])
    assert hint in error.value.hint
    assert check_startable(host, [read(backed(PAGES + MEMFD)), read(domain())]) == []


@pytest.mark.parametrize(("mounted", "known"), [(None, None), ((), (2 * MIB,)), ((2 * MIB,), None)])
def test_a_mount_that_is_there_or_may_be_is_no_obstacle(mounted, known):
    host = replace(HOST, mounted_page_kib=mounted, libvirt_page_kib=known)
    assert check_startable(host, [read(backed(PAGES)), read(backed("<hugepages/>"))]) == []
