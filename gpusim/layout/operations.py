"""The public operations on layouts, which take layouts of any kind, or their text."""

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
from gpusim.support.text.words import counted

Results = dict[str, Any]


def operate(name: str, first: AnyLayout, *rest: AnyLayout) -> Results:
    """Run an operation of `gpusim layout` by name, and return its results by label.

    Where `rest` has several layouts, each applies to one mode of `first`.
    """
    operation, least, most = _OPERATIONS[name]
    if not least <= len(rest) <= most:
        raise InputError(f"{name} cannot take {counted(1 + len(rest), 'operand')}")
    return operation(as_given(first), [*map(as_given, rest)])


def as_given(layout: Any) -> Any:
    """Read text as a layout, and turn a shared encoding round to map coordinates to offsets."""
    layout = as_layout(layout) if isinstance(layout, str) else layout
    shared = isinstance(layout, LinearLayout) and OFFSET in layout.inputs and len(layout.shape) > 1
    return as_memory(layout) if shared else layout


def to_linear(layout: LayoutLike) -> LinearLayout:
    """Return a layout, or its text, as the same function over F2.

    The modes of a shape:stride layout become the inputs dim0, dim1..., and its one output is
    `offset`. A linear layout is returned as it is.

    Raises:
        InputError: The layout is not linear. The message says why.
    """
    return convert.to_linear(as_layout(layout))


def to_strided(layout: LayoutLike) -> Layout | SwizzledLayout:
    """Return a layout, or its text, as shape:stride, after one swizzle if it needs one.

    Each input of a linear layout becomes a mode. Other layouts are returned as they are.

    Raises:
        InputError: No such form exists.
    """
    return convert.to_strided(as_layout(layout))


def equivalent(a: LayoutLike, b: LayoutLike) -> Proof:
    """Decide whether two layouts, or their texts, give the same value at every index.

    Two register layouts must also have the same shape and as many registers, lanes and warps.

    Returns:
        A proof that is true if they are equivalent. Otherwise its `witness` says where they differ.
    """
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
    """Decide whether a layout, or its text, gives every index a value of its own.

    Returns:
        A proof that is true if it does. Otherwise its `witness` names two indices that collide.
    """
    return convert.injective(as_layout(layout))


def tuple_morphism(layout: LayoutLike) -> morphism.TupleMorphism:
    """Return a tractable layout, or its text, as a map between tuples.

    `(4,8):(16,1)` gives `(4,8) --(3,1)--> (8,2,4)`: each mode is an entry of the last tuple, and
    its stride is the product of the entries before that one.

    Returns:
        The morphism, with its `domain`, `codomain` and `targets`. Its `layout()` is the reverse.

    Raises:
        InputError: The layout is not tractable, or has a swizzle or an offset.
    """
    return morphism.tuple_morphism(_plain(as_layout(layout)))


def is_tractable(layout: LayoutLike) -> bool:
    """Return whether a layout, or its text, has a `tuple_morphism`.

    It has one if each stride is a multiple of the extent times the stride of the next smaller mode,
    and none is negative. Modes of stride 0 or extent 1 do not count.

    Raises:
        InputError: The layout has a swizzle or an offset.
    """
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
    """Return an operand as shape:stride, and refuse a swizzle or an offset."""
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
"""Each operation, with the fewest and the most operands that it takes after the first."""
