"""A part of a GPU: some of its SMs, with as large a share of every bandwidth and all its caches."""

from typing import Any

from gpusim.arch import Arch, Cache, load_arch
from gpusim.support.integers import round_up


def smaller_gpu(arch: Arch, sms: int, cluster: int) -> Arch:
    """Return a GPU with at least so many SMs. It keeps one GPC for each partition of L2."""
    sides = arch.l2.partitions
    sms = round_up(max(sms, 1), sides * cluster)
    share = sms / arch.sm.count
    links = share * len(arch.gpc_sizes) / sides
    all_channels = arch.hbm.bus_bits // arch.hbm.channel_bits
    channels, speed = _fewer(all_channels, share, sides)
    changes: dict[str, Any] = {
        "sm.count": sms,
        "gpc.sms": [sms // sides] * sides,
        "gpc.partition": list(range(sides)),
        "gpc.spare_sms": 0,
        "gpc.read_bytes": arch.gpc.read_bytes * links,
        "gpc.write_bytes": arch.gpc.write_bytes * links,
        "launch.cta_interval_ns": arch.launch.cta_interval_ns / share,
        "launch.trigger_ns": arch.launch.trigger_ns / share,
        "clock.l2_load": arch.clock.l2_load / share,
        "clock.hbm_load": arch.clock.hbm_load / share,
        "l2.fabric_bytes": arch.l2.fabric_bytes * share,
        "hbm.bus_bits": channels * arch.hbm.channel_bits,
        "hbm.clock_mhz": arch.hbm.clock_mhz * speed,
    }
    changes |= _slices("l2", arch.l2, share, sides)
    if arch.l3:
        changes |= _slices("l3", arch.l3, share, sides)
    return load_arch(arch, changes)


def _slices(name: str, cache: Cache, share: float, sides: int) -> dict[str, Any]:
    slices, speed = _fewer(cache.slices, share, sides)
    return {f"{name}.slices": slices, f"{name}.slice_bytes": cache.slice_bytes * speed}


def _fewer(count: int, share: float, sides: int) -> tuple[int, float]:
    """Return how many units to keep, evenly over the sides, and how fast each must then be."""
    kept = round_up(max(round(count * share), 1), sides)
    return kept, count * share / kept
