"""Answers about layouts themselves: their forms, their algebra and their conversions."""

from collections.abc import Callable
from typing import Any

from gpusim.arch import Arch
from gpusim.layout import (
    AnyLayout,
    Layout,
    LinearLayout,
    SwizzledLayout,
    injective,
    to_linear,
    to_strided,
    tuple_morphism,
)
from gpusim.layout.coordinates import CoordinateLayout
from gpusim.layout.linear import OFFSET, REGISTER
from gpusim.layout.pasted import Pasted, Unresolved
from gpusim.layout.strided import coordinate_of
from gpusim.layout.tiles import as_memory, as_tile, is_distributed, offsets
from gpusim.rules.conversions import Conversion
from gpusim.rules.mma_descriptor import matrix_kind, readable_by_mma
from gpusim.rules.tma.boxes import find_boxes
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bits
from gpusim.support.integers import cdiv
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import by, counted

_SHOWN = 16


def describe(pasted: Pasted, arch: Arch) -> Answer:
    """Describe a layout in each formalism that can express it."""
    layout = pasted.layout
    dtype = pasted.dtype
    if isinstance(layout, Unresolved):
        facts = {"shape": layout.shape and by(layout.shape), "dtype": dtype}
        answer = Answer(f"Only part of this can be read: {layout.reason}, or give --module.")
        answer.facts = {name: value for name, value in facts.items() if value}
    elif isinstance(layout, CoordinateLayout):
        answer = Answer(f"{by(layout.extents)} coordinates of rank {len(layout.axes)} (exact).")
        last = layout(layout.size - 1)
        answer.facts = {"layout": layout, "first": layout(0), "last": last}
    elif isinstance(layout, LinearLayout) and not (
        OFFSET in layout.inputs and layout.size == layout.cosize
    ):
        answer = _linear(layout, dtype)
    else:
        answer = _memory(layout, pasted, arch)
    answer.notes[:0] = pasted.notes
    return answer


def _linear(layout: LinearLayout, dtype: str | None) -> Answer:
    """Describe a linear layout that is no plain map of memory, such as a register layout."""
    inputs = " x ".join(counted(size, name) for name, size in layout.inputs.items() if size > 1)
    answer = Answer(
        f"A {by(layout.shape)} tile over {inputs or 'one input'} (exact).", subject=layout
    )
    copies = [
        f"{name} bits {[bit for bit in range(mask.bit_length()) if mask >> bit & 1]}"
        for name, mask in layout.broadcasts().items()
        if mask
    ]
    answer.facts = {"linear": layout, "shape:stride": _or_why(lambda: to_strided(layout))}
    answer.facts["broadcast"] = ", ".join(copies) or "none"
    answer.facts["inverse"] = _or_why(layout.invert)
    if is_distributed(layout):
        widths = [layout.vector_width(dim) for dim in range(len(layout.shape))]
        answer.facts["vector width"] = f"{by(widths)} elements, along each dimension"
        if dtype:
            bits = layout.inputs.get(REGISTER, 1) * element_bits(dtype)
            answer.facts["32-bit registers"] = cdiv(bits, 32)
    return answer


def _memory(given: AnyLayout, pasted: Pasted, arch: Arch) -> Answer:
    """Describe a map from elements to offsets, and say which units can use it."""
    layout = as_memory(given)
    dtype = pasted.dtype
    size = f"{counted(layout.size, 'element')} ({by(layout.extents)})"
    answer = Answer(f"A layout of {size}, within {counted(layout.cosize, 'offset')} (exact).")
    answer.subject = layout
    facts = answer.facts
    facts["layout"] = layout
    if isinstance(layout, Layout | SwizzledLayout):
        facts["normal form"] = layout.coalesce()
    if isinstance(layout, Layout):
        facts["tuple morphism"] = _or_why(lambda: tuple_morphism(layout))
    facts["linear"] = (
        given if isinstance(given, LinearLayout) else _or_why(lambda: to_linear(layout))
    )
    facts["injective"] = _or_why(lambda: _injectivity(layout))
    shown = ", ".join(str(layout(index)) for index in range(min(layout.size, _SHOWN)))
    facts["offsets"] = f"{shown}, ..." if layout.size > _SHOWN else shown
    if pasted.space == "tmem":
        lane, column = divmod((layout.cosize - 1) * element_bits(dtype or "fp32") // 32, 1 << 16)
        facts["tensor memory"] = f"lanes 0..{lane}, columns 0..{column}"
    elif dtype and pasted.space in (None, "smem"):
        bits = element_bits(dtype)
        kind = matrix_kind(arch)
        facts["bytes"] = cdiv(layout.cosize * bits, 8)
        if (tile := as_tile(layout)) != layout:
            facts["one stage as a tile"] = layout = tile
        if layout.cosize * bits // 8 <= arch.smem.size_bytes and arch.has("tma"):
            facts["TMA writes it"] = _or_why(
                lambda: f"as {find_boxes(arch, offsets(layout), bits)}", "no"
            )
            if kind and len(layout.extents) == 2:
                facts[f"{kind} reads it"] = readable_by_mma(arch, layout, bits)
    return answer


def _injectivity(layout: AnyLayout) -> bool | str:
    witness = injective(layout).witness
    return f"no: {witness}" if witness else True


def _or_why(compute: Callable[[], Any], refusal: str = "none") -> Any:
    """Return what `compute` gives, or the reason why it cannot."""
    try:
        return compute()
    except InputError as reason:
        return f"{refusal}: {reason}"


def value_at(pasted: Pasted, at: tuple[int, ...]) -> Any:
    """Return the offset at an index, or for a register layout the element's coordinate."""
    layout = pasted.layout if isinstance(pasted.layout, CoordinateLayout) else pasted.usable()
    if isinstance(layout, LinearLayout) and OFFSET in layout.inputs:
        layout = as_memory(layout)
    sizes = layout.extents if len(at) > 1 else (layout.size,)
    if len(at) != len(sizes) or not all(0 <= x < size for x, size in zip(at, sizes, strict=True)):
        raise InputError(f"{at} is no index or coordinate of the shape {layout.extents}")
    if isinstance(layout, LinearLayout) and len(layout.shape) > 1:
        return coordinate_of(layout(*at), layout.shape)
    return layout(*at)


def explain_results(results: dict[str, Any]) -> Answer:
    """Present what an operation of the algebra gave. The first result is the verdict."""
    first = next(iter(results.values()))
    verdict = first
    if isinstance(first, bool):
        verdict = "The same function" if first else "Different"
    return Answer(f"{verdict} (exact)", results, subject=first)


def explain_conversion(conversion: Conversion, arch: Arch) -> Answer:
    """Say how far data must move between two layouts, and what each route costs."""
    verdicts = {
        "nothing": "Nothing moves",
        "registers": "Each thread already holds what it needs",
        "shuffles": "Data stays within each warp, so shuffles can do it",
        "shared memory": "Data crosses warps, so it must go through shared memory",
        "cluster": "Data crosses CTAs, so it needs distributed shared memory, which is not priced",
    }
    answer = Answer(f"{verdicts[conversion.needs]} (exact).", {"needs": conversion.needs})
    routes = [route for route in conversion.routes if route.method != "nothing"]
    if routes:
        answer.facts["cheapest"] = routes[0].method
        answer.notes.append(
            f"cycles on {arch.name} are estimated from instruction counts, and unvalidated"
        )
    if conversion.crossover:
        answer.facts["crossover"] = conversion.crossover
    rows = [
        (
            x.method,
            round(x.cycles),
            ", ".join(f"{n} {name}" for name, n in x.steps.items()) or "renaming only",
            x.through,
        )
        for x in routes
    ]
    answer.tables.append(
        Table("Routes", ("through", "cycles", "each warp runs", "shared layout"), rows)
    )
    return answer
