"""The kernel's shared-memory loads and stores, and what they cost in the banks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.results.records import LaunchRecord
from gpusim.rules.banks import BankCost, total_cost
from gpusim.trace import Trace, ops
from gpusim.trace.op_rules import lane_offsets


@dataclass(frozen=True)
class SharedUse:
    """One line's instruction on one buffer. The counts are exact, and over the whole run."""

    source: str
    instruction: str
    buffer: str
    wavefronts: int
    conflicts: int
    worst: BankCost
    """One execution, by one team, of the op there that conflicts the most."""


@dataclass(frozen=True)
class _Executed:
    trace: Trace
    op: ops.SharedAccess
    wavefronts: int
    conflicts: int


def shared_uses(launches: Sequence[LaunchRecord], arch: Arch) -> list[SharedUse]:
    places: dict[tuple[str, str, str], list[_Executed]] = defaultdict(list)
    for launch in launches:
        for record in launch.ops:
            if isinstance(op := record.op, ops.SharedAccess) and record.counts["wavefronts"]:
                counts = (round(record.counts[name]) for name in ("wavefronts", "conflicts"))
                place = places[op.source, op.instruction, op.shared.buffer]
                place.append(_Executed(launch.trace, op, *counts))
    found = []
    for name, executed in places.items():
        worst = max(executed, key=lambda x: x.conflicts / x.wavefronts)
        cost = total_cost(arch, worst.op.instruction, lane_offsets(worst.trace, worst.op, arch))
        totals = sum(x.wavefronts for x in executed), sum(x.conflicts for x in executed)
        found.append(SharedUse(*name, *totals, cost))
    return sorted(found, key=lambda use: (-use.conflicts, -use.wavefronts))
