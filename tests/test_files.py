import os

import pytest

from tests.support.said import Code, raising
from vmplace.errors import InputError, SystemFailureError
from vmplace.files import decode, read_bytes, write_files


def test_a_failure_changes_no_file(tmp_path):
    (tmp_path / "a").write_text("old")
    (tmp_path / "b").mkdir()
    with pytest.raises(SystemFailureError, match="b: Is a directory"):
        write_files({tmp_path / "a": "new", tmp_path / "b": "new"})
    assert (tmp_path / "a").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_a_link_stays_and_its_file_keeps_its_mode(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch(mode=0o600)
    link.symlink_to(file)
    write_files({link: "new"})
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_files({pipe: "text"})
    assert (os.read(reader, 99), pipe.is_fifo()) == (b"text", True)
    os.close(reader)


def test_a_private_file_is_closed_to_others_even_if_it_was_open(tmp_path):
    path = tmp_path / "secret"
    path.touch(mode=0o644)
    write_files({path: "password"}, private=[path])
    assert path.stat().st_mode & 0o777 == 0o600


def test_reading_stops_at_the_limit(tmp_path):
    (tmp_path / "big").write_bytes(bytes(2049))
    with raising(Code("past-limit", "2 KiB")):
        read_bytes(tmp_path / "big", 2048)


def test_text_is_utf8_with_or_without_a_mark():
    assert decode("\ufeffé".encode(), "file") == "é"
    with pytest.raises(InputError, match="not UTF-8"):
        decode("text".encode("utf-16"), "file")
