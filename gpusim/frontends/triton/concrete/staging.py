"""Values on their way through shared or tensor memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpusim.frontends.triton.analysis.views import corner_of
from gpusim.frontends.triton.concrete.values import Tile, settled
from gpusim.frontends.triton.ttgir.ir import Op


class Buffer:
    """A view of an allocation. It shares its arrays with the other views."""

    def __init__(self, data: Any, known: Any) -> None:
        self._data = data
        self._known = known

    @classmethod
    def blank(cls, shape: tuple[int, ...], filler: Tile) -> "Buffer":
        return cls(np.full(shape, filler.data), np.zeros(shape, bool))

    def read(self) -> Tile:
        return Tile(self._data.copy(), settled(self._known.copy()))

    def write(self, tile: Tile) -> None:
        fits = np.size(tile.data) == self._data.size  # a TMA box may have more dimensions
        tile = tile.moved(lambda x: x.reshape(self._data.shape)) if fits else tile
        self._data[...] = tile.data
        self._known[...] = tile.known

    def view(self, op: Op, index: int) -> "Buffer":
        """Return the view that an op makes. `index` is its stage, if it picks one."""
        pick = _picker(op, index)
        return Buffer(pick(self._data), pick(self._known))


def _picker(op: Op, index: int) -> Callable[[Any], Any]:
    shape = op.result.type.shape
    if op.name == "ttg.memdesc_index":
        return lambda x: x[index % len(x), ...].reshape(shape)
    if op.name == "ttg.memdesc_trans":
        return lambda x: x.transpose(op.numbers("order"))
    if op.name == "ttg.memdesc_reshape":
        return lambda x: x.reshape(shape)
    corner = corner_of(op)
    return lambda x: x[tuple(slice(at, at + size) for at, size in zip(corner, shape, strict=True))]
