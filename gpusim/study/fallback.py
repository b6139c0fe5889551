"""Estimates what it costs to load a tensor's tiles without TMA."""

import math
from dataclasses import dataclass

from gpusim.arch import Arch, ArchLike, as_arch
from gpusim.engine import simulate
from gpusim.kernels.common import pipelines
from gpusim.kernels.common.parameters import Load
from gpusim.layout import Layout
from gpusim.results import Result
from gpusim.rules.features import require
from gpusim.rules.tma.formats import BITS
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError
from gpusim.support.integers import cdiv
from gpusim.trace import Int, Kernel

STAGES = 3


@dataclass(frozen=True)
class Fallback:
    """Two runs that stream the same tensor, one by TMA and one by ordinary loads."""

    tma: Result
    """The run by TMA, with the descriptor repaired if it was illegal."""
    loads: Result
    """The run by ordinary loads, of the tensor as it is."""
    lane_bytes: int
    """The widest load that the tensor's alignment allows each lane."""

    @property
    def slowdown(self) -> float:
        """How many times as long the ordinary loads take."""
        return self.loads.time_us / self.tma.time_us

    def __str__(self) -> str:
        way = "cp.async" if self.lane_bytes >= 4 else "loads through registers"
        return (
            f"{self.loads.time_us:,.1f} us by {way} of {self.lane_bytes} B a lane, against "
            f"{self.tma.time_us:,.1f} us by TMA: {self.slowdown:.2f}x (estimated and unvalidated, "
            "for a kernel that only streams the tensor once)"
        )


def fallback_cost(tensor_map: object, arch: ArchLike = DEFAULT_ARCH) -> Fallback:
    """Simulate streaming every box of a tensor through shared memory, with and without TMA.

    Args:
        tensor_map: A `TensorMap`. It may be illegal, as long as it can be repaired.
        arch: A GPU that has TMA.

    Returns:
        Both results, as `tma` and `loads`, and the `slowdown` between them.

    Raises:
        InputError: The descriptor cannot be repaired, or its rows are not evenly spaced.
    """
    arch = as_arch(arch)
    require(arch, "tma")
    if not isinstance(tensor_map, TensorMap) or (legal := tensor_map.repaired(arch)) is None:
        raise InputError("the comparison needs a tiled descriptor that can be repaired")
    by_tma, _ = _stream(legal, legal.box, "tma", arch)
    by_loads, lane_bytes = _stream(tensor_map, legal.box, "cp_async", arch)
    return Fallback(simulate(by_tma, arch), simulate(by_loads, arch), lane_bytes)


def _stream(
    tensor_map: TensorMap, box: tuple[int, ...], load: Load, arch: Arch
) -> tuple[Kernel, int]:
    """Return a kernel that loads every box once, and the bytes that each lane loads at a time."""
    size = tensor_map.element_bytes
    outer = Layout.of_leaves([*zip(tensor_map.dims[1:], tensor_map.strides, strict=True)])
    (rows, pitch), *others = outer.coalesce().leaves
    plain = (
        BITS[tensor_map.dtype] >= 8
        and tensor_map.interleave == "none"
        and set(tensor_map.element_strides) == {1}
    )
    if others or not plain or pitch % size or math.prod(box[1:]) > 256:
        raise InputError(
            "the comparison needs evenly spaced rows of whole bytes, at most 256 to a box"
        )
    shape = (math.prod(box[1:]), box[0])
    pitch = pitch // size or 16 * cdiv(tensor_map.dims[0], 16)
    across = cdiv(tensor_map.dims[0], shape[1])
    tiles = across * cdiv(rows, shape[0])
    ctas = min(tiles, 4 * arch.sm.count)
    k = Kernel(f"stream_{load}", ctas, registers=64)
    layout = Layout((rows, tensor_map.dims[0]), (pitch, 1))
    tensor = k.tensor("x", layout, f"uint{8 * size}")

    def corner(step: Int) -> tuple[Int, Int]:
        tile = k.block_id + step * ctas
        return tile // across * shape[0], tile % across * shape[1]

    stages = max(min(STAGES, arch.max_cta_smem // (math.prod(shape) * size + 8)), 1)
    steps = cdiv(tiles - k.block_id, ctas)
    operand = pipelines.Operand(tensor, shape, corner)
    pipelines.pipelined(
        k, arch, [operand], steps, load, stages, stages, lambda _: None, read_by_threads=False
    )
    return k, tensor.tile((0, 0), shape).lane_bytes
