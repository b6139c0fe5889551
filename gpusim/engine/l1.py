"""L1: what the carve-out leaves of each SM's pool. It caches loads that ask for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.memory import Memory
from gpusim.engine.native import compiled, inlined, prefetch
from gpusim.engine.tags import bring_to_front, locate, tag_of

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu


def sets(arch: Arch, size_bytes: int) -> int:
    return max(size_bytes // (LINE_BYTES * arch.l1.ways), 1)


def build(memory: Memory, arch: Arch, one_in: int) -> None:
    lines = sets(arch, arch.l1.pool_bytes // one_in) * arch.l1.ways
    memory.allocate("l1_lines", arch.sm.count * lines)
    memory.set("sizes", l1_lines=lines)


@compiled
def reset(g: Gpu, sm: int, set_count: int) -> None:
    """L1 is not coherent, so each launch finds it empty."""
    g.sms[sm].l1_sets = set_count = max(set_count >> g.sampler.shift, 1)
    first = sm * g.sizes.l1_lines
    for index in range(first, first + set_count * g.l1.ways):
        g.l1_lines[index] = 0


@inlined
def _place(g: Gpu, sm: int, line: int) -> tuple[int, int]:
    count = g.sms[sm].l1_sets
    lap, index = locate(line, count, 1 / count)
    return sm * g.sizes.l1_lines + index * g.l1.ways, tag_of(lap)


@inlined
def expect(g: Gpu, sm: int, line: int) -> None:
    """Hint that the line will be claimed soon. Only the host's speed changes."""
    prefetch(g.l1_lines, _place(g, sm, line)[0])


@inlined
def claim(g: Gpu, sm: int, line: int) -> int:
    """The line's place in `g.l1_lines`."""
    first, tag = _place(g, sm, line)
    bring_to_front(g.l1_lines, first, g.l1.ways, tag)
    return first
