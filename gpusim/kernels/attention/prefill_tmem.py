"""Prefill on tcgen05. An item is a block of one head's queries, and the longest go first."""

from dataclasses import dataclass

from gpusim.kernels.attention.tmem_pipeline import Item, Pipeline, Shape
from gpusim.kernels.common.boxes import Boxes
from gpusim.kernels.common.rings import Ring
from gpusim.support.integers import cdiv
from gpusim.trace import Int, Kernel
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import GlobalTensor

_SECTION_BYTES = 32 << 20
"""Items are ordered in sections with so many bytes of keys and values, which L2 can hold."""


@dataclass(frozen=True)
class _Item(Item):
    """Its sequence has the rows [base, end), and its KV head starts at `column`."""

    base: Int
    end: Int
    column: Int


def query_blocks(shape: Shape, lengths: list[int], causal: bool, kv_heads: int) -> list[list[int]]:
    """Return a table with a row for each block of queries and KV head, in the order of work.

    A row holds the block's steps, its first row, the head, and its sequence's first row and end.
    """
    blocks = []
    base = 0
    size = 0
    for length in lengths:
        for head in range(kv_heads):
            for row in range(0, length, shape.rows):
                steps = cdiv(min(length, row + shape.rows) if causal else length, shape.tokens)
                entry = [steps, base + row, head, base, base + length]
                blocks.append((size // _SECTION_BYTES, -steps, entry))
            size += 4 * length * shape.dim  # keys and values, of two bytes each
        base += length
    return [entry for *_, entry in sorted(blocks)]


class Prefill(Pipeline[_Item]):
    """The pipeline over a table of `query_blocks`. `tensors` are keys, values and output."""

    def __init__(
        self,
        shape: Shape,
        k: Kernel,
        stages: int,
        blocks: GlobalTensor,
        group: int,
        tensors: list[GlobalTensor],
    ) -> None:
        super().__init__(shape, k, blocks.shape[0] * group, stages)
        self._table = blocks
        self._group = group
        *self._caches, self._out = tensors
        if shape.load == "tma":
            self._boxes = [Boxes(k, cache, self.keys.shape) for cache in self._caches]

    def item(self, index: Int) -> _Item:
        block = index // self._group
        dim = self.shape.dim
        steps = self._table[block, 0]
        row, head, base, end = (self._table.peek(block, field) for field in range(1, 5))
        query = (row, (head * self._group + index % self._group) * dim)
        return _Item(steps, query, base, end, head * dim)

    def load(
        self, item: _Item, step: Int, side: int, to: SharedTile, ring: Ring, stage: Int
    ) -> None:
        start = (item.base + step * self.shape.tokens, item.column)
        if self.shape.load == "tma":
            self.k.arrive_expect_tx(ring.full[stage], to.bytes)
            self._boxes[side].load(to, *start, ring.full[stage])
        else:
            rows = self._caches[side].tile(start, to.shape, (item.end, None))
            ring.fill_by_threads(self.shape.arch, stage, [(to, rows)], self.shape.load)

    def store(self, item: _Item) -> None:
        self.k.store(self._out.tile(item.query, self.query.shape, (item.end, None)))
