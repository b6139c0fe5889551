"""The arguments of `gpusim advise`."""

import gpusim
from gpusim.cli.groups import grouped
from gpusim.cli.options import (
    AsJson,
    Cache,
    GpuChoice,
    Jobs,
    Parameters,
    Source,
    assignments,
    print_json,
)


@grouped
def advise(
    workload: Source,
    parameters: Parameters = None,
    *,
    chosen: GpuChoice,
    cache: Cache = "cold",
    jobs: Jobs = None,
    as_json: AsJson = False,
) -> None:
    """What to change in a kernel, and how much each change gains.

    \b
    gpusim advise my_kernel.py
    gpusim advise gemm m=2048 n=2048 k=2048 stages=1
    """
    gpu = chosen.load()
    work = gpusim.load_workload(workload, **assignments(parameters))
    advice = gpusim.advise(work, gpu, cache, jobs=jobs)
    if as_json:
        print_json(advice.to_dict())
    else:
        print(advice)
