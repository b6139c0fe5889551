"""gpusim tune"""

from pathlib import Path
from typing import Annotated

import typer

from gpusim.cli.options import (
    AsJson,
    Cache,
    Gpu,
    Jobs,
    Settings,
    Source,
    assignments,
    print_json,
    records,
    say_written,
)
from gpusim.cli.spaces import Scheduler, Tries, grid_of
from gpusim.support.defaults import DEFAULT_ARCH


def tune(
    workload: Source,
    parameters: Tries = None,
    arch: Gpu = DEFAULT_ARCH,
    settings: Settings = None,
    cache: Cache = "cold",
    out: Annotated[
        Path | None, typer.Option(help="Write all that was tried, as .csv or .parquet.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="Rows to print.")] = 8,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Search the legal configurations for the fastest.

    Without values to try, a built-in workload's tuning parameters are searched, but those given.

    \b
    gpusim tune gemm m=128 n=4096 k=4096
    gpusim tune my_kernel.py stages=2..6
    """
    import gpusim
    from gpusim.report.table_files import save_table, table_format
    from gpusim.study.tuning import explain_tuning

    if out:
        table_format(out)
    gpu = gpusim.load_arch(arch, assignments(settings))
    space = grid_of(parameters, None)
    found = gpusim.tune(workload, gpu, space, cache, jobs=jobs, scheduler=scheduler)
    if out:
        save_table(found.frame, out)
        say_written("Table", out)
    if as_json:
        ranked = records(found.frame[:top])
        print_json(
            {key: x for key, x in vars(found).items() if key != "frame"} | {"ranked": ranked}
        )
    else:
        print(explain_tuning(found, top))
