"""A validation as tables, as JSON, and as a page with bar charts."""

from collections.abc import Iterator, Sequence
from math import log1p

from vmplace.bench.stream import KERNEL_BYTES, LABEL
from vmplace.formats.codec import dump_document, to_json
from vmplace.phrases import count_of
from vmplace.report.intruders import intruder_rows, intruder_table
from vmplace.report.table import table
from vmplace.templating import render
from vmplace.units import format_size
from vmplace.validate.results import Phase, Side, Spread, Validation, VmResult

_VIA = {"twin": "a twin", "agent": "running, through its agent", "ssh": "running, through ssh"}


def validation_json(result: Validation) -> str:
    """The document of `validate --format json`.

    Beside the result's keys, `failed` says whether the exit status is 1, and `label` that the rates
    come from a variant of STREAM.
    """
    body = {"label": LABEL, "failed": result.failed, **to_json(result)}
    return dump_document("validation", 1, body)


def validation_html(result: Validation) -> str:
    """One self-contained page."""
    return render(
        "validation.html.j2",
        result=result,
        label=LABEL,
        how=_how,
        conclusion=_conclusion(result),
        histogram=histogram,
        intruder_rows=intruder_rows,
    )


def validation_table(result: Validation) -> str:
    """Each VM's verdicts, rates and noise, then `--together` and `--compare`."""
    parts = ["\n".join(_vm_lines(vm)) for vm in result.vms]
    if result.together:
        parts.append(_together(result))
    if result.compare:
        parts.append(_compare(result))
    return "\n\n".join([*parts, f"{_conclusion(result)}\nRates are from {LABEL}."]) + "\n"


def _how(vm: VmResult) -> str:
    threads, arrays = count_of(vm.stream.threads, "thread"), format_size(vm.stream.array_kib)
    return f"{_VIA[vm.via]}{', emulated' * vm.emulated}; {threads}, arrays of {arrays}"


def _conclusion(result: Validation) -> str:
    verdicts = [check.verdict for vm in result.vms for check in vm.checks.values()]
    words = {"pass": "passed", "fail": "failed", "not judged": "not judged"}
    counts = ", ".join(f"{verdicts.count(v)} {word}" for v, word in words.items() if v in verdicts)
    wrong = result.failed and "fail" not in verdicts
    return f"Checks: {counts}." + " STREAM's result check failed in a later run." * wrong


def _vm_lines(vm: VmResult) -> Iterator[str]:
    yield f"{vm.name} ({_how(vm)})"
    for name, check in vm.checks.items():
        head = f"{name:11}{check.verdict.replace('fail', 'FAIL'):12}"
        for i, detail in enumerate(check.details):
            yield f"  {' ' * len(head) if i else head}{detail}"
    sides = {"guest": vm.stream.guest, "host": vm.stream.host}
    rows = [(name, *_rates(side), side.kernels) for name, side in sides.items()]
    yield ""
    for line in table(("MB/s", *_RATE_HEADER, "stores"), rows, range(1, 6)).splitlines():
        yield f"  {line}"
    for part in filter(None, _noise_tables(vm.noise) if vm.noise else ()):
        yield ""
        yield from (f"  {line}" for line in part.splitlines())


def _noise_tables(phases: Sequence[Phase]) -> Iterator[str]:
    bounds = (1, 10, 100, 1000)
    header = ("Gaps", *(f">={bound} us" for bound in bounds), "longest, us", "time lost")
    rows = [
        (
            phase.name,
            *(sum(n for low, n in phase.counts.items() if low >= bound) for bound in bounds),
            f"{phase.longest_us:.0f}",
            f"{phase.lost:.2%}",
        )
        for phase in phases
    ]
    yield table(header, rows, range(1, len(header)))
    yield intruder_table("PHASE", {phase.name: phase.intrusion for phase in phases})


def histogram(phases: Sequence[Phase]) -> dict[int, list[tuple[int, float]]]:
    """For each bucket, each phase's count and the height of its bar, from 0 to 100.

    The scale is logarithmic, so that one long gap shows beside thousands of short ones.
    """
    counts = [phase.counts for phase in phases]
    top = log1p(max((n for one in counts for n in one.values()), default=0)) or 1
    return {
        bound: [(one[bound], round(100 * log1p(one[bound]) / top, 1)) for one in counts]
        for bound in sorted(set().union(*counts))
    }


_RATE_HEADER = (*map(str.title, KERNEL_BYTES), "Triad range")


def _rates(side: Side) -> list[str]:
    medians = [f"{rate.median:.0f}" for rate in side.mb_per_s.values()]
    return [*medians, _range(side.mb_per_s["triad"]) if side.checked else "WRONG"]


def _range(figure: Spread) -> str:
    return f"{figure.low:.0f}-{figure.high:.0f}"


def _together(result: Validation) -> str:
    rows = [
        (vm.name, vm.alone, vm.together.median, _range(vm.together) if vm.checked else "WRONG")
        for vm in result.together
    ]
    rows.append(("sum", sum(row[1] for row in rows), sum(row[2] for row in rows), ""))
    return table(
        ("Sustained Triad, MB/s", "alone", "together", "range", "kept"),
        [(name, f"{a:.0f}", f"{b:.0f}", span, f"{b / a:.0%}") for name, a, b, span in rows],
        range(1, 5),
    )


def _compare(result: Validation) -> str:
    host = result.vms[0].stream.host
    sides = [*((way.variant, way.guest) for way in result.compare), ("host", host)]
    whole = host.mb_per_s["triad"].median
    rows = [(name, *_rates(s), f"{s.mb_per_s['triad'].median / whole:.0%}") for name, s in sides]
    return table((f"{result.vms[0].name}, MB/s", *_RATE_HEADER, "of host"), rows, range(1, 7))
