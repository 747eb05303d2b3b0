"""`--keep-topology`: other CPUs and nodes, and nothing else."""

import json

import pytest
from lxml import etree

from vmplace.idset import parse_ids

MAY_DIFFER = ("cputune", "numatune", "metadata")


def seen_by_the_guest(xml):
    root = etree.fromstring(xml, etree.XMLParser(remove_blank_text=True))
    etree.strip_elements(root, *MAY_DIFFER)
    return etree.tostring(root)


@pytest.fixture
def moved(vmplace, tmp_path):
    """Plan a VM on one host, then on another with its topology kept. Gives the planned VM."""

    def move(size, source, destination):
        before = vmplace("plan", "--vms", 1, *size.split(), "--host", source).stdout
        memfd = before.replace("</memoryBacking>", '<source type="memfd"/></memoryBacking>')
        (tmp_path / "vm.xml").write_text(memfd)
        again = ("plan", "--domain", tmp_path / "vm.xml", "--host", destination)
        after = vmplace(*again, "--keep-topology").stdout
        assert seen_by_the_guest(after) == seen_by_the_guest(memfd)
        assert seen_by_the_guest(vmplace(*again).stdout) != seen_by_the_guest(memfd)
        return json.loads(vmplace(*again, "--keep-topology", "--format", "json").stdout)["vms"][0]

    return move


def given_up(vm):
    return [concession["text"] for concession in vm["given_up"]]


def test_cells_stay_on_a_host_with_one_node(moved):
    vm = moved("--vcpus 24 --memory 16GiB", "epyc-7601", "ryzen-7950x3d")
    assert [cell["nodes"] for cell in vm["placement"]["cells"]] == ["0", "0"]
    assert "it has more cells than nodes" in given_up(vm)
    assert any("distance of 16 between cells 0 and 1, which is 10" in t for t in given_up(vm))


def test_a_cell_that_fits_no_node_spans_the_fewest(moved):
    vm = moved("--vcpus 24 --memory 16GiB", "ryzen-7950x3d", "epyc-7601")
    [cell] = vm["placement"]["cells"]
    assert len(parse_ids(cell["nodes"])) == 2
    assert len(set(vm["placement"]["pins"])) == 24
    assert "the guest is not told of its nodes" in given_up(vm)


def test_it_needs_a_domain_and_refuses_a_new_size(vmplace, tmp_path):
    host = ("--host", "epyc-7601")
    assert "--domain" in vmplace("plan", "--vms", 1, "--keep-topology", *host, status=2).stderr
    (tmp_path / "vm.xml").write_text(vmplace("plan", "--vms", 1, "--vcpus", 4, *host).stdout)
    (tmp_path / "spec.yaml").write_text("vms: [{domain: ./vm.xml, vcpus: 8}]")
    refused = vmplace("plan", tmp_path / "spec.yaml", "--keep-topology", *host, status=2)
    assert "its 4 vCPUs must stay" in refused.stderr
