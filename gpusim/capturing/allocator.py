"""Gives addresses by the rules of PyTorch's caching allocator, with no memory behind them."""

import bisect
from dataclasses import dataclass, field

from gpusim.support.integers import round_up

GRANULE = 512
_SMALL = 1 << 20
_SMALL_SEGMENT = 2 << 20
_MEDIUM = 10 << 20
_MEDIUM_SEGMENT = 20 << 20


@dataclass(order=True)
class Block:
    """A part of a segment. Free blocks are sorted by size, and then by address."""

    size: int
    address: int
    is_small: bool = field(compare=False)
    is_free: bool = field(default=True, compare=False)
    before: "Block | None" = field(default=None, compare=False, repr=False)
    after: "Block | None" = field(default=None, compare=False, repr=False)


class Allocator:
    """A request takes the smallest free block that holds it, or else a new segment."""

    def __init__(self, capacity: int) -> None:
        self.allocated = 0
        self.reserved = 0
        self.peak_allocated = 0
        self.peak_reserved = 0
        self._capacity = capacity
        self._end = _SMALL_SEGMENT
        self._pools: dict[bool, list[Block]] = {True: [], False: []}
        self._freed: list[Block] = []

    def allocate(self, size_bytes: int) -> Block | None:
        """Return a block, or None if the GPU has no room for it."""
        self.settle()
        size = round_up(max(size_bytes, 1), GRANULE)
        is_small = size <= _SMALL
        pool = self._pools[is_small]
        at = bisect.bisect_left(pool, Block(size, 0, is_small))
        block = pool.pop(at) if at < len(pool) else self._segment(size, is_small)
        if block is None:
            return None
        if block.size - size > (0 if is_small else _SMALL):
            rest = Block(
                block.size - size, block.address + size, is_small, True, block, block.after
            )
            if block.after:
                block.after.before = rest
            block.size = size
            block.after = rest
            bisect.insort(pool, rest)
        block.is_free = False
        self.allocated += block.size
        self.peak_allocated = max(self.peak_allocated, self.allocated)
        return block

    def free(self, block: Block) -> None:
        """Give a block back. Python's collector may call this at any point, so it only queues."""
        self._freed.append(block)

    def settle(self) -> None:
        """Merge the blocks that were given back with their free neighbours."""
        while self._freed:
            block = self._freed.pop()
            pool = self._pools[block.is_small]
            self.allocated -= block.size
            block.is_free = True
            if block.after and block.after.is_free:
                del pool[bisect.bisect_left(pool, block.after)]
                _absorb(block, block.after)
            if (before := block.before) and before.is_free:
                del pool[bisect.bisect_left(pool, before)]
                _absorb(before, block)
                block = before
            bisect.insort(pool, block)

    def release(self) -> None:
        """Give up the segments that are wholly free."""
        self.settle()
        for pool in self._pools.values():
            self.reserved -= sum(x.size for x in pool if not (x.before or x.after))
            pool[:] = [x for x in pool if x.before or x.after]

    def _segment(self, size: int, is_small: bool) -> Block | None:
        if size < _MEDIUM:
            size = _SMALL_SEGMENT if is_small else _MEDIUM_SEGMENT
        size = round_up(size, _SMALL_SEGMENT)
        if self.reserved + size > self._capacity:
            self.release()
        if self.reserved + size > self._capacity:
            return None
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        self._end += size
        return Block(size, self._end - size, is_small)


def _absorb(block: Block, following: Block) -> None:
    block.size += following.size
    block.after = following.after
    if block.after:
        block.after.before = block
