"""The ops that move or combine a tensor's elements: reshapes, gathers, folds and products."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusim.frontends.triton.concrete.values import Numbers, Tile, chosen, fingerprint, salt, spread
from gpusim.frontends.triton.ttgir.ir import Op

Combine = Callable[[list[Tile], list[Tile]], list[Tile]]


def whole(tile: Tile, shape: Sequence[int]) -> Tile:
    """Return the tile with a number for every one of its elements."""
    return tile.moved(lambda x: spread(x, shape))


def rearrangement(op: Op) -> Callable[..., list[Tile]] | None:
    """Return a function from an op's operands to its results, if the op only moves elements."""
    old = op.operands[0].type.shape if op.operands else ()
    new = op.result.type.shape
    match op.name:
        case "tt.expand_dims":
            wider = (*[slice(None)] * op.number("axis"), None)
            return lambda tile: [tile.moved(lambda x: x[wider] if x.ndim else x)]
        case "tt.trans":
            order = op.numbers("order")
            return lambda tile: [tile.moved(lambda x: x.transpose(order) if x.ndim else x)]
        case "tt.unsplat":
            return lambda tile: [tile.moved(lambda x: x.flat[0])]
        case "tt.reshape":
            return lambda tile: [whole(tile, old).moved(lambda x: x.reshape(new))]
        case "tt.split":
            return lambda tile: [_part(whole(tile, old), -1, half) for half in (0, 1)]
        case "tt.join":
            return lambda *halves: [_joined([whole(x, old) for x in halves], np.stack, -1)]
        case "tt.cat":
            return lambda *halves: [_joined([whole(x, old) for x in halves], np.concatenate, 0)]
        case "tt.gather":
            return lambda tile, index: [_gathered(whole(tile, old), whole(index, new), op)]
    return None


def reduced(op: Op, given: list[Tile], combine: Combine) -> list[Tile]:
    shape = op.operands[0].type.shape
    dim = op.number("axis")
    level = [whole(x, shape) for x in given]
    for _ in range(shape[dim].bit_length() - 1):
        even, odd = ([_part(x, dim, slice(first, None, 2)) for x in level] for first in (0, 1))
        level = [whole(x, even[0].data.shape) for x in combine(even, odd)]
    return [_part(x, dim, 0) for x in level]


def scanned(op: Op, given: list[Tile], combine: Combine) -> list[Tile]:
    """In each round an element takes in the one that lies twice as far before it."""
    shape = op.operands[0].type.shape
    dim = op.number("axis")
    direction = slice(None, None, -1 if op.flag("reverse") else 1)
    place = np.indices(shape, sparse=True)[dim]
    level = [_part(whole(x, shape), dim, direction) for x in given]
    for power in range(shape[dim].bit_length() - 1):
        before = np.maximum(np.arange(shape[dim]) - (1 << power), 0)
        sums = combine([_part(x, dim, before) for x in level], level)
        has_partner = place >= 1 << power
        level = [whole(chosen(has_partner, *x), shape) for x in zip(sums, level, strict=True)]
    return [_part(x, dim, direction) for x in level]


def product(a: Tile, b: Tile, accumulator: Tile) -> Tile:
    """Return the fingerprints of a matrix product. Both operands must be `whole`."""
    rows = _digest(a.data, -1)
    columns = _digest(b.data, -2)
    return Tile(fingerprint(rows, columns, accumulator.data), False)


def digested(function: str, given: list[Tile], shape: Sequence[int]) -> Tile:
    """Return the fingerprints of a function whose every element may depend on all its inputs."""
    digests = (_digest(np.ravel(x.data), 0)[0] for x in given)
    return Tile(fingerprint(salt(function), *digests, *np.indices(shape, sparse=True)), False)


def _digest(numbers: Numbers, dim: int) -> Numbers:
    place = np.indices(numbers.shape, sparse=True)[dim]
    return fingerprint(numbers, place).sum(dim, keepdims=True)


def _part(tile: Tile, dim: int, index: Any) -> Tile:
    shape = tile.data.shape
    where = (*[slice(None)] * (dim % len(shape)), index)
    return tile.moved(lambda x: spread(x, shape)[where])


def _joined(halves: list[Tile], join: Callable[..., Any], dim: int) -> Tile:
    flags = join([spread(x.known, x.data.shape) for x in halves], dim)
    return Tile(join([x.data for x in halves], dim), flags).moved(np.asarray)


def _gathered(tile: Tile, index: Tile, op: Op) -> Tile:
    if index.known is not True:
        return Tile(fingerprint(index.data, tile.data.sum()), False)
    dim = op.number("axis")
    inside = index.data % tile.data.shape[dim]
    return tile.moved(lambda x: np.take_along_axis(x, inside, dim))
