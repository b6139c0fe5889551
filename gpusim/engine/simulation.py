"""One workload on an idle GPU."""

from dataclasses import replace
from typing import Literal

from gpusim.arch import ArchLike
from gpusim.defaults import DEFAULT_ARCH
from gpusim.diagnostics import KernelError, unknown
from gpusim.engine.device import BURST, Device
from gpusim.results import Result
from gpusim.trace import Workload, WorkloadLike, as_workload


def simulate(
    work: WorkloadLike,
    arch: ArchLike = DEFAULT_ARCH,
    cache: Literal["cold", "warm"] = "cold",
    *,
    stepping: bool = False,
    burst: int = BURST,
    max_trips: int | None = None,
) -> Result:
    """Run a workload. `cache="warm"` reports the second of two runs back to back.

    Raises KernelError, with its findings, on a deadlock or an illegal kernel. `Device` explains
    the other options.
    """
    if cache not in ("cold", "warm"):
        raise unknown("cache state", cache, ("cold", "warm"))
    device = Device(arch, stepping=stepping, burst=burst, max_trips=max_trips, timeline=True)
    workload = as_workload(work)
    plan, stream = workload.plan(device.arch), device.stream()
    planned = Workload(workload.name, lambda _: plan)
    try:
        for _ in range(1 + (cache == "warm")):
            result: Result = device.env.run(stream.launch(planned))  # type: ignore[assignment]
    except KernelError as error:
        raise error from None  # SimPy chains a copy at every process that it passes
    return replace(result, cache=cache)
