"""A Result in the terminal: the verdict first, then the reasons."""

from rich.console import Console

from gpusim.report.text import captured, duration, percent, print_table, scaled
from gpusim.results import Result

SMALLEST_SHARE = 0.01
LONGEST_LIST = 8
LONGEST_CODE = 48


def print_result(out: Console, result: Result, counters: bool = False, lines: bool = False) -> None:
    time = f"{duration(result.time_us)} estimated, {result.cycles:,} cycles"
    out.print(f"{result.workload} on {result.arch.name}: {time}", style="bold")
    out.print(result.bottleneck)
    out.print(f"Accuracy: {result.accuracy}.", style="dim")
    settings = {**result.parameters, **result.overrides, "cache": result.cache}
    out.print()
    out.print(" ".join(f"{name}={_setting(value)}" for name, value in settings.items()))
    _print_work(out, result)
    print_table(
        out,
        "Launches",
        ("kernel", "time", "grid", "warps", "registers", "smem", "CTAs/SM", "limited by", "waves"),
        (
            (
                launch["kernel"], duration(launch["time_us"]), "x".join(map(str, launch["grid"])),
                launch["warps"], launch["registers"], f"{launch['smem_bytes']:,} B",
                launch["ctas_per_sm"], launch["limiter"], f"{launch['waves']:.2f}",
            )
            for launch in result.launches
        ),
        left=(0, 7),
    )  # fmt: skip
    print_table(
        out,
        "Units (estimated)",
        ("unit", "busy", "", "read", "written", "hit rate"),
        (
            (
                unit.name, percent(unit.utilisation), "#" * round(20 * min(unit.utilisation, 1)),
                scaled(unit.read_bytes), scaled(unit.written_bytes), percent(unit.hit_rate),
            )
            for unit in result.units
            if unit.utilisation >= SMALLEST_SHARE or unit.read_bytes or unit.written_bytes
        ),
        left=(0, 2),
    )  # fmt: skip
    print_table(
        out,
        "Tensors (size and stored are exact, the rest estimated)",
        ("tensor", "size", "to SMs", "from L2", "from HBM", "stored", "to HBM"),
        (
            (name, *map(scaled, sizes))
            for name, *sizes in (vars(t).values() for t in result.tensors)
        ),
    )
    several = len({activity.kernel for activity in result.roles}) > 1
    print_table(
        out,
        "Where each role's time went (estimated)",
        ("role", "share", "activity", "mostly at"),
        (
            (f"{a.kernel}: {a.role}" if several else a.role, percent(a.share), a.activity, a.source)
            for a in result.roles
            if a.share >= SMALLEST_SHARE
        ),
        left=(0, 2, 3),
    )
    if lines or result.compiled:
        _print_lines(out, result)
    if counters:
        rows = (
            (name, f"{value:,.2f}".removesuffix(".00"))
            for name, value in sorted(result.counters.items())
        )
        print_table(
            out, "Counters (estimated; those of the launch are exact)", ("name", "value"), rows
        )


def as_text(result: Result) -> str:
    return captured(lambda out: print_result(out, result))


def _print_lines(out: Console, result: Result) -> None:
    print_table(
        out,
        "Source lines (estimated; a wait counts where its result is needed)",
        ("line", "time", "to SMs", "from HBM", "stored", "conflicts", "code"),
        (
            (
                x.source, percent(x.share),
                *(scaled(n or None) for n in (x.delivered_bytes, x.hbm_read_bytes, x.stored_bytes)),
                f"{x.conflicts:,}" if x.conflicts else "",
                x.code if len(x.code) <= LONGEST_CODE else f"{x.code[: LONGEST_CODE - 3]}...",
            )
            for x in result.source_lines
            if x.share >= SMALLEST_SHARE or x.delivered_bytes or x.stored_bytes or x.conflicts
        ),
        left=(0, 6),
    )  # fmt: skip


def _print_work(out: Console, result: Result) -> None:
    waste, seconds = result.waste, result.time_us * 1e-6
    if result.flops:
        line = f"Arithmetic (exact): {scaled(result.flops, 'FLOP')} executed"
        if waste:
            line += f", {scaled(waste.useful_flops, 'FLOP')} needed"
            line += f", {percent(waste.wasted_flops_share)} wasted"
        rate = (waste.useful_flops if waste else result.flops) / seconds
        out.print(f"{line}; about {scaled(rate, 'FLOP/s')}{' useful' if waste else ''}")
    if waste and result.cache == "cold":
        out.print(
            f"Bytes (estimated): {scaled(waste.moved_bytes)} read from HBM or stored, "
            f"{scaled(waste.useful_bytes)} needed, {percent(waste.wasted_bytes_share)} wasted"
        )


def _setting(value: object) -> str:
    if isinstance(value, list | tuple):
        more = f",...({len(value)} in all)" if len(value) > LONGEST_LIST else ""
        return f"[{','.join(map(str, value[:LONGEST_LIST]))}{more}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
