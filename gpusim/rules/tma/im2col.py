"""Im2col descriptors: a copy is a column of pixels, each a row of channels.

Dimensions run C, W, H, D, N. The column walks W fastest through the bounding box, in steps of the
element strides, and wraps to the lower corner. The offsets are then added to each pixel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.rules.tma.descriptor import Descriptor, Placement, error, integers, outside
from gpusim.rules.tma.formats import MAX_BOX
from gpusim.support.diagnostics import Finding

MAX_PIXELS = 1024
_CORNER_BITS = 16
"""Shared by the spatial dimensions, for each corner and for the offsets."""


@dataclass(frozen=True)
class Im2colMap(Descriptor):
    """An im2col TMA descriptor: the arguments of `cuTensorMapEncodeIm2col`, legal or not.

    Dimensions run C, W, H, D, N, and the corners start with W. An unknown name or a list of the
    wrong length raises InputError; `check` judges the values.
    """

    dtype: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    lower_corner: tuple[int, ...]
    """The bounding box's lower corner, counted from the tensor's origin."""
    upper_corner: tuple[int, ...]
    """The bounding box's upper corner, counted from the tensor's far edge."""
    channels: int
    """The number of channels that a copy moves for each pixel."""
    pixels: int
    """The number of pixels that a copy moves."""
    address: int = 0
    element_strides: tuple[int, ...] = ()
    interleave: str = "none"
    swizzle: str = "none"
    l2_promotion: str = "none"
    oob_fill: str = "zero"

    def __post_init__(self) -> None:
        self._normalise("lower_corner", "upper_corner")
        integers("channels and pixels", (self.channels, self.pixels))
        for name in ("lower_corner", "upper_corner"):
            self._require_entries(name, max(len(self.dims) - 2, 0), " entries")

    @property
    def row_elements(self) -> int:
        return self.channels

    @property
    def row_count(self) -> int:
        return self.pixels

    def check(
        self,
        arch: ArchLike,
        start: Sequence[int] | None = None,
        store: bool = False,
        *,
        offsets: Sequence[int] | None = None,
    ) -> list[Finding]:
        """Return every broken rule of the descriptor, and of a copy if `start` is given.

        Args:
            arch: The GPU whose rules apply.
            start: The coordinates of a copy, innermost first.
            store: Whether that copy is a store.
            offsets: What is added to each pixel's spatial coordinates, starting with W.
        """
        findings = list(self._findings(as_arch(arch)))
        if start is not None and self.lower_corner:
            findings += self._walk_findings(*self._given(start, offsets), store)
        return findings

    def placement(
        self,
        start: Sequence[int],
        smem_offset: int = 0,
        store: bool = False,
        *,
        offsets: Sequence[int] | None = None,
    ) -> Placement:
        """Return where each chunk of the column at `start` lies in shared memory.

        The column lies `smem_offset` bytes past a 1024-byte boundary. The other arguments are those
        of `check`. Raises InputError if the copy is illegal.
        """
        at, shifts = self._given(start, offsets)
        problems = self._walk_findings(at, shifts, store) if shifts else ()
        return self._placed(self._walk(at, shifts), problems, smem_offset, store)

    @property
    def _least_rank(self) -> int:
        return 3

    @property
    def _bits(self) -> int:
        return max(_CORNER_BITS // max(len(self.lower_corner), 1), 1)

    @property
    def _w_axis(self) -> int:
        """The place of W among the dimensions. Interleaving puts it first."""
        return 1 if self.interleave == "none" else 0

    @property
    def _ends(self) -> list[int]:
        """The bounding box's ends, in the driver's 32-bit arithmetic."""
        sizes = zip(self.dims[self._w_axis :], self.upper_corner, strict=False)
        return [(size + upper + (1 << 31)) % (1 << 32) - (1 << 31) for size, upper in sizes]

    def _given(
        self, start: Sequence[int], offsets: Sequence[int] | None
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        spatial = len(self.lower_corner)
        shifts = integers("offsets", [0] * spatial if offsets is None else offsets, spatial)
        return integers("start", start, len(self.dims)), shifts

    def _walk(self, start: Sequence[int], offsets: Sequence[int]) -> Iterator[tuple[int, ...]]:
        at = list(start[1:])
        ends = self._ends
        for _ in range(self.pixels):
            yield start[0], *map(int.__add__, at, (*offsets, 0))
            for dim, step in enumerate(self.element_strides[1:]):
                at[dim] += step
                if dim == len(ends) or at[dim] < ends[dim]:
                    break
                at[dim] = self.lower_corner[dim]

    def _shape_findings(self) -> Iterator[Finding]:
        yield from super()._shape_findings()
        for name, value, most in (
            ("channels", self.channels, MAX_BOX),
            ("pixels", self.pixels, MAX_PIXELS),
        ):
            if not 1 <= value <= most:
                yield error(name, f"{value} {name} are outside 1..{most}", f"keep within 1..{most}")
        reach = 1 << self._bits - 1
        for name, corner in (
            ("lower-corner", self.lower_corner),
            ("upper-corner", self.upper_corner),
        ):
            yield from outside(name, (0, *corner), -reach, reach - 1)
        for dim, (lower, end) in enumerate(zip(self.lower_corner, self._ends, strict=True)):
            if end <= lower:
                message = (
                    f"along {'WHD'[dim % 3]} the bounding box runs from {lower} to below {end}"
                )
                yield error(
                    "bounding-box", message, "move the corners apart; keep sizes under 2^31"
                )

    def _walk_findings(
        self, start: Sequence[int], offsets: Sequence[int], store: bool
    ) -> Iterator[Finding]:
        yield from self._copy_findings(start, store)
        yield from outside("offset", (0, *offsets), 0, 0 if store else (1 << self._bits) - 1)
        pixel = start[self._w_axis :]
        for name, at, lower, end in zip("WHD", pixel, self.lower_corner, self._ends, strict=False):
            if not lower <= at < end:
                message = f"{name} = {at} is outside the bounding box, {lower}..{end - 1}"
                yield error("start", message, "start inside it, and reach out with the offsets")
        if store and (min(self.lower_corner) < 0 or max(self.upper_corner) > 0):
            message = "a store's bounding box reaches outside the tensor"
            yield error("bounding-box", message, "use lower corners >= 0 and upper corners <= 0")

    def _sized_by_driver(self) -> int:
        return self._row_bits // 8 * self.pixels

    def _with_row(self, elements: int) -> dict[str, Any]:
        return {"channels": elements}

    def _box_repaired(self, arch: Arch) -> Self:
        most = min(MAX_PIXELS, arch.smem.size_bytes // max(self._row_bits // 8, 1))
        return self._changed(pixels=min(max(self.pixels, 1), most))
