"""Decides which profiled launches are a workload's. One in doubt is excluded, with its reason."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.calibration.metrics import METRICS, TENSOR, numbers
from gpusim.profiles.launches import ROCPROF
from gpusim.support.diagnostics import InputError
from gpusim.trace import Trace

MEMORY_CLOCK = "dram__cycles_elapsed.avg.per_second"
_MODEL = re.compile(r"(?<![A-Z])(?:[A-Z]{1,2}|RTX ?(?:PRO ?|A)?)\d{2,4}(?!\d)")
"""Matches H100 in "NVIDIA H100 80GB HBM3", and RTX 5090 in "NVIDIA GeForce RTX 5090"."""
_IDLE_TENSOR_SHARE = 0.1
"""Below this the tensor pipe is idle. It also counts some half-precision arithmetic."""


@dataclass
class Profiled:
    """A row of a profile, and what became of it."""

    row: Mapping[str, Any]
    reason: str = ""
    """The kind of reason why the launch is excluded. Empty if it is used."""
    detail: str = ""
    """That reason in this launch's own figures."""
    launch: int | None = None
    """The index of the workload's launch that this is a run of."""

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The numeric metrics, with NaN where the profile has a column but no value."""
        return numbers(self.row)

    @cached_property
    def known(self) -> dict[str, float]:
        """The metrics that have a value."""
        return {name: value for name, value in self.metrics.items() if math.isfinite(value)}

    @property
    def kernel(self) -> str:
        return self.text("kernel")

    def text(self, column: str) -> str:
        return value if isinstance(value := self.row.get(column), str) else ""

    def shape(self, what: str) -> tuple[int, ...]:
        """Return the extents of the "grid" or the "block", or () if they are unknown."""
        if isinstance(shape := self.row.get(what), tuple | list):
            return tuple(shape)
        size = self.known.get(f"launch__{what}_size")
        return (int(size),) if size else ()

    def admit(self, launch: int) -> None:
        self.reason = self.detail = ""
        self.launch = launch

    def exclude(self, reason: str, detail: str) -> None:
        self.reason = reason
        self.detail = detail
        self.launch = None


def identify(
    rows: Sequence[Profiled],
    traces: Sequence[Trace],
    simulated: Sequence[Mapping[str, float]],
    arch: Arch,
    pattern: re.Pattern[str] | None,
    tile: bool,
) -> None:
    """Give each row the index of its launch, or else the reason why it is excluded."""
    alike: dict[tuple[int, ...], list[Profiled]] = {}
    for row in rows:
        fits = tuple(at for at, trace in enumerate(traces) if not _other_shape(row, trace, arch))
        found = list(doubts(row, arch, pattern))
        if not fits:
            found.append(min(filter(None, (_other_shape(row, x, arch) for x in traces))))
        if found:
            row.exclude(*found[0])
        else:
            alike.setdefault(fits, []).append(row)
    for fits, group in alike.items():
        _take_turns(group, fits)
    for at, trace in enumerate(traces):
        _confirm([row for row in rows if row.launch == at], trace, simulated[at], tile)


def kernel_pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"the kernel {text!r} is no regular expression: {error}") from None


def gpu_evidence(row: Profiled, arch: Arch) -> Iterator[tuple[str, bool]]:
    """Yield each thing that the profile says of its GPU, and whether it holds for `arch`."""
    if row.text("profiler") == ROCPROF:
        yield "made by AMD", arch.has("mfma")
    models = _models(f"{arch.name} {arch.title}")
    if (device := row.text("device")) and models:
        yield device, bool(models & _models(device))
    if version := row.text("compute_capability"):
        kinds = (version == "9.0", version.startswith(("10.", "11.")))
        holds = kinds == (arch.has("wgmma"), arch.has("tcgen05")) and not arch.has("mfma")
        yield f"compute capability {version}", holds
    for name, ours, unit in (
        ("launch__sm_count", arch.sm.count, "SMs"),
        ("device__attribute_l2_cache_size", arch.l2.size_bytes, "B of L2"),
        ("device__attribute_global_memory_bus_width", arch.hbm.bus_bits, "bits of memory bus"),
    ):
        if name in row.known:
            yield f"{row.known[name]:,.0f} {unit}", row.known[name] == ours
    if hertz := row.known.get(MEMORY_CLOCK):  # all that tells an H200's details page from an H100's
        yield f"memory at {hertz / 1e6:,.0f} MHz", abs(hertz / 1e6 / arch.hbm.clock_mhz - 1) < 0.1


def _models(name: str) -> set[str]:
    return {model.replace(" ", "") for model in _MODEL.findall(name.upper())}


def doubts(row: Profiled, arch: Arch, pattern: re.Pattern[str] | None) -> Iterator[tuple[str, str]]:
    """Yield the reasons, other than its shape, why a row is not the workload's."""
    if pattern and not pattern.search(row.kernel):
        yield "other kernel", f"its name does not match {pattern.pattern}"
    if (kind := row.text("kind")) not in ("", "kernel"):
        yield "not a kernel", f"a {kind}, which may hold any number of kernels"
    if others := [fact for fact, holds in gpu_evidence(row, arch) if not holds]:
        yield "other GPU", f"not {arch.name}: {', '.join(others)}"
    if not (row.shape("grid") and row.shape("block")):
        yield "unknown grid", "the profile gives no grid or no block size"


def _other_shape(row: Profiled, trace: Trace, arch: Arch) -> tuple[str, str] | None:
    """Return how a row's grid, block or cluster differs from a trace's, or None.

    A flat grid may stand for any of its size, since persistent kernels fold theirs in many ways.
    """
    grid = row.shape("grid")
    threads = trace.warps * arch.sm.warp_size
    real, ours = ([extent for extent in x if extent != 1] for x in (grid, trace.grid))
    if math.prod(grid) != trace.ctas or (len(real) > 1 and len(ours) > 1 and real != ours):
        return "other grid", f"grid {grid}, where {trace.name} has {trace.grid}"
    if (block := math.prod(row.shape("block"))) != threads:
        return "other block", f"{block} threads, where {trace.name} has {threads}"
    if (cluster := row.known.get("launch__cluster_size", trace.cluster) or 1) != trace.cluster:
        return "other cluster", f"clusters of {cluster:g}, where {trace.name} has {trace.cluster}"
    return None


def _take_turns(rows: Sequence[Profiled], launches: Sequence[int]) -> None:
    """Deal rows out in turn to launches of one shape, which only their order tells apart."""
    for turn, row in enumerate(rows):
        if len(rows) % len(launches):
            row.exclude(
                "ambiguous", f"{len(rows)} such launches do not fill {len(launches)} places"
            )
        else:
            row.launch = launches[turn % len(launches)]


def _confirm(
    rows: Sequence[Profiled], trace: Trace, simulated: Mapping[str, float], tile: bool
) -> None:
    """Of the rows with a launch's shape, keep only the complete ones of a single kernel."""
    tile = tile or any(row.text("launch__execution_model") == "Tile" for row in rows)
    for row in rows:
        if fallback := _fallback(row, simulated, tile):
            row.exclude("SIMT fallback", fallback)
    names = {row.kernel for row in rows if not row.reason}
    own = re.compile(rf"(?<!\w){re.escape(trace.name)}(?!\w)")
    names = {name for name in names if own.search(name)} or names
    for row in (row for row in rows if not row.reason):
        compared = [name for name in METRICS if name in row.metrics]
        missing = [name for name in compared if not row.known.get(name, -1) >= 0]
        if row.kernel not in names:
            row.exclude("other kernel", f"another of this shape is named {trace.name}")
        elif len(names) > 1:
            row.exclude("ambiguous", f"{len(names)} kernels have this shape; choose with --kernel")
        elif missing or row.known.get(TIME) == 0:
            row.exclude("n/a metrics", f"no value for {', '.join(missing or [TIME])}")
        elif not compared:
            row.exclude("n/a metrics", "none of the metrics that gpusim simulates")


def _fallback(row: Profiled, simulated: Mapping[str, float], tile: bool) -> str | None:
    """Return the evidence that a SIMT fallback ran in place of the kernel meant, or None."""
    model = row.text("launch__execution_model")
    if tile and model != "Tile":
        return f"Tile was meant, and launch__execution_model is {model or 'not in the profile'}"
    if not simulated.get(TENSOR):
        return None
    if "simt" in row.kernel.lower():
        return "the workload uses tensor cores, and the kernel's name says SIMT"
    # Busy time, not its share, so that a kernel which is merely slow stays in.
    busy = row.known.get(TENSOR, math.inf) * (row.known.get(TIME) or simulated[TIME])
    if busy < _IDLE_TENSOR_SHARE * simulated[TENSOR] * simulated[TIME]:
        return f"the workload uses tensor cores, and they were {row.known[TENSOR]:g}% busy"
    return None
