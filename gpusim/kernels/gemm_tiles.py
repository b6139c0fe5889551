"""A GEMM's tile, where the user gives none: the one with the least estimated time."""

import itertools
from typing import NamedTuple

from gpusim.arch import Arch
from gpusim.integers import cdiv
from gpusim.kernels.formats import Formats
from gpusim.rules.tensor_cores import flops_per_cycle
from gpusim.rules.tmem import LANES


class Choice(NamedTuple):
    block_m: int
    block_n: int
    cluster_m: int = 1
    split_k: int = 1


_WGMMA = ((128, 256), (128, 128), (64, 128), (64, 64), (64, 32))
_UNPACKING = ((256, 128), (128, 128), (64, 128), (32, 128), (16, 128), (64, 64), (16, 64))
_REGISTERS = ((256, 128), (128, 128), (64, 128), (64, 64), (32, 128), (32, 64), (16, 64))
_TMEM = (
    (128, 256, 2), (128, 192, 2), (128, 128, 2), (64, 256, 2), (64, 128, 2), (128, 64, 2),
    (128, 256), (128, 192), (128, 128), (64, 128), (128, 64), (64, 64), (64, 32),
    (32, 128), (16, 128), (8, 128), (32, 64), (16, 64), (8, 64),
)  # fmt: skip
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_SHORTEST_SPLIT = 512


def for_wgmma(arch: Arch, m: int, n: int, split_k: int) -> Choice:
    """Waves, times the cycles that a tile's MMAs or its shared-memory traffic take."""

    def cost(rows: int, columns: int) -> float:
        waves = cdiv(cdiv(m, rows) * cdiv(n, columns) * split_k, arch.sm.count)
        return waves * max(rows * columns / 32, rows * columns / 64 + 2 * rows + columns)

    return Choice(*min(_WGMMA, key=lambda tile: cost(*tile)), split_k=split_k)


def ranked(
    arch: Arch, problem: tuple[int, int, int], formats: Formats, pairs: bool, split_k: int = 0
) -> list[Choice]:
    """For every other kind of MMA, the best first. `split_k` is free where it is 0."""
    tiles: tuple[tuple[int, ...], ...] = _UNPACKING if formats.unpacked else _REGISTERS
    if arch.has("tcgen05"):
        least = LANES if formats.scale_block and not formats.unpacked else 0  # a scaled MMA's rows
        tiles = tuple(x for x in _TMEM if (pairs or len(x) == 2) and x[x[0] < 64] >= least)
    splits = (
        [split_k]
        if split_k
        else [x for x in _SPLITS if x == 1 or problem[2] >= x * _SHORTEST_SPLIT]
    )
    choices = [Choice(*tile)._replace(split_k=x) for tile, x in itertools.product(tiles, splits)]
    return sorted(choices, key=lambda choice: _cycles(arch, problem, formats, choice))


def _cycles(arch: Arch, problem: tuple[int, int, int], formats: Formats, choice: Choice) -> float:
    (m, n, k), (rows, columns, cluster, splits) = problem, choice
    ctas = cdiv(m, rows * cluster) * cluster * cdiv(n, columns) * splits
    depth, (a, b) = k / splits, formats.row_bytes(cdiv(k, splits))
    loaded = rows * a + columns // cluster * b
    feed = loaded / min(arch.l1.bytes, arch.gpc.sm_read_bytes)
    if arch.has("tcgen05"):  # an MMA of fewer than 128 rows takes as long as one of 128
        tall, wide = (rows, columns) if rows >= 64 else (columns, rows)
        rows_taken = max(tall * cluster, LANES) / cluster
        busy = max(2 * rows_taken * wide * depth / flops_per_cycle(arch, *formats.multiplied), feed)
    else:
        busy = 2 * rows * columns * depth / flops_per_cycle(arch, *formats.multiplied) + feed
    stored = rows * columns * (4 if splits > 1 else 2) / arch.gpc.sm_write_bytes
    waves, hz = cdiv(ctas, arch.sm.count), arch.clock.max_mhz * arch.clock.tensor_ratio * 1e6
    overlaps = arch.has("tcgen05")
    each_sm = (
        (waves - 1) * max(busy, stored) + busy + stored if overlaps else waves * (busy + stored)
    )
    links = ctas * loaded / (arch.gpc.read_bytes * len(arch.gpc_sizes))
    memory = (m * a + n * b) * splits / arch.hbm.peak_bytes_per_second * hz
    second_pass = 2 * (arch.launch.start_ns + arch.launch.end_ns) * 1e-9 * hz
    second_pass += 8 * splits * m * n / arch.hbm.peak_bytes_per_second * hz
    floor = max(links, memory)
    return max(each_sm, floor) + min(each_sm, floor) / 8 + second_pass * (splits > 1)
