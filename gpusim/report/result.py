"""Prints a Result to the terminal: the verdict first, then the reasons."""

from dataclasses import replace

from rich.console import Console

from gpusim.report import result_tables as tables
from gpusim.results import Result
from gpusim.support.text.tables import Table, captured, print_table
from gpusim.support.text.words import counted, duration

MOST_ROWS = 15


def print_result(out: Console, result: Result, counters: bool = False, lines: bool = False) -> None:
    time = f"{duration(result.time_us)} estimated, {result.cycles:,} cycles"
    out.print(f"{result.workload} on {result.arch.name}: {time}", style="bold")
    out.print(result.bottleneck)
    out.print(tables.trust(result), style="dim")
    out.print()
    out.print(" ".join(f"{name}={value}" for name, value in tables.settings(result).items()))
    for line in tables.work(result):
        out.print(line)
    for make in (tables.launches, tables.units, tables.tensors, tables.roles, tables.stalls):
        print_table(out, make(result))
    if result.listing and not lines:
        _print_first(out, tables.source_lines(result, MOST_ROWS), "--lines")
    elif lines or result.compiled:
        print_table(out, tables.source_lines(result))
    _print_first(out, tables.assumptions(result), "--json")
    if counters:
        print_table(out, tables.counters(result))


def _print_first(out: Console, table: Table, flag: str) -> None:
    """Print a table's first rows, and say which flag gives the rest."""
    print_table(out, replace(table, rows=table.rows[:MOST_ROWS]))
    if (rest := len(table.rows) - MOST_ROWS) > 0:
        out.print(f"And {counted(rest, 'more row')}, which {flag} lists.", style="dim")


def as_text(result: Result) -> str:
    return captured(lambda out: print_result(out, result))
