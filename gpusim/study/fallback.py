"""What it costs to load a tensor's tiles without TMA."""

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
    tma: Result
    """With the descriptor repaired, if it needed that."""
    loads: Result
    """Ordinary loads of the tensor as it is."""
    lane_bytes: int

    @property
    def slowdown(self) -> float:
        return self.loads.time_us / self.tma.time_us

    def __str__(self) -> str:
        way = "cp.async" if self.lane_bytes >= 4 else "loads through registers"
        return (
            f"{self.loads.time_us:,.1f} us by {way} of {self.lane_bytes} B a lane, against "
            f"{self.tma.time_us:,.1f} us by TMA: {self.slowdown:.2f}x (estimated and unvalidated, "
            "for a kernel that only streams the tensor once)"
        )


def fallback_cost(tensor_map: object, arch: ArchLike = DEFAULT_ARCH) -> Fallback:
    """Simulate streaming every box of the tensor through shared memory, both ways."""
    arch = as_arch(arch)
    require(arch, "tma")
    if not isinstance(tensor_map, TensorMap) or (legal := tensor_map.repaired(arch)) is None:
        raise InputError("the comparison needs a tiled descriptor that can be repaired")
    by_tma, _ = _stream(legal, legal.box, "tma", arch)
    by_loads, lane_bytes = _stream(tensor_map, legal.box, "cp_async", arch)
    return Fallback(simulate(by_tma, arch), simulate(by_loads, arch), lane_bytes)


def _stream(it: TensorMap, box: tuple[int, ...], load: Load, arch: Arch) -> tuple[Kernel, int]:
    size = it.element_bytes
    outer = Layout.of_leaves([*zip(it.dims[1:], it.strides, strict=True)])
    (rows, pitch), *others = outer.coalesce().leaves
    plain = BITS[it.dtype] >= 8 and it.interleave == "none" and set(it.element_strides) == {1}
    if others or not plain or pitch % size or math.prod(box[1:]) > 256:
        raise InputError(
            "the comparison needs evenly spaced rows of whole bytes, at most 256 to a box"
        )
    shape = (math.prod(box[1:]), box[0])
    pitch = pitch // size or 16 * cdiv(it.dims[0], 16)
    across = cdiv(it.dims[0], shape[1])
    tiles = across * cdiv(rows, shape[0])
    ctas = min(tiles, 4 * arch.sm.count)
    k = Kernel(f"stream_{load}", ctas, registers=64)
    layout = Layout((rows, it.dims[0]), (pitch, 1))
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
