"""The GEMM with one CTA for each tile, whose warps both load and multiply."""

from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.dtypes import element_bytes
from gpusim.kernels import parts
from gpusim.kernels.parameters import Compiled, Load
from gpusim.rules.budget import register_cap
from gpusim.trace import Int, Kernel, minimum
from gpusim.trace.model import BARRIER_BYTES
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import GlobalTensor

OUTPUT_BYTES = 2


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    k: int
    dtype: str
    stages: int
    warps: int
    load: Load
    cap: int = 0
    """On registers, if there is one."""

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * self.k * element_bytes(self.dtype)

    def buffers(self, arch: Arch) -> int:
        return parts.ring_buffers(self.stages, parts.uses_wgmma(arch, self.m, self.warps))

    def smem_bytes(self, arch: Arch) -> int:
        """The epilogue reuses the ring."""
        output, by_tma = self.m * self.n * OUTPUT_BYTES, self.load == "tma"
        ring = self.buffers(arch) * (self.stage_bytes + BARRIER_BYTES * by_tma)
        return max(ring, output if by_tma else output // 2)

    @property
    def threads(self) -> int:
        return self.warps * parts.WARP

    @property
    def least_registers(self) -> int:
        """The accumulators, which cannot spill, and what the loop needs beside them."""
        return self.m * self.n // self.threads + 26

    @property
    def pointers(self) -> int:
        """The loads of each thread in a step. A descriptor needs none."""
        return 0 if self.load == "tma" else self.stage_bytes // (parts.VECTOR_BYTES * self.threads)

    def wanted_registers(self, arch: Arch, each_pointer: int = 3) -> int:
        """An estimate from Triton's output. Under a cap, a pointer can shrink to one offset."""
        fragments = 0 if parts.uses_wgmma(arch, self.m, self.warps) else self.m // 4
        return self.least_registers + max(each_pointer * self.pointers + fragments - 4, 0)

    def registers(self, arch: Arch) -> int:
        most = min(self.cap or arch.sm.max_thread_registers, register_cap(arch, self.threads))
        return max(self.least_registers, min(self.wanted_registers(arch), most))

    @property
    def serial_mma(self) -> bool:
        """Whether Triton 3.6's ptxas waits for each wgmma, as its output for these tiles shows."""
        if self.warps < 8:
            return False
        if self.load == "tma":
            return self.n >= 128 and self.k * element_bytes(self.dtype) <= 128
        return self.n >= 256


def kernel(name: str, grid: tuple[int, int], arch: Arch, tiling: Tiling, given: Compiled) -> Kernel:
    smem_bytes = max(given.smem_bytes, tiling.buffers(arch) * tiling.stage_bytes)
    return Kernel(name, grid, warps=tiling.warps, registers=given.registers, smem_bytes=smem_bytes)


def grouped_order(index: Int, down: int, across: int, group: int) -> tuple[Int, Int]:
    """The row and column of a tile, walking down columns `group` tiles high."""
    first, within = index // (group * across) * group, index % (group * across)
    height = minimum(down - first, group)
    return first + within % height, within // height


def multiply(
    k: Kernel,
    arch: Arch,
    tiling: Tiling,
    a: parts.Operand,
    b: parts.Operand,
    steps: Int,
    given: Compiled,
) -> None:
    """The main loop: accumulate `steps` products of a's and b's tiles."""
    shape = (tiling.m, tiling.n, tiling.k, tiling.dtype)
    asynchronous = parts.uses_wgmma(arch, tiling.m, tiling.warps)

    def step(tiles: list[SharedTile]) -> None:
        given.spill(k)
        if 0 < tiling.cap < tiling.wanted_registers(arch):
            k.compute(tiling.pointers * tiling.threads, integer=1, chained=True)  # rebuilt pointers
        if asynchronous:
            k.wgmma(*shape, a=tiles[0], b=tiles[1])
            k.commit("mma")
            k.wait_group("mma", 0 if tiling.serial_mma or tiling.stages == 1 else 1)
        else:
            across = min(tiling.warps, max(tiling.n // 32, 1))
            parts.load_fragments(k, tiles[0], across)
            parts.load_fragments(k, tiles[1], tiling.warps // across)
            k.mma_sync(*shape)

    parts.scalar_code(k, 70)
    if tiling.load != "tma":
        k.compute(tiling.stage_bytes // parts.VECTOR_BYTES, integer=8)  # each load's pointer
    k.compute(tiling.m * tiling.n, integer=0.5)  # zeroing, two registers at a time
    parts.pipelined(k, [a, b], steps, tiling.load, tiling.stages, tiling.buffers(arch), step)
    k.wait_group("mma")


def store(
    k: Kernel, tiling: Tiling, c: GlobalTensor, row: Int, column: Int, end: Int | None = None
) -> None:
    """The epilogue."""
    shape = (tiling.m, tiling.n)
    k.compute(tiling.m * tiling.n, convert=1)
    if tiling.load != "tma":
        parts.store_through_shared(k, c.tile((row, column), shape, (end, None)), shape, c.dtype)
        return
    staged = parts.swizzled(k, "c_tile", shape, c.dtype)
    for _ in range(tiling.stages):
        k.sync()
    k.shared_access("stmatrix.x4", staged)
    k.fence()
    k.sync()
    parts.Boxes(k, c, shape).store(staged, row, column)
    k.commit("bulk")
    k.wait_group("bulk", read=True)
