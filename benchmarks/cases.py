"""What benchmarks/everything.py times, in each scene of benchmarks/scenes.py.

A case is the words of a command, `api: CODE` or `ansible: MODULE KEY=VALUE...`. One that starts
with `!` changes its scene, so it runs once, and also runs when only later cases are selected.
"""

from typing import NamedTuple


class Group(NamedTuple):
    """The cases of one scene, with their limits: times the baseline, and MB."""

    scene: str
    limits: dict[int, tuple[float, float]]  # for each scale at which the cases run
    cases: list[str]


def _formats(words, formats):
    return [f"{words} --format {name}" for name in formats.split()]


_ANY = float("inf")
_HOST = {1: (10, 80), 10: (120, _ANY)}
_FLEET = {1: (20, 250), 10: (100, 250)}
_USED = "--host host.xml --existing used"
_ON_PAPER = "--fleet fleet.yaml --dry-run --allocate-hugepages"

GROUPS = {
    "start": Group("nothing", {1: (1.4, 30)}, ["plan --vms 4 --host epyc-7601"]),
    "bundled": Group(
        "nothing",
        {1: _HOST[1]},
        [
            "profiles",
            "profiles --schema",
            "audit --explain vcpu-pin-overlap",
            *_formats("plan gpus.yaml --host xeon-8480-8gpu", "xml html"),
        ],
    ),
    "paper": Group(
        "host_on_paper",
        _HOST,
        [
            *_formats("probe --host host.xml", "table json"),
            *_formats("plan old.yaml --host host.xml", "xml json table cmdline html"),
            "plan old.yaml --host host.xml --out-dir out",
            *_formats("host-config old.yaml --host host.xml --out-dir config", "text json"),
            *(
                f"plan {spec}.yaml {_USED}{moves}"
                for spec in ("few", "filling", "excess")
                for moves in ("", " --move-others")
            ),
            f"plan {_USED} {{size}} --cpus dedicated --vms {{many}}",
            f"plan {_USED} {{large}} --vms 1 --move-others",
            *_formats(f"capacity {_USED} {{size}}", "table json prometheus"),
            f"capacity {_USED} {{size}} --cpus shared",
            f"capacity {_USED} {{size}} --move-others",
            "export used --host host.xml",
            "export cloned --host host.xml",
            *_formats("audit cloned --host host.xml", "table json html prometheus"),
            "audit cloned --host host.xml --fix",
            "api: domain_xml(plan(probe('host.xml'), load_spec('old.yaml')))",
            "api: kernel_cmdline(plan(probe('host.xml'), load_spec('old.yaml')))",
            "api: audit_domains(['cloned'], host='host.xml')",
        ],
    ),
    "by-hand": Group(
        "pinned_by_hand",
        _HOST,
        [
            *_formats("audit used --host host.xml", "table html"),
            "audit used --host host.xml --fix",
            "export used --host host.xml",
        ],
    ),
    "connected": Group(
        "connected_host",
        _HOST,
        [
            "probe -c {uri}",
            "apply old.yaml -c {uri} --dry-run",
            "!apply old.yaml -c {uri} --yes",
            *_formats("apply old.yaml -c {uri} --check", "table json prometheus"),
            "audit -c {uri}",
            "export -c {uri}",
            "capacity -c {uri} {size}",
            "api: apply(load_spec('old.yaml'), uri='{uri}', check=True)",
            "ansible: probe_facts uri={uri}",
            "ansible: audit uri={uri} fail_on=never",
            "ansible: apply uri={uri} spec=old.yaml",
            "ansible: config uri={uri} spec=old.yaml parts=pools,settings",
            "!apply new.yaml -c {uri} --prune --yes",
            "rollback -c {uri} --list",
            "!rollback -c {uri} --yes",
            "api: migrate('vm2', '{other}', uri='{uri}', check=True)",
            "ansible: migrate name=vm2 uri={uri} to={other}",
            "!migrate vm2 -c {uri} --to {other} --yes",
        ],
    ),
    "running": Group(
        "running_guests",
        {1: _HOST[1], 10: _HOST[1]},
        [
            *_formats("stat -c {uri}", "table json"),
            "stat -c {uri} --count 1 --chart chart.html",
            *_formats("rebalance -c {uri} --seconds 1", "table json"),
        ],
    ),
    "enforce": Group(
        "running_machine",
        {1: _HOST[1], 10: _HOST[1]},
        [
            "!enforce -c qemu:///system",
            *_formats("enforce -c qemu:///system", "table json"),
            "ansible: enforce uri=qemu:///system state=absent",
        ],
    ),
    "paper-fleet": Group(
        "fleet_on_paper",
        _FLEET,
        [
            *_formats("plan old.yaml --fleet empty.yaml", "table json"),
            "plan old.yaml --fleet empty.yaml --out-dir out",
            "plan few.yaml --fleet fleet.yaml --format table",
            "plan excess.yaml --fleet fleet.yaml --format table",
            *_formats("audit --fleet fleet.yaml", "table json html prometheus"),
            *_formats("capacity --fleet fleet.yaml {size}", "table prometheus"),
            *_formats(f"drain h0 {_ON_PAPER} --shared-storage", "table json"),
        ],
    ),
    "connected-fleet": Group(
        "connected_fleet",
        _FLEET,
        [
            "!apply old.yaml --fleet fleet.yaml --yes",
            "apply old.yaml --fleet fleet.yaml --check",
            "audit --fleet fleet.yaml",
            "capacity --fleet fleet.yaml {size}",
            "api: drain('h0', 'fleet.yaml', check=True)",
            "ansible: drain host=h0 fleet=fleet.yaml",
            "!drain h0 --fleet fleet.yaml --yes",
            "api: undrain('h0', 'fleet.yaml', check=True)",
            "ansible: undrain host=h0 fleet=fleet.yaml",
            "!undrain h0 --fleet fleet.yaml --yes",
        ],
    ),
}
