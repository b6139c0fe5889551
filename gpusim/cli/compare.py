"""The arguments of `gpusim compare`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import gpusim
from gpusim.cli.groups import grouped
from gpusim.cli.options import (
    AsJson,
    GpuChoice,
    Parameters,
    Source,
    assignments,
    print_json,
    say_written,
)


@grouped
def compare(
    workload: Source,
    profile: Annotated[Path, typer.Option(help="What the profiler wrote.")],
    parameters: Parameters = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Only launches whose name matches.")
    ] = None,
    tile: Annotated[bool, typer.Option("--tile", help="Only CUDA Tile kernels.")] = False,
    *,
    chosen: GpuChoice,
    cache: Annotated[
        Literal["cold", "warm"], typer.Option(help="Cold is Nsight Compute's default.")
    ] = "cold",
    decimal: Annotated[
        Literal[".", ","] | None, typer.Option(help="The decimal mark, if the file is ambiguous.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw it: .png, .svg or .pdf.")] = None,
    save: Annotated[
        Path | None, typer.Option(help="Add the measurement to this JSON Lines file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Set a simulation beside a profile of the real kernel."""
    from gpusim.report.comparison_plot import save_plot
    from gpusim.report.figures import plot_format

    if plot:
        plot_format(plot)
    gpu = chosen.load()
    work = gpusim.load_workload(workload, **assignments(parameters))
    launches = gpusim.read_profile(profile, decimal=decimal)
    comparison = gpusim.compare(work, launches, gpu, cache, kernel=kernel, tile=tile)
    if as_json:
        print_json({"verdict": comparison.verdict, **comparison.to_dict()})
    else:
        print(comparison)
    if plot:
        save_plot(comparison, plot)
        say_written("Picture", plot)
    if save:
        print(f"Saved {comparison.save(save)} in {save}", file=sys.stderr)
