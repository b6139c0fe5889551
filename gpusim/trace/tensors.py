"""The handles with which a kernel's function names tensors, their tiles and their descriptors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpusim.layout import Layout
from gpusim.rules.tma.formats import swizzle_name
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.trace import ops
from gpusim.trace.recorder import Recorder, Rows
from gpusim.trace.resources import Descriptor
from gpusim.trace.values import Indexed, Int, Value, combine, current, extents

MAX_LANE_BYTES = 16

Coordinate = Int | tuple[Int, ...]


@dataclass(frozen=True)
class Tile:
    """Elements of a tensor that a team loads or stores together."""

    region: ops.Region
    lane_bytes: int
    """The widest access that the rows' length and pitch allow."""


@dataclass(frozen=True)
class MapHandle:
    """A handle to a TMA descriptor. Copies give coordinates outermost first, like a shape."""

    name: str
    map: TensorMap
    tensor: "GlobalTensor"


@dataclass(frozen=True)
class GlobalTensor(Indexed):
    """A handle to a tensor or a table in global memory, from `k.tensor` or `k.table`."""

    name: str
    dtype: str
    layout: Layout
    recorder: Recorder
    descriptors: dict[str, Descriptor]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(mode.size for mode in self.layout.modes)

    def tile(
        self,
        start: Int | Sequence[Int],
        shape: int | Sequence[int],
        ends: Sequence[Int | None] | None = None,
    ) -> Tile:
        """Return the box of `shape` whose first element is at the coordinate `start`.

        It is masked at the tensor's far edges. `ends` may give an earlier end for each dimension,
        such as a sequence's length, with None for the tensor's own.
        """
        modes = self.layout.modes
        shape = extents(f"a tile of {self.name}", shape)
        start = list(start) if isinstance(start, Sequence) else [start]
        ends = [None] * len(modes) if ends is None else ends
        if not len(start) == len(shape) == len(ends) == len(modes):
            raise InputError(f"{self.name} has {len(modes)} dimensions; give a value for each")
        limits = list(map(_limit, self.shape, ends))
        strides = [mode.coalesce().stride for mode in modes]
        contiguous = strides[-1] == 1
        columns = shape[-1] if contiguous else 1
        across_rows = range(len(modes) - 1 if contiguous else len(modes))
        outer = [dim for dim in across_rows if shape[dim] > 1]
        single = [dim for dim in across_rows if dim not in outer]
        width = limits[-1] - start[-1] if contiguous else 1
        height = outer[0] if outer else single.pop() if single else None
        for dim in single:
            width = width * combine("<", start[dim], limits[dim])

        pitch = strides[outer[0]] if outer else 0
        if len(outer) <= 1 and isinstance(pitch, int):
            return self._region(
                rows=shape[outer[0]] if outer else 1,
                columns=columns,
                offset=current(self.layout(tuple(start))),
                pitch=pitch,
                valid_rows=1 if height is None else limits[height] - start[height],
                valid_columns=width,
            )

        def coordinate(row: Int) -> tuple[Int, ...]:
            at = list(start)
            for dim in reversed(outer):
                at[dim] = start[dim] + row % shape[dim]
                row = row // shape[dim]
            return tuple(at)

        def inside(row: Int) -> Int:
            at = coordinate(row)
            return math.prod((combine("<", at[d], limits[d]) for d in outer), start=width)

        rows = math.prod(shape[dim] for dim in outer)
        return self.gather(rows, coordinate, columns, valid_columns=inside)

    def gather(
        self,
        rows: int,
        at: Callable[[Any], Coordinate],
        columns: int = 1,
        valid_rows: Int | None = None,
        valid_columns: Int | Callable[[Any], Int] | None = None,
    ) -> Tile:
        """Return `rows` runs of `columns` elements, where run r starts at the coordinate `at(r)`.

        `at` may index tables, which is how a page table steers a load. Only the first `valid_rows`
        runs are touched, and of each the first `valid_columns`, which may also be a function of the
        row.
        """
        recorder = self.recorder
        if recorder.rows:
            raise InputError("a gather cannot be made inside another one's function")
        if columns > 1 and self.layout.modes[-1].coalesce().leaves[0][1] != 1:
            raise InputError(f"the last dimension of {self.name} is not contiguous: use columns=1")
        if not callable(at):
            raise InputError("gather needs a function of the row, such as lambda r: table[r]")
        if valid_columns is not None and not callable(valid_columns):
            valid_columns = current(valid_columns)
        valid_rows = rows if valid_rows is None else current(valid_rows)
        with recorder.gathering(rows, valid_rows) as traced:
            row = Value(recorder, ops.ROW)
            offset = self.layout(at(row))
            width = valid_columns(row) if callable(valid_columns) else valid_columns
            return self._rows_so_far(traced, offset, columns, columns if width is None else width)

    def peek(self, *coordinate: Int) -> Value:
        """Return a table's value at no cost, for when a load of your own has fetched it."""
        return self._look_up(self._index(coordinate[0] if len(coordinate) == 1 else coordinate))

    def __getitem__(self, coordinate: Coordinate) -> Value:
        """Load a table's value from global memory. Its first use waits for the load."""
        recorder = self.recorder
        index = self._index(coordinate)
        tile = self._rows_so_far(recorder.rows or Rows(1, 1, []), index, 1, 1)
        token = recorder.new_register()
        recorder.emit(
            ops.GlobalAccess,
            op="load",
            region=tile.region,
            lane_bytes=tile.lane_bytes,
            cached=True,
            token=token,
        )
        return self._look_up(index, token)

    def tensor_map(
        self, box: Sequence[int], swizzle: int = 0, l2_promotion: int = 128
    ) -> MapHandle:
        """Return a TMA descriptor for boxes of this tensor, whose sizes are outermost first.

        `swizzle` is the swizzle's span and `l2_promotion` the size of L2's fetches, both in bytes
        and both 0 for none. Raises InputError unless the last dimension is contiguous.
        """
        size = element_bytes(self.dtype)
        leaves = self.layout.leaves[::-1]
        if len(leaves) != len(self.shape) or leaves[0][1] != 1:
            raise InputError(f"TMA needs {self.name} flat, with a contiguous last dimension")
        tensor_map = TensorMap(
            dtype=self.dtype,
            dims=tuple(extent for extent, _ in leaves),
            strides=tuple(stride * size for _, stride in leaves[1:]),
            box=tuple(box)[::-1],
            swizzle=swizzle_name(swizzle),
            l2_promotion=f"{l2_promotion}B" if l2_promotion else "none",
        )
        name = f"{self.name}.map{len(self.descriptors)}"
        self.descriptors[name] = Descriptor(tensor=self.name, map=tensor_map)
        return MapHandle(name, tensor_map, self)

    def view(self, layout: Layout) -> "GlobalTensor":
        """Return a handle to the same memory under another layout."""
        return GlobalTensor(self.name, self.dtype, layout, self.recorder, self.descriptors)

    def _index(self, coordinate: Coordinate) -> Int:
        parts = coordinate if isinstance(coordinate, tuple) else (coordinate,)
        if any(isinstance(part, slice) for part in parts):
            raise InputError(f"{self.name}[...] reads one value; use .tile(start, shape) for more")
        for part, size in zip(parts, self.shape, strict=False) if len(parts) > 1 else ():
            if not isinstance(part, Value) and not 0 <= part < size:
                raise InputError(f"index {part} is outside {self.name}, of shape {self.shape}")
        index: Int = self.layout(coordinate)
        return index

    def _look_up(self, index: Int, token: str | None = None) -> Value:
        target = self.recorder.new_register()
        self.recorder.emit(ops.Lookup, target=target, table=self.name, index=index)
        return Value(self.recorder, target, token)

    def _rows_so_far(self, traced: Rows, offset: Int, columns: int, width: Int) -> Tile:
        return self._region(
            rows=traced.count,
            columns=columns,
            offset=offset,
            valid_rows=traced.valid,
            valid_columns=width,
            per_row=tuple(traced.program),
        )

    def _region(self, **fields: Any) -> Tile:
        region = self.recorder.make(ops.Region, tensor=self.name, **fields)
        size = element_bytes(self.dtype)
        strides = [stride for extent, stride in self.layout.leaves if extent > 1 and stride != 1]
        return Tile(region, math.gcd(MAX_LANE_BYTES, size * math.gcd(region.columns, *strides)))


def _limit(size: int, end: Int | None) -> Int:
    return size if end is None else end if isinstance(end, Value) else min(size, end)
