"""Runs one workload on an idle GPU."""

from dataclasses import replace
from typing import Literal

from gpusim.arch import ArchLike, as_arch
from gpusim.engine.chip.device import BURST, Device
from gpusim.engine.chip.fast_device import FastDevice
from gpusim.engine.chip.sparing_device import SparingDevice
from gpusim.results import Result, Shortcuts
from gpusim.support.defaults import DEFAULT_ARCH, Timing
from gpusim.support.diagnostics import GpusimError, InputError, KernelError, unknown
from gpusim.trace import Workload, WorkloadLike, as_workload
from gpusim.trace.workload import Plan


def simulate(
    work: WorkloadLike,
    arch: ArchLike = DEFAULT_ARCH,
    cache: Literal["cold", "warm"] = "cold",
    *,
    fast: bool = False,
    stepping: bool = False,
    burst: int = BURST,
    max_trips: int | None = None,
    timing: Timing = "auto",
    every_cta: bool = False,
) -> Result:
    """Run a workload on an idle GPU, and return its time, its counters and its bottleneck.

    Args:
        work: A Workload, a Kernel, a Trace, a list of launches, or a function from an Arch to them.
        arch: The GPU, as a name, an arch file or an Arch.
        cache: "cold" starts with empty caches. "warm" reports the second of two runs back to back.
        fast: Sample cache lines and shorten long loops. `Result.accuracy` says at what cost.
        stepping: See `Device`. It is for exact mode only.
        burst: See `Device`. It is for exact mode only.
        max_trips: See `Device`.
        timing: What times a Triton kernel: its "machine-code" or its "ttgir". With "auto" it is
            the machine code on Hopper in exact mode, and otherwise the TTGIR.
        every_cta: Run all the CTAs of a compiled kernel, however long that takes. Otherwise a
            launch that would take over some ten seconds has waves left out, and its result says so.

    Raises:
        KernelError: The kernel deadlocks, faults or does not fit. Its `findings` say why.
    """
    if cache not in ("cold", "warm"):
        raise unknown("cache state", cache, ("cold", "warm"))
    if fast and (stepping or burst != BURST):
        raise InputError("stepping and burst are for exact mode; leave them out with fast=True")
    gpu = as_arch(arch)
    workload = as_workload(work)
    plan = workload.plan(gpu)
    timed = plan.timed(gpu, "ttgir" if fast and timing == "auto" else timing)

    def run(device: Device, chosen: Plan) -> Result:
        return _run(device, Workload(workload.name, lambda _: chosen), cache)

    def run_exactly(chosen: Plan) -> Result:
        kind = Device if every_cta or stepping else SparingDevice
        device = kind(gpu, stepping=stepping, burst=burst, max_trips=max_trips, timeline=True)
        result = run(device, chosen)
        left_out = device.left_out if isinstance(device, SparingDevice) else 0.0
        return replace(result, shortcuts=Shortcuts(1, 0.0, left_out) if fast or left_out else None)

    # Fast mode surveys a launch by its scalar code, of which a machine program has none.
    if not fast or any(trace.timed.machine for trace in timed.traces):
        try:
            return run_exactly(timed)
        except GpusimError as error:
            if timing != "auto" or not any(trace.machine_code for trace in timed.traces):
                raise
            # If the kernel is at fault, this run fails too, and says so in the user's own terms.
            return run_exactly(plan.despite(error, gpu))
    device = FastDevice(gpu, max_trips, may_skip=True)
    try:
        result = run(device, timed)
    except KernelError:
        if not device.shortener.shortcuts.skipped:
            raise
        device = FastDevice(gpu, max_trips, may_skip=False)  # The gap itself may be to blame.
        result = run(device, timed)
    return replace(result, shortcuts=device.shortener.shortcuts)


def _run(device: Device, work: Workload, cache: Literal["cold", "warm"]) -> Result:
    stream = device.stream()
    try:
        for _ in range(2 if cache == "warm" else 1):
            result: Result = device.env.run(stream.launch(work))  # type: ignore[assignment]
    except GpusimError as error:
        raise error from None  # SimPy chains a copy at every process that it passes.
    finally:
        device._release()
    return replace(result, cache=cache)
