"""What the tables share: a row, and ways to simulate a long run by a short one."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.engine import simulate
from gpusim.kernels import workload
from gpusim.results.accuracy import by_length
from gpusim.support.integers import cdiv
from gpusim.trace import Kernel

BANDWIDTH = "bandwidth"
CYCLES = "cycles"
"""The names of the two figures that are no profiler's counter: GB/s, and SM cycles."""
MOST_FLOPS = 2.5e11
MOST_BYTES = 1 << 29
"""Larger kernels are cut down to this, and their time scaled up."""

_SOURCES = {
    "aiconfigurator": "NVIDIA (aiconfigurator)",
    "flashinfer": "FlashInfer's contributors",
    "semianalysis": "SemiAnalysis (microbench-blackwell)",
    "aiter": "AITER's contributors",
    "compute": "AMD (rocprofiler-compute)",
    "gpubenches": "RRZE-HPC (gpu-benches)",
}

Figures = dict[str, float]
Count = Annotated[int, Field(ge=1, le=1 << 40)]
Few = Annotated[int, Field(ge=1, le=1024)]
Positive = Annotated[float, Field(gt=0, le=1e15)]


class Row(BaseModel):
    """A row of a public table. Each table is a subclass, whose fields are the columns it needs."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    stem: ClassVar[str]
    arch: ClassVar[str]
    kind: ClassVar[str]

    @classmethod
    def source(cls) -> str:
        """Return who measured the table."""
        return _SOURCES[cls.stem.rsplit("_", 1)[1]]

    def family(self) -> str:
        return self.kind

    def measured(self) -> Figures:
        """Return the row's figures by name."""
        raise NotImplementedError

    def simulated(self, arch: Arch) -> Figures:
        """Return the same figures as gpusim simulates them."""
        raise NotImplementedError


class Timed(Row):
    """A row that gives the time of a whole kernel."""

    time_us: Positive

    def family(self) -> str:
        return by_length(self.kind, self.time_us)

    def measured(self) -> Figures:
        return {TIME: self.time_us * 1e3}


def growth(
    arch: Arch, make: Callable[[int], Kernel | list[Kernel]], few: int, many: int
) -> Figures:
    """Return what each further step of `make(steps)` adds to the counters."""
    short, long = (simulate(make(steps), arch).counters for steps in (few, many))
    return {name: (long[name] - short[name]) / (many - few) for name in long}


def time_ns(
    arch: Arch, name: str, scale: float = 1, warm: bool = False, **parameters: Any
) -> float:
    """Return a built-in workload's time if its launches did `scale` times the work."""
    result = simulate(workload(name, **parameters), arch, "warm" if warm else "cold")
    overhead = len(result.launches) * (arch.launch.start_ns + arch.launch.end_ns)
    return overhead + (result.time_us * 1e3 - overhead) * scale


def cut_down(
    sizes: dict[str, int], least: Iterable[tuple[str, int]], too_large: Callable[..., bool]
) -> tuple[dict[str, int], float]:
    """Halve the sizes, in the order of `least` and none below its value there, until they fit.

    Returns the smaller sizes, and how many times as much work the whole problem is.
    """
    sizes = dict(sizes)
    scale = 1.0
    for name, floor in least:
        while too_large(**sizes):
            half = cdiv(sizes[name], 2)
            if not floor <= half < sizes[name]:
                break
            scale = scale * sizes[name] / half
            sizes[name] = half
    return sizes, scale


class Prefill(Timed):
    """A row that gives the time of attention over a batch of equally long sequences."""

    kind = "ragged_attention"

    batch: Annotated[int, Field(ge=1, le=65535)]
    seq_len: Count
    q_heads: Few
    kv_heads: Few
    head_dim: Few
    causal: bool

    def attention_ns(self, arch: Arch) -> float:
        """Simulate it, with sequences and heads cut only while several waves remain."""

        def too_large(batch: int, kv_heads: int, group: int) -> bool:
            rows = batch * kv_heads * group * self.seq_len
            flops = 4 * rows * self.seq_len * self.head_dim / (2 if self.causal else 1)
            work = flops > MOST_FLOPS or 4 * rows * self.head_dim > MOST_BYTES
            return work and rows >= 8 * 128 * arch.sm.count

        group = max(self.q_heads // self.kv_heads, 1)
        whole = {"batch": self.batch, "kv_heads": self.kv_heads, "group": group}
        cut, scale = cut_down(whole, ((name, 1) for name in whole), too_large)
        return time_ns(
            arch,
            "ragged_attention",
            scale,
            lengths=[self.seq_len] * cut["batch"],
            q_heads=cut["kv_heads"] * cut["group"],
            kv_heads=cut["kv_heads"],
            head_dim=self.head_dim,
            causal=self.causal,
        )
