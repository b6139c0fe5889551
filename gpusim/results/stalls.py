"""Why the warps of a machine program wait at each instruction, in Nsight Compute's terms."""

from collections.abc import Iterator
from typing import NamedTuple

from gpusim.arch import Arch
from gpusim.results.records import LaunchRecord, OpRecord, ratio
from gpusim.trace import ops
from gpusim.trace.ops.machine import Instruction

SELECTED = "selected"
MEANINGS = {
    SELECTED: "issuing an instruction",
    "wait": "the fixed latency of the instruction before",
    "not selected": "ready, while the scheduler issues for another warp",
    "math pipe throttle": "a busy arithmetic pipe",
    "no instruction": "fetching the code",
    "long scoreboard": "data from global or local memory, or an mbarrier",
    "short scoreboard": "data from shared memory, or slow arithmetic",
    "lg throttle": "a full queue of global and local accesses",
    "mio throttle": "a full queue of shared accesses or copies",
    "barrier": "other warps at a barrier",
    "branch resolving": "a branch, or lanes that converge",
    "gmma": "the warpgroup's MMAs",
    "membar": "a memory fence",
    "drain": "accesses that are unfinished at the exit",
    "misc": "anything else",
}
"""Each stall reason, with what a warp is then doing or waiting for."""

_BY_ACTIVITY = {
    ops.Activity.WAITING_FOR_LOADS: "long scoreboard",
    ops.Activity.WAITING_ON_MBARRIER: "long scoreboard",
    ops.Activity.WAITING_FOR_RESULTS: "short scoreboard",
    ops.Activity.ISSUING_LOADS: "lg throttle",
    ops.Activity.STORES: "lg throttle",
    ops.Activity.SHARED_MEMORY: "mio throttle",
    ops.Activity.TENSOR_CORES: "gmma",
    ops.Activity.BARRIERS: "barrier",
    ops.Activity.BRANCHING: "branch resolving",
}


class Delay(NamedTuple):
    """The picoseconds that all warps together spent at an instruction for one reason."""

    instruction: Instruction
    reason: str
    time_ps: float


def opcode(instruction: Instruction) -> str:
    """Return an instruction's name with its modifiers, such as `LDS.128`."""
    return next((word for word in instruction.text.split() if not word.startswith("@")), "")


def is_wait(op: ops.Op | None) -> bool:
    """Say whether an op holds up the instruction after it, and so belongs to that one."""
    return isinstance(op, ops.ScoreboardWait) or (
        isinstance(op, ops.WaitGroup) and op.queue != "mma"
    )


def with_instructions(launch: LaunchRecord) -> Iterator[tuple[OpRecord, Instruction]]:
    """Yield each op of a machine program with its instruction. Other launches yield nothing.

    A block comes with its first instruction, and the warp's end with the last exit that ran.
    """
    waits: list[OpRecord] = []
    latest = None
    ending = None
    for record in launch.ops if launch.trace.machine else ():
        op = record.op
        if isinstance(op, ops.Block):
            yield from ((x, op.instructions[0]) for x in (*waits, record))
            waits = []
            latest = op.instructions[-1]
        elif is_wait(op) or latest is None:
            waits.append(record)
        elif op is None:
            yield from ((x, ending or latest) for x in (*waits, record))
        else:
            yield record, latest
            if isinstance(op, ops.Exit) and not op.trap and record.counts["executions"]:
                ending = latest


def reason_of(op: ops.Op | None) -> str:
    """Return the stall reason for the time in an op that is no block. None is the warp's end."""
    match op:
        case None:
            return "drain"
        case ops.WaitGroup():
            return "gmma" if op.queue == "mma" else "long scoreboard"
        case ops.Fence():
            return "membar"
        case ops.AddressedCopy() | ops.MbarrierUpdate():
            return "mio throttle"
        case _:
            return _BY_ACTIVITY.get(ops.traits(op).activity, "misc")


def period_of(launch: LaunchRecord, arch: Arch) -> float:
    """Return the picoseconds of an average cycle."""
    return ratio(launch.time_ps * arch.sm.count, launch.sm_cycles)


def delays(launch: LaunchRecord, arch: Arch) -> Iterator[Delay]:
    """Yield all of the warps' time, piece by piece."""
    period = period_of(launch, arch)
    for record, instruction in with_instructions(launch):
        if not record.counts["time"]:
            continue
        if isinstance(record.op, ops.Block):
            yield from block_delays(record.op, record, period)
        else:
            yield Delay(instruction, reason_of(record.op), record.counts["time"])


def block_delays(block: ops.Block, record: OpRecord, period: float) -> Iterator[Delay]:
    """Share out a block's time. The engine times only whole blocks."""
    counts = record.counts
    instructions = block.instructions
    alone = counts["time"] - counts["unselected"] - counts["throttled"]
    cycle = min(period, ratio(alone, counts["cycles"]))
    each = cycle * counts["executions"]
    yield Delay(instructions[0], "no instruction", alone - cycle * counts["cycles"])
    for instruction in instructions:
        yield Delay(instruction, SELECTED, each)
        yield Delay(instruction, "wait", each * max(instruction.stall - 1, 0))
        yield Delay(instruction, "not selected", counts["unselected"] / len(instructions))

    piped = [x for x in instructions if x.pipe != "none"] or instructions
    for instruction in piped:
        yield Delay(instruction, "math pipe throttle", counts["throttled"] / len(piped))

    # The cycles beyond the stall counts are spent waiting for results of the block itself.
    stalled = each * sum(max(x.stall, 1) for x in instructions)
    waiting = list(_waiting_within(block))
    for instruction in waiting:
        time_ps = (cycle * counts["cycles"] - stalled) / len(waiting)
        yield Delay(instruction, "short scoreboard", time_ps)


def _waiting_within(block: ops.Block) -> Iterator[Instruction]:
    """Yield the instructions that wait for a scoreboard which their own block has set."""
    held = 0
    for instruction in block.instructions:
        if instruction.waits & held:
            yield instruction
        held &= ~instruction.waits
        if instruction.sets is not None:
            held |= 1 << instruction.sets
