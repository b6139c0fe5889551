"""Prints a Result to the terminal: the verdict first, then the reasons."""

from rich.console import Console

from gpusim.report import result_tables as tables
from gpusim.results import Result
from gpusim.support.text.tables import captured, print_table
from gpusim.support.text.words import duration


def print_result(out: Console, result: Result, counters: bool = False, lines: bool = False) -> None:
    time = f"{duration(result.time_us)} estimated, {result.cycles:,} cycles"
    out.print(f"{result.workload} on {result.arch.name}: {time}", style="bold")
    out.print(result.bottleneck)
    out.print(f"Accuracy: {result.accuracy}.", style="dim")
    out.print()
    out.print(" ".join(f"{name}={value}" for name, value in tables.settings(result).items()))
    for line in tables.work(result):
        out.print(line)
    makers = [tables.launches, tables.units, tables.tensors, tables.roles]
    if lines or result.compiled:
        makers.append(tables.source_lines)
    if counters:
        makers.append(tables.counters)
    for make in makers:
        print_table(out, make(result))


def as_text(result: Result) -> str:
    return captured(lambda out: print_result(out, result))
