import gzip
import io
import tarfile

import pytest

from tests.host.dumps import CPU, Link, sysfs_files, tar_bytes
from tests.support.hosts import make_host
from tests.support.said import Code, raising
from vmplace.errors import InputError
from vmplace.host import archive
from vmplace.host.detect import open_dump, read_data
from vmplace.host.load import load_host

HOST = make_host(sockets=2, nodes=1, l3=1, cores=2)
FILES = sysfs_files(HOST)


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
@pytest.mark.parametrize("prefix", ["", "./", "/", "sosreport-kvm1/", "tmp/a/b/"])
def test_compressions_and_leading_folders(tmp_path, compression, prefix):
    path = tmp_path / "no-extension"
    path.write_bytes(tar_bytes(FILES, prefix, compression))
    assert load_host(str(path)).cores == HOST.cores
    assert list(tmp_path.iterdir()) == [path]


def test_links_stay_inside_the_archive(tmp_path):
    (tmp_path / "outside").write_text("isolcpus=1")
    for target in (tmp_path / "outside", f"../../../../..{tmp_path}/outside", "cmdline"):
        data = tar_bytes(FILES | {"proc/cmdline": Link(target)}, "report/")
        assert read_data(data, "x").cmdline is None


def test_an_absolute_link_starts_at_the_copied_root():
    files = FILES | {"proc/version": "quiet", "proc/cmdline": Link("/proc/version")}
    assert read_data(tar_bytes(files, "report/"), "x").cmdline == "quiet"


def test_hard_links():
    buffer = io.BytesIO(tar_bytes(FILES | {"proc/version": "3"}))
    with tarfile.open(fileobj=buffer, mode="a") as tar:
        link = tarfile.TarInfo(f"{CPU}/isolated")
        link.type, link.linkname = tarfile.LNKTYPE, "proc/version"
        tar.addfile(link)
    assert read_data(buffer.getvalue(), "x").isolated == {3}


def test_other_files_are_kept_only_on_request(tmp_path):
    path = tmp_path / "dump.tar"
    path.write_bytes(tar_bytes(FILES | {"etc/default/grub": "x"}, "report/"))
    assert open_dump(path).text("etc/default/grub") is None
    assert open_dump(path, ["etc/default/grub$"]).text("etc/default/grub") == "x"


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_a_cut_archive_is_never_read_as_a_smaller_host(compression):
    data = tar_bytes(FILES, compression=compression)
    end = len(data.rstrip(b"\0")) if not compression else len(data) - 4
    for size in range(512, end, 1024 if not compression else 61):
        with pytest.raises(InputError, match="not a complete tar archive"):
            read_data(data[:size], "x")


def test_a_damaged_header_is_not_the_end():
    data = bytearray(tar_bytes(FILES))
    data[20 * 1024] ^= 1
    with pytest.raises(InputError, match="header is damaged"):
        read_data(bytes(data), "x")


def test_one_compressed_file_is_not_an_archive():
    with pytest.raises(InputError) as raised:
        read_data(gzip.compress(b"<capabilities/>"), "x")
    assert "decompress it" in raised.value.hint


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("var/log/messages", tarfile.REGTYPE, "8 GiB unpacked"),
        ("proc/cpuinfo", tarfile.REGTYPE, Code("past-limit", "32 MiB")),
        ("long-name", tarfile.GNUTYPE_LONGNAME, Code("past-limit", "32 MiB")),
    ],
)
def test_a_huge_member_is_refused_from_its_header(name, kind, message):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, 2**40
    with raising(message):
        read_data(member.tobuf(tarfile.GNU_FORMAT), "x")


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_KEPT_BYTES", "MAX_DEPTH"])
def test_limits(monkeypatch, limit):
    monkeypatch.setattr(archive, limit, 5)
    with raising(Code("past-limit")):
        read_data(tar_bytes(FILES), "x")
