"""From a tensor's layout and a tile's to the descriptor that copies one into the other."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.layout import AnyLayout, Layout, LayoutLike, as_layout
from gpusim.layout.strided import Leaf, flatten, nest_like, places
from gpusim.layout.tiles import as_memory, as_tile, offsets
from gpusim.rules.tma import formats
from gpusim.rules.tma.boxes import Boxes, find_boxes
from gpusim.rules.tma.descriptor import error, padded_strides
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import Finding, InputError, errors
from gpusim.support.display import Pictured
from gpusim.support.dtypes import element_bits


@dataclass(frozen=True)
class TmaPlan(Pictured):
    """How TMA copies tiles of a tensor into a shared layout, or why it cannot."""

    tensor: Layout
    shared: AnyLayout
    findings: list[Finding]
    """The rules that the copy would break, and any warnings."""
    map: TensorMap | None = None
    """The descriptor, if any boxes write the layout."""
    copies: tuple[tuple[tuple[int, ...], int], ...] = ()
    """The coordinates and shared offset of each copy, for the tile at the tensor's corner."""
    repair: "TmaPlan | None" = None
    """The nearest pair of layouts that is realisable, if these are not."""

    @property
    def realisable(self) -> bool:
        """Whether TMA can make the copy."""
        return not errors(self.findings)


def plan_tma(arch: ArchLike, tensor: LayoutLike, shared: LayoutLike, dtype: str) -> TmaPlan:
    """Find the descriptor and the copies that bring tiles of a tensor into a shared layout.

    Args:
        arch: The GPU whose rules apply.
        tensor: The tensor's layout in global memory, in elements.
        shared: The tile's layout in shared memory, with a mode for each of the tensor's.
        dtype: The type of the elements.

    Returns:
        A plan. If it is not `realisable`, its findings say why, and `repair` may hold one that is.

    Raises:
        InputError: If the layouts cannot be read or do not correspond, or the type has 6 bits.
    """
    arch = as_arch(arch)
    source = as_layout(tensor, None, dtype)
    tile = as_memory(as_layout(shared, None, dtype))
    tile = tile if len(tile.extents) == len(source.extents) else as_tile(tile)
    if not isinstance(source, Layout):
        raise InputError(f"TMA reads shape:stride tensors, without a swizzle, unlike {source}")
    if len(tile.extents) != len(source.extents):
        raise InputError(
            f"the tensor has {len(source.extents)} modes and the tile {len(tile.extents)}; give "
            "the tile a mode of size 1 for each that it does not span"
        )
    if element_bits(dtype) == 6:
        raise InputError("6-bit tiles are padded in shared memory; check their TensorMap instead")
    plan = _plan(arch, source, tile, dtype)
    if plan.realisable:
        return plan
    tensors = dict.fromkeys([source, _padded(source, element_bits(dtype))])
    trials = (_plan(arch, x, y, dtype) for x in tensors for y in (tile, *_usual(x, tile, dtype)))
    return replace(plan, repair=next((trial for trial in trials if trial.realisable), None))


def _plan(arch: Arch, tensor: Layout, shared: AnyLayout, dtype: str) -> TmaPlan:
    bits = element_bits(dtype)
    findings = []
    try:
        leaves, spans = _dimensions(tensor, shared)
    except InputError as problem:
        return TmaPlan(tensor, shared, [error("tile", str(problem), "change the tile's shape")])
    if all(step != 1 for _, step in leaves):
        message = f"no dimension of {tensor} has stride 1"
        return TmaPlan(tensor, shared, [error("contiguous", message, "make one contiguous")])
    inner = max(range(len(leaves)), key=lambda dim: (leaves[dim][1] == 1, spans[dim]))
    table = offsets(shared).reshape(spans, order="F")
    try:
        boxes = find_boxes(arch, table, bits, inner)
    except InputError as problem:
        message = f"TMA cannot write {shared} from rows of this tensor: {problem}"
        findings.append(error("shared-layout", message, "use one of TMA's own layouts"))
        smallest = dict.fromkeys(range(len(leaves)), 1) | {inner: 128 // bits}
        boxes = Boxes("none", {inner: 0} | smallest, [])  # to list the tensor's faults as well
    order = sorted(
        boxes.box, key=lambda d: (d != inner, spans[d] == 1, spans[d] == 1 and leaves[d][1])
    )
    used = [dim for dim in order if spans[dim] > 1 or dim == inner]
    outer = Layout.of_leaves([leaves[dim] for dim in order if dim not in used])
    outer = outer.coalesce() if len(order) > formats.MAX_RANK else outer
    rest = [leaf for leaf in outer.leaves if leaf[0] > 1]
    sizes, steps = zip(*[leaves[dim] for dim in used], *rest, strict=True)
    if any(step * bits % 8 for step in steps[1:]):
        findings.append(error("stride", "rows start in the middle of a byte", "pad the pitch"))
    box = [boxes.box[dim] for dim in used] + [1] * len(rest)
    box[used.index(inner)] += boxes.padding
    strides = tuple(step * bits // 8 for step in steps[1:])
    tensor_map = TensorMap(dtype, sizes, strides, tuple(box), swizzle=boxes.swizzle)
    findings += tensor_map.check(arch)
    if (size := (int(table.max()) + 1) * bits // 8) > arch.max_cta_smem:
        message = f"the tile takes {size:,} B, and a CTA has {arch.max_cta_smem:,} B"
        findings.append(Finding("error", "fit.smem", message, "use a smaller tile"))
    if boxes.padding:
        message = f"rows also move the {boxes.padding} columns after the tile, through its padding"
        findings.append(Finding("warning", "tma.padding", message, "use this for loads only"))
    copies = tuple(((*(at[d] for d in used), *[0] * len(rest)), x) for at, x in boxes.copies)
    return TmaPlan(tensor, shared, findings, tensor_map if copies else None, copies)


def _dimensions(tensor: Layout, shared: AnyLayout) -> tuple[list[Leaf], list[int]]:
    """Return the tensor's innermost modes, and how far the tile spans each."""
    leaves = []
    spans = []
    for mode, left in zip(tensor.modes, shared.extents, strict=True):
        parts = mode.coalesce().leaves if mode.size > 1 else mode.leaves[:1]
        for at, (extent, step) in enumerate(parts, 1):
            if at < len(parts) and left % extent and extent % left:
                raise InputError(f"tiles of {left} straddle the nested extent {extent} in {mode}")
            leaves.append((extent, step))
            spans.append(left if at == len(parts) else math.gcd(left, extent))
            left //= spans[-1]
    return leaves, spans


def _padded(tensor: Layout, bits: int) -> Layout:
    """Return the tensor with its smallest stride made 1 and the others aligned."""
    sizes = flatten(tensor.shape)
    steps = [abs(step) for step in flatten(tensor.stride)]
    inner = min(range(len(steps)), key=lambda dim: (sizes[dim] == 1 or not steps[dim], steps[dim]))
    row = sizes.pop(inner)
    del steps[inner]
    steps = padded_strides(sizes, steps, 8 * formats.CHUNK_BYTES // bits, row, row)
    return Layout(tensor.shape, nest_like(tensor.shape, [*steps[:inner], 1, *steps[inner:]]))


def _usual(tensor: Layout, shared: AnyLayout, dtype: str) -> Iterator[AnyLayout]:
    """Yield the tile with its rows along the tensor's: swizzled, plain, then padded to 8 rows."""
    bits = element_bits(dtype)
    shape = list(shared.extents)
    firsts = [mode.coalesce().leaves[0][1] for mode in tensor.modes]
    along = firsts.index(1) if 1 in firsts else len(shape) - 1
    shape[along] += -shape[along] % (8 * formats.CHUNK_BYTES // bits)
    span = formats.widest_swizzle(shape[along] * bits // 8)
    yield formats.strips(shape, bits, span, along)
    steps = places([shape[along], *shape[:along], *shape[along + 1 :]])
    yield Layout(tuple(shape), (*steps[1 : along + 1], 1, *steps[along + 1 :]))
    if len(shape) > 1:
        shape[along - 1] += -shape[along - 1] % 8
        yield formats.strips(shape, bits, span, along)
