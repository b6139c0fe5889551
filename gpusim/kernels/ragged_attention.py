"""Prefill over sequences of different lengths."""

import bisect
from collections import Counter
from typing import Literal, Self

import numpy as np

from gpusim.arch import Arch
from gpusim.diagnostics import InputError
from gpusim.dtypes import element_bytes
from gpusim.integers import cdiv, next_power_of_two
from gpusim.kernels import attention, parts
from gpusim.kernels.parameters import AUTO, Counts, Edge, Load, Small, Warps, best_load
from gpusim.trace import Kernel, Trace, Useful, minimum
from gpusim.trace.shared import SharedTile


class RaggedAttention(attention.Attention):
    """Prefill. A CTA takes `block_m` queries of one head of one sequence."""

    causal: bool = True
    batching: Literal["packed", "padded", "power_of_two", "bucketed"] = "packed"
    buckets: Counts | None = None
    block_m: Edge = AUTO
    block_n: Edge = 64
    stages: Small = AUTO
    warps: Warps = AUTO
    load: Load | None = None

    def tuned(self, arch: Arch) -> Self:
        narrow = self.head_dim <= 128
        it = self._defaults(block_m=128 if narrow else 64, stages=3 if narrow else 2)
        it = it._defaults(warps=8 if it.block_m >= 128 else 4, load=best_load(arch))
        threads = it.warps * parts.WARP
        output, scores = (it.block_m * size // threads for size in (it.head_dim, it.block_n))
        pointers = 0 if it.load == "tma" else max(output + scores - 48, 0) // 2
        registers = round(22 + 1.3 * output + 1.4 * scores) + pointers
        most = min(arch.sm.max_thread_registers, arch.sm.registers // threads)
        return it._defaults(
            registers=max(min(registers, most), output + 26),
            smem_bytes=it._tile_bytes(arch) + (8 * it.stages if it.load == "tma" else 0),
        )

    def _buffers(self, arch: Arch) -> int:
        return parts.ring_buffers(self.stages, parts.uses_wgmma(arch, self.block_m, self.warps))

    def _tile_bytes(self, arch: Arch) -> int:
        rows = self.block_m + 2 * self._buffers(arch) * self.block_n
        return rows * self.head_dim * element_bytes(self.dtype)

    def family(self) -> str | None:
        measured = self.batching != "bucketed" and self.load != "plain" and self.block_m >= 64
        return "ragged_attention" if measured else None

    def useful(self) -> Useful:
        pairs = sum(n * (n + 1) // 2 if self.causal else n * n for n in self.lengths)
        rows = 2 * sum(self.lengths) * (self.q_heads + self.kv_heads)
        return Useful(
            4 * pairs * self.q_heads * self.head_dim,
            rows * self.head_dim * element_bytes(self.dtype),
        )

    def launches(self, arch: Arch) -> list[Trace]:
        batches = self._batches()
        return [
            self._launch(arch, lengths, f"_{lengths[0]}" if len(batches) > 1 else "")
            for lengths in batches
        ]

    def _batches(self) -> list[list[int]]:
        """The lengths that each launch computes, padding included."""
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

    def _launch(self, arch: Arch, lengths: list[int], suffix: str) -> Trace:
        assert self.load
        dim, tile = self.head_dim, (self.block_m, self.head_dim)
        k = Kernel(
            f"ragged_attention{suffix}",
            (cdiv(max(lengths), self.block_m), self.q_heads, len(lengths)),
            warps=self.warps,
            registers=self.registers,
            smem_bytes=max(self.smem_bytes, self._tile_bytes(arch)),
        )
        heads = {"q": self.q_heads, "k": self.kv_heads, "v": self.kv_heads, "out": self.q_heads}
        q, keys, values, out = (
            k.tensor(name + suffix, (sum(lengths), count * dim), self.dtype)
            for name, count in heads.items()
        )
        starts = k.table(f"starts{suffix}", np.cumsum([0, *lengths]))
        block, head, sequence = k.block_ids
        base, end = starts[sequence], starts[sequence + 1]
        row, length = block * self.block_m, end - base
        k.exit(when=row >= length)

        corner = (base + row, head * dim)
        query = parts.swizzled(k, "q_tile", tile, self.dtype)
        if self.load == "tma":
            arrived = k.mbarriers("q_full")
            k.sync()
            k.arrive_expect_tx(arrived, query.bytes)
            parts.Boxes(k, q, tile).load(query, *corner, arrived)
            k.wait(arrived, parity=0)
            parts.scalar_code(k, 100)
        else:
            loaded = k.load(q.tile(corner, tile, (end, None)))
            parts.scalar_code(k, 100)
            k.wait_for(loaded)
            k.shared_access("st.b128", query)
        k.fence()

        masks = 1 + self.causal
        softmax = (
            attention.WarpgroupSoftmax(k, query, masks)
            if parts.uses_wgmma(arch, self.block_m, self.warps)
            else attention.WarpSoftmax(k, query, self.block_n, masks)
        )
        column = head // self.group * dim
        operands = [
            parts.Operand(x, (self.block_n, dim), lambda i: (base + i * self.block_n, column), end)
            for x in (keys, values)
        ]
        steps = cdiv(minimum(length, row + self.block_m) if self.causal else length, self.block_n)

        def step(tiles: list[SharedTile]) -> None:
            softmax.attend(*tiles)
            self.spill(k)
            if self.causal and self.load != "tma":  # the loads' masks crowd out the predicates
                k.compute(self.block_m * self.block_n, integer=3)

        parts.pipelined(k, operands, steps, self.load, self.stages, self._buffers(arch), step)
        k.wait_group("mma")
        attention.normalise(k, *tile)
        k.compute(self.block_m * dim, convert=1)
        parts.store_through_shared(k, out.tile(corner, tile, (end, None)), tile, self.dtype)
        return k.trace()
