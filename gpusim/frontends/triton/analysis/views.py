"""Works out where a view of a buffer in shared or tensor memory starts."""

from collections.abc import Sequence
from dataclasses import replace

from gpusim.frontends.triton.analysis.facts import Fact, View
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op
from gpusim.symbolic import Term


def view_of(op: Op, view: View, given: Sequence[Fact]) -> Fact:
    """Return the view that an op makes of `view`. `given` has the facts of all its operands."""
    match op.name:
        case "ttg.memdesc_index":
            return _stage(op, view, given[1])
        case "ttng.tmem_subslice":
            return _columns(op, view)
        case "ttg.memdesc_subslice":
            return _slice(op, view)
    return view


def corner_of(op: Op) -> list[int]:
    """Return the coordinates at which a slice of shared or tensor memory starts.

    Early releases slice only the last dimension of tensor memory, and call the offset `N`.
    """
    if op.name == "ttg.memdesc_subslice":
        return [int(x) for x in op.form.split("[")[1].strip("] ").split(",")]
    corner = [0] * len(op.operands[0].type.shape)
    corner[op.number("dim", -1)] = op.number("N", op.number("offset", 0))
    return corner


def _stage(op: Op, view: View, index: Fact) -> Fact:
    if not isinstance(index, Term):
        return index
    return replace(view, start=view.start + index * tiles.extent(op.result.type))


def _columns(op: Op, view: View) -> View:
    source = op.operands[0].type
    tile = tiles.tile_of(source)
    corner = corner_of(op)
    stage = corner.pop(0) if tiles.is_staged(source) else 0
    skipped = stage * tiles.extent(tile) + tiles.column_of(tile, *corner)
    return replace(view, start=view.start + skipped)


def _slice(op: Op, view: View) -> View:
    source = op.operands[0].type
    tile = tiles.tile_of(source)
    corner = corner_of(op)
    stage = corner.pop(0) if tiles.is_staged(source) else 0
    offset = tiles.offset_of(tile, tuple(corner)) * source.element_bytes
    return View(view.allocation, view.start + stage * tiles.extent(tile), view.corner ^ offset)
