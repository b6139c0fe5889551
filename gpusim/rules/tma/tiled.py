"""Tiled descriptors, and their gather4 and scatter4 copies."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.rules.tma.descriptor import BoxRow, Descriptor, Placement, error, integers, outside
from gpusim.rules.tma.formats import GATHERED_ROWS, MAX_BOX
from gpusim.support.diagnostics import Finding
from gpusim.support.integers import cdiv


@dataclass(frozen=True)
class TensorMap(Descriptor):
    """A tiled TMA descriptor: the arguments of `cuTensorMapEncodeTiled`, legal or not.

    Dimensions are innermost first. `strides` are in bytes and leave out the innermost. An unknown
    name or a list of the wrong length raises InputError; `check` judges the values.
    """

    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    """The sizes of the box that one copy moves, in elements."""
    address: int = 0
    element_strides: tuple[int, ...] = ()
    interleave: str = "none"
    swizzle: str = "none"
    l2_promotion: str = "none"
    oob_fill: str = "zero"

    def __post_init__(self) -> None:
        self._normalise("box")
        self._require_entries("box", len(self.dims), " sizes")

    @property
    def row_elements(self) -> int:
        return self.box[0]

    @property
    def row_counts(self) -> list[int]:
        """The number of rows that a copy moves along each outer dimension."""
        return list(map(cdiv, self.box[1:], self.element_strides[1:]))

    @property
    def row_count(self) -> int:
        return math.prod(self.row_counts)

    def check(
        self,
        arch: ArchLike,
        start: Sequence[int] | None = None,
        store: bool = False,
        *,
        gather: bool = False,
    ) -> list[Finding]:
        """Return every broken rule of the descriptor, and of a copy if `start` is given.

        Args:
            arch: The GPU whose rules apply.
            start: The coordinates of a copy, innermost first.
            store: Whether that copy is a store.
            gather: Whether it is a gather4 or scatter4. `start` is then a column and four rows.
        """
        arch = as_arch(arch)
        findings = list(self._findings(arch))
        if gather and not arch.has("tma_gather"):
            findings.append(error("gather", f"{arch.name} has no gather4", "copy row by row"))
        findings += self._gather_findings() if gather else ()
        if start is not None and self.dims:
            findings += self._copy_findings(self._coordinates(start, gather), store)
        return findings

    def over(self, tensor: object) -> "MapOverTensor":
        """Return an argument for `from_cuda`: this map, whose `address` counts from `tensor`."""
        return MapOverTensor(self, tensor)

    def rows(self, start: Sequence[int]) -> Iterator[BoxRow]:
        """Yield the rows of the box at `start`, in the order that they fill shared memory."""
        return map(self._row_at, self._row_starts(self._coordinates(start, False)))

    def placement(
        self,
        start: Sequence[int],
        smem_offset: int = 0,
        store: bool = False,
        *,
        gather: bool = False,
    ) -> Placement:
        """Return where each chunk of the box at `start` lies in shared memory.

        The box lies `smem_offset` bytes past a 1024-byte boundary. The other arguments are those of
        `check`. Raises InputError if the copy is illegal.
        """
        at = self._coordinates(start, gather)
        problems = [*self._copy_findings(at, store)] if at else []
        problems += self._gather_findings() if gather else ()
        rows = [(at[0], row) for row in at[1:]] if gather else self._row_starts(at)
        return self._placed(rows, problems, smem_offset, store)

    def _coordinates(self, start: Sequence[int], gather: bool) -> tuple[int, ...]:
        return integers("start", start, 1 + GATHERED_ROWS if gather else len(self.dims))

    def _row_starts(self, start: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        steps = zip(start[1:], self.box[1:], self.element_strides[1:], strict=True)
        for backwards in itertools.product(*[range(a, a + n, s) for a, n, s in steps][::-1]):
            yield start[0], *backwards[::-1]

    def _shape_findings(self) -> Iterator[Finding]:
        yield from super()._shape_findings()
        yield from outside("box", self.box, 1, MAX_BOX)

    def _gather_findings(self) -> Iterator[Finding]:
        if self.box[1:] != (1,) or self.interleave != "none":
            message = f"gather4 needs rank 2, a box of one row and no interleave, not {self.box}"
            yield error("gather", message, "describe the tensor as rows, with box[1] = 1")

    def _sized_by_driver(self) -> int:
        if not self.dims or min(self.element_strides) < 1:
            return 0
        moved = math.prod(map(int.__floordiv__, self.box, self.element_strides))
        return moved * self._shared_bits // 8

    def _with_row(self, elements: int) -> dict[str, Any]:
        return {"box": (elements, *self.box[1:])}

    def _box_repaired(self, arch: Arch) -> Self:
        box = [min(max(size, 1), MAX_BOX) for size in self.box]
        while (
            self._changed(box=box)._sized_by_driver() > arch.smem.size_bytes
            and max(box[1:], default=1) > 1
        ):
            box[max(dim for dim, size in enumerate(box) if size > 1)] //= 2
        return self._changed(box=box)


@dataclass(frozen=True)
class MapOverTensor:
    """A tensor map together with the tensor that it describes."""

    map: TensorMap
    tensor: Any
