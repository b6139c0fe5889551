"""Linear layouts over F2, as in Triton.

Each bit of an input dimension has a basis, a coordinate in the output; a value's image is the
XOR of the bases of its set bits. With lane bases (0,1), (0,2), (1,0), lane 5 = 0b101 holds the
element (0,1) ^ (1,0) = (1,1). An `origin`, XORed in last, makes flips and slices. All sizes are
powers of two.
"""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpusim.layout.f2 import Span
from gpusim.layout.strided import coordinate_of, places
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.display import Pictured
from gpusim.support.integers import is_power_of_two, log2

Basis = tuple[int, ...]

REGISTER = "register"
LANE = "lane"
WARP = "warp"
BLOCK = "block"
OFFSET = "offset"
MAX_BITS = 62


@dataclass(frozen=True, init=False)
class LinearLayout(Pictured):
    bases: tuple[tuple[str, tuple[Basis, ...]], ...]
    shape: tuple[int, ...]
    origin: Basis
    dims: tuple[str, ...]
    """The outputs' names."""

    def __init__(
        self,
        bases: Mapping[str, Sequence[Sequence[int]]],
        shape: Sequence[int] | None = None,
        origin: Sequence[int] | None = None,
        dims: Sequence[str] | None = None,
    ) -> None:
        """`shape` defaults to the smallest that holds every basis, and `dims` to dim0, dim1..."""
        frozen = tuple((name, tuple(map(_whole, vectors))) for name, vectors in bases.items())
        vectors = [vector for _, group in frozen for vector in group]
        vectors += [] if origin is None else [_whole(origin)]
        if shape is None:
            shape = [1 << max(column).bit_length() for column in zip(*vectors, strict=False)]
        if not all(map(is_power_of_two, shape := _whole(shape))):
            raise InputError(f"a linear layout's sizes are powers of two, not {shape}")
        if max(len(vectors), log2(math.prod(shape))) > MAX_BITS:
            raise InputError(f"a linear layout has at most {MAX_BITS} bits on either side")
        for vector in vectors:
            inside = all(0 <= at < size for at, size in zip(vector, shape, strict=False))
            if len(vector) != len(shape) or not inside:
                raise InputError(f"basis {vector} is no coordinate of the shape {shape}")
        names = _numbered(len(shape)) if dims is None else tuple(dims)
        if len(set(names)) != len(names) or len(names) != len(shape):
            raise InputError(f"the shape {shape} needs {len(shape)} different names, not {names}")
        start = (0,) * len(shape) if origin is None else vectors[-1]
        for field, value in (
            ("bases", frozen),
            ("shape", shape),
            ("origin", start),
            ("dims", names),
        ):
            object.__setattr__(self, field, value)

    @classmethod
    def identity(cls, size: int, source: str, target: str = "dim0") -> "LinearLayout":
        return cls({source: [[1 << bit] for bit in range(log2(size))]}, [size], dims=[target])

    @property
    def inputs(self) -> dict[str, int]:
        """The size of each input dimension."""
        return {name: 1 << len(group) for name, group in self.bases}

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(self.inputs.values())

    @property
    def size(self) -> int:
        """The number of inputs."""
        return math.prod(self.extents)

    @property
    def cosize(self) -> int:
        return math.prod(self.shape)

    def index(self, coordinate: Sequence[int]) -> int:
        """An output's index, the first dimension varying fastest."""
        return sum(map(operator.mul, coordinate, places(self.shape)))

    def columns(self, *names: str) -> list[int]:
        """The bases of these input dimensions, or of all, as indices."""
        groups = dict(self.bases)
        return [self.index(vector) for name in names or groups for vector in groups.get(name, ())]

    def apply(self, **inputs: int) -> Basis:
        """The coordinate of named inputs; those left out are 0."""
        sizes = self.inputs
        for name, value in inputs.items():
            if name not in sizes:
                raise unknown("dimension", name, sizes)
            if not 0 <= value < sizes[name]:
                raise InputError(f"{name}={value} is outside 0..{sizes[name] - 1}")
        return coordinate_of(self(tuple(inputs.get(name, 0) for name in sizes)), self.shape)

    def __call__(self, *coordinate: Any) -> Any:
        """Index or coordinate to index, first dimension fastest on both sides, as for a Layout."""
        index = coordinate[0] if len(coordinate) == 1 else coordinate
        if isinstance(index, tuple):
            if len(index) != len(self.bases):
                raise InputError(f"{self} has {len(self.bases)} inputs, not {len(index)}")
            index = sum(map(operator.mul, index, places(self.extents)))
        image = index & 0 ^ self.index(self.origin)
        for bit, column in enumerate(self.columns()):
            image = image ^ ((index >> bit) & 1) * column
        return image

    # Algebra

    def compose(self, inner: "LinearLayout") -> "LinearLayout":
        """`self(inner(x))`. Outputs meet inputs by name if the names agree, else by index."""
        if not isinstance(inner, LinearLayout):
            raise InputError(f"{inner} is no linear layout; convert it with gpusim.to_linear")
        by_name = set(inner.dims) == set(self.inputs)
        if not by_name and inner.cosize > self.size:
            raise InputError(f"the inner layout has {inner.cosize} outputs for {self.size} inputs")

        def through(point: Basis) -> Basis:
            if by_name:
                return self.apply(**dict(zip(inner.dims, point, strict=True)))
            return coordinate_of(self(inner.index(point)), self.shape)

        return inner._mapped(through, self.shape, self.dims)

    def __mul__(self, outer: "LinearLayout") -> "LinearLayout":
        """The product: where a dimension is in both, `outer` gives its higher bits."""
        mine, theirs = (dict(zip(x.dims, x.shape, strict=True)) for x in (self, outer))
        dims = tuple(mine | theirs)
        shape = [mine.get(dim, 1) * theirs.get(dim, 1) for dim in dims]

        def widened(layout: LinearLayout, scales: Mapping[str, int]) -> LinearLayout:
            def move(point: Basis) -> Basis:
                named = dict(zip(layout.dims, point, strict=True))
                return tuple(named.get(dim, 0) * scales.get(dim, 1) for dim in dims)

            return layout._mapped(move, shape, dims)

        low = widened(self, {})
        high = widened(outer, mine)
        bases = dict(low.bases)
        bases |= {name: bases.get(name, ()) + group for name, group in high.bases}
        return LinearLayout(bases, shape, _xor(low.origin, high.origin), dims)

    def invert(self) -> "LinearLayout":
        """For each output, an input that gives it; among copies, one without broadcast bits."""
        span = Span(self.columns())

        def source(index: int) -> Basis:
            if (subset := span.solve(index)) is None:
                missed = coordinate_of(index ^ self.index(self.origin), self.shape)
                raise InputError(f"the layout has no inverse: nothing maps to {missed}")
            return coordinate_of(subset, self.extents)

        bases = {
            dim: [source(place << bit) for bit in range(log2(size))]
            for dim, size, place in zip(self.dims, self.shape, places(self.shape), strict=True)
        }
        return LinearLayout(bases, self.extents, source(self.index(self.origin)), [*self.inputs])

    def broadcasts(self) -> dict[str, int]:
        """For each input dimension, a mask of the bits that only repeat what earlier bits hold."""
        span = Span()
        return {
            name: sum(1 << bit for bit, x in enumerate(self.columns(name)) if not span.add(x))
            for name in self.inputs
        }

    def vector_width(self, dim: int = -1) -> int:
        """The aligned run along a dimension that every thread holds in the same registers."""
        dim = self._dim(dim)
        registers = self.columns(REGISTER)
        width = 1
        place = places(self.shape)[dim]
        others = [x for name in self.inputs if name != REGISTER for x in self.columns(name)]
        while width < self.shape[dim] and (step := place * width) in Span(registers):
            if any(column & step for column in others):
                break
            width *= 2
        return width

    # Shape operations: each gives the layout of the result, with no data moved.

    def transpose(self, order: Sequence[int] | None = None) -> "LinearLayout":
        """Dimension i of the result is `order[i]`; by default they are reversed."""
        order = range(len(self.shape))[::-1] if order is None else [*map(self._dim, order)]
        if sorted(order) != list(range(len(self.shape))):
            raise InputError(f"{order} is no order of {len(self.shape)} dimensions")
        return self._mapped(lambda x: tuple(x[d] for d in order), [self.shape[d] for d in order])

    def reshape(self, shape: Sequence[int]) -> "LinearLayout":
        """Row-major, as in Triton and NumPy."""
        if math.prod(shape) != self.cosize or min(shape, default=1) < 1:
            raise InputError(f"cannot reshape {self.shape} to {tuple(shape)}")
        backwards = self.transpose()
        return backwards._mapped(
            lambda point: coordinate_of(backwards.index(point), shape[::-1])[::-1], shape
        )

    def expand_dims(self, dim: int) -> "LinearLayout":
        dim = self._dim(dim, spare=1)
        return self.reshape((*self.shape[:dim], 1, *self.shape[dim:]))

    def broadcast_to(self, shape: Sequence[int]) -> "LinearLayout":
        """Grow dimensions of size 1: first over the bits that held copies, then in registers."""
        pairs = list(itertools.zip_longest(self.shape, shape))
        if any(new is None or old not in (1, new) or new < 1 for old, new in pairs):
            raise InputError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        fresh = [
            tuple((d == dim) << bit for d in range(len(shape)))
            for dim in reversed(range(len(shape)))
            for bit in range(log2(shape[dim] // self.shape[dim]))
        ]
        bases = {
            name: [fresh.pop(0) if fresh and not any(x) else x for x in group]
            for name, group in self.bases
        }
        bases[REGISTER] = bases.get(REGISTER, []) + fresh
        return LinearLayout(bases, shape, self.origin, self.dims)

    def reduce(self, dim: int) -> "LinearLayout":
        """Without a dimension, as Triton's `slice` encoding: its lanes and warps hold copies."""
        dim = self._dim(dim)
        rest = self._mapped(lambda x: _without(x, dim), _without(self.shape, dim))
        return rest.without_spare_registers()

    def without_spare_registers(self) -> "LinearLayout":
        return self._with_registers([x for x in dict(self.bases).get(REGISTER, ()) if any(x)])

    def join(self) -> "LinearLayout":
        """Two such tensors along a new last dimension, in neighbouring registers."""
        wider = self._mapped(lambda point: (*point, 0), (*self.shape, 2))
        pair = (*[0] * len(self.shape), 1)
        return wider._with_registers([pair, *dict(wider.bases).get(REGISTER, ())])

    def split(self) -> "LinearLayout":
        """The reverse of `join`."""
        pair = (*[0] * (len(self.shape) - 1), 1)
        crossing = [(name, x) for name, group in self.bases for x in group if x[-1]]
        if self.shape[-1:] != (2,) or crossing != [(REGISTER, pair)]:
            raise InputError("split needs a last dimension of 2 that lies in one register bit")
        rest = self._mapped(lambda point: point[:-1], self.shape[:-1])
        return rest._with_registers([x[:-1] for x in dict(self.bases)[REGISTER] if x != pair])

    def flip(self, dim: int) -> "LinearLayout":
        dim = self._dim(dim)
        mask = [(size - 1) * (d == dim) for d, size in enumerate(self.shape)]
        return LinearLayout(dict(self.bases), self.shape, _xor(self.origin, mask), self.dims)

    def slice(self, name: str, start: int, size: int) -> "LinearLayout":
        """Only the inputs `start` to `start + size` of a dimension, counted from 0 again."""
        origin = self.apply(**{name: start})
        if not is_power_of_two(size) or start % size or size > self.inputs[name]:
            raise InputError(
                f"a slice of {size} from {start} is not linear: its size must be a power of two "
                f"up to {self.inputs[name]} that divides its start"
            )
        bases = dict(self.bases)
        return LinearLayout(
            bases | {name: bases[name][: log2(size)]}, self.shape, origin, self.dims
        )

    def __str__(self) -> str:
        groups = ", ".join(f"{name} = {[list(v) for v in group]}" for name, group in self.bases)
        origin = f", origin = {list(self.origin)}" * any(self.origin)
        dims = f", dims = [{', '.join(self.dims)}]" * (self.dims != _numbered(len(self.dims)))
        return f"linear<{{{groups}}}, {list(self.shape)}{origin}{dims}>"

    def _mapped(
        self,
        move: Callable[[Basis], Basis],
        shape: Sequence[int],
        dims: Sequence[str] | None = None,
    ) -> "LinearLayout":
        """This layout followed by an affine map."""
        zero = move((0,) * len(self.shape))
        bases = {name: [_xor(move(x), zero) for x in group] for name, group in self.bases}
        return LinearLayout(bases, shape, move(self.origin), dims)

    def _with_registers(self, registers: Sequence[Basis]) -> "LinearLayout":
        bases = {**dict(self.bases), REGISTER: registers}
        return LinearLayout(bases, self.shape, self.origin, self.dims)

    def _dim(self, dim: int, spare: int = 0) -> int:
        rank = len(self.shape) + spare
        if not -rank <= dim < rank:
            raise InputError(f"the shape {self.shape} has no dimension {dim}")
        return dim % rank


def _whole(values: Sequence[int]) -> Basis:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InputError(f"expected a list of whole numbers, not {values!r}") from None


def _numbered(rank: int) -> tuple[str, ...]:
    return tuple(f"dim{dim}" for dim in range(rank))


def _xor(a: Sequence[int], b: Sequence[int]) -> Basis:
    return tuple(map(operator.xor, a, b))


def _without(values: Basis, dim: int) -> Basis:
    return values[:dim] + values[dim + 1 :]
