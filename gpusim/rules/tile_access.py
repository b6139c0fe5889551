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

Offsets = NDArray[np.int64]

ROW_BITS = 128
"""The widest access, and a row of an ldmatrix."""
_QUAD = 4
_ROWS = 8


@dataclass(frozen=True)
class Access(Pictured):
    """By all the warps together."""

    instruction: str
    count: int
    cost: BankCost
    rows: Offsets = field(compare=False, repr=False)
    """The element that each lane starts at, an instruction to a row."""

    @property
    def rank(self) -> tuple[int, int]:
        """Smaller is better."""
        return self.cost.wavefronts, self.count


def tile_access(
    arch: Arch,
    places: Offsets,
    bits: int,
    stores: bool,
    instruction: str | None = None,
    sample: int | None = None,
) -> Access:
    """`places` are element offsets by warp, lane and register.

    Without an `instruction`, the better of the widest vector and a matrix instruction. With
    `sample`, the wavefronts are those of so many instructions, scaled up to all.
    """
    if places.min() < 0 or places.max() * bits >> 35:
        raise InputError("the shared layout has offsets below 0, or beyond any shared memory")
    places = _without_copies(places)
    options = []
    for name, rows in _options(arch, places, bits, stores, instruction):
        lanes = banks.INSTRUCTIONS[name].lanes or arch.sm.warp_size
        offsets = np.full((len(rows[:sample]), lanes), IDLE)
        offsets[:, : rows.shape[1]] = rows[:sample] * bits // 8
        cost = banks.total_cost(arch, name, offsets)
        if sample:
            cost = replace(cost, wavefronts=cost.wavefronts * len(rows) // len(offsets))
        options.append(Access(name, len(rows), cost, rows))
    if not options:
        raise InputError(
            f"{instruction or 'no instruction'} {'cannot' if instruction else 'can'} move these "
            f"registers: the shared layout does not keep their {bits}-bit elements together in "
            "aligned pieces of that size"
        )
    return min(options, key=lambda access: access.rank)


def holds_vectors(places: Offsets) -> bool:
    """Whether each thread's elements are one aligned run."""
    return _runs(places, places.shape[2]) is not None


def _without_copies(places: Offsets) -> Offsets:
    """A register that repeats another in every thread is moved once."""
    _, first, twin = np.unique(places[0, 0], return_index=True, return_inverse=True)
    repeats = len(first) < len(twin) and (places == places[:, :, first[twin]]).all()
    return places[:, :, np.sort(first)] if repeats else places


def _options(
    arch: Arch, places: Offsets, bits: int, stores: bool, wanted: str | None
) -> Iterator[tuple[str, Offsets]]:
    if wanted is not None:
        kind = banks.instruction_on(arch, wanted)
        if kind.stores != stores or kind.addresses > 1:
            raise InputError(f"a tile's {'writer' if stores else 'reader'} cannot use {wanted}")
        rows = _matrix_rows(places, bits, wanted.endswith("trans")) if kind.lanes else None
        if rows is None:  # for a matrix instruction, the layout may give each lane's row instead
            rows = _vectors(places, kind.lane_bytes * 8, bits)
        if rows is not None and rows.size % (kind.lanes or 1) == 0:
            yield wanted, rows.reshape(-1, kind.lanes or rows.shape[1])
        return
    for width in (128, 64, 32, 16, 8):
        if (rows := _vectors(places, width, bits)) is not None:
            yield str(banks.plain_instruction(arch, width // 8, stores)), rows
            break
    for trans in () if arch.has("lds") else (False, True):
        if (rows := _matrix_rows(places, bits, trans)) is not None:
            count = next(n for n in (4, 2, 1) if len(rows) // len(places) % n == 0)
            name = f"{'st' if stores else 'ld'}matrix.x{count}{'.trans' * trans}"
            yield name, rows.reshape(-1, _ROWS * count)


def _runs(places: Offsets, length: int) -> Offsets | None:
    """Where each aligned run of a thread's elements starts, by warp, run and lane."""
    if not length or places.shape[2] % length:
        return None
    order = np.argsort(places[0, 0], kind="stable").reshape(-1, length)
    runs = places[:, :, order[np.argsort(order.min(axis=1))]]
    starts = runs[..., 0]
    if (starts % length).any() or (runs != starts[..., None] + np.arange(length)).any():
        return None
    return starts.transpose(0, 2, 1)


def _vectors(places: Offsets, width: int, bits: int) -> Offsets | None:
    starts = None if width % bits else _runs(places, width // bits)
    return None if starts is None else starts.reshape(-1, places.shape[1])


def _matrix_rows(places: Offsets, bits: int, trans: bool) -> Offsets | None:
    """The eight rows of each matrix: a row goes to four neighbours, or to every fourth lane."""
    if places.shape[1] != _QUAD * _ROWS or 32 % bits or (trans and bits != 16):
        return None
    if trans:
        if places.shape[2] % 2:
            return None
        rows = places.reshape(len(places), _ROWS, _QUAD, -1, 2).transpose(0, 3, 2, 4, 1)
        rows = rows.reshape(-1, _ROWS, _ROWS)
        step = 1
    elif (words := _runs(places, step := 32 // bits)) is not None:
        rows = words.reshape(-1, _ROWS, _QUAD)
    else:
        return None
    starts = rows[..., 0]
    together = (rows == starts[..., None] + step * np.arange(rows.shape[-1])).all()
    return starts if together and not (starts * bits % ROW_BITS).any() else None
