"""The three kernels that stand in for a library's attention."""

import heapq

import numpy as np

from gpusim.arch import Arch
from gpusim.kernels.common import parts, pipelines
from gpusim.kernels.common.boxes import Boxes
from gpusim.kernels.common.parameters import best_load
from gpusim.kernels.gemm.persistent import CONSUMERS, REGISTERS, ROWS, SETMAXNREG, WARPS
from gpusim.kernels.library.attention_problem import Block, Heads
from gpusim.kernels.library.base import chain
from gpusim.rules.tensor_cores import SHAPES, WARPGROUP
from gpusim.support.integers import cdiv, round_up
from gpusim.trace import Int, Kernel, Trace, Value, minimum
from gpusim.trace.shared import SharedTile
from gpusim.trace.tensors import GlobalTensor

_STAGES = 2
_RANDOM_BITS = 10
"""The integer instructions that dropout spends on each score."""
_STAGING_INSTRUCTIONS = 15
"""Those that a staged kernel spends on each score and product, to move and to convert it."""
_DECODE_SETUP = 400
"""The instructions before a decode kernel's first load."""


def _names(heads: Heads) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Name the tensors that a CTA holds, that it streams, and that it stores at the end."""
    if heads.backward:
        return ("k", "v"), ("q", "out"), ("dk", "dv")
    return ("q",), ("k", "v"), ("out",)


def _extras(k: Kernel, heads: Heads, mask: GlobalTensor | None, shape: tuple[int, int]) -> None:
    """Emit what a mask and dropout add to a tile of scores. The mask's tile comes from L2."""
    if mask:
        k.wait_for(k.load(mask.tile((0, 0), shape), cached=False))
        k.compute(shape[0] * shape[1], integer=2, fma=1)
    if heads.causal:
        k.compute(shape[0] * shape[1], select=0.5)
    if heads.dropout:
        k.compute(shape[0] * shape[1], integer=_RANDOM_BITS, select=1)


def specialised(name: str, heads: Heads, arch: Arch) -> Trace:
    """Build Hopper's persistent kernel, in which a producer feeds two consumers by TMA."""
    is_wide = heads.dim > 128
    streamed = ROWS // (2 if is_wide else 1) * (1 if heads.backward else 2)
    queues = _dealt(list(heads.blocks(CONSUMERS * ROWS, streamed)), arch.sm.count)
    k = Kernel(name, len(queues), warps=WARPS, registers=REGISTERS)
    _Specialised(k, heads, streamed, queues).write(arch)
    return k.trace()


def _dealt(blocks: list[Block], ctas: int) -> list[list[Block]]:
    """Give each block in turn to the CTA that is free first, as a dynamic schedule does."""
    queues: list[list[Block]] = [[] for _ in range(min(ctas, len(blocks)))]
    free = [(0, cta) for cta in range(len(queues))]
    for block in blocks:
        steps, cta = free[0]
        queues[cta].append(block)
        heapq.heapreplace(free, (steps + block.steps + 1, cta))
    return queues


class _Specialised:
    """Emits the producer and the consumers into `k`."""

    def __init__(self, k: Kernel, heads: Heads, streamed: int, queues: list[list[Block]]) -> None:
        self._k = k
        self._heads = heads
        self._streamed = streamed
        self._blocks = k.table("blocks", [block for queue in queues for block in queue])
        self._firsts = k.table("firsts", np.cumsum([0, *map(len, queues)]))
        held, passing, self._stored = _names(heads)
        self._held = {x: self._buffer(x, ROWS, CONSUMERS) for x in held}
        self._rings = {x: self._buffer(x, streamed, _STAGES) for x in passing}
        self._held_full = k.mbarriers("held_full")
        self._held_empty = k.mbarriers("held_empty", count=CONSUMERS)
        self._full = k.mbarriers("full", _STAGES)
        self._empty = k.mbarriers("empty", _STAGES, count=CONSUMERS)

    def _buffer(self, name: str, rows: int, stages: int) -> SharedTile:
        shape = (rows, self._heads.dim)
        return parts.swizzled(self._k, f"{name}_tiles", shape, self._heads.dtype, stages)

    def write(self, arch: Arch) -> None:
        k = self._k
        parts.scalar_code(k, arch, tensors=5, divisions=2)
        k.fence("mbarrier_init")
        k.sync()
        with k.role("producer", warps=WARPGROUP, registers=SETMAXNREG[0]):
            self._produce()
        with k.role("consumer", CONSUMERS * WARPGROUP, WARPGROUP, SETMAXNREG[1]):
            self._consume()

    def _block(self, index: Value) -> list[Value]:
        return [self._blocks.peek(index, field) for field in range(len(Block._fields))]

    def _produce(self) -> None:
        k = self._k
        buffers = self._held | self._rings
        boxes = {x: Boxes(k, self._heads.tensor(k, x), buffers[x].shape) for x in buffers}
        first = self._firsts.peek(k.block_id)
        position = k.var(0)
        for index in k.range(first, self._firsts.peek(k.block_id + 1)):
            row, column, streamed_row, streamed_column, steps = self._block(index)
            k.wait(self._held_empty, parity=index - first + 1)
            size = CONSUMERS * sum(x.bytes for x in self._held.values())
            k.arrive_expect_tx(self._held_full, size)
            for name, tile in self._held.items():
                for part in range(CONSUMERS):
                    boxes[name].load(tile[part], row + part * ROWS, column, self._held_full)
            for step in k.range(steps):
                slot = position % _STAGES
                k.wait(self._empty[slot], parity=position // _STAGES + 1)
                k.arrive_expect_tx(self._full[slot], sum(x.bytes for x in self._rings.values()))
                at = (streamed_row + step * self._streamed, streamed_column)
                for name, ring in self._rings.items():
                    boxes[name].load(ring[slot], *at, self._full[slot])
                position.set(position + 1)

    def _consume(self) -> None:
        k = self._k
        heads = self._heads
        mask = heads.tensor(k, "mask") if heads.masked else None
        first = self._firsts.peek(k.block_id)
        position = k.var(0)
        for index in k.range(first, self._firsts.peek(k.block_id + 1)):
            row, column, streamed_row, streamed_column, steps = self._block(index)
            k.wait(self._held_full, parity=index - first)
            for step in k.range(steps):
                slot = position % _STAGES
                k.wait(self._full[slot], parity=position // _STAGES)
                if heads.backward:
                    self._backward(
                        slot, mask, streamed_row + step * self._streamed, streamed_column
                    )
                else:
                    self._forward(slot, mask)
                k.arrive(self._empty[slot])
                position.set(position + 1)
            k.arrive(self._held_empty)
            for name in self._stored:
                k.compute(ROWS * heads.dim, multiply=1, convert=1)
                corner = (row + k.team_id * ROWS, column)
                k.store(heads.tensor(k, name).tile(corner, (ROWS, heads.dim)))
        k.wait_group("bulk")

    def _scores(self, held: str, streamed: str, slot: Int) -> None:
        k = self._k
        sizes = (ROWS, self._streamed, self._heads.dim)
        own = self._held[held][k.team_id]
        k.wgmma(*sizes, self._heads.dtype, a=own, b=self._rings[streamed][slot])

    def _weigh(self, streamed: str, slot: Int) -> None:
        sizes = (ROWS, self._heads.dim, self._streamed)
        self._k.wgmma(*sizes, self._heads.dtype, b=self._rings[streamed][slot])

    def _finish(self) -> None:
        self._k.commit("mma")
        self._k.wait_group("mma")

    def _forward(self, slot: Int, mask: GlobalTensor | None) -> None:
        k = self._k
        scores = ROWS * self._streamed
        self._scores("q", "k", slot)
        self._finish()
        _extras(k, self._heads, mask, (ROWS, self._streamed))
        k.compute(scores, max=0.5)
        k.shuffle(values=2, steps=2)
        rescale = self._heads.dim / self._streamed
        k.compute(scores, fma=1, exp=1, add=1, convert=0.5, multiply=rescale)
        self._weigh("v", slot)
        self._finish()

    def _backward(self, slot: Int, mask: GlobalTensor | None, row: Int, column: Int) -> None:
        """Emit five products. The consumers each add half of the step's dq to global memory."""
        k = self._k
        heads = self._heads
        self._scores("k", "q", slot)
        self._scores("v", "out", slot)
        self._finish()
        _extras(k, heads, mask, (ROWS, self._streamed))
        k.shuffle(values=16, steps=2)  # The sums of the rows come from shared memory.
        k.compute(ROWS * self._streamed, fma=1, exp=1, add=1, multiply=2, convert=1)
        self._weigh("out", slot)
        self._weigh("q", slot)
        self._finish()
        weights = parts.swizzled(k, "weights", (ROWS, self._streamed), heads.dtype, CONSUMERS)
        k.shared_access("stmatrix.x4", weights[k.team_id])
        k.fence()
        k.wait_group("bulk", read=True)  # The barrier tells all warps that `dq_tiles` is free.
        k.sync(1, CONSUMERS * WARPGROUP)
        keys = self._held["k"][k.team_id]
        k.wgmma(ROWS, self._streamed, heads.dim, heads.dtype, a=keys, b=self._rings["q"][slot])
        self._finish()
        half = (self._streamed // CONSUMERS, heads.dim)
        sums = parts.swizzled(k, "dq_tiles", half, "fp32", CONSUMERS)[k.team_id]
        k.shared_access("st.b128", sums)
        k.fence()
        k.sync(2, WARPGROUP)
        Boxes(k, heads.tensor(k, "dq"), half).store(sums, row + k.team_id * half[0], column, True)
        k.commit("bulk")


def in_registers(name: str, heads: Heads, is_staged: bool, arch: Arch) -> Trace:
    """Build a kernel with a CTA for each block, whose warps both load and multiply.

    If it `is_staged`, as xFormers' is, the scores pass through shared memory between the products.
    """
    rows = ROWS if is_staged or heads.dim > 128 else 2 * ROWS
    tokens = ROWS
    if heads.element_bytes * heads.dim > 512 or arch.has("lds"):
        tokens //= 2
    blocks = list(heads.blocks(rows, tokens))
    threads = 256 if heads.backward and rows > ROWS else 128
    warps = max(threads // arch.sm.warp_size, 4)
    k = Kernel(name, len(blocks), warps=warps, registers=min(rows + heads.dim + 40, 232))
    table = k.table("blocks", blocks)
    row, column, first, across, steps = (table.peek(k.block_id, x) for x in range(5))
    held, streamed, stored = _names(heads)
    mask = heads.tensor(k, "mask") if heads.masked else None
    sums = heads.tensor(k, "dq") if heads.backward else None
    done = k.var(0)
    # Three products of tf32 make one of fp32.
    dtype, repeats = ("tf32", 3) if heads.dtype == "fp32" else (heads.dtype, 1)

    def multiply(tiles: list[SharedTile]) -> None:
        for one in tiles:
            if is_staged:
                k.compute(rows * tokens, integer=_STAGING_INSTRUCTIONS * repeats)
                parts.meet(k, arch)
            parts.load_fragments(k, arch, one, warps)
            parts.multiply_registers(k, arch, (rows, tokens, heads.dim * repeats), dtype)

    def step(tiles: list[SharedTile]) -> None:
        multiply(tiles if sums else tiles[:1])
        _extras(k, heads, mask, (rows, tokens))
        k.shuffle(values=2, steps=2)
        k.compute(rows * tokens, max=1, fma=1, exp=1, add=1, convert=1, multiply=heads.dim / tokens)
        multiply([*tiles, tiles[0]] if sums else tiles[1:])
        if sums:
            k.atomic(sums.tile((first + done * tokens, across), (tokens, heads.dim)))
            done.set(done + 1)

    parts.scalar_code(k, arch, tensors=5)
    k.wait_for(*(k.load(heads.tensor(k, x).tile((row, column), (rows, heads.dim))) for x in held))
    _stream(k, arch, heads, streamed, (first, across), tokens, steps, step)
    for one in stored:
        k.compute(rows * heads.dim, multiply=1, convert=1)
        k.store(heads.tensor(k, one).tile((row, column), (rows, heads.dim)))
    return k.trace()


def decode(name: str, heads: Heads, splits: int, arch: Arch) -> Trace:
    """Build a kernel in which a CTA takes all the queries that share a head of keys."""
    rows = min(round_up(heads.group * heads.queries, SHAPES["mma_sync"].m), ROWS)
    tokens = (
        max(min(arch.max_cta_smem // 12 // (heads.dim * heads.element_bytes), 64) // 16, 1) * 16
    )
    span = round_up(cdiv(heads.keys, splits), tokens)
    k = Kernel(name, (splits * heads.kv_heads, heads.batch), warps=4, registers=96)
    split = k.block_id % splits
    head = k.block_id // splits
    sequence = k.block_ids[1]
    corner = (sequence * heads.queries, head * heads.group * heads.dim)
    shape = (heads.queries, heads.group * heads.dim)
    dtype = "tf32" if heads.dtype == "fp32" else heads.dtype

    def step(tiles: list[SharedTile]) -> None:
        for one in tiles:
            parts.load_fragments(k, arch, one)
            parts.multiply_registers(k, arch, (rows, tokens, heads.dim), dtype)
            k.shuffle(values=2, steps=2)
        k.compute(rows * tokens, max=1, fma=1, exp=1, add=1, convert=1)

    chain(k, _DECODE_SETUP)
    k.wait_for(k.load(heads.tensor(k, "q").tile(corner, shape)))
    first = (sequence * heads.keys + split * span, head * heads.dim)
    steps = cdiv(minimum(heads.keys - split * span, span), tokens)
    _stream(k, arch, heads, ("k", "v"), first, tokens, steps, step)
    k.sync()
    k.shuffle(values=2, steps=4)
    if splits == 1:
        k.store(heads.tensor(k, "out").tile(corner, shape))
    else:
        whole = (splits, heads.batch * heads.queries, heads.q_heads * heads.dim)
        k.store(k.tensor("partials", whole, "fp32").tile((split, *corner), (1, *shape)))
    return k.trace()


def _stream(
    k: Kernel,
    arch: Arch,
    heads: Heads,
    names: tuple[str, ...],
    first: tuple[Int, Int],
    tokens: int,
    steps: Int,
    step: pipelines.Body,
) -> None:
    """Emit the loop that brings two tensors through shared memory, `tokens` rows at a time."""
    operands = [
        pipelines.Operand(
            heads.tensor(k, name), (tokens, heads.dim), lambda i: (first[0] + i * tokens, first[1])
        )
        for name in names
    ]
    load = best_load(arch, tma_possible=False)
    buffers = pipelines.ring_buffers(3, False, load)
    pipelines.pipelined(k, arch, operands, steps, load, 3, buffers, step, read_by_threads=True)
