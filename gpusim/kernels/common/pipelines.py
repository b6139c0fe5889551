"""Software pipelines in which the same warps load and compute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.kernels.common import parts
from gpusim.kernels.common.boxes import Boxes
from gpusim.kernels.common.parameters import AMD_LOADS, Load
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv
from gpusim.trace import Int, Kernel
from gpusim.trace.ops import MAX_PENDING_GROUPS
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import GlobalTensor, Tile

Body = Callable[[list[SharedTile]], None]
Beside = Callable[[Int], list[Tile]]
"""What else a step needs from memory, in registers: scales, or page numbers."""


@dataclass(frozen=True)
class Operand:
    """Tiles of a 2-D tensor, one for each step. `end` is where its ragged rows stop."""

    tensor: GlobalTensor
    shape: tuple[int, int]
    start: Callable[[Int], tuple[Int, Int]]
    end: Int | None = None

    def tile(self, step: Int, active: Int) -> Tile:
        end = (self.tensor.shape[0] if self.end is None else self.end) * active
        return self.tensor.tile(self.start(step), self.shape, (end, None))


def ring_buffers(stages: int, asynchronous: bool, load: Load) -> int:
    """An asynchronous MMA still reads its stage while the next is filled, so it needs one more.

    Buffer loads wait in registers. Direct loads start before the step's MMAs.
    """
    if load == "buffer":
        return 1
    return stages if asynchronous or load == "direct" else max(stages - 1, 1)


def copy_in(k: Kernel, arch: Arch, to: SharedTile, tile: Tile, load: Load) -> None:
    """One `cp_async` group. Rows too ragged for cp.async go through registers."""
    if load == "cp_async" and tile.lane_bytes >= 4:
        k.cp_async(to, tile)
    else:
        k.wait_for(k.load(tile))
        parts.write(k, arch, to, tile.lane_bytes)
        if arch.has("wgmma"):
            k.fence()
    k.commit("cp_async")


def pipelined(
    k: Kernel,
    arch: Arch,
    operands: Sequence[Operand],
    steps: Int,
    load: Load,
    stages: int,
    buffers: int,
    body: Body,
    beside: Beside = lambda _: [],
    *,
    read_by_threads: bool,
) -> None:
    """Run `body` on each step's tiles, loading `stages - 1` steps ahead."""

    def fenced(tiles: list[SharedTile]) -> None:
        body(tiles)
        if load == "tma" and read_by_threads:
            k.fence()

    rings = [
        parts.swizzled(k, f"{x.tensor.name}_tiles", x.shape, x.tensor.dtype, buffers)
        for x in operands
    ]
    pipeline = _counted if load in AMD_LOADS else _as_triton
    pipeline(k, arch, operands, rings, steps, load, max(stages - 1, 1), buffers, fenced, beside)


def _as_triton(
    k: Kernel,
    arch: Arch,
    operands: Sequence[Operand],
    rings: list[SharedTile],
    steps: Int,
    load: Load,
    ahead: int,
    buffers: int,
    body: Body,
    beside: Beside,
) -> None:
    if load == "tma":
        full = k.mbarriers("full", buffers)
        boxes = [Boxes(k, x.tensor, x.shape) for x in operands]
        for _ in range(buffers):
            k.sync()

    def fill(step: Int) -> None:
        slot = step % buffers
        active = step < steps
        if load == "tma":
            with k.when(active):
                k.arrive_expect_tx(full[slot], sum(ring.bytes for ring in rings))
                for operand, ring, box in zip(operands, rings, boxes, strict=True):
                    k.sync()
                    box.load(ring[slot], *operand.start(step), full[slot])
            return
        for operand, ring in zip(operands, rings, strict=True):
            copy_in(k, arch, ring[slot], operand.tile(step, active), load)

    for step in range(ahead):
        fill(step)
        k.sync()
    for i in k.range(steps):
        slot = i % buffers
        for tile in beside(i):
            k.load(tile)  # compilers issue these a step before their use
        if load == "tma":
            k.sync()
            k.wait(full[slot], parity=i // buffers % 2)
        else:
            k.wait_group("cp_async", len(operands) * (ahead - 1))
            parts.meet(k, arch)
        body([ring[slot] for ring in rings])
        parts.meet(k, arch)
        fill(i + ahead)


def _counted(
    k: Kernel,
    arch: Arch,
    operands: Sequence[Operand],
    rings: list[SharedTile],
    steps: Int,
    load: Load,
    ahead: int,
    buffers: int,
    body: Body,
    beside: Beside,
) -> None:
    """AMD's: loads end in order, so s_waitcnt leaves just the later steps' pending."""
    direct = load == "direct"
    threads = k.team_warps * arch.sm.warp_size
    widths = [0] * len(operands)

    def instructions(tile: Tile, dtype: str, lane_bytes: int) -> int:
        size = tile.region.rows * tile.region.columns * element_bytes(dtype)
        return cdiv(cdiv(size, lane_bytes), threads)

    def fill(step: Int) -> int:
        """Returns at least how many instructions each wave issues."""
        issued = 0
        for at, (operand, ring) in enumerate(zip(operands, rings, strict=True)):
            tile = operand.tile(step, step < steps)
            widths[at] = tile.lane_bytes
            if direct:
                wide = tile.lane_bytes >= arch.smem.direct_bytes
                widths[at] = arch.smem.direct_bytes if wide else min(tile.lane_bytes, 4)
                k.lds_load(ring[step % buffers], tile, widths[at])
            else:  # only a later step could hit in L1, on the rest of a line
                k.load(tile, cached=operand.shape[1] * element_bytes(ring.dtype) % LINE_BYTES != 0)
            issued += instructions(tile, ring.dtype, widths[at])
        for tile in beside(step):
            k.load(tile)
            issued += 1
        return issued

    issued = [fill(step) for step in range(ahead)]
    for i in k.range(steps):
        tiles = [ring[i % buffers] for ring in rings]
        k.waitcnt(vm=min(sum(issued[1:]), MAX_PENDING_GROUPS))
        if direct:
            parts.meet(k, arch)
            if buffers > 1:
                fill(i + ahead)
        else:
            for tile, width in zip(tiles, widths, strict=True):
                parts.write(k, arch, tile, width)
            fill(i + ahead)
            parts.meet(k, arch)
        body(tiles)
        if buffers == 1:
            parts.meet(k, arch)
            if direct:
                fill(i + 1)
    k.waitcnt(vm=0)
