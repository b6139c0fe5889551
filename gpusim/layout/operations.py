"""The algebra over layouts of any kind, and over their text."""

from collections.abc import Callable, Sequence
from typing import Any

from gpusim.layout import convert, morphism
from gpusim.layout.convert import AnyLayout, Proof
from gpusim.layout.linear import OFFSET, LinearLayout
from gpusim.layout.notation import LayoutLike, as_layout
from gpusim.layout.strided import Layout, Tiler
from gpusim.layout.swizzle import SwizzledLayout
from gpusim.layout.tiles import as_memory, is_distributed
from gpusim.support.diagnostics import InputError

Results = dict[str, Any]


def operate(name: str, first: AnyLayout, *rest: AnyLayout) -> Results:
    """Several further operands apply to a mode each."""
    operation, least, most = _OPERATIONS[name]
    if not least <= len(rest) <= most:
        raise InputError(f"{name} cannot take {1 + len(rest)} operand{'s' * bool(rest)}")
    return operation(as_given(first), [*map(as_given, rest)])


def as_given(layout: Any) -> Any:
    """Text as a layout; and a shared encoding from coordinates to offsets, as CuTe has it."""
    layout = as_layout(layout) if isinstance(layout, str) else layout
    shared = isinstance(layout, LinearLayout) and OFFSET in layout.inputs and len(layout.shape) > 1
    return as_memory(layout) if shared else layout


def to_linear(layout: LayoutLike) -> LinearLayout:
    """The same function over F2, from dim0, dim1... to `offset`; or the reason that it is none."""
    return convert.to_linear(as_layout(layout))


def to_strided(layout: LayoutLike) -> Layout | SwizzledLayout:
    """The same function of an index as shape:stride, after one swizzle if it needs one."""
    return convert.to_strided(as_layout(layout))


def equivalent(a: LayoutLike, b: LayoutLike) -> Proof:
    """Whether two layouts are one function of an index. Register layouts must split it alike."""
    first = as_given(a)
    second = as_given(b)
    if is_distributed(first) and is_distributed(second):
        mine, theirs = (
            {n: size for n, size in x.inputs.items() if size > 1} for x in (first, second)
        )
        if mine != theirs or first.shape != second.shape:
            return Proof(f"they map {mine} to {first.shape}, and {theirs} to {second.shape}")
    return convert.equivalent(as_layout(first), as_layout(second))


def injective(layout: LayoutLike) -> Proof:
    """Whether every index has an offset of its own."""
    return convert.injective(as_layout(layout))


def tuple_morphism(layout: LayoutLike) -> morphism.TupleMorphism:
    """The standard representation of a tractable layout."""
    return morphism.tuple_morphism(_plain(as_layout(layout)))


def is_tractable(layout: LayoutLike) -> bool:
    return morphism.is_tractable(_plain(as_layout(layout)))


def _compose(first: AnyLayout, rest: Sequence[AnyLayout]) -> Results:
    if isinstance(first, LinearLayout) or not all(isinstance(x, Layout) for x in rest):
        return {"composition": to_linear(first).compose(to_linear(_only(rest)))}
    return {"composition": first.compose(_tiler(rest))}


def _divide(first: AnyLayout, rest: Sequence[AnyLayout]) -> Results:
    return {"quotient": to_strided(first).logical_divide(_tiler(rest))}


def _product(first: AnyLayout, rest: Sequence[AnyLayout]) -> Results:
    if isinstance(first, LinearLayout):
        return {"product": first * to_linear(_only(rest))}
    return {"product": _plain(first).logical_product(_tiler(rest))}


def _complement(first: AnyLayout, rest: Sequence[AnyLayout]) -> Results:
    return {"complement": _plain(first).complement(rest[0].size if rest else 1)}


def _inverse(first: AnyLayout, _: Sequence[AnyLayout]) -> Results:
    if not isinstance(first, Layout):
        return {"inverse": to_linear(first).invert()}
    try:
        left: object = first.left_inverse()
    except InputError as reason:
        left = f"none found: {reason}"
    return {"right inverse": first.right_inverse(), "left inverse": left}


def _equal(first: AnyLayout, rest: Sequence[AnyLayout]) -> Results:
    proof = equivalent(first, _only(rest))
    return {"equal": True} if proof else {"equal": False, "witness": proof.witness}


def _only(operands: Sequence[AnyLayout]) -> AnyLayout:
    if len(operands) > 1:
        raise InputError("only shape:stride layouts work mode by mode")
    return operands[0]


def _plain(operand: AnyLayout) -> Layout:
    if isinstance(layout := to_strided(operand), SwizzledLayout):
        raise InputError(f"this needs a layout without a swizzle or an offset, unlike {layout}")
    return layout


def _tiler(operands: Sequence[AnyLayout]) -> Tiler:
    return _plain(operands[0]) if len(operands) == 1 else tuple(map(_plain, operands))


_OPERATIONS: dict[str, tuple[Callable[[AnyLayout, Sequence[AnyLayout]], Results], int, int]] = {
    "compose": (_compose, 1, 64),
    "divide": (_divide, 1, 64),
    "product": (_product, 1, 64),
    "complement": (_complement, 0, 1),
    "inverse": (_inverse, 0, 0),
    "equal": (_equal, 1, 1),
}
