"""The ragged_attention workload: prefill over sequences of different lengths."""

import bisect
from collections import Counter
from collections.abc import Callable
from typing import Literal, Self

import numpy as np

from gpusim.arch import Arch
from gpusim.kernels.attention import prefill_tmem, softmax, tmem_pipeline
from gpusim.kernels.attention.heads import Attention
from gpusim.kernels.common import parts, pipelines
from gpusim.kernels.common.boxes import Boxes
from gpusim.kernels.common.parameters import (
    AMD_LOADS,
    AUTO,
    Choices,
    Counts,
    DenseLoad,
    Edge,
    Small,
    Warps,
    best_load,
    loads,
)
from gpusim.kernels.common.pipelines import Operand
from gpusim.rules.budget import register_cap
from gpusim.rules.tensor_cores import SHAPES
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv, next_power_of_two
from gpusim.trace import Int, Kernel, Trace, Useful, minimum
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import GlobalTensor


class RaggedAttention(Attention):
    """Prefill. A CTA takes `block_m` queries of one head of one sequence."""

    causal: bool = True
    batching: Literal["packed", "padded", "power_of_two", "bucketed"] = "packed"
    buckets: Counts | None = None
    block_m: Edge = AUTO
    block_n: Edge = AUTO
    stages: Small = AUTO
    warps: Warps = AUTO
    load: DenseLoad | None = None
    fastest_axis: Literal["block", "head"] | None = None
    xcd_remap: bool | None = None

    @classmethod
    def choices(cls, arch: Arch) -> Choices:
        return {
            "block_m": (32, 64, 128, 256),
            "block_n": (32, 64, 128),
            "warps": (4, 8),
            "stages": (2, 3, 4),
            "load": loads(arch),
            "fastest_axis": ("block", "head"),
        }

    def tuned(self, arch: Arch) -> Self:
        narrow = self.head_dim <= 128
        it = self._defaults(load=best_load(arch))
        it = it._with(xcd_remap=parts.remaps(arch, self.xcd_remap))
        if arch.has("tcgen05"):
            it = it._defaults(block_m=128, block_n=128 if narrow else 64)
            shape = it._shape(arch)
            it = it._defaults(stages=shape.most_stages(4))
            smem_bytes = shape.smem_bytes(it.stages)
            it = it._with(warps=None, fastest_axis=None)  # its roles are fixed
            return it._defaults(registers=shape.registers, smem_bytes=smem_bytes)
        roomy = narrow or arch.has("wgmma")
        it = it._defaults(block_m=128 if narrow else 64, block_n=64 if roomy else 32)
        it = it._defaults(stages=3 if narrow and it.load not in AMD_LOADS else 2)
        it = it._defaults(warps=256 // arch.sm.warp_size if it.block_m >= 128 else 4)
        threads = it.warps * arch.sm.warp_size
        # Registers are estimated from the compiler's output.
        output = it.block_m * it.head_dim // threads
        scores = it.block_m * it.block_n // threads
        pointers = 0 if it.load == "tma" else max(output + scores - 48, 0) // 2
        registers = round(22 + 1.3 * output + 1.4 * scores) + pointers
        most = register_cap(arch, threads)
        return it._defaults(
            registers=max(min(registers, most), output + 26),
            smem_bytes=it._tile_bytes(arch) + (8 * it.stages if it.load == "tma" else 0),
        )

    def _shape(self, arch: Arch) -> tmem_pipeline.Shape:
        assert self.load
        tile = (self.block_m, self.block_n, self.head_dim)
        return tmem_pipeline.Shape(arch, *tile, self.dtype, self.load, transposed=False)

    def _warps_own_rows(self, arch: Arch) -> bool:
        """Return whether each warp keeps whole rows of queries in its registers."""
        return not arch.has("wgmma") and self.block_m % (SHAPES["mma_sync"].m * self.warps) == 0

    def _buffers(self, arch: Arch) -> int:
        assert self.load
        asynchronous = parts.uses_wgmma(arch, self.block_m, self.warps)
        return pipelines.ring_buffers(self.stages, asynchronous, self.load)

    def _tile_bytes(self, arch: Arch) -> int:
        """Return the shared memory that the queries, the keys and the values take."""
        rows = 2 * self._buffers(arch) * self.block_n
        if not self._warps_own_rows(arch):
            rows += self.block_m  # the queries
        return rows * self.head_dim * element_bytes(self.dtype)

    def family(self, arch: Arch) -> str | None:
        usual = self.load == best_load(arch) or (self.load == "cp_async" and arch.has("wgmma"))
        measured = self.batching != "bucketed" and usual and self.block_m >= 64
        measured &= self.fastest_axis != "head" and self.xcd_remap is not False
        return "ragged_attention" if measured else None

    def useful(self, arch: Arch) -> Useful:
        pairs = sum(n * (n + 1) // 2 if self.causal else n * n for n in self.lengths)
        rows = 2 * sum(self.lengths) * (self.q_heads + self.kv_heads)
        return Useful(
            4 * pairs * self.q_heads * self.head_dim,
            rows * self.head_dim * element_bytes(self.dtype),
        )

    def launches(self, arch: Arch) -> list[Trace]:
        batches = self._batches()
        launch = self._in_tmem if arch.has("tcgen05") else self._in_registers
        return [
            launch(arch, lengths, f"_{lengths[0]}" if len(batches) > 1 else "")
            for lengths in batches
        ]

    def _batches(self) -> list[list[int]]:
        """Return, for each launch, the lengths that it computes, padding included."""
        longest = max(self.lengths)
        if self.buckets is not None and self.batching != "bucketed":
            raise InputError("ragged_attention: buckets need batching=bucketed")
        if self.batching == "packed":
            return [list(self.lengths)]
        if self.batching != "bucketed":
            padded = longest if self.batching == "padded" else next_power_of_two(longest)
            return [[padded] * len(self.lengths)]
        sizes = sorted(
            self.buckets or {max(next_power_of_two(n), self.block_m) for n in self.lengths}
        )
        if sizes[-1] < longest:
            raise InputError(f"ragged_attention: no bucket holds the length {longest:,}")
        counts = Counter(sizes[bisect.bisect_left(sizes, n)] for n in self.lengths if n)
        return [[size] * count for size, count in sorted(counts.items())]

    def _tensors(self, k: Kernel, lengths: list[int], suffix: str) -> list[GlobalTensor]:
        heads = {"q": self.q_heads, "k": self.kv_heads, "v": self.kv_heads, "out": self.q_heads}
        return [
            k.tensor(name + suffix, (sum(lengths), count * self.head_dim), self.dtype)
            for name, count in heads.items()
        ]

    def _in_tmem(self, arch: Arch, lengths: list[int], suffix: str) -> Trace:
        """Build one batch's launch for tcgen05."""
        shape = self._shape(arch)
        blocks = prefill_tmem.query_blocks(shape, lengths, self.causal, self.kv_heads)
        k = shape.kernel(f"ragged_attention{suffix}", len(blocks) * self.group, self.stages, self)
        q, *others = self._tensors(k, lengths, suffix)
        table = k.table(f"blocks{suffix}", blocks)
        prefill_tmem.Prefill(shape, k, self.stages, table, self.group, others).write(q, shape.rows)
        return k.trace()

    def _in_registers(self, arch: Arch, lengths: list[int], suffix: str) -> Trace:
        """Build one batch's launch with the accumulators in registers."""
        assert self.load
        dim = self.head_dim
        tile = (self.block_m, self.head_dim)
        # A remap keeps a head on one XCD, whichever axis the grid has first.
        heads_first = self.fastest_axis == "head" and not self.xcd_remap
        blocks = cdiv(max(lengths), self.block_m)
        plane = (self.q_heads, blocks) if heads_first else (blocks, self.q_heads)
        k = Kernel(
            f"ragged_attention{suffix}",
            (*plane, len(lengths)),
            warps=self.warps,
            registers=self.registers,
            smem_bytes=max(self.smem_bytes, self._tile_bytes(arch)),
            warp_size=arch.sm.warp_size,
        )
        q, keys, values, out = self._tensors(k, lengths, suffix)
        starts = k.table(f"starts{suffix}", np.cumsum([0, *lengths]))
        x, y, sequence = parts.block_ids(k, arch, self.xcd_remap)
        block, head = (y, x) if heads_first else (x, y)
        base = starts[sequence]
        end = starts[sequence + 1]
        row = block * self.block_m
        length = end - base
        k.exit(when=row >= length)

        corner = (base + row, head * dim)
        attend = self._softmax(k, arch, q, corner, end)
        column = head // self.group * dim
        operands = [
            Operand(cache, (self.block_n, dim), lambda i: (base + i * self.block_n, column), end)
            for cache in (keys, values)
        ]
        steps = cdiv(minimum(length, row + self.block_m) if self.causal else length, self.block_n)

        buffers = self._buffers(arch)
        asynchronous = parts.uses_wgmma(arch, self.block_m, self.warps)

        def step(tiles: list[SharedTile]) -> None:
            attend(*tiles)
            if asynchronous and buffers == 1:  # the only stage is refilled next
                k.wait_group("mma")
            self.spill(k)
            if self.causal and self.load in ("cp_async", "plain"):  # masks crowd out predicates
                k.compute(self.block_m * self.block_n, integer=3)

        pipelines.pipelined(
            k,
            arch,
            operands,
            steps,
            self.load,
            self.stages,
            buffers,
            step,
            read_by_threads=not asynchronous,
        )
        k.wait_group("mma")
        softmax.normalise(k, *tile)
        k.compute(self.block_m * dim, convert=1)
        parts.store_through_shared(k, arch, out.tile(corner, tile, (end, None)), tile, self.dtype)
        return k.trace()

    def _softmax(
        self, k: Kernel, arch: Arch, q: GlobalTensor, corner: tuple[Int, Int], end: Int
    ) -> Callable[[SharedTile, SharedTile], None]:
        """Load the queries, and return the function that attends to a block of tokens."""
        tile = (self.block_m, self.head_dim)
        masks = 2 if self.causal else 1
        if self._warps_own_rows(arch):
            k.wait_for(k.load(q.tile(corner, tile, (end, None))))
            return softmax.RowSoftmax(k, arch, self.block_m, masks).attend
        query = parts.swizzled(k, "q_tile", tile, self.dtype)
        if self.load == "tma":
            arrived = k.mbarriers("q_full")
            k.sync()
            k.arrive_expect_tx(arrived, query.bytes)
            Boxes(k, q, tile).load(query, *corner, arrived)
            k.wait(arrived, parity=0)
            parts.scalar_code(k, arch, tensors=5)
        else:
            loaded = k.load(q.tile(corner, tile, (end, None)))
            parts.scalar_code(k, arch, tensors=5)
            k.wait_for(loaded)
            parts.write(k, arch, query)
        k.fence()
        if parts.uses_wgmma(arch, self.block_m, self.warps):
            return softmax.WarpgroupSoftmax(k, query, masks).attend
        return softmax.WarpSoftmax(k, arch, query, self.block_n, masks).attend
