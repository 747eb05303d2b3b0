import pytest

from vmplace.phrases import listed, name_list


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ("db web1 web2 web3 web9", "db, web[1-3,9]"),
        ("a1 a4 a7 a10 a13", "a[1,4,...,13]"),
        ("a1 a4 a7 a11 a13", "a[1,4,7,11,13]"),
        ("d0 d1 d2 d3", "d[0-3]"),
        ("d0 d00 d1", "d0, d1, d00"),
        ("a a1 a2", "a, a1, a2"),
        ("vm01 vm02 vm03 99999", "vm01, vm02, vm03, 99999"),
    ],
)
def test_name_list(names, folded):
    assert name_list(names.split()) == folded


def test_a_long_list_is_cut_with_a_count():
    assert listed(list("abc")) == "a, b, c"
    assert listed(list("abcde"), "; ") == "a; b; c; and 2 more (see --full)"
