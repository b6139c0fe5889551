"""Linear layouts over F2, as in Triton."""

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
    """Triton's linear layout, from named inputs such as `lane` to a tensor's coordinates.

    Each bit of an input has a basis, which is a coordinate, and a value maps to the XOR of the
    bases of its set bits. With the lane bases (0,1), (0,2), (1,0), lane 5 = 0b101 holds the element
    (0,1) ^ (1,0) = (1,1). All sizes are powers of two. A method that is given a dimension, a shape
    or a layout that does not fit raises InputError.

    Args:
        bases: For each input, the basis of each of its bits, from the lowest.
        shape: The size of each output. The default is the smallest that holds every basis.
        origin: A coordinate that is XORed in last, as flips and slices need. The default is 0.
        dims: The names of the outputs. The default is dim0, dim1...
    """

    bases: tuple[tuple[str, tuple[Basis, ...]], ...]
    shape: tuple[int, ...]
    origin: Basis
    dims: tuple[str, ...]

    def __init__(
        self,
        bases: Mapping[str, Sequence[Sequence[int]]],
        shape: Sequence[int] | None = None,
        origin: Sequence[int] | None = None,
        dims: Sequence[str] | None = None,
    ) -> None:
        frozen = tuple((name, tuple(map(_whole, vectors))) for name, vectors in bases.items())
        vectors = [vector for _, group in frozen for vector in group]
        if origin is not None:
            vectors.append(_whole(origin))
        if shape is None:
            shape = [1 << max(column).bit_length() for column in zip(*vectors, strict=False)]
        shape = _whole(shape)
        if not all(map(is_power_of_two, shape)):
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
        object.__setattr__(self, "bases", frozen)
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "origin", start)
        object.__setattr__(self, "dims", names)

    @classmethod
    def identity(cls, size: int, source: str, target: str = "dim0") -> "LinearLayout":
        """Return the layout that sends `size` values of the input `source` to those of `target`."""
        return cls({source: [[1 << bit] for bit in range(log2(size))]}, [size], dims=[target])

    @property
    def inputs(self) -> dict[str, int]:
        """The size of each input, by name."""
        return {name: 1 << len(group) for name, group in self.bases}

    @property
    def extents(self) -> tuple[int, ...]:
        """The size of each input, in order."""
        return tuple(self.inputs.values())

    @property
    def size(self) -> int:
        """The number of combinations of the inputs."""
        return math.prod(self.extents)

    @property
    def cosize(self) -> int:
        """The number of elements of the output's shape."""
        return math.prod(self.shape)

    def index(self, coordinate: Sequence[int]) -> int:
        """Return the index of an output coordinate, the first dimension varying fastest."""
        return sum(map(operator.mul, coordinate, places(self.shape)))

    def columns(self, *names: str) -> list[int]:
        """Return the bases of the named inputs, or of all, each as an `index`."""
        groups = dict(self.bases)
        return [self.index(vector) for name in names or groups for vector in groups.get(name, ())]

    def apply(self, **inputs: int) -> Basis:
        """Return the coordinate at some named inputs, as in `apply(lane=3)`. The others are 0."""
        sizes = self.inputs
        for name, value in inputs.items():
            if name not in sizes:
                raise unknown("dimension", name, sizes)
            if not 0 <= value < sizes[name]:
                raise InputError(f"{name}={value} is outside 0..{sizes[name] - 1}")
        return coordinate_of(self(tuple(inputs.get(name, 0) for name in sizes)), self.shape)

    def __call__(self, *coordinate: Any) -> Any:
        """Return the output's index at an index or a coordinate of the inputs, as a Layout does."""
        index = coordinate[0] if len(coordinate) == 1 else coordinate
        if isinstance(index, tuple):
            if len(index) != len(self.bases):
                raise InputError(f"{self} has {len(self.bases)} inputs, not {len(index)}")
            index = sum(map(operator.mul, index, places(self.extents)))
        image = (index & 0) ^ self.index(self.origin)  # an array, if the index is one
        for bit, column in enumerate(self.columns()):
            image = image ^ ((index >> bit) & 1) * column
        return image

    # Algebra

    def compose(self, inner: "LinearLayout") -> "LinearLayout":
        """Return `self(inner(x))`. Outputs meet inputs by name if all agree, and else by index."""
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
        """Return the product: where a dimension is in both, `outer` gives its higher bits."""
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
        """Return the layout from each output to an input that gives it, with no `broadcasts` bit.

        Raises:
            InputError: No input gives some output.
        """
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
        """Return, for each input, a mask of the bits that only repeat what earlier bits hold."""
        span = Span()
        return {
            name: sum(1 << bit for bit, x in enumerate(self.columns(name)) if not span.add(x))
            for name in self.inputs
        }

    def vector_width(self, dim: int = -1) -> int:
        """Return how many aligned neighbours along `dim` each thread holds in like registers."""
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
        """Make dimension `order[i]` the i-th. By default the dimensions are reversed."""
        order = range(len(self.shape))[::-1] if order is None else [*map(self._dim, order)]
        if sorted(order) != list(range(len(self.shape))):
            raise InputError(f"{order} is no order of {len(self.shape)} dimensions")
        return self._mapped(lambda x: tuple(x[d] for d in order), [self.shape[d] for d in order])

    def reshape(self, shape: Sequence[int]) -> "LinearLayout":
        """Give the tensor another shape, in row-major order as Triton and NumPy do."""
        if math.prod(shape) != self.cosize or min(shape, default=1) < 1:
            raise InputError(f"cannot reshape {self.shape} to {tuple(shape)}")
        backwards = self.transpose()
        return backwards._mapped(
            lambda point: coordinate_of(backwards.index(point), shape[::-1])[::-1], shape
        )

    def expand_dims(self, dim: int) -> "LinearLayout":
        """Insert a dimension of size 1 at `dim`."""
        dim = self._dim(dim, spare=1)
        return self.reshape((*self.shape[:dim], 1, *self.shape[dim:]))

    def broadcast_to(self, shape: Sequence[int]) -> "LinearLayout":
        """Grow dimensions of size 1: first over the bits that held copies, then in registers."""
        pairs = list(itertools.zip_longest(self.shape, shape))
        if any(new is None or old not in (1, new) or new < 1 for old, new in pairs):
            raise InputError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        fresh = [
            tuple(1 << bit if d == dim else 0 for d in range(len(shape)))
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
        """Remove a dimension, as Triton's `slice` does: its lanes and warps hold copies."""
        dim = self._dim(dim)
        rest = self._mapped(lambda x: _without(x, dim), _without(self.shape, dim))
        return rest.without_spare_registers()

    def without_spare_registers(self) -> "LinearLayout":
        """Drop the register bits whose basis is 0, which only hold copies."""
        return self._with_registers([x for x in dict(self.bases).get(REGISTER, ()) if any(x)])

    def join(self) -> "LinearLayout":
        """Stack two such tensors along a new last dimension, in neighbouring registers."""
        wider = self._mapped(lambda point: (*point, 0), (*self.shape, 2))
        pair = (*[0] * len(self.shape), 1)
        return wider._with_registers([pair, *dict(wider.bases).get(REGISTER, ())])

    def split(self) -> "LinearLayout":
        """Remove a last dimension of size 2 that lies in one register bit, undoing `join`."""
        pair = (*[0] * (len(self.shape) - 1), 1)
        crossing = [(name, x) for name, group in self.bases for x in group if x[-1]]
        if self.shape[-1:] != (2,) or crossing != [(REGISTER, pair)]:
            raise InputError("split needs a last dimension of 2 that lies in one register bit")
        rest = self._mapped(lambda point: point[:-1], self.shape[:-1])
        return rest._with_registers([x[:-1] for x in dict(self.bases)[REGISTER] if x != pair])

    def flip(self, dim: int) -> "LinearLayout":
        """Reverse the tensor along a dimension."""
        dim = self._dim(dim)
        mask = [size - 1 if d == dim else 0 for d, size in enumerate(self.shape)]
        return LinearLayout(dict(self.bases), self.shape, _xor(self.origin, mask), self.dims)

    def slice(self, name: str, start: int, size: int) -> "LinearLayout":
        """Keep `size` values of the input `name`, from a `start` that is a multiple of `size`."""
        origin = self.apply(**{name: start})
        if not is_power_of_two(size) or start % size or size > self.inputs[name]:
            raise InputError(
                f"a slice of {size} from {start} is not linear: its size must be a power of two "
                f"up to {self.inputs[name]} that divides its start"
            )
        bases = dict(self.bases)
        bases[name] = bases[name][: log2(size)]
        return LinearLayout(bases, self.shape, origin, self.dims)

    def __str__(self) -> str:
        groups = ", ".join(f"{name} = {[list(v) for v in group]}" for name, group in self.bases)
        origin = f", origin = {list(self.origin)}" if any(self.origin) else ""
        dims = (
            f", dims = [{', '.join(self.dims)}]" if self.dims != _numbered(len(self.dims)) else ""
        )
        return f"linear<{{{groups}}}, {list(self.shape)}{origin}{dims}>"

    def _mapped(
        self,
        move: Callable[[Basis], Basis],
        shape: Sequence[int],
        dims: Sequence[str] | None = None,
    ) -> "LinearLayout":
        """Return this layout followed by `move`, which must be affine over F2."""
        zero = move((0,) * len(self.shape))
        bases = {name: [_xor(move(x), zero) for x in group] for name, group in self.bases}
        return LinearLayout(bases, shape, move(self.origin), dims)

    def _with_registers(self, registers: Sequence[Basis]) -> "LinearLayout":
        bases = {**dict(self.bases), REGISTER: registers}
        return LinearLayout(bases, self.shape, self.origin, self.dims)

    def _dim(self, dim: int, spare: int = 0) -> int:
        """Check a dimension's number, which may count from the end, and return it from 0."""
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
