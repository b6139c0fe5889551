"""Bank conflicts: the wavefronts that an access to shared memory or AMD's LDS takes.

A warp's lanes are served in phases, each of as many lanes as fill one row of the banks. A phase
takes as many wavefronts as the most distinct words that it wants from any one bank. On AMD an idle
phase takes one too, and the lanes of a wide read's phase are not neighbours.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.display import Pictured
from gpusim.support.integers import cdiv, next_power_of_two

WORD_BYTES = 4
IDLE = -1
"""The offset of a lane that takes no part."""


@dataclass(frozen=True)
class SharedInstruction:
    """What the banks need to know of a shared-memory load or store."""

    lane_bytes: int
    stores: bool
    lanes: int | None = None
    """The lanes that give a row's address, for the matrix instructions."""
    lds: bool = False
    """Whether it is one of AMD's."""
    addresses: int = 1
    """The addresses that each lane gives: two for `ds_read2` and `ds_write2`."""

    @property
    def alignment(self) -> int:
        return next_power_of_two(self.lane_bytes)


def _instructions() -> dict[str, SharedInstruction]:
    found = {}
    for verb, bits in product(("ld", "st"), (8, 16, 32, 64, 128)):
        found[f"{verb}.b{bits}"] = SharedInstruction(bits // 8, verb == "st")
    for verb, count, trans in product(("ld", "st"), (1, 2, 4), ("", ".trans")):
        found[f"{verb}matrix.x{count}{trans}"] = SharedInstruction(16, verb == "st", 8 * count)
    for verb, bits in product(("read", "write"), (8, 16, 32, 64, 96, 128)):
        letter = "u" if verb == "read" and bits < 32 else "b"
        found[f"ds_{verb}_{letter}{bits}"] = SharedInstruction(bits // 8, verb == "write", lds=True)
    for verb, bits in product(("read", "write"), (32, 64)):
        kind = SharedInstruction(bits // 8, verb == "write", lds=True, addresses=2)
        found[f"ds_{verb}2_b{bits}"] = kind
    return found


INSTRUCTIONS = _instructions()
_LDS_WITH_SOURCES = {
    (32, False): ("read_b32", "read_b64", "read_b128", "read2_b64", "write_b32", "write_b128"),
    (64, True): ("read_b32", "read_b64", "read_b96", "read_b128", "write_b64"),
}
"""The instructions whose phases are known, by the LDS's banks and whether stores reach fewer."""


@dataclass(frozen=True)
class Collision:
    """A phase's busiest bank: the `lanes` of the `phase` want `ways` different words of it."""

    phase: tuple[int, ...]
    bank: int
    lanes: tuple[int, ...]
    ways: int


@dataclass(frozen=True)
class BankCost(Pictured):
    """The exact cost of an access. `conflicts` are the `wavefronts` beyond one for each phase."""

    wavefronts: int
    conflicts: int
    instruction: str = field(default="", compare=False, repr=False)
    banks: int = field(default=32, compare=False, repr=False)
    phases: tuple[dict[int, int], ...] = field(default=(), compare=False, repr=False)
    """For each phase of the costliest instruction, the byte offset of each active lane."""
    confirmed: bool = field(default=True, compare=False, repr=False)
    """False where the phases are inferred from other instructions, and never measured."""

    def words(self, offset: int) -> range:
        """Return the numbers of the words that a lane at this byte offset touches."""
        first = offset // WORD_BYTES
        return range(first, first + cdiv(INSTRUCTIONS[self.instruction].lane_bytes, WORD_BYTES))

    @property
    def collisions(self) -> list[Collision]:
        """The busiest bank of each phase that has a conflict."""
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
        """The lanes and offsets of the phase with most conflicts, or else of the first."""
        worst = max(self.collisions, key=lambda collision: collision.ways, default=None)
        return next(x for x in self.phases if worst is None or tuple(x) == worst.phase)


def shared_instruction(name: str) -> SharedInstruction:
    """Look up an instruction of any GPU by name."""
    if not isinstance(name, str) or name not in INSTRUCTIONS:
        raise unknown("shared-memory instruction", name, INSTRUCTIONS)
    return INSTRUCTIONS[name]


def plain_instruction(arch: Arch, lane_bytes: int, stores: bool) -> str | None:
    """Return the name of the GPU's ordinary load or store of that width, if it has one."""
    wanted = SharedInstruction(lane_bytes, stores, lds=arch.has("lds"))
    return next((name for name, kind in INSTRUCTIONS.items() if kind == wanted), None)


def instruction_on(arch: Arch, name: str) -> SharedInstruction:
    """Look up an instruction by name, and reject one that belongs to the other vendor."""
    kind = shared_instruction(name)
    if kind.lds != arch.has("lds"):
        other = plain_instruction(arch, kind.alignment, kind.stores)
        raise InputError(f"{arch.name} has no {name}; use {other}")
    return kind


def bank_conflicts(arch: ArchLike, instruction: str, offsets: Iterable[int | None]) -> BankCost:
    """Count the wavefronts and bank conflicts of one warp's shared-memory instruction.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        instruction: A name such as "ld.b32", "st.b128", "ldmatrix.x4" or "ds_read_b128".
        offsets: Each lane's byte offset, or None for an idle lane. `ds_read2` and `ds_write2` take
            all the first offsets, then all the second. A matrix instruction needs only those of
            the lanes that address a row.

    Returns:
        The `wavefronts`, the `conflicts` among them, and the `collisions` that cause those.

    Raises:
        InputError: The GPU lacks the instruction, the number of offsets is wrong, or an offset is
            misaligned or out of range.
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
    """Return the summed cost of many instructions, each of which is a row of `offsets`."""
    kind = instruction_on(arch, instruction)
    active = offsets != IDLE
    smem = arch.smem
    banks = smem.write_banks if kind.stores or kind.lane_bytes == 12 else smem.banks
    misaligned = np.argwhere(active & (offsets % kind.alignment != 0))
    if len(misaligned):
        row, lane = misaligned[0]
        raise InputError(
            f"lane {lane}: {instruction} needs a multiple of {kind.alignment} B, "
            f"not offset {offsets[row, lane]}"
        )
    phase = _phases(arch, kind, banks, offsets)
    cost = _wavefronts(offsets, phase, kind.lane_bytes, banks)
    conflicts = np.maximum(cost - 1, 0).sum(axis=1)
    # On AMD, a phase whose lanes are all idle takes a wavefront too.
    least = len(offsets) * len(set(phase[0].tolist())) if kind.lds else np.count_nonzero(cost)

    worst = int(conflicts.argmax())
    phases: dict[int, dict[int, int]] = {}
    for lane in np.flatnonzero(active[worst]).tolist():
        phases.setdefault(phase[worst, lane], {})[lane] = int(offsets[worst, lane])
    extra = int(conflicts.sum())
    sourced = _LDS_WITH_SOURCES.get((smem.banks, smem.write_banks < smem.banks), ())
    confirmed = not kind.lds or instruction.removeprefix("ds_") in sourced
    return BankCost(
        int(least) + extra, extra, instruction, banks, tuple(phases.values()), confirmed
    )


def _wavefronts(
    offsets: NDArray[np.int64], phase: NDArray[np.int64], lane_bytes: int, banks: int
) -> NDArray[np.int64]:
    """Return each phase's wavefronts, by instruction and by the phase's first lane."""
    count, lanes = offsets.shape
    active = offsets != IDLE
    keys = (np.arange(count)[:, None] * lanes + phase)[active]
    words = offsets[active][:, None] // WORD_BYTES + np.arange(cdiv(lane_bytes, WORD_BYTES))
    # Each (phase, word) is packed into one integer, so that sorting brings its repeats together.
    wanted = np.sort((keys[:, None] << 32 | words).ravel())
    wanted = wanted[np.diff(wanted, prepend=-1) != 0]
    phase_and_bank = (wanted >> 32) * banks + (wanted & 0xFFFFFFFF) % banks
    cells, depth = np.unique(phase_and_bank, return_counts=True)
    cost = np.zeros(count * lanes, np.int64)
    np.maximum.at(cost, cells // banks, depth)
    return cost.reshape(count, lanes)


def _phases(
    arch: Arch, kind: SharedInstruction, banks: int, offsets: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return, for each lane of each instruction, the first lane of its phase."""
    lane = np.arange(offsets.shape[1])
    if kind.lds and not kind.stores and kind.lane_bytes > 8:
        partners = [0]
        phase_lanes = banks * WORD_BYTES // kind.alignment
        for mask in arch.smem.wide_read_lanes[: phase_lanes.bit_length() - 1]:
            partners += [partner ^ mask for partner in partners]
        return np.tile((lane[:, None] ^ partners).min(axis=1), (len(offsets), 1))
    each = np.full((len(offsets), 1), max(banks * WORD_BYTES // max(kind.alignment, WORD_BYTES), 1))
    if not (kind.lds or kind.stores or kind.lanes):
        # A load serves twice as many lanes at once if they want the same data in pairs.
        each[_pairs_agree(offsets, 1) | _pairs_agree(offsets, 2)] *= 2
    return np.asarray(lane - lane % each)


def _pairs_agree(offsets: NDArray[np.int64], distance: int) -> NDArray[np.bool_]:
    """Return, for each instruction, whether every lane i wants what lane i ^ `distance` does."""
    partner = offsets[:, np.arange(offsets.shape[1]) ^ distance]
    agree = (offsets == partner) | (offsets == IDLE) | (partner == IDLE)
    return np.asarray(agree.all(axis=1))
