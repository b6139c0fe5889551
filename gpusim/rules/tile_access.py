"""The instructions that move a tile between registers and shared memory, and what they cost."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.rules import banks
from gpusim.rules.banks import IDLE, BankCost
from gpusim.support.diagnostics import InputError
from gpusim.support.display import Pictured
from gpusim.support.dtypes import element_bits
from gpusim.support.integers import is_power_of_two

Offsets = NDArray[np.int64]

ROW_BITS = 128
"""The size of a lane's widest access, and of a row of an ldmatrix."""
_QUAD = 4
_ROWS = 8


@dataclass(frozen=True)
class Access(Pictured):
    """The `count` instructions by which all the warps together move a tile, and their cost."""

    instruction: str
    count: int
    cost: BankCost
    rows: Offsets = field(compare=False, repr=False)
    """The element that each lane starts at, with a row for each instruction."""

    @property
    def rank(self) -> tuple[int, int]:
        """A key that sorts better accesses first."""
        return self.cost.wavefronts, self.count


def tile_access(
    arch: Arch,
    places: Offsets,
    bits: int,
    stores: bool,
    instruction: str | None = None,
    sample: int | None = None,
) -> Access:
    """Price the move of a tile between registers and shared memory.

    Args:
        places: Each element's offset in shared memory, in elements, by warp, lane and register.
        bits: The size of an element.
        instruction: The one to use. By default, the best vector or matrix instruction.
        sample: If given, wavefronts are counted for so many instructions, and scaled up to all.
    """
    if places.min() < 0 or places.max() * bits >> 35:
        raise InputError("the shared layout has offsets below 0, or beyond any shared memory")
    places = _without_copies(places)
    if instruction is None:
        ways = _possible_ways(arch, places, bits, stores)
    else:
        ways = _given_way(arch, places, bits, stores, instruction)
    options = []
    for name, rows in ways:
        lanes = banks.INSTRUCTIONS[name].lanes or arch.sm.warp_size
        offsets = np.full((len(rows[:sample]), lanes), IDLE)
        offsets[:, : rows.shape[1]] = rows[:sample] * bits // 8
        cost = banks.total_cost(arch, name, offsets)
        if sample:
            cost = replace(cost, wavefronts=cost.wavefronts * len(rows) // len(offsets))
        options.append(Access(name, len(rows), cost, rows))
    if not options:
        who = f"{instruction} cannot" if instruction else "no instruction can"
        raise InputError(
            f"{who} move these registers: the shared layout does not keep their {bits}-bit "
            "elements together in aligned pieces of that size"
        )
    return min(options, key=lambda access: access.rank)


def linear_bits(dtype: str) -> int:
    """Return an element's size, which must be a power of two for its tiles to be analysed."""
    bits = element_bits(dtype)
    if not is_power_of_two(bits):
        raise InputError(f"describe {dtype} tiles as the bytes that hold them")
    return bits


def holds_vectors(places: Offsets) -> bool:
    """Return whether each thread's elements are one aligned run."""
    return _runs(places, places.shape[2]) is not None


def _without_copies(places: Offsets) -> Offsets:
    """Drop each register that repeats another in every thread, since it is moved only once."""
    _, first, twin = np.unique(places[0, 0], return_index=True, return_inverse=True)
    repeats = len(first) < len(twin) and (places == places[:, :, first[twin]]).all()
    return places[:, :, np.sort(first)] if repeats else places


def _given_way(
    arch: Arch, places: Offsets, bits: int, stores: bool, name: str
) -> Iterator[tuple[str, Offsets]]:
    """Yield the instruction with its lanes' first elements, if it can move the tile."""
    kind = banks.instruction_on(arch, name)
    if kind.stores != stores or kind.addresses > 1:
        raise InputError(f"a tile's {'writer' if stores else 'reader'} cannot use {name}")
    rows = _matrix_rows(places, bits, name.endswith("trans")) if kind.lanes else None
    if rows is None:  # for a matrix instruction, the layout may give each lane's row instead
        rows = _vectors(places, kind.lane_bytes * 8, bits)
    if rows is not None and rows.size % (kind.lanes or 1) == 0:
        yield name, rows.reshape(-1, kind.lanes or rows.shape[1])


def _possible_ways(
    arch: Arch, places: Offsets, bits: int, stores: bool
) -> Iterator[tuple[str, Offsets]]:
    """Yield the widest vector and the matrix instructions that can move the tile."""
    for width in (128, 64, 32, 16, 8):
        if (rows := _vectors(places, width, bits)) is not None:
            yield str(banks.plain_instruction(arch, width // 8, stores)), rows
            break
    if arch.has("lds"):
        return
    verb = "st" if stores else "ld"
    for suffix in ("", ".trans"):
        if (rows := _matrix_rows(places, bits, trans=bool(suffix))) is not None:
            count = next(n for n in (4, 2, 1) if len(rows) // len(places) % n == 0)
            yield f"{verb}matrix.x{count}{suffix}", rows.reshape(-1, _ROWS * count)


def _runs(places: Offsets, length: int) -> Offsets | None:
    """Return the starts of the threads' aligned runs by warp, run and lane; None if broken up."""
    if not length or places.shape[2] % length:
        return None
    order = np.argsort(places[0, 0], kind="stable").reshape(-1, length)
    runs = places[:, :, order[np.argsort(order.min(axis=1))]]
    starts = runs[..., 0]
    if (starts % length).any() or (runs != starts[..., None] + np.arange(length)).any():
        return None
    return starts.transpose(0, 2, 1)


def _vectors(places: Offsets, width: int, bits: int) -> Offsets | None:
    """Return where the lanes' vectors of `width` bits start, a row for each instruction."""
    starts = None if width % bits else _runs(places, width // bits)
    return None if starts is None else starts.reshape(-1, places.shape[1])


def _matrix_rows(places: Offsets, bits: int, trans: bool) -> Offsets | None:
    """Return where the eight rows of each ldmatrix matrix start, or None if they are broken up.

    A row goes to four neighbouring lanes or, with `trans`, to every fourth lane.
    """
    if places.shape[1] != _QUAD * _ROWS or 32 % bits or (trans and bits != 16):
        return None
    if trans:
        if places.shape[2] % 2:
            return None
        rows = places.reshape(len(places), _ROWS, _QUAD, -1, 2).transpose(0, 3, 2, 4, 1)
        rows = rows.reshape(-1, _ROWS, _ROWS)
        step = 1
    else:
        step = 32 // bits
        words = _runs(places, step)
        if words is None:
            return None
        rows = words.reshape(-1, _ROWS, _QUAD)
    starts = rows[..., 0]
    together = (rows == starts[..., None] + step * np.arange(rows.shape[-1])).all()
    return starts if together and not (starts * bits % ROW_BITS).any() else None
