"""Shared-memory and LDS wavefronts.

Lanes are served in phases of one bank row of data. A phase costs as many wavefronts as the most
distinct words that it wants from any one bank. On AMD an idle phase costs one too, and the lanes
of a wide read's phase are not neighbours.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.display import Pictured
from gpusim.support.integers import cdiv, next_power_of_two

WORD_BYTES = 4
IDLE = -1


@dataclass(frozen=True)
class SharedInstruction:
    lane_bytes: int
    stores: bool
    lanes: int | None = None
    """The lanes that give a row's address, for the matrix instructions."""
    lds: bool = False
    addresses: int = 1

    @property
    def alignment(self) -> int:
        return next_power_of_two(self.lane_bytes)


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
    **{
        f"ds_{verb}_{'u' if verb == 'read' and bits < 32 else 'b'}{bits}": SharedInstruction(
            bits // 8, verb == "write", lds=True
        )
        for verb in ("read", "write")
        for bits in (8, 16, 32, 64, 96, 128)
    },
    **{
        f"ds_{verb}2_b{bits}": SharedInstruction(bits // 8, verb == "write", lds=True, addresses=2)
        for verb in ("read", "write")
        for bits in (32, 64)
    },
}
_LDS_WITH_SOURCES = {
    (32, False): ("read_b32", "read_b64", "read_b128", "read2_b64", "write_b32", "write_b128"),
    (64, True): ("read_b32", "read_b64", "read_b96", "read_b128", "write_b64"),
}
"""By the LDS's banks, and whether stores reach fewer."""


@dataclass(frozen=True)
class Collision:
    """The busiest bank of a phase."""

    phase: tuple[int, ...]
    bank: int
    lanes: tuple[int, ...]
    ways: int


@dataclass(frozen=True)
class BankCost(Pictured):
    """Exact. `conflicts` are the wavefronts beyond one for each phase."""

    wavefronts: int
    conflicts: int
    instruction: str = field(default="", compare=False, repr=False)
    banks: int = field(default=32, compare=False, repr=False)
    phases: tuple[dict[int, int], ...] = field(default=(), compare=False, repr=False)
    """Of the costliest instruction: each phase's active lanes, with their byte offsets."""
    confirmed: bool = field(default=True, compare=False, repr=False)
    """False where the phases are inferred from other instructions, and never measured."""

    def words(self, offset: int) -> range:
        first = offset // WORD_BYTES
        return range(first, first + cdiv(INSTRUCTIONS[self.instruction].lane_bytes, WORD_BYTES))

    @property
    def collisions(self) -> list[Collision]:
        found = []
        for phase in self.phases:
            wanted: list[dict[int, int]] = [{} for _ in range(self.banks)]
            for lane, offset in phase.items():
                for word in self.words(offset):
                    wanted[word % self.banks][lane] = word
            ways = [len(set(words.values())) for words in wanted]
            if max(ways) > 1:
                bank = ways.index(max(ways))
                found.append(Collision(tuple(phase), bank, tuple(wanted[bank]), ways[bank]))
        return found

    @property
    def worst_phase(self) -> dict[int, int]:
        worst = max(self.collisions, key=lambda collision: collision.ways, default=None)
        return next(x for x in self.phases if worst is None or tuple(x) == worst.phase)


def shared_instruction(name: str) -> SharedInstruction:
    if not isinstance(name, str) or name not in INSTRUCTIONS:
        raise unknown("shared-memory instruction", name, INSTRUCTIONS)
    return INSTRUCTIONS[name]


def plain_instruction(arch: Arch, lane_bytes: int, stores: bool) -> str | None:
    """The ordinary load or store of that width."""
    wanted = SharedInstruction(lane_bytes, stores, lds=arch.has("lds"))
    return next((name for name, kind in INSTRUCTIONS.items() if kind == wanted), None)


def instruction_on(arch: Arch, name: str) -> SharedInstruction:
    kind = shared_instruction(name)
    if kind.lds != arch.has("lds"):
        other = plain_instruction(arch, kind.alignment, kind.stores)
        raise InputError(f"{arch.name} has no {name}; use {other}")
    return kind


def bank_conflicts(arch: ArchLike, instruction: str, offsets: Iterable[int | None]) -> BankCost:
    """The cost of one warp's instruction, from each lane's byte offset (None for an idle lane).

    `ds_read2` and `ds_write2` take all the first offsets, then all the second.
    """
    arch = as_arch(arch)
    kind = instruction_on(arch, instruction)
    lanes = list(offsets)
    whole = arch.sm.warp_size * kind.addresses
    used = kind.lanes or whole
    if len(lanes) not in (used, whole):
        raise InputError(f"{instruction} needs {whole} offsets, not {len(lanes)}")
    for lane, offset in enumerate(lanes[:used]):
        if offset is not None and not (isinstance(offset, Integral) and 0 <= offset < 1 << 32):
            raise InputError(f"lane {lane}: {offset!r} is no byte offset in shared memory")
    row = [IDLE if offset is None else offset for offset in lanes[:used]]
    return total_cost(arch, instruction, np.array(row, np.int64).reshape(kind.addresses, -1))


def total_cost(arch: Arch, instruction: str, offsets: NDArray[np.int64]) -> BankCost:
    """The cost of many instructions, one to a row of `offsets`."""
    kind = instruction_on(arch, instruction)
    active = offsets != IDLE
    smem = arch.smem
    banks = smem.write_banks if kind.stores or kind.lane_bytes == 12 else smem.banks
    for row, lane in np.argwhere(active & (offsets % kind.alignment != 0))[:1]:
        raise InputError(
            f"lane {lane}: {instruction} needs a multiple of {kind.alignment} B, "
            f"not offset {offsets[row, lane]}"
        )
    count, lanes = offsets.shape
    phase = _phases(arch, kind, banks, offsets)
    keys = (np.arange(count)[:, None] * lanes + phase)[active]
    words = offsets[active][:, None] // WORD_BYTES + np.arange(cdiv(kind.lane_bytes, WORD_BYTES))
    wanted = np.sort((keys[:, None] << 32 | words).ravel())
    wanted = wanted[np.diff(wanted, prepend=-1) != 0]
    cells, depth = np.unique(
        (wanted >> 32) * banks + (wanted & 0xFFFFFFFF) % banks, return_counts=True
    )
    cost = np.zeros(count * lanes, np.int64)
    np.maximum.at(cost, cells // banks, depth)
    conflicts = np.maximum(cost - 1, 0).reshape(count, lanes).sum(axis=1)
    least = count * len(set(phase[0].tolist())) if kind.lds else np.count_nonzero(cost)

    worst = int(conflicts.argmax())
    phases = dict[int, dict[int, int]]()
    for lane in np.flatnonzero(active[worst]).tolist():
        phases.setdefault(phase[worst, lane], {})[lane] = int(offsets[worst, lane])
    extra = int(conflicts.sum())
    sourced = _LDS_WITH_SOURCES.get((smem.banks, smem.write_banks < smem.banks), ())
    confirmed = not kind.lds or instruction.removeprefix("ds_") in sourced
    return BankCost(
        int(least) + extra, extra, instruction, banks, tuple(phases.values()), confirmed
    )


def _phases(
    arch: Arch, kind: SharedInstruction, banks: int, offsets: NDArray[np.int64]
) -> NDArray[np.int64]:
    """For each lane of each instruction, the first lane of its phase."""
    lane = np.arange(offsets.shape[1])
    if kind.lds and not kind.stores and kind.lane_bytes > 8:
        partners = [0]
        for mask in arch.smem.wide_read_lanes[
            : (banks * WORD_BYTES // kind.alignment).bit_length() - 1
        ]:
            partners += [partner ^ mask for partner in partners]
        return np.tile((lane[:, None] ^ partners).min(axis=1), (len(offsets), 1))
    each = np.full((len(offsets), 1), max(banks * WORD_BYTES // max(kind.alignment, WORD_BYTES), 1))
    if not (kind.lds or kind.stores or kind.lanes):
        each[_pairs_agree(offsets, 1) | _pairs_agree(offsets, 2)] *= 2
    return np.asarray(lane - lane % each)


def _pairs_agree(offsets: NDArray[np.int64], distance: int) -> NDArray[np.bool_]:
    partner = offsets[:, np.arange(offsets.shape[1]) ^ distance]
    agree = (offsets == partner) | (offsets == IDLE) | (partner == IDLE)
    return np.asarray(agree.all(axis=1))
