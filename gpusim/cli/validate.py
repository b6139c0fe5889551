"""The arguments of `gpusim validate`."""

from pathlib import Path
from typing import Annotated

import typer

import gpusim
from gpusim.cli.options import (
    AsJson,
    Jobs,
    Settings,
    TimedBy,
    assignments,
    print_json,
)


def validate(
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Measured launches: JSON Lines, or a folder. By default, gpusim's own."
        ),
    ] = None,
    data: Annotated[
        list[Path] | None, typer.Option(help="The same, or a public table, or a folder of either.")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(help="By default, the GPU that each line names.")
    ] = None,
    settings: Settings = None,
    family: Annotated[list[str] | None, typer.Option(help="Only this family of kernels.")] = None,
    triton: Annotated[
        bool, typer.Option("--triton", help="Score compiled Triton kernels, not the built-ins.")
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw a scatter plot: .png, .svg or .pdf.")
    ] = None,
    counters: Annotated[bool, typer.Option("--counters", help="Every counter by family.")] = False,
    timing: TimedBy = "auto",
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """Score the simulator against measured launches."""
    from gpusim.report.figures import plot_format
    from gpusim.report.validation import print_validation, save_scatter
    from gpusim.support.progress import progress_bar
    from gpusim.support.text.tables import console

    if plot:
        plot_format(plot)
    with progress_bar("simulating") as advance:
        validation = gpusim.validate(
            [*(files or ()), *(data or ())],
            arch,
            overrides=assignments(settings),
            families=family or (),
            triton=triton,
            timing=timing,
            jobs=jobs,
            progress=advance,
        )
    if as_json:
        print_json(validation.to_dict())
    else:
        print_validation(console(), validation, counters)
    if plot:
        save_scatter(validation, plot)
    if not as_json:
        print(f"\nScatter plot: {plot}" if plot else "\nAdd --plot FILE.png for a scatter plot.")
    if validation.failures:
        raise typer.Exit(1 if len(validation.failures) < len(validation.outcomes) else 2)
