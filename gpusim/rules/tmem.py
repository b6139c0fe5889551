"""Tensor memory: 128 lanes of 32-bit columns, allocated by the column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.layout import LinearLayout
from gpusim.layout.linear import LANE, REGISTER
from gpusim.rules.features import missing
from gpusim.rules.tensor_cores import WARPGROUP
from gpusim.rules.tma.descriptor import integers
from gpusim.support.diagnostics import Finding, InputError, unknown
from gpusim.support.display import Pictured
from gpusim.support.integers import is_power_of_two, log2, next_power_of_two

LANES = 128
WARP_LANES = LANES // WARPGROUP
LEAST_COLUMNS = 32
MAX_REGISTERS = 128

_SHAPES: dict[str, tuple[list[list[int]], list[list[int]], int]] = {
    "32x32b": ([], [[1, 0], [2, 0], [4, 0], [8, 0], [16, 0]], 1),
    "16x64b": ([], [[8, 0], [0, 1], [1, 0], [2, 0], [4, 0]], 2),
    "16x128b": ([[8, 0]], [[0, 1], [0, 2], [1, 0], [2, 0], [4, 0]], 4),
    "16x256b": ([[0, 1], [8, 0]], [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], 8),
    "16x32bx2": ([], [[1, 0], [2, 0], [4, 0], [8, 0], [0, 0]], 1),
}
"""The (lane, column) of each register bit and of each thread bit, and the columns of a repeat."""


@dataclass(frozen=True)
class TmemAllocation(Pictured):
    """Separate `tcgen05.alloc`s of one CTA, in order, all held at once."""

    arch: Arch
    requests: dict[str, int]

    @property
    def granted(self) -> dict[str, int]:
        return {name: granted(columns) for name, columns in self.requests.items()}

    @property
    def columns(self) -> int:
        return sum(self.granted.values())

    @property
    def merged(self) -> "TmemAllocation | None":
        """One allocation that holds them all, if there can be one."""
        one = TmemAllocation(self.arch, {" + ".join(self.requests): sum(self.requests.values())})
        return one if one.columns <= self.arch.sm.tmem_columns else None

    @property
    def findings(self) -> list[Finding]:
        sizes = list(self.granted.values())
        limit = self.arch.sm.tmem_columns
        if not sizes or not limit:
            return list(_feature_findings(self.arch)) if sizes else []
        if self.columns > limit:
            terms = " + ".join(map(str, sizes))
            message = (
                f"allocations are powers of two from {LEAST_COLUMNS} columns, and take "
                f"{terms + ' = ' if len(sizes) > 1 else ''}{self.columns} of {limit}"
            )
            fix = f"use {sum(self.requests.values()) - limit} fewer columns, in one allocation"
            if merged := self.merged:
                fix = f"one allocation of {merged.columns} columns holds all {len(sizes)}"
            return [Finding("error", "fit.tmem", message, fix)]
        if sizes != sorted(sizes, reverse=True):
            message = f"a later allocation is larger than an earlier one: {sizes}"
            return [Finding("error", "tmem.order", message, "allocate the largest first")]
        return []


def tmem_allocation(arch: ArchLike, columns: Mapping[str, int] | Sequence[int]) -> TmemAllocation:
    """Requests for so many columns, by name or in a list."""
    sizes = integers("columns", [*columns.values()] if isinstance(columns, Mapping) else columns)
    names = columns if isinstance(columns, Mapping) else (f"#{n + 1}" for n in range(len(sizes)))
    if min(sizes, default=1) < 1:
        raise InputError(f"an allocation needs at least one column, unlike {sizes}")
    return TmemAllocation(as_arch(arch), dict(zip(names, sizes, strict=True)))


@dataclass(frozen=True)
class TmemAccess(Pictured):
    """One warp's `tcgen05.ld` or `.st`. `split` is the column offset of 16x32bx2's second half."""

    shape: str
    repeats: int = 1
    warp: int = 0
    lane: int | None = None
    """By default the first that the warp owns."""
    column: int = 0
    split: int | None = None

    def __post_init__(self) -> None:
        if self.shape not in list(_SHAPES):
            raise unknown("TMEM access shape", self.shape, _SHAPES)
        numbers = (self.repeats, self.warp, self.lane or 0, self.column, self.split or 0)
        if not 0 <= min(integers("an access", numbers)) <= max(numbers) < 1 << 16:
            raise InputError(f"a TMEM access takes numbers from 0 to 65535, not {numbers}")
        if not is_power_of_two(self.repeats) or self.repeats > MAX_REGISTERS:
            raise InputError(f"a TMEM access repeats x1, x2, x4... x128, not x{self.repeats}")

    @property
    def registers(self) -> int:
        return self.repeats << len(_SHAPES[self.shape][0])

    @property
    def owned_lanes(self) -> range:
        first = self.warp % WARPGROUP * WARP_LANES
        return range(first, first + WARP_LANES)

    @property
    def cells(self) -> NDArray[np.int64]:
        """By thread and register: the lane and the column."""
        registers, threads, width = _SHAPES[self.shape]
        repeats = [[0, width << bit] for bit in range(log2(self.repeats))]
        layout = LinearLayout({REGISTER: registers + repeats, LANE: threads})
        index = layout(np.arange(layout.size)).reshape(WARP_LANES, -1)
        lanes = index % layout.shape[0]
        columns = index // layout.shape[0]
        if self.shape == "16x32bx2":
            columns[WARP_LANES // 2 :] += self.repeats if self.split is None else self.split
        first = self.owned_lanes[0] if self.lane is None else self.lane
        return np.stack([lanes + first, columns + self.column], axis=-1)

    def check(self, arch: ArchLike, allocated: int | None = None) -> list[Finding]:
        """`allocated` is the columns that the CTA holds, from column 0; by default all."""
        arch = as_arch(arch)
        findings = list(_feature_findings(arch))
        owned = self.owned_lanes
        (low, _) = self.cells.min(axis=(0, 1))
        (high, last) = self.cells.max(axis=(0, 1))
        if self.registers > MAX_REGISTERS:
            message = (
                f"{self.shape}.x{self.repeats} takes {self.registers} registers of {MAX_REGISTERS}"
            )
            fix = f"use x{self.repeats * MAX_REGISTERS // self.registers}, several times"
            findings.append(Finding("error", "tmem.registers", message, fix))
        if low not in owned or high not in owned or low % (WARP_LANES // 2):
            message = (
                f"warp {self.warp} reaches only lanes {owned[0]}..{owned[-1]}, in whole halves, "
                f"not {low}..{high}"
            )
            findings.append(Finding("error", "tmem.lanes", message, f"start at lane {owned[0]}"))
        if last >= (room := allocated or arch.sm.tmem_columns) > 0:
            message = f"it reaches column {last} of {room}"
            findings.append(
                Finding("error", "tmem.columns", message, "start earlier, or repeat less")
            )
        return findings


def granted(columns: int) -> int:
    return max(next_power_of_two(columns), LEAST_COLUMNS)


def _feature_findings(arch: Arch) -> Iterator[Finding]:
    if not arch.sm.tmem_columns:
        yield missing(arch, "tcgen05", "tensor memory")
