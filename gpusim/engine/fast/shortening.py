"""Decides how much of a workload to leave out, and scales up what is left."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.core.scale import Counted, Scale
from gpusim.engine.core.state import Per
from gpusim.engine.core.storage import Storage
from gpusim.engine.fast.gaps import Gap, find_gap
from gpusim.engine.fast.surveying import SURVEYED_CTAS
from gpusim.engine.program.instructions import Direction, Kind
from gpusim.engine.program.loading import Program
from gpusim.results import LaunchRecord, Shortcuts
from gpusim.support.diagnostics import Finding, KernelError
from gpusim.trace.workload import footprint

BURST = 256
SPARSEST = 16
FEWEST_FOLLOWED = 20_000
FEWEST_DISTINCT = 2_000
"""Sampling must leave so many requests, and so many distinct lines."""
BUSY_SHARE = 0.05
FEWEST_BUSY = 32
FEWEST_ATOMIC = 256
"""It must leave so many lines of a tensor that takes that share of the requests, or atomics."""
FEWEST_TO_SKIP = 500_000
MAIN_SHARE = 3 / 4
"""A launch gets a gap only if it makes so many requests, and that share of the workload's."""
TABLE_BYTES = 1 << 20
LOOK_UP_BYTES = 512
"""Small reads of small tensors, such as page tables, are too few to sample."""

Counts = dict[str, NDArray[np.int64]]


class Shortener:
    """The shortcuts of one workload, which may be launched more than once.

    Without `may_skip` it only samples lines, and leaves out no trips.
    """

    TALLY_BANKS = 2
    """A launch needs a second tally for each instruction, for the trips that stand in for a gap."""

    def __init__(self, storage: Storage, arch: Arch, may_skip: bool) -> None:
        self._storage = storage
        self._arch = arch
        self._may_skip = may_skip
        self._one_in = 1
        self._gap: Gap | None = None

    @property
    def shortcuts(self) -> Shortcuts:
        return Shortcuts(self._one_in, self._gap.share if self._gap else 0.0)

    def choose(self, programs: Sequence[Program]) -> Scale:
        """Choose the shortcuts of launches that have been surveyed. Returns the memory's scale."""
        requests = {program: self._requests(program) for program in programs}
        total = sum(requests[program].sum() for program in programs)
        for program, each in requests.items():
            if self._may_skip and each.sum() >= max(FEWEST_TO_SKIP, MAIN_SHARE * total):
                self._gap = find_gap(self._storage, program)
        kept = 1 - self.shortcuts.skipped
        distinct = sum(footprint(program.trace for program in programs).values()) / LINE_BYTES
        sparsest = min(
            SPARSEST,
            total * kept / FEWEST_FOLLOWED,
            distinct * kept / FEWEST_DISTINCT,
            *(self._sparsest(program, each / max(total, 1)) for program, each in requests.items()),
        )
        self._one_in = 1 << int(math.log2(max(sparsest, 1)))
        if self._one_in > 1:
            self._storage.set("pacing", burst=BURST)
            self._storage.set("port_terms", long_bursts=True)
            for program in requests:
                self._storage["histories"]["unsampled"][program.pcs] = self._is_look_up(program)
        return Scale(self._one_in, kept)

    def enter(self, program: Program, index: int) -> None:
        """Set the gap, or none, for the launch that is about to run in row `index`."""
        storage = self._storage
        gap = self._gap
        storage["skipper"][0] = 0
        if gap and gap.program is program:
            storage["shortcuts"]["has_gap"][gap.edges] = True
            storage["shortcuts"]["paces"][gap.pacing] = True
            storage.set(
                "skipper",
                launch=index,
                lead=gap.lead,
                gap=gap.trips,
                stand_ins=gap.stand_ins,
                second_tally=len(program.steps),
            )

    def scaled_counts(self, banks: Mapping[str, NDArray[np.int64]]) -> Counts:
        """Estimate a whole launch's counters from the two banks of each."""
        skipper = self._storage["skipper"][0]
        if skipper["teams_in"]:
            raise KernelError([Finding("error", "fast-mode", "a loop ended sooner than others")])
        weight = 1 + skipper["gap"] / max(skipper["stand_ins"], 1)
        counts = {name: x[0] + _rounded(x[1] * weight) for name, x in banks.items()}
        # A write-back may be of data stored before the loop, so these grow only as the stores do.
        stores = counts["l2_writes"].sum() / max(banks["l2_writes"].sum(), 1)
        counts["hbm_writes"] = _rounded(banks["hbm_writes"].sum(axis=0) * max(stores, 1))
        if self._one_in > 1:
            per_followed = counts["asked"] / np.maximum(counts["followed"], 1)
            for name in self._counters(Counted.BY_REQUEST):
                counts[name] = _rounded(counts[name] * per_followed)
            for name in self._counters(Counted.BY_LINE):
                counts[name] *= np.where(per_followed == 1, 1, self._one_in)
            counts["merged"] = np.minimum(counts["merged"], counts["sectors"])
            unmerged = counts["sectors"] - counts["merged"]
            counts["l2_misses"] = np.minimum(counts["l2_misses"], unmerged)
        return counts

    def stretched(self, run: LaunchRecord) -> LaunchRecord:
        """Add the time that was left out to a launch whose counters have been scaled up."""
        skipped = float(self._storage["skipper"][0]["skipped"])
        estimated = sum(op.counts["hbm_writes"] for op in run.ops)
        writes = estimated / max(sum(run.written_sectors.values()), 1)
        return run.stretched(skipped, writes, self._arch)

    def _counters(self, counted: Counted) -> list[str]:
        tallies = [self._storage.fields[name].record for name in self._storage.arrays(Per.TALLY)]
        return [name for tally in tallies for name in counted.counters(tally)]

    def _requests(self, program: Program) -> NDArray[np.float64]:
        """Estimate how many requests each instruction makes in the launch."""
        transfers = self._storage["transfers"][program.pcs]
        runs = self._storage["sightings"]["runs"][program.pcs]
        each = np.maximum(transfers["rows"], 1) * np.ceil(transfers["row_bytes"] / LINE_BYTES)
        ctas = program.trace.ctas
        return np.asarray(runs * each * (ctas / min(ctas, SURVEYED_CTAS)))

    def _is_look_up(self, program: Program) -> NDArray[np.bool_]:
        transfers = self._storage["transfers"][program.pcs]
        return np.asarray(
            (self._storage["code"]["kind"][program.pcs] == Kind.ACCESS)
            & (transfers["direction"] == Direction.READ)
            & (transfers["end"] - transfers["address"] <= TABLE_BYTES)
            & (transfers["rows"] * transfers["row_bytes"] <= LOOK_UP_BYTES)
        )

    def _sparsest(self, program: Program, shares: NDArray[np.float64]) -> float:
        """Return how sparse a sample may be, given each instruction's share of the requests.

        A sample shows neither a hot spot, nor atomics that collide, nor what a loop keeps in L1.
        """
        transfers = self._storage["transfers"][program.pcs]
        seen = self._storage["sightings"][program.pcs]
        lines = (transfers["end"] - transfers["address"]) / LINE_BYTES
        busy = (shares >= BUSY_SHARE) & ~self._is_look_up(program)
        atomic = (transfers["direction"] == Direction.ATOMIC) & (shares > 0)
        rereads = (transfers["cached"] > 0) & (seen["returns"] + seen["repeats"] > 0)
        if np.any(busy & (rereads | atomic)):
            return 1
        return float(min([math.inf, *lines[busy] / FEWEST_BUSY, *lines[atomic] / FEWEST_ATOMIC]))


def _rounded(values: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.rint(values).astype(np.int64)
