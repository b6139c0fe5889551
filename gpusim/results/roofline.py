"""A run against the peaks of the tensor cores and of each level of memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.results.breakdown import units
from gpusim.results.records import LaunchRecord, ratio
from gpusim.rules.tensor_cores import flops_per_cycle


@dataclass(frozen=True)
class Level:
    """A level of memory. `intensity` is in tensor FLOPs per byte read or written there."""

    name: str
    moved_bytes: int
    bytes_per_second: float
    peak_bytes_per_second: float
    intensity: float


@dataclass(frozen=True)
class Roofline:
    """A run's rates of arithmetic and of memory traffic, beside the GPU's peaks.

    Only tensor-core work counts as FLOPs. Without any, the peak is 0 too.
    """

    flops: int
    flops_per_second: float
    peak_flops_per_second: float
    """The dense peak for the mix of `dtypes` that ran, at `sm_mhz`."""
    dtypes: tuple[str, ...]
    sm_mhz: float
    """The SMs' mean clock over the run."""
    reachable: float
    """The share of that peak which the kernel's instructions can reach, in their shapes."""
    levels: list[Level]

    @property
    def limit(self) -> Level | None:
        """The level whose roof is the lowest above the run; None if that is the tensor cores'."""
        busiest = max(self.levels, key=lambda x: x.bytes_per_second / x.peak_bytes_per_second)
        arithmetic = ratio(self.flops_per_second, self.peak_flops_per_second)
        memory = busiest.bytes_per_second / busiest.peak_bytes_per_second
        return busiest if memory > arithmetic else None


def roofline(launches: Sequence[LaunchRecord], arch: Arch) -> Roofline:
    """Return the roofline of the launches taken together."""
    seconds = sum(launch.time_ps for launch in launches) * 1e-12
    cycles_per_second = ratio(sum(launch.sm_cycles for launch in launches), seconds)
    products = [
        (x.traits.mma_dtypes, x.counts)
        for launch in launches
        for x in launch.ops
        if x.traits and x.counts["flops"]
    ]
    flops = round(sum(counts["flops"] for _, counts in products))
    least_cycles = sum(x["flops"] / flops_per_cycle(arch, *dtypes) for dtypes, x in products)
    moved = {x.name: (x.read_bytes or 0) + (x.written_bytes or 0) for x in units(launches, arch)}
    return Roofline(
        flops=flops,
        flops_per_second=ratio(flops, seconds),
        peak_flops_per_second=ratio(flops, least_cycles) * cycles_per_second,
        dtypes=tuple(sorted({dtype for dtypes, _ in products for dtype in dtypes})),
        sm_mhz=cycles_per_second / arch.sm.count / 1e6,
        reachable=ratio(least_cycles, sum(counts["tensor"] for _, counts in products)),
        levels=[
            Level(
                name,
                moved[name],
                ratio(moved[name], seconds),
                level.peak_bytes_per_second,
                ratio(flops, moved[name]),
            )
            for name, level in (("HBM", arch.hbm), ("L2", arch.l2))
        ],
    )
