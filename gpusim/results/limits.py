"""Names the arch key that limits a run, from the run's own counts."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gpusim.arch import Arch
from gpusim.results import breakdown
from gpusim.results.breakdown import Unit
from gpusim.results.hidden_loads import hbm_bus_share, translation_shares
from gpusim.results.records import LaunchRecord, OpRecord, ratio, total
from gpusim.results.verdict import MOSTLY, SATURATED, is_saturated, overhead_of
from gpusim.support.text.words import counted, setting
from gpusim.trace.ops import Activity

_FULL = 0.85
"""A part of the memory system that is less busy leaves room for more requests in flight."""
_CLOSE = 0.8
"""A unit with this share of the busiest one's load is named with it."""
_UNEVEN = 0.1
_HELD = 0.35
"""Credits limit a run whose ports wait for them for this share of the time."""
_QUEUED = 2
"""Answers that take so many times the unloaded latency have stood in a queue."""
_COSTS = ("_ns", "_cycles")
"""The endings of the keys that are better when lower."""
_WAVES = 2
"""A launch of fewer waves has little use for more room in an SM."""
_OCCUPANCY_KEYS = {
    "shared memory": "smem.size_bytes",
    "registers": "sm.registers",
    "warps": "sm.max_warps",
    "CTA slots": "sm.max_ctas",
    "named barriers": "sm.named_barriers",
}
_MEMORY_WAITS = (
    Activity.ISSUING_LOADS,
    Activity.WAITING_FOR_LOADS,
    Activity.WAITING_ON_MBARRIER,
    Activity.STORES,
)
_LINES_AWAITED = 4
"""A wait is for about so many lines, and lasts until the slowest has come."""

Change = Literal["raise", "lower"]


@dataclass(frozen=True)
class Limit:
    """The parameter of the GPU that holds a run back most."""

    key: str
    value: Any
    change: Change
    """The way in which to change it for a shorter time."""
    reason: str
    next_key: str | None = None
    """A key that is close behind, so that changing only the first gains little."""

    def __str__(self) -> str:
        then = f", and then {self.next_key}, which is close behind" if self.next_key else ""
        return (
            f"Limited by {self.key}={setting(self.value)}: {self.reason}. "
            f"To gain, {self.change} it{then}."
        )


class _Load(NamedTuple):
    share: float
    key: str
    reason: str
    full_at: float = SATURATED


def limit_of(launches: Sequence[LaunchRecord], arch: Arch) -> Limit | None:
    """Name the first that applies: launch overhead, a full unit, credits, or the longest wait."""
    if not launches:
        return None
    run = _Run(launches, arch)
    loads = [*_memory_loads(run), *_sm_loads(run), _row_load(run), _dispatch_load(run)]
    loads.sort(key=_standing)
    load = _binding(run, loads[-1])
    other = next(x for x in reversed(loads) if x.key != load.key)
    is_close = is_saturated(other.share) and other.share >= _CLOSE * load.share
    value = arch.values()[load.key]
    return Limit(load.key, value, change_of(load.key), load.reason, other.key if is_close else None)


def _standing(load: _Load) -> tuple[float, str]:
    """HBM wins a near tie: its channels are loaded unevenly, so it is fuller than it looks."""
    return load.share + (_UNEVEN if load.key == _UNIT_KEYS["HBM"] else 0), load.key


def change_of(key: str) -> Change:
    return "lower" if key.endswith(_COSTS) else "raise"


class _Run:
    """The counts of some launches, with shares taken of the time in which there was work."""

    def __init__(self, launches: Sequence[LaunchRecord], arch: Arch) -> None:
        self.launches = launches
        self.arch = arch
        self.units = {unit.name: unit for unit in breakdown.units(launches, arch)}
        self.time_ps = sum(launch.time_ps for launch in launches)
        self.busy_ps = sum(launch.busy_ps(arch) for launch in launches)
        self.sm_active_ps = sum(launch.sm_active_ps for launch in launches)
        self.longest = max(launches, key=lambda launch: launch.time_ps)

    @property
    def clock_key(self) -> str:
        return "clock.pinned_mhz" if self.arch.clock.pinned_mhz else "clock.max_mhz"

    @property
    def unrefreshed(self) -> float:
        return 1 - self.arch.hbm.refresh_ns / self.arch.hbm.refresh_interval_ns

    def rows_share(self, each_ns: float) -> float:
        """Return the share of HBM's time that goes by if each row that it opens takes so long."""
        opened = total(self.launches, "hbm_rows")
        channels = self.arch.hbm.bus_bits // self.arch.hbm.channel_bits
        return opened * each_ns * 1e3 / (channels * self.busy_ps * self.unrefreshed)


def _writes_lead(unit: Unit, read_rate: float, write_rate: float) -> bool:
    return (unit.written_bytes or 0) / write_rate > (unit.read_bytes or 0) / read_rate


def _sm_link(run: _Run, unit: Unit) -> str:
    arch = run.arch
    inbound = arch.gpc.sm_read_bytes * arch.l2.clock_mhz
    outbound = arch.gpc.sm_write_bytes * arch.clock.max_mhz
    return "gpc.sm_write_bytes" if _writes_lead(unit, inbound, outbound) else "gpc.sm_read_bytes"


def _gpc_link(run: _Run, unit: Unit) -> str:
    gpc = run.arch.gpc
    is_out = _writes_lead(unit, gpc.read_bytes, gpc.write_bytes)
    return "gpc.write_bytes" if is_out else "gpc.read_bytes"


def _l1(run: _Run, unit: Unit) -> str:
    l1 = run.arch.l1
    moving = ((unit.read_bytes or 0) + (unit.written_bytes or 0)) / l1.bytes
    looking_up = total(run.launches, "requests", lambda x: x.mover == "lsu") * l1.request_cycles
    return "l1.bytes" if moving > looking_up else "l1.request_cycles"


_UNIT_KEYS: dict[str, str | Callable[[_Run, Unit], str]] = {
    breakdown.TENSOR_CORES: "tensor.flops_16bit",
    "fp32 pipe": "pipes.fma",
    "integer pipe": "pipes.alu",
    "MUFU pipe": "pipes.mufu",
    breakdown.TENSOR_MEMORY: "tmem.read_bytes",
    "L1": _l1,
    "TMA engines": "tma.request_cycles",
    "SM links": _sm_link,
    "GPC links": _gpc_link,
    "L2": "l2.slices",
    "L2 fabric": "l2.fabric_bytes",
    "L3": "l3.slices",
    "HBM": "hbm.bus_bits",
}
"""The key that sets each unit's peak. A unit that has none goes at the pace of the SM's clock."""


def _binding(run: _Run, busiest: _Load) -> _Load:
    overhead = overhead_of(run.launches, run.arch)
    if overhead >= MOSTLY:
        return _Load(overhead, "launch.start_ns", f"launch overhead is {overhead:.0%} of the time")
    if busiest.share >= busiest.full_at:
        return busiest
    for key, share in translation_shares(run.launches, run.arch).items():
        if share >= _HELD:
            return _Load(share, key, f"misses of the TLBs take {min(share, 1):.0%} of the time")
    if (credits := max(_credit_loads(run), default=None)) and credits.share >= _HELD:
        return credits
    return busiest if is_saturated(busiest.share) else _longest_wait(run)


def _unit_load(run: _Run, unit: Unit, share: float, when: str) -> _Load:
    key = _UNIT_KEYS.get(unit.name, run.clock_key)
    reason = f"{unit.name} at {min(share, 1):.0%} of peak {when}"
    return _Load(share, key if isinstance(key, str) else key(run, unit), reason)


def _memory_loads(run: _Run) -> Iterator[_Load]:
    for name in run.units.keys() & breakdown.MEMORY_SYSTEM:
        share = run.units[name].utilisation * run.time_ps / run.busy_ps
        when = "while there is work"
        if name == "HBM":
            share = hbm_bus_share(run.launches, run.arch) / run.unrefreshed
            share += run.rows_share(run.arch.hbm.row_miss_ns)
            when = "with its refreshes, row misses and sparse accesses"
        yield _unit_load(run, run.units[name], share, when)._replace(full_at=_FULL)


def _sm_loads(run: _Run) -> Iterator[_Load]:
    """An SM's units are judged while it holds a CTA, so that a small grid shows its limit too."""
    crowding = ratio(run.time_ps * run.arch.sm.count, run.sm_active_ps)
    for name in run.units.keys() - breakdown.MEMORY_SYSTEM:
        unit = run.units[name]
        yield _unit_load(run, unit, unit.utilisation * crowding, "in the SMs that have work")


def _row_load(run: _Run) -> _Load:
    hbm = run.arch.hbm
    gaps = {"hbm.activate_ns": hbm.activate_ns, "hbm.row_cycle_ns": hbm.row_cycle_ns / hbm.banks}
    key = max(gaps, key=gaps.__getitem__)
    share = run.rows_share(gaps[key])
    return _Load(share, key, f"HBM opens rows at about {min(share, 1):.0%} of its top rate")


def _dispatch_load(run: _Run) -> _Load:
    arch = run.arch
    dispatchers = len(arch.gpc_sizes) if arch.gpc.dispatch == "fixed" else 1
    traces = [launch.trace for launch in run.launches]
    costs = {
        "launch.cta_interval_ns": sum(x.ctas for x in traces) * arch.launch.cta_interval_ns,
        "launch.warp_interval_ns": sum(x.ctas * x.warps for x in traces)
        * arch.launch.warp_interval_ns,
        "launch.trigger_ns": sum(x.ctas for x in traces if x.timed.triggers)
        * arch.launch.trigger_ns,
    }
    share = sum(costs.values()) * 1e3 / dispatchers / run.busy_ps
    reason = f"CTAs are dispatched at {min(share, 1):.0%} of the top rate"
    return _Load(share, max(costs, key=costs.__getitem__), reason)


def _credit_loads(run: _Run) -> Iterator[_Load]:
    """Leave out a window whose answers are slow from queueing, since the queue is the cause."""
    arch = run.arch
    waits: Counter[str] = Counter()
    requests: Counter[str] = Counter()
    for launch in run.launches:
        for op in (op for op in launch.ops if op.counts["credit_wait"]):
            waits[_window_of(op, launch)] += round(op.counts["credit_wait"])
            requests[_window_of(op, launch)] += round(op.counts["requests"])
    l2 = arch.l2
    unloaded_ns = l2.latency_ns + l2.fabric_latency_ns + arch.hbm.latency_ns + arch.hbm.refresh_ns
    for key, wait_ps in waits.items():
        latency_ns = ratio(arch.values()[key] * wait_ps / 1e3, requests[key])  # Little's law
        if latency_ns < _QUEUED * unloaded_ns:
            share = min(ratio(wait_ps, run.sm_active_ps), 1)
            kind = "writes" if "writes" in key else "reads"
            reason = f"an SM's {kind} wait for earlier ones' answers {share:.0%} of the time"
            yield _Load(share, key, reason)


def _window_of(op: OpRecord, launch: LaunchRecord) -> str:
    """Return the key that says how many of an op's requests may be unanswered."""
    if op.writes:
        is_of_warp = launch.trace.machine and op.mover == "lsu"
        return "warp.writes_in_flight" if is_of_warp else "l1.writes_in_flight"
    return "tma.reads_in_flight" if op.mover == "tma" else "l1.reads_in_flight"


def _longest_wait(run: _Run) -> _Load:
    """With nothing full, the time is a chain of waits: for memory, or for the SM's own steps."""
    launch = run.longest
    occupancy = launch.occupancy
    least, second = sorted(occupancy.limits.values())[:2]
    if second > least and launch.trace.ctas >= _WAVES * least * run.arch.sm.count:
        reason = f"no unit is full, and it allows an SM only {counted(least, 'CTA')} at once"
        return _Load(1, _OCCUPANCY_KEYS[occupancy.limiter], reason)
    waiting = _waiting_for_memory(launch)
    parts = {key: waiting * share for key, share in _latency_shares(run).items()}
    parts[run.clock_key] += 1 - waiting
    key = max(parts, key=parts.__getitem__)
    reason = f"no unit is full, and about {parts[key]:.0%} of the time goes by at its pace"
    return _Load(parts[key], key, reason)


def _waiting_for_memory(launch: LaunchRecord) -> float:
    """Return that share of the time of the role that waits least."""
    shares = dict.fromkeys(launch.trace.roles, 0.0)
    for activity in breakdown.roles([launch]):
        if activity.activity.startswith(_MEMORY_WAITS):
            shares[activity.role] += activity.share
    return min(shares.values())


def _latency_shares(run: _Run) -> dict[str, float]:
    """Split a read's latency by the keys that set it. A tile waits for its slowest line."""
    arch = run.arch
    count = functools.partial(total, [run.longest])
    by_tma = 2 * count("requests", lambda x: x.mover == "tma") > count("requests")
    cycles = arch.tma.latency if arch.tma and by_tma else arch.l1.miss_latency
    crossings = 2 if arch.l2.sharing == "homes" else 1
    missing = min(ratio(count("l2_misses"), count("l2_reads")) * _LINES_AWAITED, 1)
    from_hbm = min(ratio(count("hbm_reads"), count("l2_reads")) * _LINES_AWAITED, 1)
    parts = {
        run.clock_key: cycles * 1e3 / arch.values()[run.clock_key],
        "l2.latency_ns": arch.l2.latency_ns,
        "l2.fabric_latency_ns": arch.l2.fabric_latency_ns * missing / crossings,
        "hbm.latency_ns": arch.hbm.latency_ns * from_hbm,
    }
    return {key: ratio(part, sum(parts.values())) for key, part in parts.items()}
