"""The arguments of `gpusim tune`."""

from pathlib import Path
from typing import Annotated

import typer

import gpusim
from gpusim.cli.groups import grouped
from gpusim.cli.options import (
    AsJson,
    Cache,
    GpuChoice,
    Jobs,
    Source,
    Top,
    print_json,
    records,
    say_written,
)
from gpusim.cli.spaces import Scheduler, Tries, grid_of


@grouped
def tune(
    workload: Source,
    parameters: Tries = None,
    *,
    chosen: GpuChoice,
    cache: Cache = "cold",
    out: Annotated[
        Path | None, typer.Option(help="Write all that was tried, as .csv or .parquet.")
    ] = None,
    top: Top = 8,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Search the legal configurations for the fastest.

    Without values to try, the tuning parameters of a built-in workload or of a Triton kernel are
    searched, but those given.

    \b
    gpusim tune gemm m=128 n=4096 k=4096
    gpusim tune triton_matmul.py
    gpusim tune my_kernel.py stages=2..6
    """
    from gpusim.report.table_files import save_table, table_format
    from gpusim.study.tuning import explain_tuning

    if out:
        table_format(out)
    gpu = chosen.load()
    space = grid_of(parameters, None)
    found = gpusim.tune(workload, gpu, space, cache, jobs=jobs, scheduler=scheduler)
    if out:
        save_table(found.frame, out)
        say_written("Table", out)
    if as_json:
        summary = {key: value for key, value in vars(found).items() if key != "frame"}
        print_json(summary | {"ranked": records(found.frame[:top])})
    else:
        print(explain_tuning(found, top))
