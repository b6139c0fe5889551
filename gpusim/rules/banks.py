"""Shared-memory wavefronts.

Lanes are served in groups of one bank row of data. A group costs as many wavefronts as the most
distinct words that it wants from any one bank.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.diagnostics import InputError, unknown

WORD_BYTES = 4
IDLE = -1


@dataclass(frozen=True)
class SharedInstruction:
    lane_bytes: int
    stores: bool
    lanes: int | None = None
    """The lanes that give a row's address, for the matrix instructions."""


INSTRUCTIONS = {
    **{
        f"{verb}.b{bits}": SharedInstruction(bits // 8, verb == "st")
        for verb in ("ld", "st")
        for bits in (8, 16, 32, 64, 128)
    },
    **{
        f"{verb}matrix.x{count}{trans}": SharedInstruction(16, verb == "st", 8 * count)
        for verb in ("ld", "st")
        for count in (1, 2, 4)
        for trans in ("", ".trans")
    },
}


@dataclass(frozen=True)
class BankCost:
    """Exact. `conflicts` are the wavefronts beyond one for each group with an active lane."""

    wavefronts: int
    conflicts: int


def shared_instruction(name: str) -> SharedInstruction:
    if name not in INSTRUCTIONS:
        raise unknown("shared-memory instruction", name, INSTRUCTIONS)
    return INSTRUCTIONS[name]


def bank_conflicts(arch: ArchLike, instruction: str, offsets: Iterable[int | None]) -> BankCost:
    """The cost of one warp's instruction, from each lane's byte offset (None for an idle lane)."""
    arch = as_arch(arch)
    lanes = list(offsets)
    used = shared_instruction(instruction).lanes or arch.sm.warp_size
    if len(lanes) not in (used, arch.sm.warp_size):
        raise InputError(f"{instruction} needs {arch.sm.warp_size} offsets, not {len(lanes)}")
    for lane, offset in enumerate(lanes[:used]):
        if offset is not None and not (isinstance(offset, Integral) and 0 <= offset < 1 << 32):
            raise InputError(f"lane {lane}: {offset!r} is no byte offset in shared memory")
    row = [IDLE if offset is None else offset for offset in lanes[:used]]
    return total_cost(arch, instruction, np.array([row], dtype=np.int64))


def total_cost(arch: Arch, instruction: str, offsets: NDArray[np.int64]) -> BankCost:
    """The cost of many instructions, one to a row of `offsets`."""
    kind = shared_instruction(instruction)
    misaligned = np.argwhere((offsets != IDLE) & (offsets % kind.lane_bytes != 0))
    if misaligned.size:
        row, lane = misaligned[0]
        raise InputError(
            f"lane {lane}: {instruction} needs a multiple of {kind.lane_bytes} B, "
            f"not offset {offsets[row, lane]}"
        )
    lanes = offsets.shape[1]
    group_lanes = np.full(len(offsets), max(1, arch.smem.banks * WORD_BYTES // kind.lane_bytes))
    if not kind.stores and kind.lanes is None:
        group_lanes[_pairs_agree(offsets, 1) | _pairs_agree(offsets, 2)] *= 2
    group = np.arange(len(offsets))[:, None] * lanes + np.arange(lanes) // group_lanes[:, None]

    active = offsets != IDLE
    words = offsets[active][:, None] // WORD_BYTES + np.arange(-(-kind.lane_bytes // WORD_BYTES))
    wanted = np.unique(group[active][:, None] << 32 | words)
    groups, position = np.unique(wanted >> 32, return_inverse=True)
    depth = np.zeros((len(groups), arch.smem.banks), dtype=np.int64)
    np.add.at(depth, (position, (wanted & 0xFFFFFFFF) % arch.smem.banks), 1)
    wavefronts = int(depth.max(axis=1).sum())
    return BankCost(wavefronts, wavefronts - len(groups))


def _pairs_agree(offsets: NDArray[np.int64], distance: int) -> NDArray[np.bool_]:
    partner = offsets[:, np.arange(offsets.shape[1]) ^ distance]
    agree = (offsets == partner) | (offsets == IDLE) | (partner == IDLE)
    return np.asarray(agree.all(axis=1))
