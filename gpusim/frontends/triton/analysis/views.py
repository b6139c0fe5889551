"""Where a view of a buffer in shared or tensor memory starts."""

from collections.abc import Sequence
from dataclasses import replace

from gpusim.frontends.triton.analysis.facts import Fact, View
from gpusim.frontends.triton.ttgir import tiles
from gpusim.frontends.triton.ttgir.ir import Op
from gpusim.symbolic import Term


def view_of(op: Op, view: View, given: Sequence[Fact]) -> Fact:
    source = op.operands[0].type
    result = op.result.type
    if op.name == "ttg.memdesc_index":
        index = given[1]
        return (
            replace(view, start=view.start + index * tiles.extent(result))
            if isinstance(index, Term)
            else index
        )
    if op.name == "ttng.tmem_subslice":
        skipped = op.number("N", op.number("offset", 0))
        column = (
            skipped
            * tiles.extent(replace(source, shape=source.shape[-2:], whole=source.whole[-2:]))
            // source.whole[-1]
        )
        return replace(view, start=view.start + column)
    if op.name != "ttg.memdesc_subslice":
        return view
    corner = tuple(int(x) for x in op.form.split("[")[1].strip("] ").split(","))
    tile = tiles.tile_of(source)
    staged = tiles.is_staged(source)
    return View(
        view.allocation,
        view.start + corner[0] * staged * tiles.extent(tile),
        view.corner ^ tiles.offset_of(tile, corner[staged:]) * source.element_bytes,
    )
