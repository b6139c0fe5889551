"""The instructions of machine programs, each with its executions, its stalls and its traffic."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.frontends.sass.listing import INSTRUCTION_BYTES
from gpusim.results.records import LaunchRecord
from gpusim.results.stalls import delays, with_instructions
from gpusim.support.diagnostics import Finding
from gpusim.support.text.words import scaled
from gpusim.trace import ops
from gpusim.trace.ops.machine import Instruction

_COUNTS = ("sectors", "wavefronts", "conflicts")


@dataclass(frozen=True)
class ListedInstruction:
    """What one machine instruction costs, over all launches of its kernel."""

    kernel: str
    address: int
    text: str
    source: str
    """Its `file:line`, or its address if the cubin has no line for it."""
    executions: int
    """The number of times that a warp issued it."""
    share: float
    """Its share of all warps' time."""
    stalls: dict[str, float]
    """The parts of `share` by stall reason, the largest first."""
    sectors: int
    """The sectors of global and local memory that it asked for."""
    wavefronts: int
    conflicts: int


@dataclass(frozen=True)
class Stall:
    """The share of all warps' time that one stall reason takes, and the line with most of it."""

    reason: str
    share: float
    source: str


def listing(launches: Sequence[LaunchRecord], arch: Arch) -> list[ListedInstruction]:
    """Return every instruction of each kernel in order, whether or not it ran."""
    counts: dict[tuple[str, Instruction], Counter[str]] = defaultdict(Counter)
    times: dict[tuple[str, Instruction], dict[str, int]] = defaultdict(Counter)
    for launch in launches:
        kernel = launch.trace.name
        for record, instruction in with_instructions(launch):
            if isinstance(record.op, ops.Block):
                for issued in record.op.instructions:
                    counts[kernel, issued]["executions"] += round(record.counts["executions"])
            else:
                counts[kernel, instruction].update({x: round(record.counts[x]) for x in _COUNTS})
        for instruction, reason, time_ps in delays(launch, arch):
            if round(time_ps) > 0:
                times[kernel, instruction][reason] += round(time_ps)
    whole = sum(sum(reasons.values()) for reasons in times.values())
    found = []
    for (kernel, instruction), count in counts.items():
        reasons = sorted(times[kernel, instruction].items(), key=lambda item: -item[1])
        shares = {reason: time / whole for reason, time in reasons}
        found.append(
            ListedInstruction(
                kernel,
                instruction.address,
                instruction.text,
                instruction.source,
                count["executions"],
                sum(shares.values(), 0.0),
                shares,
                count["sectors"],
                count["wavefronts"],
                count["conflicts"],
            )
        )
    return found


def oversized(launches: Sequence[LaunchRecord], arch: Arch) -> list[Finding]:
    """Warn of each kernel that runs more code than the instruction caches hold."""
    sizes = {
        launch.trace.name: INSTRUCTION_BYTES
        * sum(
            len(x.op.instructions)
            for x in launch.ops
            if isinstance(x.op, ops.Block) and x.counts["executions"]
        )
        for launch in launches
        if launch.trace.timed.machine
    }
    return [
        Finding(
            "warning",
            "code.size",
            f"{name} runs {scaled(size)} of code, and the instruction caches hold "
            f"{scaled(arch.sm.code_bytes)}. Misses are not modelled, so the time is too short",
            "unroll less, or take smaller tiles",
        )
        for name, size in sizes.items()
        if 0 < arch.sm.code_bytes < size
    ]


def stalls(instructions: Sequence[ListedInstruction]) -> list[Stall]:
    """Return the stall reasons of some instructions together, the largest first."""
    shares: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for instruction in instructions:
        for reason, share in instruction.stalls.items():
            shares[reason][instruction.source] += share
    found = [
        Stall(reason, sum(lines.values()), max(lines, key=lines.__getitem__))
        for reason, lines in shares.items()
    ]
    return sorted(found, key=lambda stall: -stall.share)
