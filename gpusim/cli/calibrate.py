"""The arguments of `gpusim calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import gpusim
from gpusim.cli.answers import finish
from gpusim.cli.options import AsJson, GpuChoice, Jobs, Settings
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError


def calibrate(
    data: Annotated[
        list[Path],
        typer.Argument(help="Folders from `gpusim probe`, and files from `gpusim compare --save`."),
    ],
    out: Annotated[Path, typer.Option(help="The arch file to write.")] = Path("calibrated.toml"),
    arch: Annotated[str, typer.Option(help="The GPU to start from.")] = DEFAULT_ARCH,
    settings: Settings = None,
    fit: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Fit only this parameter; repeatable.")
    ] = None,
    holdout: Annotated[float, typer.Option(help="The share of rows kept out of the fit.")] = 0.3,
    rounds: Annotated[int, typer.Option(help="Each simulates all rows once a parameter.")] = 2,
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Turn probes or profiled launches into an arch file."""
    from gpusim.report.calibration import explain_calibration
    from gpusim.support.progress import progress_bar

    if not out.parent.is_dir() or out.suffix.lower() != ".toml":
        raise InputError(f"cannot write {out}: give a .toml file in a folder that exists")
    done = 0

    def count(more: int) -> None:
        nonlocal done
        done += more
        advance(done, None)

    with progress_bar("simulating") as advance:
        calibration = gpusim.calibrate(
            data,
            GpuChoice(arch, settings).load(),
            keys=fit or None,
            holdout=holdout,
            rounds=rounds,
            jobs=jobs,
            progress=count,
        )
    calibration.save(out)
    answer = explain_calibration(calibration)
    answer.facts = {"written to": str(out)} | answer.facts
    finish(answer, as_json)
