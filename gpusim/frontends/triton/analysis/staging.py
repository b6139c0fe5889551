"""Follows steering integers through shared memory, where a pipelined loop prefetches them."""

from collections.abc import Hashable, Iterable

from gpusim import symbolic
from gpusim.frontends.triton.analysis.carrying import either
from gpusim.frontends.triton.analysis.facts import Fact, Unknown, View
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import ALLOCATIONS, Op, Value
from gpusim.symbolic import ONE, ZERO, Term


class Staging:
    """What each stage of some buffers holds at one point of the kernel."""

    def __init__(self, allocations: Iterable[Value]) -> None:
        ordered = sorted(allocations, key=lambda x: (x.name, x.type.size))
        self.contents: dict[Hashable, Fact] = {
            key: None for allocation in ordered for key in _keys(allocation)
        }
        """The facts by allocation and stage. Branches and loops merge them like any others."""

    def write(self, view: Fact, op: Op, content: Fact = None) -> None:
        """Note that an op fills a stage. Buffers that are not followed are ignored."""
        if not isinstance(view, View) or (view.allocation, 0) not in self.contents:
            return
        flags = _flags(view, op)
        if flags is None:
            content = _part(op)
        for key in _keys(view.allocation):
            flag = flags[key] if flags and op.name not in ALLOCATIONS else ONE
            if flag is ONE:
                self.contents[key] = content
            elif flag is not ZERO:
                self.contents[key] = either(flag, content, self.contents[key])

    def read(self, view: View, op: Op) -> Fact:
        """Return what an op loads: a choice among the stages that the view may be of."""
        flags = _flags(view, op)
        if flags is None:
            return _part(op)
        content: Fact = None
        for key, flag in flags.items():
            if flag is not ZERO:
                content = either(flag, self.contents[key], content)
        return content

    def lose(self, cause: str) -> None:
        """Make all contents unknown."""
        self.contents = dict.fromkeys(self.contents, Unknown(cause))


def _keys(allocation: Value) -> list[tuple[Value, int]]:
    return [(allocation, stage) for stage in range(tiles.stage_count(allocation.type))]


def _flags(view: View, op: Op) -> dict[Hashable, Term] | None:
    """Return for each stage whether the op means it, or None if it means only a part of one."""
    tile = tiles.tile_of(view.allocation.type)
    operands = op.of_kind("shared")
    if operands and operands[0].type.shape != tile.shape:
        return None
    stage = view.start // tiles.extent(tile)
    return {key: symbolic.equal(stage, at) for at, key in enumerate(_keys(view.allocation))}


def _part(op: Op) -> Unknown:
    return Unknown(f"a part of a shared buffer ({op.source})")
