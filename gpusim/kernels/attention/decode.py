"""Paged decode with the accumulators in registers: a CTA for each KV head of each split."""

from collections.abc import Callable
from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.kernels.attention import softmax
from gpusim.kernels.attention.decode_step import DecodeStep
from gpusim.kernels.common import parts, pipelines
from gpusim.kernels.common.boxes import Boxes
from gpusim.kernels.common.parameters import AMD_LOADS
from gpusim.layout import Layout
from gpusim.support.integers import cdiv
from gpusim.trace import Int, Kernel, Trace, minimum
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import Tile


@dataclass(frozen=True)
class _Gathered(pipelines.Operand):
    rows: Callable[[Int], Tile] = NotImplemented

    def tile(self, step: Int, active: Int) -> Tile:
        return self.rows(step)


class Decode:
    def __init__(self, p: DecodeStep, arch: Arch) -> None:
        self.p = p
        self.arch = arch
        self.k = k = Kernel(
            "paged_attention",
            (p.kv_heads, p.splits, len(p.lengths)),
            warps=p.warps,
            registers=p.registers,
            smem_bytes=max(p.smem_bytes, p.ring_bytes),
            warp_size=arch.sm.warp_size,
        )
        self.head, self.split, self.sequence = k.block_ids
        self.queries, self.caches, self.pages = p.inputs(k, p.dtype)
        self.start = self.split * p.span
        self.end = minimum(k.table("lengths", p.lengths)[self.sequence], self.start + p.span)

    def trace(self) -> Trace:
        k = self.k
        p = self.p
        k.exit(when=self.start >= self.end)
        first_row = (self.sequence * p.kv_heads + self.head) * p.group
        loop = self._counted if p.load in AMD_LOADS else _AsTriton(self).loop
        query = parts.swizzled(k, "q_tile", (p.rows, p.head_dim), p.dtype)
        rows = self.queries.tile((first_row, 0), query.shape, (first_row + p.group, None))
        loaded = k.load(rows)
        parts.scalar_code(k, 50)
        k.wait_for(loaded)
        parts.write(k, self.arch, query)
        online = softmax.WarpSoftmax(k, self.arch, query, p.block_n, masks=1)

        def step(tiles: list[SharedTile]) -> None:
            online.attend(*tiles)
            p.spill(k)

        loop(step)
        self._store(first_row)
        return k.trace()

    def steps(self) -> Int:
        tokens: Int = self.end - self.start
        return cdiv(tokens, self.p.block_n)

    def page_ids(self, token: Int) -> Tile:
        return self.pages.ids(self.sequence, token, self.p.block_n, self.end)

    def place(self, token: Int) -> tuple[Int, Int]:
        return self.pages.place(self.sequence, self.head, token)

    def rows(self, side: int, token: Int, valid: Int) -> Tile:
        p = self.p
        return self.caches[side].gather(
            p.block_n, lambda r: self.place(token + r), p.head_dim, valid
        )

    def _counted(self, body: pipelines.Body) -> None:
        """Each step's loads also bring the page numbers of the step that starts when they end."""
        k = self.k
        p = self.p
        ahead = max(self.p.stages - 1, 1)
        assert p.load

        def operand(side: int) -> _Gathered:
            def rows(step: Int) -> Tile:
                token = self.start + step * p.block_n
                k.compute(p.block_n * p.head_dim // 8, integer=3)  # each vector's address
                return self.rows(side, token, self.end - token)

            return _Gathered(self.caches[side], (p.block_n, p.head_dim), self.place, rows=rows)

        k.wait_for(k.load(self.page_ids(self.start), lane_bytes=4))
        pipelines.pipelined(
            k,
            self.arch,
            [operand(0), operand(1)],
            self.steps(),
            p.load,
            p.stages,
            p.buffers,
            body,
            lambda step: [self.page_ids(self.start + (step + ahead) * p.block_n)],
            read_by_threads=True,
        )

    def _store(self, first_row: Int) -> None:
        k = self.k
        p = self.p
        last = first_row + p.group
        (out, lse) = p.partials(k)
        softmax.normalise(k, p.rows, p.head_dim)
        parts.scalar_code(k, 60)
        rows = out.tile((first_row, self.split, 0), (p.rows, 1, p.head_dim), (last, None, None))
        parts.store_through_shared(k, self.arch, rows, (p.rows, p.head_dim), "fp32")
        k.store(lse.tile((first_row, self.split), (p.rows, 1), (last, None)))


class _AsTriton:
    """The loop as Triton pipelines it: page numbers pass through shared memory."""

    def __init__(self, decode: Decode) -> None:
        self.d = decode
        self.k = decode.k
        self.p = decode.p
        k = self.k
        p = self.p
        shape = (decode.p.block_n, decode.p.head_dim)
        self.rings = [
            parts.swizzled(k, f"{x.name}_tiles", shape, x.dtype, p.buffers) for x in decode.caches
        ]
        ids = max(decode.pages.per_block(p.block_n), 32)
        self.ids = k.shared("page_ids", (ids,), "int32", p.buffers)
        self.staged_ids = p.stages > 2 and p.load != "plain"
        if p.load == "tma":
            self.full = [k.mbarriers(f"{name}_full", p.buffers) for name in "kv"]
            self.boxes = [Boxes(k, cache, shape) for cache in decode.caches]

    def loop(self, body: pipelines.Body) -> None:
        k = self.k
        p = self.p
        arch = self.d.arch
        by_tma = self.p.load == "tma"
        for block in range(p.buffers if self.staged_ids else 0):
            self._fetch_ids(block)
        for block in range(p.buffers):
            k.wait_group("cp_async", p.buffers - 1 + (0 if by_tma else 2 * block))
            parts.meet(k, arch)
            self._fill(block)
        for i in k.range(self.d.steps()):
            slot = i % p.buffers
            if by_tma:
                parity = i // p.buffers
                k.wait(self.full[0][slot], parity)
                k.sync()
                k.wait(self.full[1][slot], parity)
            else:
                k.wait_group("cp_async", (2 + self.staged_ids) * (p.buffers - 1))
                parts.meet(k, arch)
            body([ring[slot] for ring in self.rings])
            if by_tma:
                k.wait_group("cp_async", p.buffers - 1)
                k.sync()
            self._fill(i + p.buffers)

    def _fetch_ids(self, block: Int) -> None:
        ids = self.d.page_ids(self.d.start + block * self.p.block_n)
        self.k.cp_async(self.ids[block % self.p.buffers], ids, lane_bytes=4)
        self.k.commit("cp_async")

    def _fill(self, block: Int) -> None:
        k = self.k
        p = self.p
        d = self.d
        token = d.start + block * p.block_n
        slot = block % p.buffers
        if self.staged_ids:
            k.shared_access("ld.b32", self.ids[slot], Layout((32, k.team_warps), (0, 0)))
        else:
            k.wait_for(k.load(d.page_ids(token), lane_bytes=4))
        if p.load == "tma":
            k.fence()
            k.sync()
            with k.when(token < d.end):
                place = d.place(token)
                for ring, box, full in zip(self.rings, self.boxes, self.full, strict=True):
                    k.arrive_expect_tx(full[slot], ring.bytes)
                    if ring is not self.rings[0]:
                        k.sync()
                    box.load(ring[slot], *place, full[slot])
        else:
            assert p.load
            vectors = self.rings[0].bytes // parts.VECTOR_BYTES
            valid = d.end - token
            for side, ring in enumerate(self.rings):
                k.compute(vectors, integer=5)  # each vector's slot, mask and address
                pipelines.copy_in(k, d.arch, ring[slot], d.rows(side, token, valid), p.load)
            if p.block_n < k.team_warps * d.arch.sm.warp_size:
                k.compute(vectors, integer=8)  # each thread fetches its own rows' page numbers
            parts.meet(k, d.arch)
        if self.staged_ids:
            self._fetch_ids(block + p.buffers)
