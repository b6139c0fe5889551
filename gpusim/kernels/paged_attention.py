"""One decode step over a paged KV cache."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from gpusim.arch import Arch
from gpusim.diagnostics import InputError
from gpusim.dtypes import element_bytes
from gpusim.integers import cdiv, next_power_of_two, round_up
from gpusim.kernels import attention, paging, parts
from gpusim.kernels.parameters import Amount, Count, Edge, Load, Small, Warps, best_load
from gpusim.layout import Layout
from gpusim.trace import Int, Kernel, Trace, Useful, minimum
from gpusim.trace.tensors import Tile

_CTAS_PER_SM = 4
_SHORTEST_SPLIT = 256


class PagedAttention(attention.Attention):
    """Decode. A CTA takes one KV head of one split of one sequence, and writes fp32 partials."""

    kv_dtype: Literal["bf16", "fp16", "fp8"] | None = None
    page_size: Count = 16
    kv_layout: Literal["NHD", "HND"] = "NHD"
    placement: Literal["shuffled", "sequential"] = "shuffled"
    page_table: Annotated[NDArray[np.int64], PlainValidator(paging.as_page_table)] | None = None
    split_len: Amount | None = None
    merge: bool | None = None
    block_n: Edge = 64
    stages: Small = 3
    warps: Warps = 4
    load: Load | None = None

    @property
    def rows(self) -> int:
        return round_up(self.group, 16)

    @property
    def span(self) -> int:
        """The tokens of one split."""
        return self.split_len or round_up(max(self.lengths), self.block_n)

    @property
    def splits(self) -> int:
        return cdiv(max(self.lengths), self.span)

    @property
    def buffers(self) -> int:
        """The page numbers take up half of Triton's stages."""
        return max((self.stages - 1) // 2, 1)

    @property
    def ring_bytes(self) -> int:
        return self.buffers * 2 * self.block_n * self.head_dim * element_bytes(self.kv_dtype or "")

    def tuned(self, arch: Arch) -> Self:
        it = self
        if self.split_len is None:
            even = sum(self.lengths) * self.kv_heads // (_CTAS_PER_SM * arch.sm.count)
            span = round_up(max(next_power_of_two(even) // 2, _SHORTEST_SPLIT), self.block_n)
            split_len = span if span < max(self.lengths) else 0
            it = self.model_copy(update={"split_len": split_len, "merge": self.merge is not False})
        whole_blocks = it.page_size % it.block_n == 0 and it.span % it.block_n == 0
        it = it._defaults(kv_dtype=it.dtype, load=best_load(arch, whole_blocks))
        it = it.model_copy(update={"merge": bool(it.merge) and it.splits > 1})
        if it.load == "tma" and not whole_blocks:
            raise InputError(
                f"paged_attention: a TMA box cannot span pages, so page_size={it.page_size} and "
                f"split_len must be multiples of block_n={it.block_n}; use load=cp_async"
            )
        threads = it.warps * parts.WARP
        fragments = 2 * it.block_n * it.head_dim // (3 * threads)
        registers = 34 + it.rows * it.head_dim // threads + fragments
        return it._defaults(
            registers=min(registers, arch.sm.max_thread_registers, arch.sm.registers // threads),
            smem_bytes=it.ring_bytes + 2 * it.rows * (it.head_dim + it.block_n) + 4 * it.block_n,
        )

    def family(self) -> str | None:
        measured = self.kv_dtype != "fp8" and not self.merge and self.load != "plain"
        return "paged_attention" if measured else None

    def useful(self) -> Useful:
        tokens, active = sum(self.lengths), int(np.count_nonzero(self.lengths))
        cache = 2 * tokens * self.kv_heads * self.head_dim * element_bytes(self.kv_dtype or "")
        query_and_output = 2 * active * self.q_heads * self.head_dim * element_bytes(self.dtype)
        return Useful(4 * tokens * self.q_heads * self.head_dim, cache + query_and_output)

    def launches(self, arch: Arch) -> list[Trace]:
        if self.page_table is None:
            table = paging.made_up_table(self.lengths, self.page_size, self.placement == "shuffled")
        else:
            table = paging.checked_table(self.page_table, self.lengths, self.page_size)
        return [_Decode(self, table).trace(), *([self._merge()] if self.merge else [])]

    def _merge(self) -> Trace:
        """The second pass: weigh each split's output by its share of the softmax."""
        k = Kernel("merge_splits", (self.q_heads, len(self.lengths)))
        heads, dim, at_once = len(self.lengths) * self.q_heads, self.head_dim, 16
        lengths = k.table("lengths", self.lengths)
        partials = k.tensor("out", (heads, self.splits, dim), "fp32")
        lse = k.tensor("lse", (heads, self.splits), "fp32")
        merged = k.tensor("merged", (heads, dim), self.dtype)
        head = k.block_ids[1] * self.q_heads + k.block_id
        used = cdiv(lengths[k.block_ids[1]], self.span)
        k.exit(when=used == 0)
        for first in k.range(0, used, at_once):
            weights = k.load(lse.tile((head, first), (1, at_once), (None, used)))
            parts_ = k.load(partials.tile((head, first, 0), (1, at_once, dim), (None, used, None)))
            k.wait_for(weights)
            k.shuffle(steps=4)
            k.compute(at_once, add=2, exp=1)
            k.wait_for(parts_)
            k.compute(at_once * dim, fma=1)
        k.sync()
        k.compute(dim, add=3, divide=1, convert=1)
        k.store(merged.tile((head, 0), (1, dim)))
        return k.trace()


class _Decode:
    def __init__(self, p: PagedAttention, table: NDArray[np.int64]) -> None:
        assert p.kv_dtype
        self.p, dim = p, p.head_dim
        self.k = k = Kernel(
            "paged_attention", (p.kv_heads, p.splits, len(p.lengths)), warps=p.warps,
            registers=p.registers, smem_bytes=max(p.smem_bytes, p.ring_bytes),
        )  # fmt: skip
        self.head, self.split, self.sequence = k.block_ids
        self.queries = k.tensor("q", (len(p.lengths) * p.q_heads, dim), p.dtype)
        # Both layouts as matrices with a token to a row, which is also how TMA sees them.
        tokens = (int(table.max()) + 1) * p.page_size
        shape = (tokens * p.kv_heads, dim) if p.kv_layout == "HND" else (tokens, p.kv_heads * dim)
        self.caches = [k.tensor(name, shape, p.kv_dtype) for name in "kv"]
        self.rings = [
            parts.swizzled(k, f"{name}_tiles", (p.block_n, dim), p.kv_dtype, p.buffers)
            for name in "kv"
        ]
        self.table = k.table("page_table", table)
        self.ids_per_block = cdiv(p.block_n, p.page_size) + (p.page_size % p.block_n != 0)
        self.ids = k.shared("page_ids", (max(self.ids_per_block, 32),), "int32", p.buffers)
        self.staged_ids = p.stages > 2 and p.load != "plain"
        if p.load == "tma":
            self.full = [k.mbarriers(f"{name}_full", p.buffers) for name in "kv"]
            self.boxes = [parts.Boxes(k, cache, (p.block_n, dim)) for cache in self.caches]
        self.start = self.split * p.span
        self.end = minimum(k.table("lengths", p.lengths)[self.sequence], self.start + p.span)

    def trace(self) -> Trace:
        k, p, by_tma = self.k, self.p, self.p.load == "tma"
        k.exit(when=self.start >= self.end)
        first_row = (self.sequence * p.kv_heads + self.head) * p.group
        query = parts.swizzled(k, "q_tile", (p.rows, p.head_dim), p.dtype)
        rows = self.queries.tile((first_row, 0), query.shape, (first_row + p.group, None))
        loaded = k.load(rows)
        parts.scalar_code(k, 50)
        k.wait_for(loaded)
        k.shared_access("st.b128", query)
        softmax = attention.WarpSoftmax(k, query, p.block_n, masks=1)

        for block in range(p.buffers if self.staged_ids else 0):
            self._fetch_ids(block)
        for block in range(p.buffers):
            k.wait_group("cp_async", p.buffers - 1 + (0 if by_tma else 2 * block))
            k.sync()
            self._fill(block)
        for i in k.range(cdiv(self.end - self.start, p.block_n)):
            slot = i % p.buffers
            if by_tma:
                parity = i // p.buffers
                k.wait(self.full[0][slot], parity)
                k.sync()
                k.wait(self.full[1][slot], parity)
            else:
                k.wait_group("cp_async", (2 + self.staged_ids) * (p.buffers - 1))
                k.sync()
            softmax.attend(*(ring[slot] for ring in self.rings))
            p.spill(k)
            if by_tma:
                k.wait_group("cp_async", p.buffers - 1)
                k.sync()
            self._fill(i + p.buffers)
        self._store(first_row)
        return k.trace()

    def _page_ids(self, token: Int) -> Tile:
        p = self.p
        needed = cdiv(self.end, p.page_size) * (token < self.end)
        start = (self.sequence, token // p.page_size)
        return self.table.tile(start, (1, self.ids_per_block), (None, needed))

    def _fetch_ids(self, block: Int) -> None:
        ids = self._page_ids(self.start + block * self.p.block_n)
        self.k.cp_async(self.ids[block % self.p.buffers], ids, lane_bytes=4)
        self.k.commit("cp_async")

    def _place(self, token: Int) -> tuple[Int, Int]:
        """Where a token's row lies in the caches: the page-table indirection."""
        p = self.p
        page, within = self.table.peek(self.sequence, token // p.page_size), token % p.page_size
        if p.kv_layout == "HND":
            return (page * p.kv_heads + self.head) * p.page_size + within, 0
        return page * p.page_size + within, self.head * p.head_dim

    def _fill(self, block: Int) -> None:
        k, p = self.k, self.p
        token, slot = self.start + block * p.block_n, block % p.buffers
        if self.staged_ids:
            k.shared_access("ld.b32", self.ids[slot], Layout((32, k.team_warps), (0, 0)))
        else:
            k.wait_for(k.load(self._page_ids(token), lane_bytes=4))
        if p.load == "tma":
            k.fence()
            with k.when(token < self.end):
                place = self._place(token)
                for ring, box, full in zip(self.rings, self.boxes, self.full, strict=True):
                    k.arrive_expect_tx(full[slot], ring.bytes)
                    k.sync()
                    box.load(ring[slot], *place, full[slot])
        else:
            assert p.load
            vectors, valid = self.rings[0].bytes // parts.VECTOR_BYTES, self.end - token
            for ring, cache in zip(self.rings, self.caches, strict=True):
                k.compute(vectors, integer=5)  # each vector's slot, mask and address
                rows = cache.gather(p.block_n, lambda r: self._place(token + r), p.head_dim, valid)
                parts.copy_in(k, ring[slot], rows, p.load)
            if p.block_n < k.team_warps * parts.WARP:
                k.compute(vectors, integer=8)  # each thread fetches its own rows' page numbers
            k.sync()
        if self.staged_ids:
            self._fetch_ids(block + p.buffers)

    def _store(self, first_row: Int) -> None:
        k, p = self.k, self.p
        heads, last = self.queries.shape[0], first_row + p.group
        out = k.tensor("out", (heads, p.splits, p.head_dim), "fp32")
        lse = k.tensor("lse", (heads, p.splits), "fp32")
        attention.normalise(k, p.rows, p.head_dim)
        parts.scalar_code(k, 60)
        rows = out.tile((first_row, self.split, 0), (p.rows, 1, p.head_dim), (last, None, None))
        parts.store_through_shared(k, rows, (p.rows, p.head_dim), "fp32")
        k.store(lse.tile((first_row, self.split), (p.rows, 1), (last, None)))
