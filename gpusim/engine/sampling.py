"""Fast mode follows only some of the cache lines, through a memory system that is as much smaller.

Of each block of granules one is followed, whoever touches it, so sharing and reuse are kept. The
SM's side counts every request. A burst is as late as its followed lines; if it has none, as late
as the op's last burst that had.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled, inlined, keep_apart, lowest_bit
from gpusim.engine.records import Instruction, Tally
from gpusim.engine.tags import ALL_SECTORS, SECTORS, sector_count

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

GOLDEN = (5**0.5 - 1) / 2
"""Its multiples cover the unit interval evenly, with no period."""
_WORD = 32
_LOOK_UP_REQUESTS = 4
"""An op that makes more is no look-up, and is sampled after all."""
_APART = 1 << 30 + SECTORS
"""Where requests that are all followed lie, clear of the others' new addresses."""


class Sampler:
    shift: int
    """One line in 2^shift is followed."""
    granule_shift: int
    """A granule is an HBM row, so that open rows are met as often."""
    asked: int
    """Sectors of the burst in hand."""
    others: int
    """The granules of that burst which each followed line stands for, besides its own."""
    chance: float


def build(memory: Memory, arch: Arch, one_in: int) -> None:
    granule = max(arch.hbm.interleave_bytes // LINE_BYTES, 2)
    memory.set("sampler", shift=one_in.bit_length() - 1, granule_shift=granule.bit_length() - 1)


def fewer(count: int, one_in: int) -> tuple[int, float]:
    """How many of `count` units stand for them all, and how much slower each must then be."""
    kept = max(round(count / one_in), 1)
    return kept, kept * one_in / count


@inlined
def _is_followed(granule: int, shift: int) -> int:
    block = granule >> shift
    turn = (((block ^ block >> 11) & 0xFFFFFFFF) * 0x9E3779B1) >> 32 - shift
    return (granule ^ turn) & (1 << shift) - 1 == 0


@compiled
def choose(g: Gpu, op: Instruction, first: int, runs: int, pace: int, tally: Tally) -> int:
    """Move the burst's followed requests to its front, and add a run for each. Returns how many."""
    keep_apart()
    low = SECTORS + g.sampler.granule_shift
    count = g.runs[runs - 1].end
    op.unsampled &= count <= _LOOK_UP_REQUESTS
    shift = 0 if op.unsampled else g.sampler.shift
    asked = seen = kept = paced = granules = 0
    for start in range(first, first + count, _WORD):
        followed = 0
        for at in range(min(first + count - start, _WORD)):  # no branches, so that it vectorises
            request = g.requests[start + at]
            followed |= _is_followed(request >> low, shift) << at
            asked += sector_count(request & ALL_SECTORS)
            granules += (request ^ g.requests[start + at + 1]) >> low != 0
        while followed:
            position = start - first + lowest_bit(followed)
            followed &= followed - 1
            while g.runs[paced].end <= position:
                paced += 1
            request = g.requests[first + position]
            run = g.runs[runs + kept]
            within = g.runs[paced]
            moved = request >> low + shift << low | request & (1 << low) - 1
            g.requests[first + kept] = moved + _APART * op.unsampled
            run.start = kept
            run.end = kept + 1
            run.at = within.at + pace * (position - within.start)
            kept = kept + 1
            seen = seen + sector_count(request & ALL_SECTORS)
    g.sampler.asked = asked
    g.sampler.others = max(min(granules, 1 << shift) - 1, 0)
    op.followed += seen
    tally.asked += asked
    tally.followed += seen
    return kept


@compiled
def spread(g: Gpu, op: Instruction, runs: int, kept: int, sent: int, pace: int) -> int:
    """Give each run its answer. Returns the sectors that left the SM, given the followed `sent`."""
    keep_apart()
    for number in range(runs, runs + kept):
        delay = g.runs[number].answer - g.runs[number].at
        op.delay = delay if number == runs else max(op.delay, delay)
    delay = op.delay if op.followed else g.dram.latency + g.fabric.latency
    for number in range(runs):
        run = g.runs[number]
        run.answer = run.at + pace * (run.end - run.start - 1) + delay
    op.sent += sent
    if op.unsampled:
        return sent
    return int(g.sampler.asked * ((op.sent + 1) / (op.followed + 1) if op.cached else 1.0) + 0.5)
