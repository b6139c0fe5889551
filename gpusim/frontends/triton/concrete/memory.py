"""Global memory during one run of some programs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpusim.frontends.triton.analysis.memory import Allocation
from gpusim.frontends.triton.concrete.launch import Launch, Pointer
from gpusim.frontends.triton.concrete.values import (
    Flags,
    Numbers,
    Tile,
    fingerprint,
    salt,
    settled,
    spread,
    wrapped,
)

ELSEWHERE = "the memory behind its table of addresses"
"""The name of all the memory that no argument points to."""

_SPACE_BITS = 52
"""Each argument has a space of addresses to itself, so an address tells what it was made from."""
_MIDDLE = 1 << (_SPACE_BITS - 1)


class Roles(NamedTuple):
    """What the storages are to a run, by name."""

    tracked: set[str]
    """Those whose writes are kept."""
    steering: set[str]
    """Those whose given values count. Any others are data, for which a verdict must always hold."""
    signalling: set[str]
    """Those that hold locks, flags and counters. They start at 0 unless values were given."""


class Storage:
    """One allocation."""

    def __init__(self, name: str, allocation: Allocation, roles: Roles) -> None:
        self.name = name
        self.tracked = name in roles.tracked
        self.holds_signals = name in roles.signalling
        self._initial = allocation.values if name in roles.steering else None
        self._written: dict[int, tuple[int, bool]] = {}
        self._sizes: set[int] = set()

    def read(self, offsets: Numbers, size: int) -> Tile:
        """Return the words of `size` bytes at a flat array of offsets in bytes."""
        tile = self._at_start(offsets, size)
        if not self._written:
            return tile
        data = tile.data
        known = np.full(data.shape, tile.known)
        words = list(map(self._written.get, offsets.tolist()))
        if places := [at for at, word in enumerate(words) if word]:
            data[places], known[places] = zip(*filter(None, words), strict=True)
        return Tile(data, self._sizes == {size} and settled(known))

    def write(self, offsets: Numbers, size: int, tile: Tile) -> None:
        known = spread(tile.known, offsets.shape)
        words = zip(tile.data.tolist(), known.tolist(), strict=True)
        self._written.update(zip(offsets.tolist(), words, strict=True))
        self._sizes.add(size)

    def _at_start(self, offsets: Numbers, size: int) -> Tile:
        if self._initial is None and self.holds_signals:
            return Tile(np.zeros_like(offsets))
        if self._initial is None or self._initial.nbytes % size:
            return Tile(fingerprint(offsets, salt(self.name)), False)
        words = self._initial.view(f"i{size}")
        index = offsets // size
        inside: Flags = settled((index >= 0) & (index < len(words)))
        return Tile(wrapped(words.take(index, mode="clip").astype(np.int64), 8 * size), inside)


class Memory:
    """The launch's storages."""

    def __init__(self, launch: Launch, roles: Roles) -> None:
        allocations = {**launch.storages, ELSEWHERE: Allocation(0)}
        self.storages = {
            name: Storage(name, allocation, roles) for name, allocation in allocations.items()
        }
        self._pointers = launch.pointers

    def parts(self, addresses: Numbers) -> Iterator[tuple[Pointer | None, Flags, Numbers]]:
        """Sort a flat array of addresses by the argument that each was made from.

        Yields the argument, which of the addresses are its own, and their offsets in its storage.
        """
        spaces = addresses >> _SPACE_BITS
        is_one = spaces.min() == spaces.max()
        for space in (spaces[:1] if is_one else np.unique(spaces)).tolist():
            own = slice(None) if is_one else spaces == space
            pointer = self._pointers.get(space - 1)
            yield pointer, own, addresses[own] - (start_of(space - 1) if pointer else 0)


def start_of(position: int) -> int:
    """Return the address of the storage under the argument at a position among the parameters."""
    return ((position + 1) << _SPACE_BITS) + _MIDDLE
