"""Constraints and the host's policy in a domain's metadata."""

import pytest

from vmplace.domain.read import parse_domain, read_domain
from vmplace.domain.record import read_intent, write_intent
from vmplace.domain.secrets import has_secrets
from vmplace.domain.write import to_text
from vmplace.errors import InputError
from vmplace.model.constraints import Constraints, Group, Membership
from vmplace.model.policy import HostPolicy, PolicyRecord, next_record, remembered_policy
from vmplace.model.request import Reserve, SetAside


def domain(attributes="", inside=""):
    entry = f"<placement xmlns='urn:vmplace:domain' version='1' {attributes}>{inside}</placement>"
    text = f"<domain><name>a</name><memory>9</memory><metadata>{entry}</metadata></domain>"
    return parse_domain(text.encode(), "a.xml")


@pytest.mark.parametrize(
    ("attributes", "inside", "says"),
    [
        ("nodes='x'", "", "bad nodes"),
        ("max_nodes='0'", "", 'max_nodes="0"'),
        ("core_kind='big'", "", 'core_kind="big"'),
        ("", "<near/>", "no usable device"),
        ("", "<apart by='a&#10;b'><vm name='a'/></apart>", "no usable by"),
        ("", "<apart><vm name='a'/><vm name='a&#10;b'/></apart>", "no usable name"),
        ("", "<apart at_most='0'><vm name='a'/></apart>", 'at_most="0"'),
        ("", "<host/>", "damaged id"),
        ("", "<host id='00000001'><reserve memory_percent='100'/></host>", "memory_percent"),
        ("", "<host id='00000001'><set_aside name='x'><pages/></set_aside></host>", "<pages>"),
    ],
)
def test_a_damaged_record_is_named(attributes, inside, says):
    with pytest.raises(InputError, match=f"a.xml: .*{says}"):
        read_domain(domain(attributes, inside), "a.xml")


def test_names_stay_text_and_what_a_later_release_added_is_kept():
    root = domain("later='1'", "<later/>")
    group = Group("apart", "node", ("a", 'a"<&>', "secret-token"), at_most=2, prefer=True)
    constraints = Constraints(near=("<eth>",), memberships=(Membership(group, ("secret-token",)),))
    host = PolicyRecord("0000000a", (), Reserve(frozenset()), (SetAside("key", frozenset({1})),))
    write_intent(root, constraints, host)
    again = parse_domain(to_text(root).encode(), "a.xml")
    assert read_intent(again) == (constraints, host)
    assert not has_secrets(again)
    write_intent(again, Constraints(), None)
    assert to_text(again) == to_text(domain("later='1'", "<later/>"))


def test_a_record_replaces_every_one_on_the_host_however_long_the_history():
    records = {}
    for cores in range(50):
        records[f"vm{cores}"] = next_record(HostPolicy(Reserve(cores_per_node=cores)), records)
    policy = remembered_policy(records)
    assert (policy.reserve.cores_per_node, policy.conflicts) == (49, ())
    for cores in range(50):
        records = {"vm": next_record(HostPolicy(Reserve(cores_per_socket=cores)), records)}
    assert len(records["vm"].replaces) == 32
