"""The kernel's shared-memory loads and stores, and what they cost in the banks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.results.records import LaunchRecord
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
    worst: BankCost
    """The cost of one execution, by one team, of the line's op that conflicts the most."""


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
    found = []
    for name, executed in places.items():
        worst = max(executed, key=lambda x: x.conflicts / x.wavefronts)
        offsets = lane_offsets(worst.trace, worst.slot, worst.lanes, arch)
        cost = total_cost(arch, worst.lanes.instruction, offsets)
        wavefronts = sum(x.wavefronts for x in executed)
        conflicts = sum(x.conflicts for x in executed)
        found.append(SharedUse(*name, wavefronts, conflicts, cost))
    return sorted(found, key=lambda use: (-use.conflicts, -use.wavefronts))
