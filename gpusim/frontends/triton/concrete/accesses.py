"""Makes a program's loads, stores, atomics and TMA copies."""

import operator
from typing import NamedTuple

import numpy as np

from gpusim.frontends.triton.concrete.events import Guess, Site, Touch
from gpusim.frontends.triton.concrete.memory import ELSEWHERE, Memory
from gpusim.frontends.triton.concrete.shaping import whole
from gpusim.frontends.triton.concrete.values import (
    ZERO,
    Flags,
    Numbers,
    Tile,
    all_known,
    fingerprint,
    salt,
    settled,
    spread,
    unsigned,
    wrapped,
)

_UPDATES = {
    "add": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    "umax": np.maximum,
    "umin": np.minimum,
}


class Descriptor(NamedTuple):
    """A TMA descriptor, innermost first. Its strides are in bytes, without the innermost."""

    address: Tile
    dims: list[Tile]
    strides: list[Tile]

    def elements(self, site: Site, corner: list[Tile]) -> tuple[Tile, Tile]:
        """Return the addresses of a box's elements, and whether each lies within the sizes.

        `corner` is outermost first. For a gather or a scatter, it starts with a tile of rows.
        """
        given = [self.address, *self.dims, *self.strides, *corner]
        shape = (*[1] * (len(corner) - len(site.shape)), *site.shape)[-len(corner) :]
        steps = np.indices(shape, sparse=True)
        strides = [*(x.data for x in reversed(self.strides)), site.size]
        address = self.address.data
        inside = np.True_
        is_scattered = site.op.name.endswith(("gather", "scatter"))
        for dim, (first, size) in enumerate(zip(corner, reversed(self.dims), strict=True)):
            rows = is_scattered and dim == 0
            at = spread(first.data, shape[:1])[:, None] if rows else first.data + steps[dim]
            address = address + at * strides[dim]
            inside = inside & (at >= 0) & (at < size.data)
        known = all(x.known is True for x in given)
        overflow = self.address.overflow
        if overflow:
            overflow = overflow._replace(meant=address + overflow.meant - self.address.data)
        return (
            Tile(address, known, overflow).moved(lambda x: x.reshape(site.shape)),
            Tile(inside.reshape(site.shape).astype(np.int64)),
        )


class Reached(NamedTuple):
    touches: list[Touch]
    is_whole: bool
    """Whether all of the addresses were known."""


def displaced(pointer: Tile, offsets: Tile, size: int) -> Tile:
    """Return the addresses of one of AMD's buffer ops, whose elements have `size` bytes."""
    wrap = offsets.overflow or pointer.overflow
    overflow = wrap and wrap._replace(meant=pointer.meant + offsets.meant * size)
    return Tile(pointer.data + offsets.data * size, all_known([pointer, offsets]), overflow)


def reach(site: Site, memory: Memory, address: Tile, mask: Tile, guess: Guess) -> Reached:
    """Return what an access touches. An element whose mask is unknown is taken to be touched."""
    allowed = mask.data != 0
    parts: list[tuple[Flags, Guess]] = [(allowed, guess)]
    if mask.known is not True:
        parts = [(allowed & mask.known, guess), (np.logical_not(mask.known), "mask")]
    touches = []
    is_whole = True
    for active, guessed in parts:
        if address.known is not True:
            is_whole &= not np.any(active & np.logical_not(address.known))
            active = active & address.known
        if not active.any():
            continue
        places = slice(None) if active.all() else np.flatnonzero(_flat(site, active))
        addresses = _flat(site, address.data)[places]
        for pointer, own, offsets in memory.parts(addresses):
            storage = memory.storages[pointer.storage if pointer else ELSEWHERE]
            where = places if isinstance(own, slice) else np.arange(site.warps.size)[places][own]
            touch = Touch(site, pointer, storage, offsets, where, guessed)
            touch.writes = site.kind != "load"
            if wrap := address.overflow or mask.overflow:
                meant = offsets + _flat(site, address.meant - address.data)[where]
                is_kept = _flat(site, mask.meant)[where]
                touch.overflow = wrap._replace(meant=np.where(is_kept, meant, -1))
            touches.append(touch)
    return Reached(touches, is_whole)


def load(site: Site, touches: list[Touch], filler: Tile) -> Tile:
    """Return the tile that a load brings. Its other elements are those of `filler`."""
    return _gathered(site, touches, [_read(touch) for touch in touches], filler)


def has_changed(touch: Touch) -> bool:
    """Tell whether memory now holds other values than a load found."""
    return bool(np.any(touch.storage.read(touch.offsets, touch.site.size).data != touch.values))


def store(touch: Touch, tile: Tile) -> None:
    new = _own(touch, tile)
    touch.values = new.data
    if touch.storage.tracked:
        size = touch.site.size
        touch.changes = new.data != touch.storage.read(touch.offsets, size).data
        touch.storage.write(touch.offsets, size, Tile(new.data, _sure(touch, new)))


def update(site: Site, touches: list[Touch], operand: Tile, expected: Tile) -> Tile:
    """Make an atomic, and return the values that it found."""
    found = [_update(touch, _own(touch, operand), _own(touch, expected)) for touch in touches]
    return _gathered(site, touches, found, ZERO)


def _update(touch: Touch, operand: Tile, expected: Tile) -> Tile:
    """Update the elements in rounds, so that those at one address go one after another."""
    offsets = touch.offsets
    size = touch.site.size
    old = Tile(np.empty_like(offsets), np.empty(len(offsets), bool))
    new = Tile(np.empty_like(offsets), np.empty(len(offsets), bool))
    waiting = np.arange(len(offsets))
    while len(waiting):
        now, waiting = _first_at_each(offsets, waiting)
        before = touch.storage.read(offsets[now], size)
        own = [x.moved(operator.itemgetter(now)) for x in (operand, expected)]
        after = _updated(touch.site, before, *own)
        after.known = _sure(touch, after)
        touch.storage.write(offsets[now], size, after)
        old.data[now], old.known[now] = before.data, before.known
        new.data[now], new.known[now] = after.data, after.known
    touch.values = new.data
    touch.changes = touch.writes = new.data != old.data
    return Tile(old.data, settled(old.known))


def _first_at_each(offsets: Numbers, elements: Numbers) -> tuple[Numbers, Numbers]:
    """Split some elements into the first at each address, and the rest."""
    if len(elements) == 1:
        return elements, elements[1:]
    first = np.unique(offsets[elements], return_index=True)[1]
    return elements[first], np.delete(elements, first)


def _updated(site: Site, old: Tile, operand: Tile, expected: Tile) -> Tile:
    function = "cas" if site.op.name.endswith("cas") else site.op.keyword
    bits = 8 * site.size
    known = old.known & operand.known & expected.known
    unknown = fingerprint(salt(function), old.data, operand.data, expected.data)
    if function == "exch":
        return operand
    if function == "cas":
        new = np.where(old.data == expected.data, operand.data, old.data)
    elif function in _UPDATES and site.access:
        pair = (unsigned(x.data, bits) if function[0] == "u" else x.data for x in (old, operand))
        new = wrapped(_UPDATES[function](*pair), bits)
    else:
        return Tile(unknown, False)
    return Tile(np.where(known, new, unknown), known)


def _sure(touch: Touch, tile: Tile) -> Flags:
    """Return where the value that a touch leaves is known, which needs it to be surely made."""
    return False if touch.guess == "mask" else tile.known


def _read(touch: Touch) -> Tile:
    tile = touch.storage.read(touch.offsets, touch.site.size)
    touch.values = tile.data
    return tile


def _gathered(site: Site, touches: list[Touch], parts: list[Tile], filler: Tile) -> Tile:
    data = _flat(site, filler.data).copy()
    known = _flat(site, filler.known).copy()
    for touch, part in zip(touches, parts, strict=True):
        data[touch.places] = part.data
        known[touch.places] = part.known
    return Tile(data, settled(known)).moved(lambda x: x.reshape(site.shape)[()])


def _own(touch: Touch, tile: Tile) -> Tile:
    return whole(tile, touch.site.shape).moved(lambda x: x.ravel()[touch.places])


def _flat(site: Site, numbers: Numbers) -> Numbers:
    return spread(numbers, site.shape).ravel()
