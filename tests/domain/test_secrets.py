import pytest

from tests.domain.helpers import adopted, build, domain, read, reread
from vmplace.domain.adopt import fingerprint
from vmplace.domain.read import parse_domain
from vmplace.domain.secrets import has_secrets, hide_secrets
from vmplace.domain.write import to_text
from vmplace.errors import InputError

VNC = "<graphics type='vnc' passwd='hunter2'/>"
COOKIE = (
    "<disk type='network'><source protocol='https' name='a'><host name='example.org'/>"
    "<cookies><cookie name='id'>hunter2</cookie></cookies></source><target dev='vda'/></disk>"
)


def qemu(*args, inner=""):
    inner += "".join(f"<q:arg value='{arg}'/>" for arg in args)
    namespace = "http://libvirt.org/schemas/domain/qemu/1.0"
    return f"<q:commandline xmlns:q='{namespace}'>{inner}</q:commandline>"


def metadata(inner):
    return f"<metadata><app xmlns='urn:app'>{inner}</app></metadata>"


@pytest.mark.parametrize(
    ("body", "devices"),
    [
        ("", VNC),
        ("", COOKIE),
        ("", f"<!-- {VNC} -->"),
        ("", "<disk type='network'><source query='sig=hunter2'/></disk>"),
        (qemu("-spice", "port=5900,password=hunter2"), ""),
        (qemu("-object", "secret,id=s0,data=hunter2"), ""),
        (qemu("-object", '{"qom-type":"secret","data":"hunter2"}'), ""),
        (qemu("-drive", "file=iscsi://user:hunter2@example.org/iqn/1"), ""),
        (qemu("-drive", "file=iscsi://user%hunter2@example.org/iqn/1"), ""),
        (qemu("-drive", "file=rbd:pool/image:id=admin:key=hunter2"), ""),
        (qemu("-fw_cfg", "name=opt/config,string=hunter2"), ""),
        (qemu("-smbios", "type=11,value=hunter2"), ""),
        (qemu("-device", "isa-applesmc,osk=hunter2"), ""),
        (qemu("--password", "hunter2"), ""),
        (qemu(inner="<q:env name='AWS_SECRET_ACCESS_KEY' value='hunter2'/>"), ""),
        (qemu(inner="<q:env name='DB_PASS' value='hunter2'/>"), ""),
        (qemu(inner="<q:env name='A' value='hunter2'/>"), ""),
        (qemu(inner="<!-- <q:env name='A' value='hunter2'/> -->"), ""),
        (qemu("-smbios", "type=1,serial=ds=nocloud;s=https://seed/hunter2/"), ""),
        ("<sysinfo><system><entry>ds=nocloud;s=http://a/hunter2</entry></system></sysinfo>", ""),
        ("<description>console login root / hunter2</description>", ""),
        (metadata("<userdata>hunter2</userdata>"), ""),
        (metadata("<bmc user='admin:hunter2'>admin:hunter2</bmc>"), ""),
        ("<sysinfo type='fwcfg'><entry name='opt/a'>hunter2</entry></sysinfo>", ""),
        ("<sysinfo type='smbios'><oemStrings><entry>hunter2</entry></oemStrings></sysinfo>", ""),
        ("<os><cmdline>quiet root_password=hunter2</cmdline></os>", ""),
        ("<description>Root password: hunter2</description>", ""),
        (metadata("<adminPassword>hunter2</adminPassword>"), ""),
        (metadata("<adminPass>hunter2</adminPass>"), ""),
        (metadata("<password><!-- old -->hunter2</password>"), ""),
        (metadata("<login token='hunter2'/>"), ""),
        (metadata("<item key='api_key'>hunter2</item>"), ""),
        (metadata("<credentials><a><b>hunter2</b></a></credentials>"), ""),
    ],
)
def test_secrets_are_hidden_in_a_copy(body, devices):
    root = domain(body, devices)
    assert has_secrets(root)
    assert "hunter2" not in to_text(reread(hide_secrets(root)))
    assert "hunter2" in to_text(root)
    assert read(hide_secrets(root)) == read(root)


def test_what_only_looks_like_a_secret_stays():
    root = domain(
        "<cpu mode='host-passthrough'/><description>GPU passthrough: yes</description>"
        + qemu("-cpu", "host,kvm=off"),
        "<disk><source file='/secret-disks/a.img'/><auth username='u'>"
        "<secret type='ceph' usage='pool'/></auth></disk>"
        "<graphics type='vnc' passwdValidTo='2030-01-01T00:00:00'/>",
    )
    assert not has_secrets(root)
    assert to_text(hide_secrets(root)) == to_text(root)


@pytest.mark.libvirt
def test_libvirt_refuses_a_hidden_copy(embed):
    root = domain(devices="<graphics type='spice' passwd='hunter2'/>", type="qemu")
    with pytest.raises(Exception, match="secrets hidden by vmplace"):
        embed.raw.defineXML(to_text(hide_secrets(root)))


def test_a_hidden_copy_is_not_adopted():
    with pytest.raises(InputError, match="secrets hidden"):
        adopted(hide_secrets(domain(devices=VNC)))


@pytest.mark.libvirt
def test_the_fingerprint_is_the_same_with_and_without_secrets(embed):
    guest = embed.raw.defineXML(to_text(domain(devices=VNC + COOKIE, type="qemu")))
    secure, public = (parse_domain(guest.XMLDesc(flags).encode(), "vm") for flags in (3, 2))
    assert has_secrets(secure)
    assert not has_secrets(public)
    assert fingerprint(secure) == fingerprint(public)


def test_the_fingerprint_covers_a_variable_that_is_hidden_only_in_print():
    one, other = (domain(qemu(inner=f"<q:env name='A' value='{value}'/>")) for value in "12")
    assert fingerprint(one) != fingerprint(other)


@pytest.mark.parametrize(
    ("entry", "mode"),
    [
        ("domain: vm.xml", 0o600),
        ("name: vm, vcpus: 2, base: vm.xml", 0o600),
        ("name: vm, vcpus: 2", 0o644),
    ],
)
def test_a_file_with_anothers_xml_is_private_whatever_it_holds(vmplace, tmp_path, entry, mode):
    (tmp_path / "vm.xml").write_text(to_text(domain("<title>hunter2</title>")))
    (tmp_path / "spec.yaml").write_text(f"vms: [{{{entry}}}]")
    (written := tmp_path / "out/vm.xml").parent.mkdir()
    for source in ((tmp_path / "spec.yaml", "--host", "epyc-7601"), (tmp_path / "out/plan.json",)):
        written.touch()
        written.chmod(0o644)
        vmplace("plan", *source, "--out-dir", written.parent)
        assert written.stat().st_mode & 0o777 == mode
        assert ("hunter2" in written.read_text()) == (mode == 0o600)


def test_the_fingerprint_ignores_formatting_but_not_content():
    one = fingerprint(domain(devices="<input type='tablet' bus='usb'/>"))
    assert one == fingerprint(domain(devices='\n <!-- x --><input bus="usb" type="tablet"/>'))
    assert one != fingerprint(domain(devices="<input type='mouse' bus='usb'/>"))


@pytest.mark.libvirt
def test_the_fingerprint_survives_libvirts_reordering_of_controllers(embed):
    first = embed.raw.defineXML(to_text(build(hypervisor="qemu")[0])).XMLDesc(3)
    second = embed.raw.defineXML(first).XMLDesc(3)
    assert len({fingerprint(parse_domain(xml.encode(), "vm")) for xml in (first, second)}) == 1
