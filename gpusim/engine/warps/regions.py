"""The tensor in which a machine program's address lies, and the eviction policy there."""

from gpusim.engine.core.faults import fault
from gpusim.engine.core.native import compiled, inlined, lowest_bit
from gpusim.engine.core.state import Tallies
from gpusim.engine.program.machine import Region, Value
from gpusim.engine.sm import teams
from gpusim.engine.sm.addressing import Operation
from gpusim.engine.sm.residents import NOBODY
from gpusim.engine.warps import lanes
from gpusim.rules.eviction import policy_at

NO_BUFFER = fault(
    "out-of-bounds",
    "the address {value:#x} lies in no buffer, or the access runs past its end",
    "look for a missing bound, a wrong stride or 32-bit overflow, or give the whole buffer",
)

inlined(policy_at)


class Tally:
    last_tensor: int
    """One more than the number of the tensor that the instruction touched last."""


class Regions(lanes.Lanes):
    region_tallies: Tallies[Tally]


@compiled
def find_tensor(g: Regions, index: int, address: int, size_bytes: int) -> int:
    """Return the number of the tensor that holds some bytes, or fault and return NOBODY."""
    machine = lanes.machine_of(g, g.warps[index])
    for number in range(machine.regions):
        region = g.tensor_regions[machine.first_region + number]
        if region.address <= address <= region.end - size_bytes:
            g.region_tallies[teams.tally_row(g.teams[index])].last_tensor = number + 1
            return number
    teams.fail(g, NO_BUFFER, index, address)
    return NOBODY


@inlined
def last_region(g: Regions, index: int) -> Region:
    """Return the tensor that a warp's current instruction has just touched."""
    tensor = g.region_tallies[teams.tally_row(g.teams[index])].last_tensor - 1
    return g.tensor_regions[lanes.machine_of(g, g.warps[index]).first_region + tensor]


@inlined
def set_policy(g: Regions, index: int, operation: Operation, policy: Value, address: int) -> None:
    """Choose the eviction policy: the operand's, or else the opcode's, or else the tensor's."""
    warp = g.warps[index]
    is_known = lanes.doubt(g, warp, policy) & warp.active == 0
    given = policy_at(lanes.word(g, warp, policy, lowest_bit(warp.active)), address)
    if given and is_known:
        operation.policy = given
    elif not operation.policy:
        operation.policy = last_region(g, index).policy
