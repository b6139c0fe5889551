"""One workload on an idle GPU."""

from dataclasses import replace
from typing import Literal

from gpusim.arch import ArchLike, as_arch
from gpusim.engine.device import BURST, Device
from gpusim.engine.fast import FastDevice
from gpusim.results import Result
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError, KernelError, unknown
from gpusim.trace import Workload, WorkloadLike, as_workload


def simulate(
    work: WorkloadLike,
    arch: ArchLike = DEFAULT_ARCH,
    cache: Literal["cold", "warm"] = "cold",
    *,
    fast: bool = False,
    stepping: bool = False,
    burst: int = BURST,
    max_trips: int | None = None,
) -> Result:
    """Run a workload. `cache="warm"` reports the second of two runs back to back.

    `fast` samples cache lines and shortens long loops; `Result.accuracy` then says at what cost.
    Raises KernelError, with its findings, on a deadlock or an illegal kernel. `Device` explains
    the other options.
    """
    if cache not in ("cold", "warm"):
        raise unknown("cache state", cache, ("cold", "warm"))
    if fast and (stepping or burst != BURST):
        raise InputError("stepping and burst are for exact mode; leave them out with fast=True")
    gpu = as_arch(arch)
    workload = as_workload(work)
    plan = workload.plan(gpu)
    planned = Workload(workload.name, lambda _: plan)
    if not fast:
        device = Device(gpu, stepping=stepping, burst=burst, max_trips=max_trips, timeline=True)
        return _run(device, planned, cache)
    hasty = FastDevice(gpu, max_trips, skipping=True)
    try:
        result = _run(hasty, planned, cache)
    except KernelError:
        if not hasty.shortcuts.skipped:
            raise
        hasty = FastDevice(gpu, max_trips, skipping=False)  # the gap itself may be to blame
        result = _run(hasty, planned, cache)
    return replace(result, shortcuts=hasty.shortcuts)


def _run(device: Device, work: Workload, cache: Literal["cold", "warm"]) -> Result:
    stream = device.stream()
    try:
        for _ in range(1 + (cache == "warm")):
            result: Result = device.env.run(stream.launch(work))  # type: ignore[assignment]
    except KernelError as error:
        raise error from None  # SimPy chains a copy at every process that it passes
    finally:
        device._release()
    return replace(result, cache=cache)
