"""What an existing domain takes from the host."""

import pytest

from vmplace.inventory.domains import from_file
from vmplace.units import GIB


@pytest.mark.parametrize(
    ("extra", "gib"),
    [
        ("", 8),
        ("<devices><memballoon model='none'/></devices>", 8),
        ("<numatune><memory nodeset='0'/></numatune>", 8),
        ("<memoryBacking><hugepages/></memoryBacking>", 8),
    ],
)
def test_a_ballooned_domain_counts_at_its_full_size(tmp_path, extra, gib):
    path = tmp_path / "old.xml"
    path.write_text(
        "<domain type='kvm'><name>old</name><memory unit='G'>8</memory><vcpu>2</vcpu>"
        f"<currentMemory unit='G'>2</currentMemory><os><type>hvm</type></os>{extra}</domain>"
    )
    assert [held.memory_kib for held in from_file(path).existing.placements] == [gib * GIB]
