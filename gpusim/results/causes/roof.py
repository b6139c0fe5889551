"""How near a run comes to the least time that its necessary work allows."""

from collections.abc import Sequence
from typing import NamedTuple

from gpusim.results import breakdown
from gpusim.results.causes.cause import Run
from gpusim.results.records import ratio, total
from gpusim.results.verdict import is_saturated
from gpusim.trace import Useful


class Roof(NamedTuple):
    """The unit that necessary work keeps busiest, outside launch overhead, and how busy."""

    unit: str
    share: float

    @property
    def is_near(self) -> bool:
        return is_saturated(self.share)

    def __str__(self) -> str:
        return f"{self.share:.0%} of its roof, the peak of {self.unit}"


def roof_of(runs: Sequence[Run], useful: Useful | None) -> Roof:
    """Count only the arithmetic that the job needs, and each byte of a tensor once each way."""
    arch = runs[0].arch
    launches = [run.launch for run in runs]
    busy_ps = sum(launch.busy_ps(arch) for launch in launches)
    units = {unit.name: unit for unit in breakdown.units(launches, arch)}
    outside = sum(launch.time_ps for launch in launches) / busy_ps
    pipes = (breakdown.TENSOR_CORES, "fp32 pipe", "MUFU pipe")
    shares = {name: units[name].utilisation * outside for name in pipes}
    needed = sum(
        min(stream.used_bytes, run.launch.trace.tensors[stream.tensor].bytes)
        for run in runs
        for stream in run.streams
    )
    if useful:
        needed = min(needed, useful.bytes)
        if flops := total(launches, "flops"):
            shares = {name: x * min(useful.flops / flops, 1) for name, x in shares.items()}
    # What the caches hold at the start or at the end never crosses HBM's bus.
    through_hbm = min(needed, (units["HBM"].read_bytes or 0) + (units["HBM"].written_bytes or 0))
    shares["HBM"] = ratio(through_hbm, arch.hbm.peak_bytes_per_second * busy_ps * 1e-12)
    shares["L2"] = ratio(needed, arch.l2.peak_bytes_per_second * busy_ps * 1e-12)
    unit = max(shares, key=shares.__getitem__)
    return Roof(unit, min(shares[unit], 1))
