import re
from collections import Counter

from lxml import html

from tests.support.hosts import make_host
from vmplace.host.load import load_host
from vmplace.report.hostlayout import OVERLAP, Occupancy
from vmplace.report.picture import host_picture
from vmplace.templating import render
from vmplace.units import GIB

SMALL = make_host(sockets=2, nodes=1, l3=1, cores=2, gib=8)


def parse(host, *held):
    return html.fromstring(f"<div>{host_picture(host, Occupancy(*held))}</div>")


def test_cpus_and_memory_have_their_owners_colour():
    picture = parse(SMALL, {0: "host", 1: "db", 5: "db", 2: "web"}, {0: {"db": 6 * GIB}})
    patch = {i.get("title"): i for i in picture.iter("i")}
    assert patch["CPU 1: db"].get("style") == patch["CPU 5: db"].get("style")
    assert patch["CPU 1: db"].get("style") != patch["CPU 2: web"].get("style")
    assert (
        patch["db: 6 GiB"].get("style") == f"{patch['CPU 1: db'].get('style')}flex-grow:{6 * GIB}"
    )
    assert patch["free: 2 GiB"].get("style") == f"flex-grow:{2 * GIB}"
    assert (patch["CPU 0: host"].get("class"), patch["CPU 3: free"].get("class")) == (
        "host",
        "free",
    )
    legend = [item.text_content() for item in picture.iter("li")]
    assert legend == ["host 1 CPU", "db 2 CPUs, 6 GiB", "web 1 CPU", "free"]


def test_names_stay_text():
    name = "\"'><script>alert(1)</script> 100%s &amp;"
    picture = parse(make_host(name=name), {1: name}, {0: {name: GIB}})
    assert picture.find(".//script") is None
    assert picture.findtext(".//figcaption/b") == name
    assert {f"CPU 1: {name}", f"{name}: 1 GiB"} <= {i.get("title") for i in picture.iter("i")}


def test_200_owners_of_2048_cpus_each_get_a_hue():
    host = make_host(sockets=8, nodes=4, l3=4, cores=8)
    owners = {cpu: f"vm{i // 5}" for i, core in enumerate(host.cores[:1000]) for cpu in core.cpus}
    cpus = parse(host, owners).xpath("//div[starts-with(@class, 'core ')]/i")
    assert sorted(int(cpu.text) for cpu in cpus) == list(range(2048))
    styles = {cpu.get("style") for cpu in cpus if cpu.get("class") == "vm"}
    assert len(styles) == 200
    assert all(60 < int(re.search(r"--hue:(\d+)", style)[1]) < 340 for style in styles)  # no red


def test_faults_are_marked():
    picture = parse(SMALL, {1: OVERLAP}, {}, None, {0: 9 * GIB, 1: 8 * GIB})
    assert picture.xpath("//*[@class='node overfull']/header/b/text()") == ["node 0"]
    assert "1 GiB" in picture.findtext(".//b[@class='error']")
    assert picture.xpath("//div/i[@class='fault']/text()") == ["1"]


def test_devices_are_at_their_nodes_with_their_owners(vmplace, tmp_path):
    on_host, old = ("--host", "xeon-8480-8gpu"), tmp_path / "old"
    outputs = {"old": ("--out-dir", old), "new": ("--existing", old, "--format", "html")}
    for name, output in outputs.items():
        spec = f"vms: [{{name: {name}, vcpus: 4, memory: 4GiB, hostdev: {{class: gpu}}}}]"
        (tmp_path / "spec.yaml").write_text(spec)
        page = vmplace("plan", tmp_path / "spec.yaml", *on_host, *output).stdout
    audited = vmplace("audit", old, *on_host, "--format", "html", status=None)
    host = load_host("xeon-8480-8gpu")
    for text, owners in (
        (page, {"old": 1, "new": 1, "free": 6}),
        (audited.stdout, {"old": 1, "free": 7}),
    ):
        gpus = html.fromstring(text).xpath("//ul[@class='devices']/li/i[starts-with(., 'GPU')]")
        assert Counter(gpu.tail for gpu in gpus) == owners
        for gpu in gpus:
            node = host.pci.at[f"0000:{gpu.text.split()[1]}"].node
            assert gpu.xpath("ancestor::section[@class='node']/header/b/text()") == [f"node {node}"]
        assert "`" not in text


def test_a_kind_of_vm_has_one_hue_across_a_fleet(vmplace, tmp_path):
    (tmp_path / "fleet.yaml").write_text(
        "hosts: [{name: a, host: epyc-7601}, {name: b, host: epyc-7601}]"
    )
    (tmp_path / "spec.yaml").write_text(
        "defaults: {vcpus: 4, memory: 4GiB}\n"
        "vms: [{name: app}, {name: db, count: 2}, {name: web, count: 2}]\n"
        "apart: [{vms: [db], by: host}, {vms: [web], by: host}]"
    )
    fleet = ("--fleet", tmp_path / "fleet.yaml")
    page = vmplace("plan", tmp_path / "spec.yaml", *fleet, "--format", "html").stdout
    keys = html.fromstring(page).xpath("//ul[@class='legend']/li/i[@class='vm']")
    hues = {key.tail.strip(): key.get("style").split(";")[0] for key in keys}
    assert hues["db1"] == hues["db2"] and hues["web1"] == hues["web2"]
    assert len(set(hues.values())) == 3


def test_the_page_loads_nothing():
    text = render("page.html.j2") + str(host_picture(SMALL, Occupancy()))
    assert not any(word in text for word in ("src=", "href=", "url(", "@import", "<script"))
