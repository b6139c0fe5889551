"""The kernel's shared-memory loads and stores, and what they cost in the banks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.results.records import LaunchRecord, ratio
from gpusim.results.stalls import opcode, with_instructions
from gpusim.rules.banks import BankCost, total_cost
from gpusim.trace import Trace, ops
from gpusim.trace.op_rules import lane_offsets
from gpusim.trace.ops.shapes import Lanes


@dataclass(frozen=True)
class SharedUse:
    """What one source line's instruction costs on one buffer, exactly, over the whole run."""

    source: str
    instruction: str
    buffer: str
    wavefronts: int
    conflicts: int
    worst: BankCost | None
    """The cost of one execution, by one team, of the line's op that conflicts the most. It is None
    for machine code, whose addresses are not kept, and whose `buffer` is empty."""

    @property
    def mean_ways(self) -> float:
        """The wavefronts that a phase takes on average. Without conflicts this is 1."""
        return ratio(self.wavefronts, self.wavefronts - self.conflicts)


@dataclass(frozen=True)
class _Executed:
    trace: Trace
    slot: ops.Slot
    lanes: Lanes
    wavefronts: int
    conflicts: int


def shared_uses(launches: Sequence[LaunchRecord], arch: Arch) -> list[SharedUse]:
    """Return the accesses to shared memory, those with the most bank conflicts first."""
    places: dict[tuple[str, str, str], list[_Executed]] = defaultdict(list)
    for launch in launches:
        for record in launch.ops:
            if record.op is None or not record.counts["wavefronts"]:
                continue
            wavefronts = round(record.counts["wavefronts"])
            conflicts = round(record.counts["conflicts"])
            for slot, lanes in ops.traits(record.op).lane_accesses:
                place = places[record.op.source, lanes.instruction, slot.buffer]
                place.append(_Executed(launch.trace, slot, lanes, wavefronts, conflicts))
    found = _machine_uses(launches)
    for name, executed in places.items():
        worst = max(executed, key=lambda x: x.conflicts / x.wavefronts)
        offsets = lane_offsets(worst.trace, worst.slot, worst.lanes, arch)
        cost = total_cost(arch, worst.lanes.instruction, offsets)
        wavefronts = sum(x.wavefronts for x in executed)
        conflicts = sum(x.conflicts for x in executed)
        found.append(SharedUse(*name, wavefronts, conflicts, cost))
    return sorted(found, key=lambda use: (-use.conflicts, -use.wavefronts))


def _machine_uses(launches: Sequence[LaunchRecord]) -> list[SharedUse]:
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for launch in launches:
        for record, instruction in with_instructions(launch):
            if record.counts["wavefronts"]:
                place = counts[instruction.source, opcode(instruction)]
                place.update({x: round(record.counts[x]) for x in ("wavefronts", "conflicts")})
    return [
        SharedUse(source, name, "", count["wavefronts"], count["conflicts"], None)
        for (source, name), count in counts.items()
    ]
