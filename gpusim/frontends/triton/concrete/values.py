"""The value of a scalar or a tensor in one program."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpusim.frontends.triton.ttgir.ir import Op

Numbers = Any
"""64-bit integers: a NumPy scalar, or an array that has all of a tensor's dimensions and may be 1
long in those along which the tensor does not vary."""
Flags = Any
"""True, False, or an array of them in the form of `Numbers`."""

_ODD = np.int64(0x9E3779B97F4A7C15 - (1 << 64))


class Overflow(NamedTuple):
    """The op at which an integer wrapped, and what the value would be had it not."""

    op: Op
    meant: Numbers
    is_hashed: bool = False
    """Whether its bits have since been mixed or cut down, as when the wrap is on purpose."""


@dataclass(slots=True)
class Tile:
    """Where an element is `known`, `data` has its value, or its bits if it is a float.

    Elsewhere `data` has a fingerprint: a hash of where the inputs lay and of what was done to
    them. Elements with equal fingerprints are equal, whatever the tensors hold.
    """

    data: Numbers
    known: Flags = True
    overflow: Overflow | None = None

    @property
    def meant(self) -> Numbers:
        return self.overflow.meant if self.overflow else self.data

    def moved(self, move: Callable[[Any], Any]) -> "Tile":
        """Return the tile with its elements rearranged by a function of an array."""
        known = self.known if isinstance(self.known, bool) else settled(move(self.known))
        overflow = self.overflow and self.overflow._replace(meant=move(self.overflow.meant))
        return Tile(move(self.data), known, overflow)


def number(value: int) -> Tile:
    return Tile(np.int64(value))


ZERO = number(0)
ONE = number(1)


def spread(numbers: Any, shape: Sequence[int]) -> Any:
    """Return numbers or flags with an entry for every element of a shape."""
    is_whole = getattr(numbers, "shape", None) == shape
    return numbers if is_whole else np.full(shape, numbers)


def settled(known: Flags) -> Flags:
    """Return flags that are all alike as one bool."""
    if isinstance(known, bool):
        return known
    return True if known.all() else known if known.any() else False


def all_known(tiles: Sequence[Tile]) -> Flags:
    known: Flags = True
    for tile in tiles:
        if tile.known is not True:
            known = known & tile.known
    return settled(known)


def salt(text: str) -> np.int64:
    return np.int64(zlib.crc32(text.encode()))


def fingerprint(first: Numbers, *others: Numbers) -> Numbers:
    mixed = first
    for part in others:
        mixed = (mixed ^ (mixed >> 29)) * _ODD + part
    return (mixed ^ (mixed >> 32)) * _ODD


def chosen(flags: Flags, yes: Tile, no: Tile) -> Tile:
    """Return `yes` where the flags are set, and `no` elsewhere."""
    if flags is True:
        return yes
    known = settled(np.where(flags, yes.known, no.known))
    return Tile(np.where(flags, yes.data, no.data), known)


def wrapped(numbers: Numbers, bits: int) -> Numbers:
    """Return what an integer of that width keeps. It is signed, unless it is a flag."""
    if bits == 1:
        return numbers & 1
    spare = 64 - bits
    return numbers << spare >> spare if spare else numbers


def unsigned(numbers: Numbers, bits: int) -> Numbers:
    return numbers & ((1 << bits) - 1) if bits < 64 else numbers
