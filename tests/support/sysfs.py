"""A small host, as its sysfs describes it."""

from tests.host.dumps import sysfs_files, tar_bytes
from tests.support.hosts import make_host
from vmplace.host.detect import read_data

HOST = make_host(sockets=2, nodes=1, l3=2, cores=2)  # CPU c's sibling is c+8


FILES = sysfs_files(HOST)


def read(files, **options):
    return read_data(tar_bytes(files, **options), "dump.tar")
