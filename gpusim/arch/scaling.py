"""The rules that turn a data sheet's figures into the keys of the GPU that is most like it."""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from gpusim.arch.keys import bounds, is_whole
from gpusim.arch.loading import load_arch
from gpusim.arch.schema import Arch, Origin, Provenance
from gpusim.support.integers import cdiv, round_up


class Sheet(BaseModel):
    """The figures of a data sheet. One that is None stays as on the base."""

    model_config = ConfigDict(allow_inf_nan=False)

    sms: Annotated[int, Field(ge=1, le=2048, strict=True)] | None
    clock_mhz: Annotated[float, Field(ge=10, le=1e4, strict=True)] | None
    hbm_tb_s: Annotated[float, Field(ge=0.01, le=100, strict=True)] | None
    hbm_gib: Annotated[float, Field(gt=0, le=4096, strict=True)] | None
    l2_mib: Annotated[float, Field(ge=1 / 64, le=4096, strict=True)] | None
    tflops: Annotated[float, Field(ge=0.1, le=1e6, strict=True)] | None
    smem_kib: Annotated[int, Field(ge=1, le=1 << 13, strict=True)] | None


class Growth(NamedTuple):
    """How many times as much the design has as its base."""

    sms: float
    gpcs: float
    clock: float
    hbm: float
    flops: float
    capacity: float

    @property
    def traffic(self) -> float:
        """The caches serve both HBM's stream and the tensor cores' tiles."""
        return max(self.hbm, self.flops)

    @property
    def sm_traffic(self) -> float:
        """An SM never gets less than the base's has."""
        return max(self.traffic / self.sms, 1)


class Rule(NamedTuple):
    """The keys that are multiplied by a factor, and those that are divided by it."""

    grown: str
    shrunk: str
    factor: Callable[[Growth], float]
    reason: str


IN_FLIGHT = (
    "l1.reads_in_flight",
    "l1.writes_in_flight",
    "warp.writes_in_flight",
    "tma.reads_in_flight",
)
RULES = (
    Rule(
        "l2.slices l3.slices l2.fabric_bytes",
        "",
        lambda x: x.traffic,
        "the same ratio to HBM's bandwidth or to the FLOP/s, whichever grew more",
    ),
    Rule(
        "gpc.read_bytes gpc.write_bytes gpc.merge_entries",
        "tlb.miss_interval_ns",
        lambda x: x.traffic / x.gpcs,
        "the same ratio to a GPC's share of the traffic",
    ),
    Rule(
        "gpc.sm_read_bytes",
        "",
        lambda x: x.sm_traffic,
        "the same ratio to an SM's share of the traffic",
    ),
    Rule(
        "gpc.sm_write_bytes l1.bytes l1.wide_lanes",
        "l1.request_cycles tma.request_cycles",
        lambda x: max(x.sm_traffic / x.clock, 1),
        "the same ratio to an SM's traffic in a cycle",
    ),
    Rule(
        f"{' '.join(IN_FLIGHT)} l1.queue",
        "",
        lambda x: x.sm_traffic,
        "Little's law: an SM's traffic at the same latency",
    ),
    Rule(
        "sm.max_warps sm.max_ctas sm.named_barriers sm.registers",
        "",
        lambda x: max(x.hbm / x.sms, 1),
        "Little's law: the threads that keep an SM's share of HBM's bandwidth in flight",
    ),
    Rule(
        "",
        "launch.cta_interval_ns launch.warp_interval_ns launch.trigger_ns",
        lambda x: max(x.hbm, x.sms, 1),
        "the same bytes for each CTA that is dispatched",
    ),
    Rule(
        "tmem.read_bytes tmem.write_bytes",
        "",
        lambda x: max(x.flops / x.sms / x.clock, 1),
        "the same ratio to the tensor cores' rate",
    ),
    Rule(
        "tlb.entries tlb.shared_entries",
        "",
        lambda x: max(x.capacity, 1),
        "the same share of the memory within reach",
    ),
)
_STEPS: dict[str, Callable[[Arch], int]] = {
    "l2.slices": lambda arch: arch.l2.partitions,
    "sm.max_warps": lambda _: 8,
    "sm.registers": lambda arch: arch.sm.schedulers * arch.sm.register_granule,
}
"""The whole numbers that come in multiples."""
_LEAST_CHANGE = 0.005


class Setting(NamedTuple):
    """A new value, and where it comes from."""

    key: str
    value: Any
    source: str = "data sheet"
    origin: Origin = "spec"


def _assumed(key: str, value: Any, rule: str) -> Setting:
    return Setting(key, value, rule, "assumed")


def settings_of(sheet: Sheet, base: Arch) -> list[Setting]:
    """Return the keys that a data sheet gives, and then those that the rules scale with them."""
    given = list(_given(sheet, base))
    return [*given, *_scaled(base, _growth(base, with_settings(base, given)))]


def bounded(setting: Setting) -> Setting:
    """Keep an assumed value within its parameter's range."""
    if setting.origin == "spec" or not bounds(setting.key):
        return setting
    least, most = bounds(setting.key)
    return setting._replace(value=min(max(setting.value, least), most))


def _given(sheet: Sheet, base: Arch) -> Iterator[Setting]:
    """Turn the data sheet's figures into the keys that stand for them."""
    sms = sheet.sms or base.sm.count
    if sheet.sms:
        yield Setting("sm.count", sms)
        yield _assumed("gpc.sms", _gpcs(sms, base), "GPCs about as large as the base's")
    if sheet.clock_mhz:
        yield Setting("clock.max_mhz", sheet.clock_mhz)
    if sheet.tflops:
        hertz = (sheet.clock_mhz or base.clock.max_mhz) * 1e6
        yield Setting("tensor.flops_16bit", round(sheet.tflops * 1e12 / sms / hertz, 1))
    if sheet.smem_kib:
        size = sheet.smem_kib << 10
        pool = base.l1.pool_bytes + size - base.smem.size_bytes
        yield Setting("smem.size_bytes", size)
        yield _assumed("l1.pool_bytes", pool, "L1 keeps its size beside all the shared memory")
        if base.smem.carveouts_kib:
            smaller = [x for x in base.smem.carveouts_kib[:-1] if x < sheet.smem_kib]
            yield _assumed("smem.carveouts_kib", (*smaller, sheet.smem_kib), "up to the new size")
    if sheet.l2_mib:
        yield Setting("l2.size_bytes", round(sheet.l2_mib * (1 << 20)))
    if sheet.hbm_gib:
        yield Setting("hbm.capacity_bytes", round(sheet.hbm_gib * (1 << 30)))
    if sheet.hbm_tb_s:
        step = base.hbm.channel_bits * base.l2.partitions
        bits = sheet.hbm_tb_s * 1e12 * 8 / (base.hbm.clock_mhz * 2e6)
        bus = max(round(bits / step), 1) * step
        yield Setting("hbm.bus_bits", bus, "data sheet, in channels like the base's")
        clock = round(base.hbm.clock_mhz * bits / bus, 2)
        yield Setting("hbm.clock_mhz", clock, "data sheet, on those channels")


def _gpcs(sms: int, base: Arch) -> tuple[int, ...]:
    """Spread the SMs in pairs over as many GPCs for each partition of L2."""
    each = max(round(len(base.gpc_sizes) * sms / base.sm.count / base.l2.partitions), 1)
    count = min(each * base.l2.partitions, cdiv(sms, 2))
    pairs, more = divmod(sms // 2, count)
    sizes = [2 * (pairs + (index < more)) for index in range(count)]
    sizes[-1] += sms % 2
    return tuple(sizes)


def dense_flops(arch: Arch) -> float:
    return arch.tensor.flops_16bit * arch.sm.count * arch.clock.max_mhz * 1e6


def _growth(old: Arch, new: Arch) -> Growth:
    return Growth(
        sms=new.sm.count / old.sm.count,
        gpcs=len(new.gpc_sizes) / len(old.gpc_sizes),
        clock=new.clock.max_mhz / old.clock.max_mhz,
        hbm=new.hbm.peak_bytes_per_second / old.hbm.peak_bytes_per_second,
        flops=dense_flops(new) / dense_flops(old),
        capacity=new.hbm.capacity_bytes / old.hbm.capacity_bytes,
    )


def _scaled(base: Arch, growth: Growth) -> Iterator[Setting]:
    """Apply the rules. A key that the GPU lacks is left out."""
    values = base.values()
    for rule in RULES:
        factor = rule.factor(growth)
        if abs(factor - 1) < _LEAST_CHANGE:
            continue
        for keys, by in ((rule.grown, factor), (rule.shrunk, 1 / factor)):
            for key in filter(values.get, keys.split()):
                value = float(f"{values[key] * by:.4g}")
                if is_whole(key):
                    step = _STEPS[key](base) if key in _STEPS else 1
                    value = round_up(math.ceil(values[key] * by), step)
                yield _assumed(key, value, f"{by:.3g}x: {rule.reason}")


def with_settings(base: Arch, settings: list[Setting]) -> Arch:
    """Return the base with these settings. What was found on the base is only assumed here."""
    arch = load_arch(base, {x.key: bounded(x).value for x in settings})
    inherited = Provenance(origin="assumed", source=f"as on {base.name}")
    provenance = dict.fromkeys(base.provenance, inherited) | {
        x.key: Provenance(origin=x.origin, source=x.source) for x in settings
    }
    names = {"name": "derived", "title": f"A GPU derived from {base.name}"}
    return arch.model_copy(update=names | {"provenance": provenance})
