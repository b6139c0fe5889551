"""Fast mode: how much of a workload to leave out, and how to scale up what is left."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine import loop, state
from gpusim.engine import records as r
from gpusim.engine.device import Device, InFlight
from gpusim.engine.gaps import Gap, find_gap
from gpusim.engine.lowering import Program
from gpusim.engine.readout import read_launch, tallies
from gpusim.results import LaunchRecord, Shortcuts
from gpusim.support.diagnostics import Finding, KernelError
from gpusim.trace.workload import Plan, footprint

BURST = 256
SURVEYED_CTAS = 16
SPARSEST = 16
FEWEST_FOLLOWED = 20_000
FEWEST_DISTINCT = 2_000
"""Requests and lines that sampling must leave."""
BUSY_SHARE = 0.05
FEWEST_BUSY = 32
FEWEST_ATOMIC = 256
"""Lines that it must leave of a tensor that takes that share of the requests, or atomics."""
FEWEST_TO_SKIP = 500_000
MAIN_SHARE = 3 / 4
"""A launch gets a gap if it makes so many requests, and that share of the workload's."""
TABLE_BYTES = 1 << 20
LOOK_UP_BYTES = 512
"""Small reads of small tensors, such as page tables, are too few to sample."""

_PER_REQUEST = ("l1_hits", "merged", "l2_writes", "half_writes")
_PER_LINE = (
    "l2_misses",
    "write_misses",
    "fabric",
    "fabric_hits",
    "fabric_lines",
    "evicted",
    "evicted_halves",
    "l3_reads",
    "hbm_reads",
    "hbm_writes",
)


class FastDevice(Device):
    """For one workload, which may be launched more than once."""

    def __init__(self, arch: Arch, max_trips: int | None, skipping: bool) -> None:
        super().__init__(arch, max_trips=max_trips)
        self._skipping = skipping
        self._one_in = 0
        self._gap: Gap | None = None

    @property
    def shortcuts(self) -> Shortcuts:
        return Shortcuts(max(self._one_in, 1), self._gap.share if self._gap else 0.0)

    def _build_memory_system(self) -> None:
        """Not before the survey, which decides its size."""

    def _load(self, plan: Plan) -> list[Program]:
        programs = super()._load(plan)
        if not self._one_in:
            self._scale_down(programs)
        return programs

    def _scale_down(self, programs: list[Program]) -> None:
        requests = {program: self._survey(program) for program in dict.fromkeys(programs)}
        total = sum(requests[program].sum() for program in programs)
        for program, each in requests.items():
            if self._skipping and each.sum() >= max(FEWEST_TO_SKIP, MAIN_SHARE * total):
                self._gap = find_gap(program, self._code(program))
        kept = 1 - self.shortcuts.skipped
        distinct = sum(footprint(x.trace for x in programs).values()) / LINE_BYTES
        sparsest = min(
            SPARSEST,
            total * kept / FEWEST_FOLLOWED,
            distinct * kept / FEWEST_DISTINCT,
            *(_sparsest(self._code(x), each / max(total, 1)) for x, each in requests.items()),
        )
        self._one_in = 1 << int(math.log2(max(sparsest, 1)))
        state.build_memory_system(self._memory, self.arch, self._one_in, kept)
        if self._one_in > 1:
            self._memory.set("sizes", burst=BURST)
            for code in map(self._code, requests):
                code["unsampled"] = _is_look_up(code)

    def _code(self, program: Program) -> NDArray[Any]:
        code: NDArray[Any] = self._memory["code"][program.first_pc :][: len(program.steps)]
        return code

    def _survey(self, program: Program) -> NDArray[np.float64]:
        """About how many requests each op makes in the launch."""
        index = super()._enter(program)
        self._spare_launches[program].append(index)
        loop.entry_points().survey(self._memory.table, index, SURVEYED_CTAS)
        code = self._code(program)
        ctas = program.trace.ctas
        each = np.maximum(code["rows"], 1) * np.ceil(code["row_bytes"] / LINE_BYTES)
        return np.asarray(code["surveyed"] * each * (ctas / min(ctas, SURVEYED_CTAS)))

    def _enter(self, program: Program) -> int:
        index = super()._enter(program)
        gap = self._gap
        self._memory["skipper"][0] = 0
        if gap and gap.program is program:
            self._code(program)["shortened"][gap.edges] = 1
            self._code(program)["paces"][gap.pacing] = 1
            self._memory.set(
                "skipper",
                launch=index,
                lead=gap.lead,
                gap=gap.trips,
                stand_ins=gap.stand_ins,
                second_tally=len(program.steps),
            )
        return index

    def _read(self, index: int, flight: InFlight, now: int) -> LaunchRecord:
        memory = self._memory
        skipper = self._memory["skipper"][0]
        if skipper["teams_in"]:
            raise KernelError([Finding("error", "fast-mode", "a loop ended sooner than others")])
        banks = tallies(memory, index, flight.program)
        weight = 1 + skipper["gap"] / max(skipper["stand_ins"], 1)
        counts = _scaled_up(banks, weight, self._one_in)
        run = read_launch(memory, index, flight.program, counts, flight.start, self._snapshot(now))
        writes = counts["hbm_writes"].sum() / max(banks["hbm_writes"].sum(), 1)
        fixed = (self.arch.launch.start_ns + self.arch.launch.end_ns) * 1e3
        skipped = float(skipper["skipped"])
        whole, busy = (1 + skipped / max(x, 1) for x in (run.time_ps, run.time_ps - fixed))
        return replace(
            run,
            end_ps=run.end_ps + round(skipped),
            cycles=round(run.cycles * whole),
            sm_cycles=run.sm_cycles * whole,
            sm_active_ps=round(run.sm_active_ps * busy),
            warp_ps=round(run.warp_ps * busy),
            written_sectors={name: round(x * writes) for name, x in run.written_sectors.items()},
        )


def _is_look_up(code: NDArray[Any]) -> NDArray[np.bool_]:
    reads = (code["kind"] == r.ACCESS) & (code["variant"] == r.READ)
    small = code["end"] - code["address"] <= TABLE_BYTES
    return np.asarray(reads & small & (code["rows"] * code["row_bytes"] <= LOOK_UP_BYTES))


def _sparsest(code: NDArray[Any], shares: NDArray[np.float64]) -> float:
    """A sample shows neither a hot spot, nor atomics that collide, nor what a loop keeps in L1."""
    lines = (code["end"] - code["address"]) / LINE_BYTES
    busy = (shares >= BUSY_SHARE) & ~_is_look_up(code)
    atomic = (code["variant"] == r.ATOMIC) & (code["kind"] >= r.ACCESS) & (shares > 0)
    rereads = (code["cached"] > 0) & (code["returns"] + code["repeats"] > 0)
    if np.any(busy & (rereads | atomic)):
        return 1
    return float(min([math.inf, *lines[busy] / FEWEST_BUSY, *lines[atomic] / FEWEST_ATOMIC]))


def _scaled_up(banks: NDArray[Any], weight: float, one_in: int) -> NDArray[Any]:
    counts: NDArray[Any] = banks[0].copy()
    counts.view(np.int64)[:] += np.rint(banks[1].view(np.int64) * weight).astype(np.int64)
    # A write-back may be of data stored before the loop, so these grow only as the stores do.
    stores = counts["l2_writes"].sum() / max(banks["l2_writes"].sum(), 1)
    counts["hbm_writes"] = np.rint(banks["hbm_writes"].sum(axis=0) * max(stores, 1))
    if one_in > 1:
        each = counts["asked"] / np.maximum(counts["followed"], 1)
        for name in _PER_REQUEST:
            counts[name] = np.rint(counts[name] * each)
        for name in _PER_LINE:
            counts[name] *= np.where(each == 1, 1, one_in)
        counts["merged"] = np.minimum(counts["merged"], counts["sectors"])
        counts["l2_misses"] = np.minimum(counts["l2_misses"], counts["sectors"] - counts["merged"])
    return counts
