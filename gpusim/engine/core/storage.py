"""The host memory that holds a GPU's state, as Python sees it."""

import contextlib
import mmap
import sys
from typing import Any

import numpy as np

from gpusim.engine.core.state import Per, fields_of

_SMALL_BYTES = 1 << 14
_WIPED_BYTES = 8 << 20
"""Above this size, fresh pages are cheaper than wiping used ones."""
_spare_pages: dict[str, mmap.mmap] = {}


class Storage:
    """The NumPy arrays behind a state class. `storage[name]` is the array of that field."""

    def __init__(self, state: type) -> None:
        self.fields = fields_of(state)
        self.table = np.zeros(sum(field.words for field in self.fields.values()), np.int64)
        self._pages: dict[str, mmap.mmap] = {}
        self._arrays: dict[str, Any] = {}
        self._reserved = dict.fromkeys(self.fields, 0)
        for name, field in self.fields.items():
            if field.is_array:
                self.allocate(name, 1)
            else:
                self._arrays[name] = self.table[field.position :][: field.words].view(field.dtype)

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name]

    def arrays(self, per: Per) -> list[str]:
        """Name the arrays that have a row for each SM, each team, or whatever `per` says."""
        return [name for name, field in self.fields.items() if field.per is per]

    def set(self, name: str, **values: Any) -> None:
        """Set fields of a single record, or columns of an array."""
        for column, value in values.items():
            self._arrays[name][column] = value

    def allocate(self, name: str, count: int) -> Any:
        """Replace an array by `count` rows of zeros, which cost nothing until they are touched."""
        field = self.fields[name]
        if count * field.dtype.itemsize < _SMALL_BYTES:
            array = np.zeros(count, field.dtype)
        else:
            array = self._mapped(name, count)
        self._arrays[name] = array
        self.table[field.position] = array.ctypes.data
        self.table[field.position + 1] = count
        return array

    def reserve(self, name: str, count: int) -> int:
        """Make room for `count` more rows at the end of an array, and return the first of them."""
        first = self._reserved[name]
        old = self._arrays[name]
        self._reserved[name] += count
        if first + count > len(old):
            self.allocate(name, max(first + count, 2 * len(old)))[:first] = old[:first]
        return first

    def reserve_all(self, per: Per, count: int) -> int:
        """Reserve the same rows in every array of one kind, and return the first of them."""
        (first,) = {self.reserve(name, count) for name in self.arrays(per)}
        return first

    def widen(self, name: str, owners: int, width: int) -> int:
        """Give each of `owners` at least `width` rows, keeping what it has. Returns the width."""
        old = self._arrays[name]
        had = len(old) // owners
        if width > had:
            grown = self.allocate(name, owners * width).reshape(owners, width)
            grown[:, :had] = old[: owners * had].reshape(owners, had)
        return max(width, had)

    def release(self) -> None:
        """Leave the pages to the next Storage, which spares it their faults. This one is done."""
        _spare_pages.update(self._pages)
        self._pages.clear()
        self._arrays.clear()

    def _mapped(self, name: str, count: int) -> Any:
        field = self.fields[name]
        size = count * field.dtype.itemsize
        pages = _spare_pages.pop(name, None)
        if pages is None or len(pages) < size or (field.starts_as_zeros and size > _WIPED_BYTES):
            pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
            if field.is_large and sys.platform == "linux":
                with contextlib.suppress(OSError):  # Not every kernel has huge pages.
                    pages.madvise(mmap.MADV_HUGEPAGE)
        elif field.starts_as_zeros:
            np.frombuffer(pages, np.uint8, size).fill(0)
        self._pages[name] = pages
        return np.frombuffer(pages, field.dtype, count)
