"""Finds the buffers that a launch can reach, and reads those that are tables of integers."""

import bisect
import ctypes
import itertools
import mmap
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .driver import Driver

MOST_TABLE_BYTES = 64 << 20
_SAMPLE_BYTES = 4096
_SMALL_WORDS = range(-(1 << 22), 1 << 25)
"""As floats of any width, these 32-bit integers are NaNs or all but zero, so they are no data."""
_SMALL_LONGS = range(-(1 << 22), 1 << 29)
_ADDRESSES = range(1 << 32, 1 << 48)
_KEPT_ALIGNMENT = 16

_libc = ctypes.CDLL(None)


class Block(NamedTuple):
    """An allocation, whose first `used_bytes` hold a tensor."""

    address: int
    size_bytes: int
    used_bytes: int


class Values(NamedTuple):
    """What is kept of a block."""

    table: bytes | None
    """All of it, if it is a table."""
    parts: dict[int, bytes]
    """Otherwise, the integers at which parameters point, by offset. A workspace has counters."""


def longs(data: bytes) -> Sequence[int]:
    return memoryview(data)[: len(data) - len(data) % 8].cast("q")


def without_addresses(parameters: Iterable[bytes]) -> list[object]:
    """Return what makes a launch distinct. Of pointers, only their order and alignment count."""
    pointers: dict[int, int] = {}
    found: list[object] = []
    for parameter in parameters:
        for word in longs(parameter):
            if _is_mapped(word):
                found.append((pointers.setdefault(word, len(pointers)), word % _KEPT_ALIGNMENT))
            else:
                found.append(word)
        found.append(parameter[len(parameter) - len(parameter) % 8 :])
    return found


def _is_mapped(word: int) -> bool:
    """Tell whether a word is an address. The GPU's memory has its place among the host's."""
    page = ctypes.c_void_p(word - word % mmap.PAGESIZE)
    return word in _ADDRESSES and _libc.msync(page, ctypes.c_size_t(1), 0) == 0


class Memory:
    """The GPU's memory just before one launch on a stream."""

    def __init__(self, driver: Driver, stream: int) -> None:
        self._driver = driver
        self._stream = stream
        self._tensors = _pytorch_blocks()
        self.is_readable = not driver.is_capturing(stream)

    def reached(self, parameters: Iterable[bytes]) -> dict[Block, Values]:
        """Return each block that the parameters or the tables point into."""
        found: dict[Block, Values] = {}
        passed = dict.fromkeys(word for parameter in parameters for word in longs(parameter))
        due = list(passed)
        for word in due:
            block = self._block(word)
            if block is None:
                continue
            if block not in found:
                table = self._table(block)
                found[block] = Values(table, {})
                if table and not _are_small(table):
                    due += dict.fromkeys(longs(table))
            is_data = word in passed and found[block].table is None
            if is_data and (part := self._integers_at(word, block)):
                found[block].parts[word - block.address] = part
        return found

    def _block(self, address: int) -> Block | None:
        if address not in _ADDRESSES:
            return None
        index = bisect.bisect(self._tensors, address, key=lambda block: block.address) - 1
        if index >= 0 and address - self._tensors[index].address < self._tensors[index].size_bytes:
            return self._tensors[index]
        whole = self._driver.allocation(address)
        return whole and Block(*whole, whole[1])

    def _may_read(self, block: Block) -> bool:
        return self.is_readable and block.size_bytes <= MOST_TABLE_BYTES

    def _integers_at(self, address: int, block: Block) -> bytes:
        size = min(_SAMPLE_BYTES, block.address + block.size_bytes - address) & ~3
        if address % 4 or not size or not self._may_read(block):
            return b""
        words = memoryview(self._driver.read(address, size, self._stream)).cast("i")
        count = sum(1 for _ in itertools.takewhile(_SMALL_WORDS.__contains__, words))
        return words[:count].tobytes()

    def _table(self, block: Block) -> bytes | None:
        if not self._may_read(block):
            return None
        for size in (min(_SAMPLE_BYTES, block.used_bytes), block.used_bytes):
            data = self._driver.read(block.address, size, self._stream)
            if not (_are_small(data) or self._are_pointers(data)):
                return None
        return data

    def _are_pointers(self, data: bytes) -> bool:
        """Tell whether all are 64-bit integers that are small, or addresses of the GPU's memory."""
        return len(data) % 8 == 0 and all(x in _SMALL_LONGS or self._block(x) for x in longs(data))


def _are_small(data: bytes) -> bool:
    if data.count(0) == len(data):
        return True
    if len(data) % 4:
        return max(data) <= 1  # flags of a byte each
    words = memoryview(data).cast("i")
    return min(words) in _SMALL_WORDS and max(words) in _SMALL_WORDS


def _pytorch_blocks() -> list[Block]:
    """Return the parts into which PyTorch has cut its allocations, if the program uses it."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized() or cuda.get_allocator_backend() != "native":
        return []
    return sorted(
        Block(x["address"], x["size"], min(x["requested_size"], x["size"]) or x["size"])
        for segment in cuda.memory_snapshot()
        for x in segment["blocks"]
    )
