"""Where the guests of an emulated host really are, read from its /proc without vmplace's help."""

import json
import re

from vmplace.idset import parse_ids


def planned(host, options):
    """Each VM's placement, as `plan` prints it."""
    plan = json.loads(host.run(f"vmplace plan {options} --format json").stdout)
    return {vm["placement"]["name"]: vm["placement"] for vm in plan["vms"]}


def observed(host, name):
    """A guest's threads with their CPUs, and its mappings of huge pages."""
    threads, _, maps = host.run(f"""
        cd /proc/$(</run/libvirt/qemu/{name}.pid)
        # A thread may end meanwhile.
        grep -sh -e ^Name -e ^Cpus_allowed_list task/*/status || true
        echo ===
        grep ' huge .*kernelpagesize' numa_maps || true""").stdout.partition("===")
    named = re.findall(r"Name:\t(.*)\nCpus_allowed_list:\t(.*)", threads)
    mappings = [_mapping(line) for line in maps.strip().splitlines()]
    return [(thread, parse_ids(cpus)) for thread, cpus in named], mappings


def _mapping(line):
    """A line of numa_maps as (page size, [(node, size on that node)]), with sizes in KiB."""
    page_kib = int(re.search(r"kernelpagesize_kB=(\d+)", line)[1])
    counts = re.findall(r" N(\d+)=(\d+)", line)
    return page_kib, [(node, int(count) * page_kib) for node, count in counts]


def check_threads(threads, placement):
    """Each vCPU and I/O thread has its planned CPUs, and every other thread the emulator's."""
    threads = [(re.sub("/(KVM|TCG)$", "", thread), cpus) for thread, cpus in threads]
    wanted = {f"CPU {vcpu}": pin for vcpu, pin in enumerate(placement["pins"])}
    wanted |= {f"IO iothread{number}": pin for number, pin in placement["iothreads"].items()}
    assert wanted.keys() < dict(threads).keys(), threads
    for thread, cpus in threads:
        if thread.startswith("TC "):  # QEMU narrows these to the node whose memory they allocate
            assert cpus <= parse_ids(placement["emulator"]), thread
        elif thread.startswith("kvm-nx-lpage"):  # KVM clones it from the first vCPU that runs
            assert cpus in map(parse_ids, [*placement["pins"], placement["emulator"]]), thread
        else:
            assert cpus == parse_ids(wanted.get(thread, placement["emulator"])), thread


def check_guest(host, placement):
    """A running guest's threads, and all of its huge pages, are where its placement says."""
    threads, mappings = observed(host, placement["name"])
    check_threads(threads, placement)
    cells = [(c["page_kib"], [(c["nodes"], c["memory_kib"])]) for c in placement["cells"]]
    assert sorted(mappings) == sorted(cells)
