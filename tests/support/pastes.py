"""What lscpu and numactl print for a small host."""

PLAIN = """\
Architecture:    x86_64
Vendor ID:       AuthenticAMD
  Model name:    AMD EPYC 7251
"""


TABLE = """\
CPU NODE SOCKET CORE L1d:L1i:L2:L3 ONLINE
  0    0      0    0 0:0:0:0          yes
  1    2      0    1 1:1:1:1          yes
  2    0      0    0 0:0:0:0          yes
  3    2      0    1 1:1:1:1          yes
"""


NUMACTL = """\
available: 3 nodes (0,2-3)
node 0 cpus: 0 2
node 0 size: 8000 MB
node 0 free: 7000 MB
node 2 cpus: 1 3
node 2 size: 16000 MB
node 2 free: 900 MB
node 3 cpus:
node 3 size: 64000 MB
node 3 free: 64000 MB
node distances:
node   0   2   3
  0:  10  16  50
  2:  16  10  60
  3:  50  60  10
"""
