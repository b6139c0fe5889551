"""The host memory that holds a GPU's state."""

import mmap
from collections.abc import Collection
from typing import Any

import numpy as np

from gpusim.engine.native import fields_of

_SMALL_BYTES = 1 << 14
_WIPED_BYTES = 8 << 20
_spare_pages: dict[str, mmap.mmap] = {}


class Memory:
    """The arrays behind a class whose fields are `Rows[...]` or single records.

    The arrays named in `written_first` need not start as zeros.
    """

    def __init__(self, layout: type, written_first: Collection[str]) -> None:
        self._written_first = written_first
        self._pages = dict[str, mmap.mmap]()
        self._fields, words = fields_of(layout)
        self._arrays: dict[str, Any] = {}
        self._used = dict.fromkeys(self._fields, 0)
        self.table = np.zeros(words, np.int64)
        for name, (position, dtype, many) in self._fields.items():
            if many:
                self.allocate(name, 1)
            else:
                self._arrays[name] = self.table[position:][: dtype.itemsize // 8].view(dtype)

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name]

    def allocate(self, name: str, count: int) -> Any:
        """Replace an array by `count` zeros, which cost nothing until they are touched."""
        position, dtype, _ = self._fields[name]
        small = count * dtype.itemsize < _SMALL_BYTES
        array = np.zeros(count, dtype) if small else self._mapped(name, dtype, count)
        self._arrays[name] = array
        self.table[position : position + 2] = array.ctypes.data, count
        return array

    def _mapped(self, name: str, dtype: np.dtype[Any], count: int) -> Any:
        size = count * dtype.itemsize
        pages = _spare_pages.pop(name, None)
        wipe = name not in self._written_first
        if pages is None or len(pages) < size or (wipe and size > _WIPED_BYTES):
            pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        elif wipe:
            np.frombuffer(pages, np.uint8, size).fill(0)
        self._pages[name] = pages
        return np.frombuffer(pages, dtype, count)

    def release(self) -> None:
        """Leave the pages to the next Memory, and so spare it their faults. This one is done."""
        _spare_pages.update(self._pages)
        self._pages.clear()
        self._arrays.clear()

    def set(self, name: str, **values: Any) -> None:
        for field, value in values.items():
            self._arrays[name][field] = value

    def reserve(self, name: str, count: int) -> int:
        """Room for `count` more rows at the end. Returns the first."""
        first = self._used[name]
        old = self._arrays[name]
        self._used[name] += count
        if first + count > len(old):
            self.allocate(name, max(first + count, 2 * len(old)))[:first] = old[:first]
        return first

    def widen(self, name: str, owners: int, width: int) -> int:
        """Give each of `owners` at least `width` rows, keeping theirs. Returns the width."""
        old = self._arrays[name]
        had = len(old) // owners
        if width > had:
            grown = self.allocate(name, owners * width).reshape(owners, width)
            grown[:, :had] = old[: owners * had].reshape(owners, had)
        return max(width, had)
