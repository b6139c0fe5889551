"""A pipelined GEMM in CuTe DSL, with TMA and either wgmma or tcgen05 (needs the cute extra)."""

import cutlass
from cutlass import Float16, Float32, cute
from cutlass.cute.nvgpu import OperandMajorMode, cpasync, tcgen05, warpgroup
from cutlass.utils import blackwell_helpers, hopper_helpers

import gpusim

try:
    from cutlass.memory import SmemAllocator
    from cutlass.tensor_utils import LayoutEnum
except ImportError:  # before release 4.8
    from cutlass.utils import LayoutEnum, SmemAllocator


class Gemm:
    """C = A @ B.T. A CTA's last warp fills a ring of stages, and the others multiply them."""

    def __init__(self, tile, stages, has_tcgen05):
        self.tile = tile
        self.stages = stages
        self.has_tcgen05 = has_tcgen05
        self.groups = 1 if has_tcgen05 else tile[0] // 64  # the warpgroups that multiply

    @cute.jit
    def __call__(self, a: cute.Tensor, b: cute.Tensor, c: cute.Tensor):
        m, n, k = self.tile
        operands = Float16, Float16, OperandMajorMode.K, OperandMajorMode.K, Float32
        if cutlass.const_expr(self.has_tcgen05):
            mma = blackwell_helpers.make_trivial_tiled_mma(*operands, tcgen05.CtaGroup.ONE, (m, n))
        else:
            mma = hopper_helpers.make_trivial_tiled_mma(*operands, (self.groups, 1, 1), (64, n))
        rings = LayoutEnum.ROW_MAJOR, self.tile, Float16, self.stages
        ring_a = hopper_helpers.make_smem_layout_a(*rings)
        ring_b = hopper_helpers.make_smem_layout_b(*rings)
        load = cpasync.CopyBulkTensorTileG2SOp()
        tma_a, a = cpasync.make_tiled_tma_atom(load, a, cute.select(ring_a, [0, 1]), (m, k))
        tma_b, b = cpasync.make_tiled_tma_atom(load, b, cute.select(ring_b, [0, 1]), (n, k))
        self.kernel(mma, tma_a, a, ring_a, tma_b, b, ring_b, c).launch(
            grid=(c.shape[0] // m, c.shape[1] // n, 1), block=(128 * self.groups + 32, 1, 1)
        )

    @cute.kernel
    def kernel(self, mma, tma_a, a, ring_a, tma_b, b, ring_b, c):
        m, n, k = self.tile
        row, column, _ = cute.arch.block_idx()
        warp = cute.arch.make_warp_uniform(cute.arch.warp_idx())
        smem = SmemAllocator()
        smem_a = smem.allocate_tensor(Float16, ring_a.outer, 1024, ring_a.inner)
        smem_b = smem.allocate_tensor(Float16, ring_b.outer, 1024, ring_b.inner)
        full = smem.allocate_array(cutlass.Int64, self.stages)
        empty = smem.allocate_array(cutlass.Int64, self.stages)
        done = smem.allocate_array(cutlass.Int64, 1)
        tmem_address = smem.allocate_array(cutlass.Int32, 1)
        if warp == 0:
            with cute.arch.elect_one():
                for stage in cutlass.range_constexpr(self.stages):
                    cute.arch.mbarrier_init(full + stage, 1)
                    cute.arch.mbarrier_init(empty + stage, self.groups)
                cute.arch.mbarrier_init(done, 1)
            if cutlass.const_expr(self.has_tcgen05):
                cute.arch.alloc_tmem(n, tmem_address)
                cute.arch.relinquish_tmem_alloc_permit()
        cute.arch.mbarrier_init_fence()
        cute.arch.sync_threads()

        steps = cute.ceil_div(a.shape[1], k)
        to_a, from_a = partition(tma_a, smem_a, cute.local_tile(a, (m, k), (row, None)))
        to_b, from_b = partition(tma_b, smem_b, cute.local_tile(b, (n, k), (column, None)))
        if warp == 4 * self.groups:
            for step in range(steps):
                slot, phase = self.place(step)
                cute.arch.mbarrier_wait(empty + slot, phase ^ 1)
                with cute.arch.elect_one():
                    cute.arch.mbarrier_arrive_and_expect_tx(full + slot, 2 * (m + n) * k)
                cute.copy(tma_a, from_a[None, step], to_a[None, slot], tma_bar_ptr=full + slot)
                cute.copy(tma_b, from_b[None, step], to_b[None, slot], tma_bar_ptr=full + slot)
        else:
            mine = mma.get_slice(0 if self.has_tcgen05 else cute.arch.thread_idx()[0])
            tiles_a = mma.make_fragment_A(mine.partition_A(smem_a))
            tiles_b = mma.make_fragment_B(mine.partition_B(smem_b))
            out = mine.partition_C(cute.local_tile(c, (m, n), (row, column)))
            ring = mma, tiles_a, tiles_b, full, empty, steps
            if cutlass.const_expr(self.has_tcgen05):
                self.multiply_in_tmem(*ring, out, warp, done, tmem_address)
            else:
                self.multiply_in_registers(*ring, out, warp)

    def place(self, step):
        """Return a step's slot in the ring, and the phase of its barriers."""
        lap = cutlass.Int32(cutlass.Uint32(step) // self.stages)
        return step - lap * self.stages, lap & 1

    @cute.jit
    def multiply_in_registers(self, mma, a, b, full, empty, steps, out, warp):
        sums = cute.make_rmem_tensor(out.shape, Float32)
        sums.fill(0.0)
        mma.set(warpgroup.Field.ACCUMULATE, True)
        for step in range(steps):
            slot, phase = self.place(step)
            cute.arch.mbarrier_wait(full + slot, phase)
            warpgroup.fence()
            for part in cutlass.range_constexpr(cute.size(a, [2])):
                cute.gemm(mma, sums, a[None, None, part, slot], b[None, None, part, slot], sums)
            warpgroup.commit_group()
            warpgroup.wait_group(1)  # The step before this one has now read its stage.
            if step > 0 and warp & 3 == 0:
                with cute.arch.elect_one():
                    cute.arch.mbarrier_arrive(empty + self.place(step - 1)[0])
        warpgroup.wait_group(0)
        store(sums, out)

    @cute.jit
    def multiply_in_tmem(self, mma, a, b, full, empty, steps, out, warp, done, tmem_address):
        tmem = cute.arch.retrieve_tmem_ptr(Float32, 16, tmem_address)
        sums = cute.make_tensor(tmem, mma.make_fragment_C(out.shape).layout)
        if warp == 0:
            for step in range(steps):
                slot, phase = self.place(step)
                cute.arch.mbarrier_wait(full + slot, phase)
                for part in cutlass.range_constexpr(cute.size(a, [2])):
                    mma.set(tcgen05.Field.ACCUMULATE, step + part > 0)
                    cute.gemm(mma, sums, a[None, None, part, slot], b[None, None, part, slot], sums)
                with cute.arch.elect_one():
                    tcgen05.commit(empty + slot)
            with cute.arch.elect_one():
                tcgen05.commit(done)
        cute.arch.mbarrier_wait(done, 0)

        strip = ((self.tile[0], 32),)
        strips, out = cute.zipped_divide(sums, strip), cute.zipped_divide(out, strip)
        load = cute.make_copy_atom(tcgen05.Ld32x32bOp(tcgen05.Repetition.x32), Float32)
        load = tcgen05.make_tmem_copy(load, strips[None, 0])
        mine = load.get_slice(cute.arch.thread_idx()[0])
        strips, out = mine.partition_S(strips), mine.partition_D(out)
        held = cute.make_rmem_tensor(out[None, None, 0].shape, Float32)
        for number in cutlass.range_constexpr(cute.size(strips, [2])):
            cute.copy(load, strips[None, None, number], held)
            store(held, out[None, None, number])
        cute.arch.fence_view_async_tmem_load()
        cute.arch.barrier(barrier_id=1, number_of_threads=128)
        if warp == 0:
            cute.arch.dealloc_tmem(tmem, self.tile[1])


def partition(tma, ring, tiles):
    """Return a ring's stages and a tensor's tiles, as a TMA copy takes them."""
    grouped = cute.group_modes(ring, 0, 2), cute.group_modes(tiles, 0, 2)
    return cpasync.tma_partition(tma, 0, cute.make_layout(1), *grouped)


def store(sums, out):
    halves = cute.make_rmem_tensor(sums.shape, Float16)
    halves.store(sums.load().to(Float16))
    cute.autovec_copy(halves, out)


@gpusim.kernel
def launch(arch, m=4096, n=4096, k=4096, tile_m=128, tile_n=256, tile_k=64, stages=4):
    if not arch.has("wgmma") and not arch.has("tcgen05"):
        raise gpusim.InputError(f"this GEMM needs wgmma or tcgen05, and {arch.name} has neither")
    if tile_m not in ((128,) if arch.has("tcgen05") else (64, 128, 192, 256)):
        raise gpusim.InputError("tile_m must be 128, or with wgmma also 64, 192 or 256")
    if tile_n not in (32, 64, 128, 256) or tile_k not in (16, 32, 64, 128):
        raise gpusim.InputError("tile_n is 32, 64, 128 or 256, and tile_k is 16, 32, 64 or 128")
    if m % tile_m or n % tile_n or k % 8 or stages < 2:
        raise gpusim.InputError("m and n must be whole tiles, k a multiple of 8, stages at least 2")
    gemm = Gemm((tile_m, tile_n, tile_k), stages, arch.has("tcgen05"))
    return gpusim.from_cute(gemm, ((m, k), "fp16"), ((n, k), "fp16"), ((m, n), "fp16"))
