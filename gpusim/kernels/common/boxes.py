"""Tiles by TMA."""

from collections.abc import Callable, Sequence

from gpusim.layout import Layout
from gpusim.rules.tma.formats import SPANS, widest_swizzle
from gpusim.support.dtypes import element_bytes
from gpusim.trace import Int, Kernel
from gpusim.trace.shared import Mbarrier, SharedTile
from gpusim.trace.tensors import GlobalTensor


class Boxes:
    """TMA copies between a 2-D tensor and tiles of `shape`, which lie in swizzled strips.

    With `packed`, so many bytes of the tensor are padded to each 128-byte row of a strip. With
    `height`, the copies fill only some rows of a tile that has so many.
    """

    def __init__(
        self,
        k: Kernel,
        tensor: GlobalTensor,
        shape: Sequence[int],
        packed: int = 0,
        height: int = 0,
    ) -> None:
        size = element_bytes(tensor.dtype)
        (length, width) = tensor.shape
        (rows, columns) = shape
        span = max(SPANS) if packed else widest_swizzle(columns * size)
        self._k = k
        self._strip = packed or span // size or columns
        strips = columns // self._strip
        # Triton has a warp for each strip; one copy with a third dimension costs the same.
        self._as_one = strips > 1 and width % self._strip == 0 and height in (0, rows)
        if self._as_one:
            view = Layout((width // self._strip, length, self._strip), (self._strip, width, 1))
            self._map = tensor.view(view).tensor_map((strips, rows, self._strip), span)
        else:
            self._map = tensor.tensor_map((rows, self._strip), span)
        self._copies = 1 if self._as_one else strips
        self.pitch = self._map.map.pitch
        self._strip_bytes = (height or rows) * self.pitch

    def load(
        self,
        to: SharedTile,
        row: Int,
        column: Int,
        barrier: Mbarrier,
        mask: Int = 0,
        pair: bool = False,
    ) -> None:
        for part, start in self._pieces(to, row, column):
            self._k.tma_load(part, self._map, start, barrier=barrier, multicast=mask, pair=pair)

    def gather(
        self, to: SharedTile, row_of: Callable[[Int], Int], column: Int, barrier: Mbarrier
    ) -> None:
        """Every row of the tile from a place of its own. The boxes must be of one row."""
        for part, (_, start) in self._pieces(to, 0, column):
            self._k.tma_gather(part, self._map, to.shape[0], row_of, start, barrier=barrier)

    def store(self, source: SharedTile, row: Int, column: Int) -> None:
        for part, start in self._pieces(source, row, column):
            self._k.tma_store(self._map, start, part)

    def _pieces(
        self, tile: SharedTile, row: Int, column: Int
    ) -> list[tuple[SharedTile, tuple[Int, ...]]]:
        if self._as_one:
            return [(tile, (column // self._strip, row, 0))]
        step = self._strip_bytes
        return [(tile.at(i * step), (row, column + i * self._strip)) for i in range(self._copies)]
