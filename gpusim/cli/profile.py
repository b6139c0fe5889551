"""The arguments of `gpusim profile`."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpusim
from gpusim.cli.groups import grouped
from gpusim.cli.options import (
    AsJson,
    Cache,
    EveryCta,
    Fast,
    GpuChoice,
    Report,
    Timeline,
    Top,
    pairs,
    print_json,
    say_written,
    value_of,
    write_views,
)
from gpusim.support.diagnostics import InputError, unknown

if TYPE_CHECKING:
    from gpusim.arch import Arch
    from gpusim.results import Result
    from gpusim.results.program import ProgramResult

PASSING_ON = {"ignore_unknown_options": True}
"""The command's settings: an option that it does not know is the script's."""


@grouped
def profile(
    script: Annotated[Path, typer.Argument(help="A PyTorch script, or a saved program (.json).")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="The script's own. All that follow -- are.")
    ] = None,
    *,
    chosen: GpuChoice,
    launch: Annotated[
        str | None,
        typer.Option(metavar="N|KERNEL", help="Open one launch in detail, with advice."),
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option(
            "--value", metavar="NAME=VALUE", help="Numbers or a file, for an assumed value."
        ),
    ] = None,
    cache: Cache = "cold",
    fast: Fast = False,
    every_cta: EveryCta = False,
    top: Top = 15,
    as_json: AsJson = False,
    report: Report = None,
    timeline: Timeline = None,
    save: Annotated[Path | None, typer.Option(help="Save the program as .json.")] = None,
) -> None:
    """Run a PyTorch script on a virtual GPU: its time by kernel, op and module.

    \b
    gpusim profile train.py --steps 2
    gpusim profile --arch b200 --report out.html --save step.json train.py
    gpusim profile step.json --launch 12
    """
    from gpusim.kernels.programs.program import program_format
    from gpusim.report.page import report_format
    from gpusim.report.trace_events import timeline_format

    for path, check in (
        (report, report_format),
        (timeline, timeline_format),
        (save, program_format),
    ):
        if path:
            check(path)
    files = [os.path.realpath(path) for path in (script, timeline, save) if path]
    if len(set(files)) < len(files):
        raise InputError("the program, --timeline and --save must be different files")
    gpu = chosen.load()
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        program = _program(script, arguments or [], gpu, pairs(values))
    if save:
        program.save(save)
        say_written("Program", save)
    whole: Any = gpusim.simulate(program, gpu, cache, fast=fast, every_cta=every_cta)
    result = whole if launch is None else whole.launch(_index(whole, launch))
    _show(result, launch is not None, as_json, top)
    write_views(result, timeline, report)


def _program(script: Path, arguments: list[str], gpu: "Arch", values: dict[str, str]) -> Any:
    from gpusim.capturing.scripts import capture_script
    from gpusim.kernels.inputs import read_table

    if script.suffix.lower() != ".json":
        numbers = {name: value_of(text) for name, text in values.items()}
        given = {name: read_table(x) if isinstance(x, str) else x for name, x in numbers.items()}
        return capture_script(script, arguments, gpu, given)
    if arguments or values:
        raise InputError(f"{script} is a saved program, and takes no {[*arguments, '--value'][0]}")
    program = gpusim.load_workload(script)
    if not isinstance(program, gpusim.Program):
        raise InputError(f"{script} is a trace, not a program; run it with gpusim run")
    return program


def _index(result: "ProgramResult", launch: str) -> int:
    """Return the launch that has a number, or the longest of the kernel that has a name."""
    if (number := launch.removeprefix("#")).isdecimal():
        return int(number)
    longest = {share.name: share.longest for share in result.time_by("kernel")}
    if launch not in longest:
        raise unknown("kernel", launch, longest)
    return longest[launch]


def _show(result: "Result", is_one: bool, as_json: bool, top: int) -> None:
    from gpusim.advice import advice_for
    from gpusim.report.result import print_result
    from gpusim.support.text.tables import console

    if as_json:
        advice = {"advice": advice_for(result).to_dict()} if is_one else {}
        print_json(result.to_dict() | advice)
        return
    print_result(console(), result, most_rows=top)
    if is_one:
        print(f"\n{advice_for(result)}")
