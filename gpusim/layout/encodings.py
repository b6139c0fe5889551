"""Triton's layout encodings as linear layouts.

Most are a list of bits, each saying which input takes the next bit of which dimension. A tensor
larger than that tile repeats it in further registers; in a smaller one the spare bits hold copies.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpusim.layout.linear import BLOCK, LANE, OFFSET, REGISTER, WARP, LinearLayout
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import is_power_of_two, log2

Shape = tuple[int, ...]
Bits = list[tuple[str, int | None]]
"""An input dimension, and the output dimension that it steps along; None for a copy."""

_MAX_BOX = 256
CLUSTER_FIELDS = ("CGALayout", "CTAsPerCGA", "CTASplitNum", "CTAOrder")
PADDING = "padding"
"""The field for the pairs that `padded_shared` writes as `[interval:+pad]`."""


@dataclass(frozen=True)
class Encoding:
    """An attribute such as `#ttg.blocked<{...}>`. It becomes a layout once a shape is known."""

    name: str
    fields: Mapping[str, Any]

    def layout(self, shape: Sequence[int] | None = None) -> LinearLayout:
        """Return the layout of a tensor of this shape; by default, the smallest that it fills."""
        if self.name not in _KINDS:
            raise InputError(f"the encoding {self.name} is unsupported; use {', '.join(_KINDS)}")
        build, known = _KINDS[self.name]
        for key in self.fields:
            if known and key not in (*known.split(), *CLUSTER_FIELDS):
                raise InputError(f"{self.name}: the field {key} is unsupported")
        if shape is not None and not all(map(is_power_of_two, shape)):
            raise InputError(f"Triton's sizes are powers of two, not {tuple(shape)}")
        return build(self, None if shape is None else tuple(shape))

    def without_padding(self) -> "Encoding":
        """Return the linear encoding to whose offsets a padded one adds its padding."""
        if PADDING not in self.fields:
            return self
        if OFFSET in self.fields:
            return Encoding("shared_linear", {OFFSET: self.fields[OFFSET]})
        plain = dict.fromkeys(("vec", "perPhase", "maxPhase"), 1)
        return Encoding("swizzled_shared", {**plain, "order": self.order()})

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        """Return a field, which must be of this kind."""
        value = self.fields.get(key, default)
        if not isinstance(value, kind):
            raise InputError(f"{self.name} needs {key}, as {_WORDS[kind]}")
        return value

    def size(self, key: str, default: int | None = None) -> int:
        """Return a field that must be a power of two."""
        if not is_power_of_two(value := self.get(key, int, default)):
            raise InputError(f"{self.name}: {key} must be a power of two, not {value}")
        return int(value)

    def sizes(self, key: str, rank: int | None = None) -> list[int]:
        """Return a field that must list powers of two, `rank` of them if that is given."""
        sizes = [Encoding(self.name, {key: x}).size(key) for x in self.get(key, list)]
        if rank not in (None, len(sizes)) or not sizes:
            raise InputError(f"{self.name}: {key} needs {rank or 'some'} entries, not {len(sizes)}")
        return sizes

    def order(self, key: str = "order") -> list[int]:
        """Return a field that must list each dimension once."""
        order = self.get(key, list)
        if not order or sorted(map(str, order)) != sorted(map(str, range(len(order)))):
            raise InputError(f"{self.name}: {key} = {order} is no order of dimensions")
        return list(order)

    def cluster(self, rank: int) -> list[list[int]]:
        """Return the basis of each bit of a CTA's rank, in units of one CTA's part."""
        if "CTAsPerCGA" not in self.fields:
            bases = self.get("CGALayout", list, [])
            LinearLayout({BLOCK: bases}, [1 << 4] * rank)  # refuses malformed bases
            return [list(basis) for basis in bases]
        counts = self.sizes("CTAsPerCGA", rank)
        splits = self.sizes("CTASplitNum", rank)
        return [
            [(1 << bit) % splits[dim] if d == dim else 0 for d in range(rank)]
            for dim in self.order("CTAOrder")[:rank]
            for bit in range(log2(counts[dim % rank]))
        ]


_WORDS = {int: "a number", bool: "true or false", list: "a list", Encoding: "an encoding"}


def _bits(name: str, dim: int | None, size: int) -> Bits:
    """Return the bits by which an input covers `size` steps along a dimension."""
    return [(name, dim)] * log2(max(size, 1))


def _laid_out(
    bits: Bits,
    order: Sequence[int],
    shape: Shape | None,
    cluster: Sequence[Sequence[int]] = (),
    inputs: Sequence[str] = (REGISTER, LANE, WARP),
) -> LinearLayout:
    """Return the layout of the tile that `bits` make, fitted to each CTA's part of a tensor.

    Further bits of the first of `inputs` repeat the tile, along the dimensions in `order`.
    """
    rank = len(order)
    tile = [1 << sum(dim == d for _, dim in bits) for d in range(rank)]
    splits = [1 << max((x[d] for x in cluster), default=0).bit_length() for d in range(rank)]
    shape = shape or tuple(size * split for size, split in zip(tile, splits, strict=True))
    if len(shape) != rank:
        raise InputError(f"the encoding has {rank} dimensions, and the shape {shape} {len(shape)}")
    part = [max(size // split, 1) for size, split in zip(shape, splits, strict=True)]
    bits = bits + [bit for dim in order for bit in _bits(inputs[0], dim, part[dim] // tile[dim])]
    bases: dict[str, list[list[int]]] = {name: [] for name in inputs}
    steps = [1] * rank
    for name, dim in bits:
        bases[name].append([steps[d] % part[d] if d == dim else 0 for d in range(rank)])
        if dim is not None:
            steps[dim] *= 2
    bases[BLOCK] = [[x[d] * part[d] % shape[d] for d in range(rank)] for x in cluster]
    return LinearLayout(bases, shape)


def _blocked(it: Encoding, shape: Shape | None) -> LinearLayout:
    order = it.order()
    bits = []
    for name, key in ((REGISTER, "sizePerThread"), (LANE, "threadsPerWarp"), (WARP, "warpsPerCTA")):
        sizes = it.sizes(key, len(order))
        bits += [bit for dim in order for bit in _bits(name, dim, sizes[dim])]
    layout = _laid_out(bits, order, shape, it.cluster(len(order)))
    return layout.without_spare_registers()


def _warps(it: Encoding, copies_along: int | None = None) -> tuple[Bits, list[int]]:
    """Return the warp bits of a matrix encoding, and its dimensions from last to first."""
    warps = it.sizes("warpsPerCTA")
    order = list(range(len(warps)))[::-1]
    version = it.fields.get("versionMajor") if it.name == "nvidia_mma" else 2
    if len(warps) not in ((2, 3) if version == 2 else (2,)) or version not in (2, 3):
        raise InputError(
            f"{it.name}: version {version} with {len(warps)} dimensions is unsupported"
        )
    along = order if version == 2 else order[::-1]
    bits = [x for d in along for x in _bits(WARP, None if d == copies_along else d, warps[d])]
    return bits, order


def _nvidia_mma(it: Encoding, shape: Shape | None) -> LinearLayout:
    warps, order = _warps(it)
    n, m = order[:2]
    instruction = it.get("instrShape", list)
    wide = it.fields["versionMajor"] == 3
    tile = Encoding(it.name, {"instrShape": instruction[:2] if wide else instruction[-2:]})
    rows, columns = tile.sizes("instrShape", 2)
    bits = _bits(REGISTER, n, 2) + _bits(LANE, n, 4) + _bits(LANE, m, 8)
    bits += _bits(REGISTER, m, rows // 8) + _bits(REGISTER, n, columns // 8)
    return _laid_out(bits + warps, order, shape, it.cluster(len(order)))


def _mfma_side(it: Encoding) -> int:
    """Return the edge of an MFMA instruction's square tile."""
    tile = it.sizes("instrShape")[:2]
    if tile not in ([16, 16], [32, 32]) or not set(it.get("tilesPerWarp", list, [1])) <= {1}:
        raise InputError("amd_mfma: only single 16x16 and 32x32 tiles are supported")
    return tile[0]


def _amd_mfma(it: Encoding, shape: Shape | None) -> LinearLayout:
    side = _mfma_side(it)
    warps, order = _warps(it)
    across, down = order[1::-1] if it.get("isTransposed", bool) else order[:2]
    run = 1 if it.size("elementBitWidth", 32) == 64 else 4
    bits = _bits(REGISTER, down, run) + _bits(LANE, across, side) + _bits(LANE, down, 64 // side)
    bits += _bits(REGISTER, down, side * side // (64 * run))
    return _laid_out(bits + warps, order, shape, it.cluster(len(order)))


def _dot_op(it: Encoding, shape: Shape | None) -> LinearLayout:
    """Lay out operand A or B of a product whose accumulator has the parent encoding."""
    parent = it.get("parent", Encoding)
    operand = it.get("opIdx", int)
    if parent.name not in ("nvidia_mma", "amd_mfma", "blocked") or operand not in (0, 1):
        raise InputError("dot_op needs opIdx 0 or 1, and an nvidia_mma, amd_mfma or blocked parent")
    rank = len(parent.layout().shape)
    k, other = (rank - 2, rank - 1) if operand else (rank - 1, rank - 2)
    if parent.name == "blocked":  # for FMAs: each thread holds all of k
        sizes = parent.sizes("sizePerThread")
        sizes[k] = shape[k] if shape else sizes[k]
        return _blocked(Encoding(parent.name, {**parent.fields, "sizePerThread": sizes}), shape)
    bits = _bits(REGISTER, k, it.size("kWidth"))
    if parent.name == "amd_mfma":
        side = _mfma_side(parent)
        bits += _bits(LANE, other, side) + _bits(LANE, k, 64 // side)
    else:
        bits += _bits(LANE, k, 4) + _bits(LANE, other, 8)
        rows = parent.get("instrShape", list)[0 if parent.fields["versionMajor"] == 3 else -2]
        bits += _bits(REGISTER, other, 1 if operand else rows // 8) + _bits(REGISTER, k, 2)
    cluster = [[0 if d == k else x for d, x in enumerate(basis)] for basis in parent.cluster(rank)]
    return _laid_out(bits + _warps(parent, k)[0], [k, other, *range(rank - 2)], shape, cluster)


def _slice(it: Encoding, shape: Shape | None) -> LinearLayout:
    dim = it.get("dim", int)
    parent: Encoding = it.get("parent", Encoding)
    return parent.layout(None if shape is None else (*shape[:dim], 1, *shape[dim:])).reduce(dim)


def _linear(it: Encoding, shape: Shape | None) -> LinearLayout:
    """Take the bases as written. In a smaller tensor, the bits beyond its shape hold copies."""
    fields = dict(it.fields)
    fields.pop("alignment", None)
    extras = {key: fields.pop(key, None) for key in ("shape", "origin", "dims")}
    layout = LinearLayout({name: it.get(name, list) for name in fields}, **extras)
    if shape is None or shape == layout.shape:
        return layout
    fits = len(shape) == len(layout.shape) and all(map(int.__le__, shape, layout.shape))
    if not (fits and LANE in layout.inputs):
        raise InputError(f"these bases cover {layout.shape}, not {shape}")
    bases = {name: [[*map(int.__mod__, x, shape)] for x in group] for name, group in layout.bases}
    return LinearLayout(bases, shape).without_spare_registers()


def _xored(plain: LinearLayout, column: int, phase: Callable[[int, Shape], int]) -> LinearLayout:
    """XOR the column of each offset's basis with a function of that offset and basis."""
    bases = dict(plain.bases)
    moved = [list(basis) for basis in bases[OFFSET]]
    for bit, basis in enumerate(moved):
        basis[column] ^= phase(1 << bit, tuple(basis))
    return LinearLayout({**bases, OFFSET: moved}, plain.shape)


def _swizzled_shared(it: Encoding, shape: Shape | None) -> LinearLayout:
    order = it.order()
    vector = it.size("vec")
    per_phase = it.size("perPhase")
    phases = it.size("maxPhase")
    column = order[0]
    row = order[1 % len(order)]
    cluster = it.cluster(len(order))
    period = _bits(OFFSET, column, vector * phases) + _bits(OFFSET, row, per_phase * phases)
    shape = shape or _laid_out(period, order, None, cluster, [OFFSET]).shape
    plain = _laid_out([], order, shape, cluster, [OFFSET])
    width = 1 << max((x[column] for x in dict(plain.bases)[OFFSET]), default=0).bit_length()
    if len(order) == 1:
        return plain
    rotates = it.name == "amd_rotating_shared"  # each period starts at another phase

    def phase(_: int, at: Shape) -> int:
        period, within = divmod(at[row] // per_phase, phases)
        first = period % phases if rotates else 0
        return vector * (within ^ first) % width

    return _xored(plain, column, phase)


def _nvmma_shared(it: Encoding, shape: Shape | None) -> LinearLayout:
    """Lay out a tile as TMA writes it: in boxes as wide as the swizzle, with 16 B chunks XORed."""
    span = it.get("swizzlingByteWidth", int)
    bits = it.size("elementBitWidth")
    rank = len(shape) if shape else it.get("rank", int, 2)
    transposed = it.get("transposed", bool, False)
    if span not in (0, 32, 64, 128) or not 8 <= bits <= 64 or not 1 <= rank <= 5:
        raise InputError("nvmma_shared needs a width of 0, 32, 64 or 128 B, and 8 to 64 bits")
    if it.get("fp4Padded", bool, False) or (transposed and rank != 2) or it.cluster(rank):
        raise InputError("nvmma_shared: fp4Padded, clusters and 3-D transposes are unsupported")
    order = sorted(range(rank), reverse=not transposed)
    column = order[0]
    strip = max(span, 16) * 8 // bits
    shape = shape or tuple(strip if dim == column else 8 for dim in range(rank))
    if span and (shape[column] < strip or math.prod(shape) // shape[column] < 8):
        raise InputError(f"a {span} B swizzle needs 8 rows of {strip} elements, unlike {shape}")
    box = {dim: min(shape[dim], _MAX_BOX) for dim in order}
    if span:
        box[column] = strip
    tile = [bit for dim in order for bit in _bits(OFFSET, dim, box[dim])]
    plain = _laid_out(tile, sorted(order) if span else order, shape, inputs=[OFFSET])
    chunk = 128 // bits
    return _xored(plain, column, lambda offset, _: offset // (8 * chunk) * chunk % strip)


def _tensor_memory(it: Encoding, shape: Shape | None) -> LinearLayout:
    """Lay out a tile from tensor memory's lanes (`row`) and columns (`col`)."""
    m = it.size("blockM")
    n = it.size("blockN")
    shape = shape or (m, n)
    if m not in (64, 128) or len(shape) != 2 or shape[0] < m or shape[1] < n:
        raise InputError(f"tensor memory needs blockM 64 or 128, and whole blocks in {shape}")
    if it.get("twoCTAs", bool, False) or it.cluster(2):
        raise InputError("tensor_memory_encoding: clusters are unsupported")
    # With 64 rows, the other half of each warp's lanes takes the next block, if there is one.
    half = next((dim for dim, edge in enumerate((m, n)) if shape[dim] > edge), None)
    rows = _bits("row", 0, 16) + _bits("row", 0, m // 16)
    columns = _bits("col", None, it.size("colStride", 1)) + _bits("col", 1, n)
    bits = rows + columns + _bits("row", half, 128 // m)
    plain = _laid_out(bits, [0, 1], shape, inputs=["col", "row"])
    bases = dict(plain.bases)
    lanes = bases["row"] if m == 128 else (*bases["row"][:4], bases["row"][6], *bases["row"][4:6])
    return LinearLayout({"row": lanes, "col": bases["col"]}, shape)


_KINDS: dict[str, tuple[Callable[[Encoding, Shape | None], LinearLayout], str]] = {
    "blocked": (_blocked, "sizePerThread threadsPerWarp warpsPerCTA order"),
    "nvidia_mma": (_nvidia_mma, "versionMajor versionMinor warpsPerCTA instrShape"),
    "amd_mfma": (
        _amd_mfma,
        "version versionMajor versionMinor warpsPerCTA instrShape isTransposed tilesPerWarp "
        "elementBitWidth",
    ),
    "dot_op": (_dot_op, "opIdx parent kWidth"),
    "slice": (_slice, "dim parent"),
    "linear": (_linear, ""),
    "shared_linear": (_linear, ""),
    "swizzled_shared": (_swizzled_shared, "vec perPhase maxPhase order"),
    "amd_rotating_shared": (_swizzled_shared, "vec perPhase maxPhase order"),
    "nvmma_shared": (_nvmma_shared, "swizzlingByteWidth transposed elementBitWidth fp4Padded rank"),
    "tensor_memory_encoding": (_tensor_memory, "blockM blockN colStride twoCTAs"),
}
"""Each encoding's builder, and the fields that it understands. With none listed, it takes any."""
