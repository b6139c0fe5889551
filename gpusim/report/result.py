"""Prints a Result to the terminal: the verdict first, then the reasons."""

from rich.console import Console

from gpusim.frontends.tileir.launch import TileLaunch
from gpusim.report import result_tables as tables
from gpusim.report.program import print_program
from gpusim.results import Result
from gpusim.results.program import ProgramResult
from gpusim.support.diagnostics import errors
from gpusim.support.text.tables import captured, print_first_rows, print_table
from gpusim.support.text.words import counted, duration

MOST_ROWS = 15


def print_result(
    out: Console,
    result: Result,
    counters: bool = False,
    lines: bool = False,
    most_rows: int = MOST_ROWS,
) -> None:
    if isinstance(result, ProgramResult):
        _print_verdict(out, result, f"in {counted(len(result.traces), 'launch')}")
        print_program(out, result, most_rows)
    else:
        _print_verdict(out, result, f"{result.cycles:,} cycles")
        _print_launches(out, result, lines, most_rows)
    if counters:
        print_table(out, tables.counters(result))


def _print_verdict(out: Console, result: Result, extent: str) -> None:
    time = f"{duration(result.time_us)} estimated, {extent}"
    out.print(f"{result.workload} on {result.arch.name}: {time}", style="bold")
    out.print(result.bottleneck)
    out.print(tables.trust(result), style="dim")
    if result.limit:
        out.print(str(result.limit))
    if isinstance(source := result._source, TileLaunch):
        hint = "; `gpusim check` says where" if errors(source.findings) else ""
        out.print(f"Tile IR: {source.verdict}{hint}.", style="yellow" if source.findings else "")
    for finding in result.warnings:
        out.print(str(finding), style="yellow")
    out.print()
    out.print(" ".join(f"{name}={value}" for name, value in tables.settings(result).items()))


def _print_launches(out: Console, result: Result, lines: bool, most_rows: int) -> None:
    for line in tables.work(result):
        out.print(line)
    for make in (tables.launches, tables.units, tables.tensors, tables.roles, tables.stalls):
        print_table(out, make(result))
    if result.listing and not lines:
        print_first_rows(out, tables.source_lines(result, most_rows), most_rows, "--lines")
    elif lines or result.compiled:
        print_table(out, tables.source_lines(result))
    print_first_rows(out, tables.assumptions(result.assumptions), most_rows, "--json")


def as_text(result: Result) -> str:
    return captured(lambda out: print_result(out, result))
