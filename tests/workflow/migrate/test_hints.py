"""Following the first hint of each refusal ends in a domain that may move, and never in a circle.

The operator is simulated: each `remedy` changes a domain as the hint's commands would.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import pytest

import vmplace as api
from vmplace.domain.hold import set_hold
from vmplace.domain.read import parse_domain
from vmplace.domain.storage import stores
from vmplace.domain.write import to_text
from vmplace.errors import InputError
from vmplace.host.model import Pool
from vmplace.hypervisor.connection import connect
from vmplace.hypervisor.inventory import Guest
from vmplace.hypervisor.migration.facts import Departure, Held
from vmplace.hypervisor.migration.volumes import Sight
from vmplace.inventory.domains import from_guest
from vmplace.inventory.movable import movable_request
from vmplace.inventory.state import inventory_of
from vmplace.model.migration import MigrationOptions
from vmplace.workflow.migrate.checks import on_source

pytestmark = pytest.mark.libvirt

ALLOCATE = "virsh allocpages 2048 512 --cellno 0 --add"
PARTS = {
    "tsc": "<cpu mode='host-passthrough' migratable='off'>"
    "<feature policy='require' name='invtsc'/></cpu>",
    "pages": "<memoryBacking><hugepages><page size='2048' unit='KiB'/></hugepages></memoryBacking>",
}
DEVICES = {
    "tpm": "<tpm><backend type='emulator'/></tpm>",
    "disk": "<disk type='file'><source file='/images/vm'/><target dev='vda'/></disk>",
    "peer": "<shmem name='s' role='peer'><model type='ivshmem-plain'/></shmem>",
}
UNSAVABLE = frozenset(["tsc", "peer"])


class Case(NamedTuple):
    stored: frozenset  # what its definition has
    live: frozenset | None  # what it runs with
    saved: bool = False
    held: bool = False
    has_pool: bool = False


def xml_of(features, held=False):
    nvram = "<nvram>/nvram/vm.fd</nvram>" * ("nvram" in features)
    parts, devices = ("".join(t[f] for f in sorted(features & t.keys())) for t in (PARTS, DEVICES))
    root = parse_domain(
        f"""<domain type='kvm'><name>vm</name><memory unit='GiB'>1</memory><vcpu>1</vcpu>
        <numatune><memory nodeset='0'/></numatune><os><type arch='x86_64'>hvm</type>{nvram}</os>
        {parts}<devices>{devices}</devices></domain>""".encode(),
        "vm",
    )
    set_hold(root, held)
    return to_text(root).encode()


def guest_of(case):
    live = None if case.live is None else xml_of(case.live)
    running = live is not None
    return Guest(
        "vm", "1", xml_of(case.stored, case.held), live, running, False, True, case.saved, None
    )


def host_of(case):
    host = api.probe("epyc-7601")
    pool = Pool(2048, *[512 * case.has_pool] * 2)
    return replace(host, nodes=(replace(host.nodes[0], pools=(pool,)), *host.nodes[1:]))


def first_obstacle(case, connection, options):
    guest = guest_of(case)
    stored, live = (xml and parse_domain(xml, "vm") for xml in (guest.xml, guest.live_xml))
    disks = tuple(Held(s, Sight(s.name), guest.running, False) for s in stores(stored))
    departure = Departure(guest, live, stored, False, (), disks, connection, frozenset())
    return next(on_source(departure, host_of(case), options), None)


def followed(case, obstacle):
    """The domain once the operator has done as the hint says. Fails if that cannot be done."""
    if obstacle.remedy == "lift-hold":
        return case._replace(held=False)
    if obstacle.remedy == "shut-down":
        assert case.live is not None
        return case._replace(live=None)
    if obstacle.remedy == "cure":
        cured = case.stored - UNSAVABLE
        return case._replace(stored=cured, live=None if case.live is None else cured)
    if obstacle.remedy == "start":
        assert case.live is None
        assert (ALLOCATE in obstacle.hint) == ("pages" in case.stored and not case.has_pool)
        return case._replace(live=case.stored, saved=False, has_pool=True)
    assert obstacle.remedy == "restart" and case.live is not None
    return case._replace(live=case.stored)


def cases():
    names = ["nvram", *PARTS, *DEVICES]
    for count in range(4):
        for features in map(frozenset, itertools.combinations(names, count)):
            for held in (False, True):
                yield Case(features, None, held=held)
                yield Case(features, features, held=held, has_pool=True)
                yield Case(features - UNSAVABLE, features, held=held, has_pool=True)
                if not features & UNSAVABLE:
                    yield Case(features, None, saved=True, held=held)


@pytest.mark.parametrize("option", ["shared_storage", "copy_storage"])
def test_no_first_hint_leads_back_to_the_same_refusal(option):
    remedies = set()
    with connect("test:///default") as connection:
        for case in dict.fromkeys(cases()):
            options, seen = MigrationOptions(**{option: True}), []
            while obstacle := first_obstacle(case, connection, options):
                assert obstacle.reason not in [o.reason for o in seen if o.remedy != "cure"], case
                assert obstacle not in seen, case
                seen.append(obstacle)
                remedies.add(obstacle.remedy)
                if obstacle.remedy != "other":
                    case = followed(case, obstacle)
                else:  # a stopped domain's disk cannot be copied
                    assert "--shared-storage" in obstacle.hint
                    assert "in place of --copy-storage" in obstacle.hint
                    options = MigrationOptions(shared_storage=True)
    assert remedies >= {"lift-hold", "shut-down", "cure", "start", "restart"}


@pytest.mark.parametrize("has_pool", [False, True])
def test_a_plan_tells_how_to_resume_a_saved_guest_without_its_pool(has_pool):
    case = Case(frozenset(["pages"]), None, saved=True, has_pool=has_pool)
    with pytest.raises(InputError) as refusal:
        movable_request(inventory_of(host_of(case), [from_guest(guest_of(case))]), "vm")
    assert (ALLOCATE in refusal.value.hint) is not has_pool
