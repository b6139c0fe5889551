"""Simulates a workload, and finds its launches in a profile of the real kernel."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from gpusim.arch import ArchLike, as_arch
from gpusim.calibration import metrics
from gpusim.calibration.comparison import Comparison
from gpusim.calibration.identity import Profiled, identify, kernel_pattern
from gpusim.calibration.metrics import METRICS
from gpusim.calibration.pairs import Pair, medians
from gpusim.calibration.programs import compare_program
from gpusim.profiles import read_profile
from gpusim.profiles.launches import TRACERS
from gpusim.results.program import ProgramResult
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike
from gpusim.trace import Workload, WorkloadLike, as_workload

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 8


def compare(
    work: WorkloadLike,
    profile: "PathLike | pd.DataFrame",
    arch: ArchLike = DEFAULT_ARCH,
    cache: Literal["cold", "warm"] = "cold",
    *,
    kernel: str | None = None,
    tile: bool = False,
) -> Comparison:
    """Simulate a workload, and set it beside its launches in a profile.

    A profiled launch that may not be the workload's is excluded, with the reason. The launches of
    a `Program` are matched by their order and their kind.

    Args:
        work: The workload.
        profile: A profiler's file, or a table from `read_profile`.
        arch: The GPU that was profiled.
        cache: "cold", which is Nsight Compute's default, or "warm".
        kernel: A regular expression that the names of the profiled kernels must match.
        tile: Whether to admit only CUDA Tile kernels.

    Returns:
        The measured and the simulated counters of each launch, and the likely cause of any gap.

    Raises:
        InputError: No launch of the profile can be used. The message says why.
    """
    import pandas as pd

    from gpusim.engine import simulate

    pattern = kernel_pattern(kernel)
    gpu = as_arch(arch)
    workload = as_workload(work)
    frame = profile if isinstance(profile, pd.DataFrame) else read_profile(profile)
    rows = [Profiled(_with_text_keys(row)) for row in frame.to_dict("records")]
    plan = workload.plan(gpu).timed(gpu)
    result = simulate(Workload(workload.name, lambda _: plan), gpu, cache)
    if isinstance(result, ProgramResult):
        return _usable(compare_program(result, rows, pattern))
    flushed = cache == "cold" and all(row.text("profiler") not in TRACERS for row in rows)
    if flushed and len(plan.traces) > 1:  # Nsight Compute empties the caches before every launch
        simulated = [simulate(trace, gpu).counters for trace in plan.traces]
    else:
        simulated = [
            metrics.numbers(_with_text_keys(x)) for x in result.to_frame().to_dict("records")
        ]
    identify(rows, plan.traces, simulated, gpu, pattern, tile)
    pairs = [
        Pair(trace.name, runs, medians(runs), simulated[at])
        for at, trace in enumerate(plan.traces)
        if (runs := [row for row in rows if row.launch == at])
    ]
    return _usable(Comparison(result, plan, rows, pairs))


def _usable(comparison: Comparison) -> Comparison:
    if not comparison.pairs:
        raise InputError(_nothing_usable(comparison))
    return comparison


def _with_text_keys(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(name): value for name, value in row.items()}


def _nothing_usable(comparison: Comparison) -> str:
    """Explain why every launch was excluded, and which metrics the profile has."""
    rows = comparison.rows
    result = comparison.result
    reasons = Counter(row.reason for row in rows)
    cases = Counter(f"{row.kernel[:60]}: {row.reason}: {row.detail}" for row in rows)
    available = {name: count for name, count in comparison.availability.items() if count}
    lacking = [METRICS[name].label for name in comparison.availability if name not in available]
    tally = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
    return "\n".join(
        [
            f"no usable launch of {result.workload} on {result.arch.name} in the profile; "
            f"{len(rows)} excluded ({tally})",
            *(f"  {count} x {case}" for case, count in cases.most_common(_SHOWN)),
            "Metrics available:",
            *(f"  {count} of {len(rows)}  {name}" for name, count in available.items()),
            *([f"  0 of {len(rows)}  {', '.join(lacking)}"] if lacking else []),
        ]
    )
