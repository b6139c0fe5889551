"""Small pieces of kernel code, each emitted in the instructions of the GPU at hand."""

import math
from collections.abc import Sequence

from gpusim.arch import Arch
from gpusim.layout import Layout
from gpusim.rules.banks import plain_instruction
from gpusim.rules.tensor_cores import SHAPES
from gpusim.rules.tma.formats import widest_swizzle
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv
from gpusim.trace import Int, Kernel, remap_xcd
from gpusim.trace.shared import SharedTile, matrix_lanes
from gpusim.trace.tensors import Tile

VECTOR_BYTES = 16
ORDER_DIVISIONS = 2
"""A tile's place in the grouped order takes a division by the group's size, and by its height."""


def uses_wgmma(arch: Arch, rows: int, warps: int) -> bool:
    """Return whether so many warps can multiply a tile of so many rows with wgmma."""
    shape = SHAPES["wgmma"]
    return arch.has("wgmma") and rows % shape.m == 0 and warps % shape.warps == 0


def remaps(arch: Arch, wanted: bool | None) -> bool | None:
    """Decide `xcd_remap`, which is on unless it is turned off.

    It is None on a GPU where a CTA's index does not decide which L2 the CTA uses.
    """
    if arch.gpc.dispatch != "fixed":
        return None
    return wanted is not False


def block_ids(k: Kernel, arch: Arch, remap: bool | None) -> tuple[Int, ...]:
    """Return the CTA's place in the grid; with `remap`, one that keeps neighbours on an XCD."""
    if not remap:
        return k.block_ids
    x, y, z = k.block_ids
    across, down, _ = k.grid
    index = remap_xcd((z * down + y) * across + x, math.prod(k.grid), len(arch.gpc_sizes))
    return index % across, index // across % down, index // (across * down)


def scalar_code(
    k: Kernel, arch: Arch, tensors: int = 0, divisions: int = 0, signals: int = 0
) -> None:
    """Emit the address and control code that a trace omits.

    It finds a tile in each of `tensors`, divides so many times by a size that is only known at run
    time, and finds the stage of a ring for each of `signals` waits, arrivals and copies.
    """
    issue = arch.issue
    instructions = tensors * issue.tensor_instructions + divisions * issue.division_instructions
    k.compute(1, integer=instructions + signals * issue.signal_instructions, chained=True)


def swizzled(k: Kernel, name: str, shape: Sequence[int], dtype: str, stages: int = 1) -> SharedTile:
    """Declare a shared buffer with the widest swizzle that its rows allow."""
    span = widest_swizzle(shape[1] * element_bytes(dtype))
    return k.shared(name, shape, dtype, stages, swizzle=span)


def write(k: Kernel, arch: Arch, tile: SharedTile, lane_bytes: int = VECTOR_BYTES) -> None:
    """Store a whole tile from registers to shared memory."""
    k.shared_access(str(plain_instruction(arch, lane_bytes, stores=True)), tile)


def read(
    k: Kernel,
    arch: Arch,
    tile: SharedTile,
    lane_bytes: int = VECTOR_BYTES,
    lanes: Layout | None = None,
) -> None:
    """Load a whole tile from shared memory to registers."""
    k.shared_access(str(plain_instruction(arch, lane_bytes, stores=False)), tile, lanes)


def meet(k: Kernel, arch: Arch) -> None:
    """Emit `__syncthreads`. AMD's barrier does not wait for the LDS by itself."""
    if arch.has("waitcnt"):
        k.waitcnt(lgkm=0)
    k.sync()


def load_fragments(k: Kernel, arch: Arch, tile: SharedTile, times: int = 1) -> None:
    """Load an MMA's operand into registers, from a tile that `times` warps each need whole."""
    lanes = matrix_lanes(tile)
    if arch.has("lds"):
        rows = tile.shape[0]
        side = SHAPES["mfma"].m
        down = Layout(max(rows // side, 1), side)
        lanes = Layout.of_modes([Layout(min(rows, side), 1), lanes.modes[1], down])
    lanes = Layout.of_modes([lanes, Layout(times, 0)])
    k.shared_access("ds_read_b128" if arch.has("lds") else "ldmatrix.x4", tile, lanes)


def multiply_registers(
    k: Kernel, arch: Arch, shape: tuple[int, int, int], dtype: str, b_dtype: str | None = None
) -> None:
    """Multiply operands that are in registers: with MFMA on AMD, and otherwise mma.sync."""
    multiply = k.mfma if arch.has("mfma") else k.mma_sync
    multiply(*shape, dtype, b_dtype=b_dtype)


def store_through_shared(
    k: Kernel, arch: Arch, tile: Tile, shape: tuple[int, int], dtype: str
) -> None:
    """Turn accumulators into rows by way of shared memory, in two rounds, and store them."""
    scratch = swizzled(k, "scratch", (cdiv(shape[0], 2), shape[1]), dtype)
    # An MFMA leaves a lane with pieces of columns, so its values go one at a time.
    lane_bytes = element_bytes(dtype) if arch.has("mfma") else VECTOR_BYTES
    for _ in range(2):
        meet(k, arch)
        write(k, arch, scratch, lane_bytes)
        meet(k, arch)
        read(k, arch, scratch)
    k.compute(shape[0] * shape[1], integer=4 * element_bytes(dtype) / VECTOR_BYTES)
    k.store(tile)


def tensor_hz(arch: Arch) -> float:
    """Return the SM clock while the tensor cores are busy."""
    return arch.clock.max_mhz * arch.clock.tensor_ratio * 1e6


def trip_ns(arch: Arch) -> float:
    """Estimate the time of a round trip to HBM."""
    return arch.l2.latency_ns + arch.l2.fabric_latency_ns + arch.hbm.latency_ns


def short_launch_ns(arch: Arch) -> float:
    """Estimate the least time of a second pass: its launch and a few trips to memory."""
    return arch.launch.start_ns + arch.launch.end_ns + 4 * trip_ns(arch)
