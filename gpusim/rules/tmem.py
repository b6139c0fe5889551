"""Blackwell's tensor memory: 128 lanes of 32-bit columns, which are allocated by the column."""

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
"""For each shape: the (lane, column) step of each register bit and thread bit, and its columns."""


@dataclass(frozen=True)
class TmemAllocation(Pictured):
    """The `tcgen05.alloc`s of one CTA, in the order that it makes them, all held at once."""

    arch: Arch
    requests: dict[str, int]
    """The columns asked for, by the allocation's name."""

    @property
    def granted(self) -> dict[str, int]:
        """The columns that each request takes, after rounding."""
        return {name: granted(columns) for name, columns in self.requests.items()}

    @property
    def columns(self) -> int:
        """The columns that all requests take together."""
        return sum(self.granted.values())

    @property
    def merged(self) -> "TmemAllocation | None":
        """A single allocation that holds all the requests, or None if it would not fit."""
        one = TmemAllocation(self.arch, {" + ".join(self.requests): sum(self.requests.values())})
        return one if one.columns <= self.arch.sm.tmem_columns else None

    @property
    def findings(self) -> list[Finding]:
        """The reason, if any, why the hardware would not grant the requests."""
        sizes = list(self.granted.values())
        limit = self.arch.sm.tmem_columns
        if not sizes:
            return []
        if not limit:
            return list(_feature_findings(self.arch))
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
    """Work out what a CTA's allocations of tensor memory take, and whether they fit.

    Args:
        arch: A GPU's name, the path of an arch file, or an `Arch`.
        columns: The columns that each allocation asks for, in order, by name or in a list.

    Returns:
        The columns that each is `granted`, and `findings` if they do not fit or are out of order.

    Raises:
        InputError: A request is no positive whole number.
    """
    sizes = integers("columns", [*columns.values()] if isinstance(columns, Mapping) else columns)
    names = columns if isinstance(columns, Mapping) else (f"#{n + 1}" for n in range(len(sizes)))
    if min(sizes, default=1) < 1:
        raise InputError(f"an allocation needs at least one column, unlike {sizes}")
    return TmemAllocation(as_arch(arch), dict(zip(names, sizes, strict=True)))


@dataclass(frozen=True)
class TmemAccess(Pictured):
    """One warp's `tcgen05.ld` or `tcgen05.st`.

    Raises:
        InputError: The shape is unknown, a number is out of range, or `repeats` is no power of two
            up to 128.
    """

    shape: str
    """One of "32x32b", "16x64b", "16x128b", "16x256b" and "16x32bx2"."""
    repeats: int = 1
    """The instruction's `.x1` to `.x128`."""
    warp: int = 0
    """The warp's index in its CTA, which decides the lanes that it may reach."""
    lane: int | None = None
    """The first lane of tensor memory; by default the first that the warp owns."""
    column: int = 0
    """The first column."""
    split: int | None = None
    """The column offset of the second half of "16x32bx2"; by default right after the first."""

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
        """The registers that each thread loads or stores."""
        return self.repeats << len(_SHAPES[self.shape][0])

    @property
    def owned_lanes(self) -> range:
        """The 32 lanes of tensor memory that the warp may reach."""
        first = quarter_of(self.warp) * WARP_LANES
        return range(first, first + WARP_LANES)

    @property
    def cells(self) -> NDArray[np.int64]:
        """The (lane, column) that each register of each thread moves, by thread and register."""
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
        """Return the reasons, if any, why the access is illegal.

        Args:
            arch: A GPU's name, the path of an arch file, or an `Arch`.
            allocated: The columns that the CTA holds, from column 0. By default, all.
        """
        arch = as_arch(arch)
        findings = list(_feature_findings(arch))
        owned = self.owned_lanes
        cells = self.cells
        low = cells[..., 0].min()
        high = cells[..., 0].max()
        last = cells[..., 1].max()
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
        room = allocated or arch.sm.tmem_columns
        if 0 < room <= last:
            message = f"it reaches column {last} of {room}"
            findings.append(
                Finding("error", "tmem.columns", message, "start earlier, or repeat less")
            )
        return findings


def quarter_of(warp: int) -> int:
    """Return the quarter of the lanes that a warp of a CTA may load and store."""
    return warp % WARPGROUP


def granted(columns: int) -> int:
    """Return the columns that a request takes: a power of two, and at least 32."""
    return max(next_power_of_two(columns), LEAST_COLUMNS)


def _feature_findings(arch: Arch) -> Iterator[Finding]:
    if not arch.sm.tmem_columns:
        yield missing(arch, "tcgen05", "tensor memory")
