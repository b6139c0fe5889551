"""Pieces that the tiled kernels share, in the form that Triton compiles them to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.dtypes import element_bytes
from gpusim.integers import cdiv
from gpusim.kernels.parameters import Load
from gpusim.layout import Layout
from gpusim.rules.tensor_cores import SHAPES
from gpusim.rules.tma.formats import widest_swizzle
from gpusim.trace import Int, Kernel
from gpusim.trace.shared import Mbarrier, SharedTile, matrix_lanes
from gpusim.trace.tensors import GlobalTensor, Tile

WARP = 32
VECTOR_BYTES = 16


def uses_wgmma(arch: Arch, rows: int, warps: int) -> bool:
    shape = SHAPES["wgmma"]
    return arch.has("wgmma") and rows % shape.m == 0 and warps % shape.warps == 0


def scalar_code(k: Kernel, instructions: int) -> None:
    """Address and control code that the trace does not spell out, counted in the machine code."""
    k.compute(WARP, integer=instructions, chained=True)


def swizzled(k: Kernel, name: str, shape: Sequence[int], dtype: str, stages: int = 1) -> SharedTile:
    return k.shared(
        name, shape, dtype, stages, swizzle=widest_swizzle(shape[1] * element_bytes(dtype))
    )


def load_fragments(k: Kernel, tile: SharedTile, times: int = 1) -> None:
    """ldmatrix over a tile, which `times` warps each need whole."""
    lanes = Layout.of_modes([matrix_lanes(tile), Layout(times, 0)])
    k.shared_access("ldmatrix.x4", tile, lanes)


class Boxes:
    """TMA copies between a 2-D tensor and tiles of `shape`, which lie in swizzled strips."""

    def __init__(self, k: Kernel, tensor: GlobalTensor, shape: Sequence[int]) -> None:
        size, (height, width), (rows, columns) = element_bytes(tensor.dtype), tensor.shape, shape
        span = widest_swizzle(columns * size)
        self._k, self._strip = k, span // size or columns
        strips = columns // self._strip
        # Triton has a warp for each strip; one copy with a third dimension costs the same.
        self._as_one = strips > 1 and width % self._strip == 0
        if self._as_one:
            view = Layout((width // self._strip, height, self._strip), (self._strip, width, 1))
            self._map = tensor.view(view).tensor_map((strips, rows, self._strip), span)
        else:
            self._map = tensor.tensor_map((rows, self._strip), span)
        self._copies = 1 if self._as_one else strips

    def load(self, to: SharedTile, row: Int, column: Int, barrier: Mbarrier, mask: Int = 0) -> None:
        for part, start in self._pieces(to, row, column):
            self._k.tma_load(part, self._map, start, barrier=barrier, multicast=mask)

    def store(self, source: SharedTile, row: Int, column: Int) -> None:
        for part, start in self._pieces(source, row, column):
            self._k.tma_store(self._map, start, part)

    def _pieces(
        self, tile: SharedTile, row: Int, column: Int
    ) -> list[tuple[SharedTile, tuple[Int, ...]]]:
        if self._as_one:
            return [(tile, (column // self._strip, row, 0))]
        step = self._map.map.smem_bytes
        return [(tile.at(i * step), (row, column + i * self._strip)) for i in range(self._copies)]


def copy_in(k: Kernel, to: SharedTile, tile: Tile, load: Load) -> None:
    """One `cp_async` group. Rows too ragged for cp.async go through registers."""
    if load == "cp_async" and tile.lane_bytes >= 4:
        k.cp_async(to, tile)
    else:
        k.wait_for(k.load(tile))
        k.shared_access(f"st.b{8 * tile.lane_bytes}", to)
    k.commit("cp_async")


@dataclass(frozen=True)
class Operand:
    """Tiles of a 2-D tensor, one for each step. `end` is where its ragged rows stop."""

    tensor: GlobalTensor
    shape: tuple[int, int]
    start: Callable[[Int], tuple[Int, Int]]
    end: Int | None = None


def pipelined(
    k: Kernel,
    operands: Sequence[Operand],
    steps: Int,
    load: Load,
    stages: int,
    buffers: int,
    body: Callable[[list[SharedTile]], None],
) -> None:
    """Run `body` on each step's tiles, loading `stages - 1` steps ahead."""
    ahead = max(stages - 1, 1)
    rings = [
        swizzled(k, f"{x.tensor.name}_tiles", x.shape, x.tensor.dtype, buffers) for x in operands
    ]
    if load == "tma":
        full = k.mbarriers("full", buffers)
        boxes = [Boxes(k, x.tensor, x.shape) for x in operands]
        for _ in range(buffers):
            k.sync()

    def fill(step: Int) -> None:
        slot, active = step % buffers, step < steps
        if load == "tma":
            with k.when(active):
                k.arrive_expect_tx(full[slot], sum(ring.bytes for ring in rings))
                for operand, ring, box in zip(operands, rings, boxes, strict=True):
                    k.sync()
                    box.load(ring[slot], *operand.start(step), full[slot])
            return
        for operand, ring in zip(operands, rings, strict=True):
            end = (operand.tensor.shape[0] if operand.end is None else operand.end) * active
            copy_in(
                k,
                ring[slot],
                operand.tensor.tile(operand.start(step), operand.shape, (end, None)),
                load,
            )

    for step in range(ahead):
        fill(step)
        k.sync()
    for i in k.range(steps):
        slot = i % buffers
        if load == "tma":
            k.sync()
            k.wait(full[slot], parity=i // buffers % 2)
        else:
            k.wait_group("cp_async", len(operands) * (ahead - 1))
            k.sync()
        body([ring[slot] for ring in rings])
        k.sync()
        fill(i + ahead)


def ring_buffers(stages: int, asynchronous: bool) -> int:
    """An asynchronous MMA still reads its stage while the next is filled, so it needs one more."""
    return stages if asynchronous else max(stages - 1, 1)


def store_through_shared(k: Kernel, tile: Tile, shape: tuple[int, int], dtype: str) -> None:
    """Turn accumulators into rows by way of shared memory, in two rounds, and store them."""
    scratch = swizzled(k, "scratch", (cdiv(shape[0], 2), shape[1]), dtype)
    for _ in range(2):
        k.sync()
        k.shared_access("st.b128", scratch)
        k.sync()
        k.shared_access("ld.b128", scratch)
    k.compute(shape[0] * shape[1], integer=4 * element_bytes(dtype) / VECTOR_BYTES)
    k.store(tile)
