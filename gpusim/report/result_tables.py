"""The tables and lines about a Result that the terminal and the page share."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.results import Result
from gpusim.results.assumptions import Assumption
from gpusim.results.breakdown import Activity
from gpusim.results.program import ProgramResult
from gpusim.results.stalls import MEANINGS
from gpusim.support.text.tables import Table
from gpusim.support.text.words import by, duration, figure, percent, scaled, setting

SMALLEST_SHARE = 0.01
LONGEST_CODE = 36


@dataclass(frozen=True)
class Share:
    """A cell that the page shades by its value."""

    value: float

    def __str__(self) -> str:
        return percent(self.value)


@dataclass(frozen=True)
class Bar:
    """A cell that draws a share."""

    value: float

    def __str__(self) -> str:
        return "#" * round(20 * min(self.value, 1))


@dataclass(frozen=True)
class Code:
    """A cell that the terminal cuts short, and the page shows whole."""

    text: str

    def __str__(self) -> str:
        if len(self.text) <= LONGEST_CODE:
            return self.text
        return f"{self.text[: LONGEST_CODE - 3]}..."


def settings(result: Result) -> dict[str, str]:
    """Return the run's parameters, its changes to the GPU and its cache state, as text."""
    given = {**result.parameters, **result.overrides, "cache": result.cache}
    return {name: setting(value) for name, value in given.items()}


def trust(result: Result) -> str:
    """Say in which range a measurement should lie, and what that rests on."""
    accuracy = f"Accuracy: {result.accuracy}."
    if result.interval_us is None:
        return accuracy
    low, high = map(duration, result.interval_us)
    return f"Nine measurements in ten should lie between {low} and {high}. {accuracy}"


def work(result: Result) -> list[str]:
    """Return lines that set the arithmetic and the bytes against what the job needs."""
    waste = result.waste
    seconds = result.time_us * 1e-6
    lines = []
    if result.flops:
        line = f"Arithmetic ({_counted(result)}): {scaled(result.flops, 'FLOP')} executed"
        if waste:
            line += f", {scaled(waste.useful_flops, 'FLOP')} needed"
            line += f", {percent(waste.wasted_flops_share)} wasted"
        rate = (waste.useful_flops if waste else result.flops) / seconds
        lines.append(f"{line}; about {scaled(rate, 'FLOP/s')}{' useful' if waste else ''}")
    if waste and result.cache == "cold":
        lines.append(
            f"Bytes (estimated): {scaled(waste.moved_bytes)} read from HBM or stored, "
            f"{scaled(waste.useful_bytes)} needed, {percent(waste.wasted_bytes_share)} wasted"
        )
    return lines


def launches(result: Result) -> Table:
    return Table(
        "Launches",
        ("kernel", "time", "grid", "warps", "registers", "smem", "CTAs/SM", "limited by", "waves"),
        [
            (
                launch["kernel"],
                duration(launch["time_us"]),
                by(launch["grid"]),
                launch["warps"],
                launch["registers"],
                f"{launch['smem_bytes']:,} B",
                launch["ctas_per_sm"],
                launch["limiter"],
                f"{launch['waves']:.2f}",
            )
            for launch in result.launches
        ],
    )


def units(result: Result) -> Table:
    return Table(
        "Units (estimated)",
        ("unit", "busy", "", "read", "written", "hit rate"),
        [
            (
                unit.name,
                percent(unit.utilisation),
                Bar(unit.utilisation),
                scaled(unit.read_bytes),
                scaled(unit.written_bytes),
                percent(unit.hit_rate),
            )
            for unit in result.units
            if unit.utilisation >= SMALLEST_SHARE or unit.read_bytes or unit.written_bytes
        ],
    )


def tensors(result: Result) -> Table:
    # A machine instruction that reaches several buffers counts for the last of them.
    is_exact = _counted(result) == "exact" and not result.listing
    exact = "size and stored are" if is_exact else "size is"
    return Table(
        f"Tensors ({exact} exact, the rest estimated)",
        ("tensor", "size", "to SMs", "from L2", "from HBM", "stored", "to HBM"),
        [
            (name, *map(scaled, sizes))
            for name, *sizes in (vars(t).values() for t in result.tensors)
        ],
    )


def activities_by_role(result: Result) -> dict[str, list[Activity]]:
    """Return each role's notable activities. With several kernels, a role names its own."""
    activities = result.roles
    found = dict[str, list[Activity]]()
    several = len({activity.kernel for activity in activities}) > 1
    for x in activities:
        if x.share >= SMALLEST_SHARE:
            found.setdefault(f"{x.kernel}: {x.role}" if several else x.role, []).append(x)
    return found


def roles(result: Result) -> Table:
    return Table(
        "Where each role's time went (estimated)",
        ("role", "share", "activity", "mostly at"),
        [
            (role, Share(x.share), x.activity, x.source)
            for role, activities in activities_by_role(result).items()
            for x in activities
        ],
    )


def stalls(result: Result) -> Table:
    return Table(
        "Why warps wait (estimated, in Nsight Compute's terms)",
        ("reason", "share", "meaning", "mostly at"),
        [
            (x.reason, Share(x.share), MEANINGS[x.reason], x.source)
            for x in result.stalls
            if x.share >= SMALLEST_SHARE
        ],
    )


def assumptions(assumed: Sequence[Assumption]) -> Table:
    return Table(
        "Assumptions (these conditions depend on data that is not known)",
        ("line", "instruction", "assumed", "times", "depends on"),
        [
            (
                x.source,
                x.instruction,
                x.assumed,
                f"{x.executions:,}",
                f"the contents of {x.buffer}" if x.buffer else "a value that is not computed",
            )
            for x in assumed
        ],
    )


def source_lines(result: Result, room: int | None = None) -> Table:
    """Return the notable lines. Of machine code with more than `room`, the costliest lead."""
    lines = [
        x
        for x in result.source_lines
        if x.share >= SMALLEST_SHARE or x.delivered_bytes or x.stored_bytes or x.conflicts
    ]
    if result.listing and room and len(lines) > room:
        lines.sort(key=lambda line: -line.share)
    return Table(
        "Source lines (estimated; a wait counts at the line that causes it)",
        ("line", "time", "to SMs", "from HBM", "stored", "sectors/request", "conflicts", "code"),
        [
            (
                x.source,
                Share(x.share),
                *(scaled(n or None) for n in (x.delivered_bytes, x.hbm_read_bytes, x.stored_bytes)),
                figure(x.sectors_per_request) if x.sectors_per_request else "",
                f"{x.conflicts:,}" if x.conflicts else "",
                Code(x.code),
            )
            for x in lines
        ],
    )


def counters(result: Result) -> Table:
    return Table(
        "Counters (estimated; those of the launch are exact)",
        ("name", "value"),
        [(name, f"{x:,.2f}".removesuffix(".00")) for name, x in sorted(result.counters.items())],
    )


def _counted(result: Result) -> str:
    """Say whether counts of work are exact, which they are without shortcuts or stand-ins."""
    is_cut = result.shortcuts and result.shortcuts.taken
    return "estimated" if is_cut or isinstance(result, ProgramResult) else "exact"
