"""Layouts as integer set relations, through islpy.

A relation needs no sizes that are powers of two, and its domain can be ragged or have parameters.
Its inputs are c0, c1... and its outputs o0, o1...; claims about it are proved, not sampled.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusim.layout.convert import Proof
from gpusim.layout.coordinates import CoordinateLayout
from gpusim.layout.linear import LinearLayout
from gpusim.layout.notation import LayoutLike, parse_layout
from gpusim.layout.pasted import Unresolved
from gpusim.layout.strided import Layout, places
from gpusim.layout.swizzle import Swizzle, SwizzledLayout
from gpusim.layout.tiles import MAX_TILE, strided_form
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import log2

MAX_OPERATIONS = 2_000_000
"""The limit on ISL's own count of steps. Proofs about XOR can take exponentially many."""


@dataclass(frozen=True)
class Relation:
    """A layout as a set of (input, output) pairs. `to_relation` makes one.

    Every method raises InputError if ISL cannot read its text, or gives up on a proof.
    """

    map: Any
    """The `islpy.Map`."""
    box: tuple[int, ...] | None = None
    """The extents before a constraint cut the domain. A plain index still counts by them."""

    def where(self, constraint: str, parameters: Sequence[str] = ()) -> "Relation":
        """Keep only the inputs that satisfy a constraint.

        Args:
            constraint: A condition in ISL's syntax on the inputs c0, c1..., such as `c1 < n`.
            parameters: The names of the unknown sizes that it uses.
        """
        with _solving():
            cut = self.map.intersect_domain(_set(parameters, "c", self._inputs, constraint))
        with contextlib.suppress(InputError):  # an unbounded domain has no indices
            return Relation(cut, tuple(self._extents()))
        return Relation(cut)

    def ragged(self, lengths: Sequence[int], along: int = 1, by: int = 0) -> "Relation":
        """Keep the first `lengths[i]` inputs `along` one dimension, where dimension `by` is i."""
        rows = (f"(c{by} = {row} and c{along} < {int(n)})" for row, n in enumerate(lengths))
        return self.where(" or ".join(rows) or "false")

    def compose(self, inner: "Relation | LayoutLike") -> "Relation":
        """Return `self(inner(x))` where both are defined. It exists even if no layout does."""
        inner = to_relation(inner)
        outer = self if inner._outputs == self._inputs else self._by_index()
        with _solving():
            return Relation(inner.map.apply_range(outer.map), inner.box)

    def __call__(self, *coordinate: int) -> Any:
        """Return the output at a coordinate or an index, or None outside the domain."""
        whole = self if len(coordinate) == self._inputs else self._by_index()
        at = whole.where(" and ".join(f"c{d} = {int(x)}" for d, x in enumerate(coordinate)))
        found = _sample(at.map.range())
        return found and (found[0] if len(found) == 1 else found)

    def equals(self, other: "Relation | LayoutLike") -> Proof:
        """Decide whether both have the same pairs: by coordinate, or by index if shapes differ."""
        a = self
        b = to_relation(other)
        boxes = not any(x.map.dim(_isl().dim_type.param) for x in (a, b))
        if a._inputs != b._inputs or (boxes and a._extents() != b._extents()):
            a = a._by_index()
            b = b._by_index()
        with _solving():
            for first, second, name in ((a, b, "first"), (b, a, "second")):
                if pair := _sample(first.map.subtract(second.map).wrap()):
                    at = pair[: a._inputs]
                    to = pair[a._inputs :]
                    return Proof(f"only the {name} sends {at} to {to}")
        return Proof()

    def is_injective(self) -> Proof:
        """Decide whether no two inputs share an output. The witness is two that do."""
        with _solving():
            twins = self.map.apply_range(self.map.reverse())
            pair = _sample(twins.intersect(self.map.domain().lex_lt_set(self.map.domain())).wrap())
        return Proof(f"{pair[: self._inputs]} and {pair[self._inputs :]} collide" if pair else "")

    def within(self, *sizes: int | str) -> Proof:
        """Decide whether each output is from 0 to below its size, a number or an expression."""
        if len(sizes) != self._outputs:
            raise InputError(f"give {self._outputs} sizes, one for each output")
        with _solving() as isl:
            parameters = self.map.get_var_names(isl.dim_type.param)
            bounds = " and ".join(f"0 <= o{d} < {size}" for d, size in enumerate(sizes))
            outside = self.map.subtract_range(_set(parameters, "o", len(sizes), bounds))
            pair = _sample(outside.wrap())
        return Proof(f"{pair[: self._inputs]} maps to {pair[self._inputs :]}" if pair else "")

    def to_layout(self) -> Layout:
        """Return this relation as a shape:stride layout, or raise InputError if it is none."""
        extents = self._extents()
        if self._outputs != 1 or np.prod(extents, dtype=float) > MAX_TILE >> 4:
            raise InputError(f"this needs one output, and at most {MAX_TILE >> 4:,} inputs")
        pairs: list[tuple[int, ...]] = []
        with _solving():
            if self.map.is_single_valued():
                self.map.wrap().foreach_point(lambda point: pairs.append(_coordinates(point)))
        if len(pairs) != np.prod(extents) or min(min(pair[:-1]) for pair in pairs) < 0:
            raise InputError("the relation is no layout: it is not a function on a whole box")
        table = np.zeros(extents, np.int64)
        for *at, value in pairs:
            table[tuple(at)] = value
        if table.flat[0] or (layout := strided_form(table)) is None:
            shown = ", ".join(map(str, table.ravel("F")[:8]))
            raise InputError(f"the relation is no layout: no strides give {shown}...")
        return layout

    def __str__(self) -> str:
        return str(self.map)

    @property
    def _inputs(self) -> int:
        return int(self.map.dim(_isl().dim_type.in_))

    @property
    def _outputs(self) -> int:
        return int(self.map.dim(_isl().dim_type.out))

    def _extents(self) -> list[int]:
        if self.box is not None:
            return list(self.box)
        with _solving():
            ends = [self.map.domain().dim_max_val(dim) for dim in range(self._inputs)]
        if not all(end.is_int() for end in ends):
            raise InputError("the relation's domain is empty or unbounded")
        return [end.to_python() + 1 for end in ends]

    def _by_index(self) -> "Relation":
        """Return this relation with one input, the index, in which c0 varies fastest."""
        extents = self._extents()
        index = " + ".join(f"{place}*c{dim}" for dim, place in enumerate(places(extents)))
        with _solving():
            return Relation(self.map.apply_domain(_map(extents, [index])))


def to_relation(layout: "Relation | LayoutLike | CoordinateLayout") -> Relation:
    """Return a layout as an integer set relation, to prove claims about ragged or unknown sizes.

    Args:
        layout: A layout of any kind, its text, or ISL's own text such as `{ [i] -> [2i] }`.

    Returns:
        A relation, with `where`, `ragged`, `compose`, `equals`, `is_injective`, `within` and
        `to_layout`. Its `map` is the `islpy.Map`.

    Raises:
        InputError: The `isl` extra is not installed, or the text cannot be read.
    """
    if isinstance(layout, str):
        if "->" in layout:
            with _solving() as isl:
                return Relation(isl.Map(layout, _context()))
        layout = parse_layout(layout)
    if isinstance(layout, Unresolved):
        raise InputError(layout.reason)
    with _solving():
        if isinstance(layout, Layout):
            return Relation(_map(layout.extents, [_offset(layout)]))
        if isinstance(layout, SwizzledLayout):
            plain = _map(layout.extents, [f"{layout.offset} + {_offset(layout.layout)}"])
            return Relation(plain.apply_range(_map([None], [_swizzled(layout.swizzle)])))
        if isinstance(layout, CoordinateLayout):
            axes = zip(layout.origin, layout.axes, strict=True)
            return Relation(_map(layout.extents, [f"{at} + {_offset(x)}" for at, x in axes]))
        if isinstance(layout, LinearLayout):
            outputs = [_xors(layout, dim) for dim in range(len(layout.shape))]
            return Relation(_map(layout.extents, outputs))
    if not isinstance(layout, Relation):
        raise InputError(f"expected a layout or a relation, not {type(layout).__name__}")
    return layout


def _offset(layout: Layout) -> str:
    """Write a layout's offset in ISL's syntax."""
    terms = ["0"]
    for dim, mode in enumerate(layout.modes):
        leaves = mode.coalesce().leaves
        for (extent, step), place in zip(leaves, places([n for n, _ in leaves]), strict=True):
            terms.append(
                f"{step}*(floor(c{dim}/{place}) - {extent}*floor(c{dim}/{place * extent}))"
            )
    return " + ".join(terms)


def _swizzled(swizzle: Swizzle) -> str:
    """Write the swizzle of c0 in ISL's syntax, where XOR is a sum modulo 2."""
    terms = ["c0"]
    for bit in range(swizzle.base, swizzle.base + swizzle.bits):
        low = 1 << bit
        high = 1 << (bit + abs(swizzle.shift))
        to, other = (low, high) if swizzle.shift > 0 else (high, low)
        terms.append(f"{to}*((floor(c0/{to}) + floor(c0/{other})) mod 2 - floor(c0/{to}) mod 2)")
    return " + ".join(terms)


def _xors(layout: LinearLayout, dim: int) -> str:
    """Write one output of a linear layout in ISL's syntax, bit by bit."""
    terms = ["0"]
    for bit in range(log2(layout.shape[dim])):
        sources = [
            f"floor(c{source}/{1 << place})"
            for source, (_, group) in enumerate(layout.bases)
            for place, basis in enumerate(group)
            if basis[dim] >> bit & 1
        ]
        total = " + ".join([str(layout.origin[dim] >> bit & 1), *sources])
        terms.append(f"{1 << bit}*(({total}) mod 2)")
    return " + ".join(terms)


def _map(extents: Sequence[int | None], outputs: Sequence[str]) -> Any:
    """Return the ISL map from a box of inputs to some expressions. An extent of None is endless."""
    bounds = [f"0 <= c{dim} < {extent}" for dim, extent in enumerate(extents) if extent]
    facts = " and ".join(["true", *bounds, *(f"o{d} = {text}" for d, text in enumerate(outputs))])
    text = f"{{ [{_names('c', len(extents))}] -> [{_names('o', len(outputs))}] : {facts} }}"
    return _isl().Map(text, _context())


def _set(parameters: Sequence[str], letter: str, rank: int, constraint: str) -> Any:
    text = f"[{', '.join(parameters)}] -> {{ [{_names(letter, rank)}] : {constraint} }}"
    return _isl().Set(text, _context())


def _names(letter: str, count: int) -> str:
    return ", ".join(f"{letter}{dim}" for dim in range(count))


def _sample(points: Any) -> tuple[int, ...] | None:
    """Return any point of an ISL set, or None if it is empty."""
    point = points.sample_point()
    return None if point.is_void() else _coordinates(point)


def _coordinates(point: Any) -> tuple[int, ...]:
    kind = _isl().dim_type.set
    dims = range(point.get_space().dim(kind))
    return tuple(point.get_coordinate_val(kind, dim).to_python() for dim in dims)


def _isl() -> Any:
    try:
        import islpy
    except ImportError:
        raise InputError("integer set relations need islpy: pip install 'gpusim[isl]'") from None
    return islpy


@functools.cache
def _context() -> Any:
    return _isl().Context()


@contextlib.contextmanager
def _solving() -> Iterator[Any]:
    """Give the islpy module a fresh budget of steps, and turn its errors into InputError."""
    isl = _isl()
    _context().set_max_operations(MAX_OPERATIONS)
    _context().reset_operations()
    try:
        yield isl
    except isl.Error as error:
        raise InputError(f"ISL cannot decide or read this: {error}") from None
