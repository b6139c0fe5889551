"""c[m, n] = a[m, k] @ b[n, k].T"""

import math
from typing import Literal, Self

from gpusim.arch import Arch
from gpusim.diagnostics import DoesNotFitError, Finding, InputError
from gpusim.dtypes import element_bytes
from gpusim.integers import cdiv, next_power_of_two
from gpusim.kernels import gemm_persistent, gemm_tiled, parts
from gpusim.kernels.gemm_persistent import Persistent
from gpusim.kernels.gemm_tiled import OUTPUT_BYTES, Tiling
from gpusim.kernels.parameters import AUTO, Compiled, Count, Edge, Load, Small, Warps, best_load
from gpusim.kernels.pressure import WORD_BYTES, spilled_words
from gpusim.rules.budget import register_cap
from gpusim.rules.occupancy import largest_cluster
from gpusim.rules.tma.formats import CHUNK_BYTES
from gpusim.trace import Int, Kernel, Trace, Useful, minimum
from gpusim.trace.tensors import GlobalTensor

_TILES = ((128, 256), (128, 128), (64, 128), (64, 64), (64, 32))
_ROW_BYTES = 128
_MOST_STAGES = {"tiled": 4, "persistent": 8}
_TILED_HINTS = ("block_m", "block_n", "block_k", "stages", "warps", "group_m", "load", "registers",
                "max_registers", "min_ctas", "spill_bytes")  # fmt: skip


class Gemm(Compiled):
    """A dense product, tiled as in Triton's tutorial or persistent as in cuBLAS."""

    m: Count
    n: Count
    k: Count
    dtype: Literal["bf16", "fp16", "fp8"] = "bf16"
    schedule: Literal["tiled", "persistent"] | None = None
    block_m: Edge = AUTO
    block_n: Edge = AUTO
    block_k: Edge = AUTO
    stages: Small = AUTO
    warps: Warps = AUTO
    group_m: Small = AUTO
    load: Load | None = None
    cluster_m: Small = AUTO
    cluster_n: Small = AUTO
    split_k: Small = 1
    max_registers: Small | None = None
    min_ctas: Small | None = None

    @property
    def tiling(self) -> Tiling:
        assert self.load
        block = (self.block_m, self.block_n, self.block_k)
        return Tiling(
            *block, self.dtype, self.stages, self.warps, self.load, self.max_registers or 0
        )

    def tuned(self, arch: Arch) -> Self:
        size = element_bytes(self.dtype)
        aligned = (self.k * size | self.n * OUTPUT_BYTES) % CHUNK_BYTES == 0
        if not aligned and (self.load == "tma" or self.schedule == "persistent"):
            message = (
                f"gemm: TMA needs rows that are multiples of {CHUNK_BYTES} B, and k={self.k}, "
                f"n={self.n} give {self.k * size} B and {self.n * OUTPUT_BYTES} B"
            )
            fix = "pad them, or use schedule=tiled with load=cp_async"
            raise DoesNotFitError([Finding("error", "tma.stride", message, fix)])
        load = best_load(arch, aligned)
        untouched = self.split_k == 1 and not any(getattr(self, name) for name in _TILED_HINTS)
        best = untouched and load == "tma" and arch.has("wgmma")
        clustered = self.cluster_m > 1 or self.cluster_n > 1
        schedule = self.schedule or ("persistent" if best or clustered else "tiled")
        rows, columns = min(_TILES, key=lambda tile: self._cost(arch, *tile))
        it = self._defaults(
            schedule=schedule, load=load, block_m=rows, block_n=columns, block_k=_ROW_BYTES // size
        )
        it = it._defaults(warps=8 if it.block_m * it.block_n > 128 * 128 else 4)
        staging = gemm_persistent.STAGING_BYTES + 2048 if schedule == "persistent" else 0
        room = (arch.max_cta_smem - staging) // (it.tiling.stage_bytes + 16)
        it = it._defaults(stages=max(min(room, _MOST_STAGES[schedule]), 2))
        if schedule == "tiled":
            it = it._capped(arch) if it.max_registers or it.min_ctas else it
            tiling = it.tiling
            return it._defaults(
                group_m=8, cluster_m=1, cluster_n=1, registers=tiling.registers(arch),
                smem_bytes=tiling.smem_bytes(arch),
            )  # fmt: skip
        paired = largest_cluster(arch) > 1 and not it.cluster_n and cdiv(it.m, it.block_m) % 2 == 0
        square_wave = math.sqrt(arch.sm.count * it.block_n / it.block_m)
        return it._defaults(
            cluster_m=2 if paired and it.block_n % 16 == 0 else 1,
            cluster_n=1,
            group_m=next_power_of_two(round(square_wave * 0.7)),
            registers=gemm_persistent.REGISTERS,
            smem_bytes=it.stages * (it.tiling.stage_bytes + 16)
            + 16
            + gemm_persistent.STAGING_BYTES,
        )

    def _capped(self, arch: Arch) -> Self:
        tiling = self.tiling
        cap = register_cap(arch, tiling.threads, self.min_ctas or 1)
        if (cap := min(cap, self.max_registers or cap)) < tiling.least_registers:
            message = (
                f"gemm: this tile needs {tiling.least_registers} registers, and is capped at {cap}"
            )
            raise DoesNotFitError(
                [Finding("error", "fit.registers", message, "use a smaller tile")]
            )
        spilled = WORD_BYTES * spilled_words(tiling.wanted_registers(arch, each_pointer=1), cap)
        given = spilled if self.spill_bytes is None else self.spill_bytes
        return self.model_copy(update={"max_registers": cap, "spill_bytes": given})

    def _cost(self, arch: Arch, rows: int, columns: int) -> float:
        """Waves, times the cycles that a tile's MMAs or its shared-memory traffic take."""
        waves = cdiv(cdiv(self.m, rows) * cdiv(self.n, columns) * self.split_k, arch.sm.count)
        return waves * max(rows * columns / 32, rows * columns / 64 + 2 * rows + columns)

    def family(self) -> str | None:
        if self.schedule == "persistent":
            return None if self.dtype == "fp8" else "cublas"
        return "gemm" if self.split_k == 1 and self.load != "plain" and self.block_m >= 64 else None

    def useful(self) -> Useful:
        operands = (self.m + self.n) * self.k * element_bytes(self.dtype)
        return Useful(2 * self.m * self.n * self.k, operands + self.m * self.n * OUTPUT_BYTES)

    def launches(self, arch: Arch) -> list[Trace]:
        if self.schedule == "persistent":
            if self.split_k > 1 or self.stages < 2:
                raise InputError("gemm: schedule=persistent needs split_k=1, stages>=2")
            if self.max_registers or self.min_ctas or self.spill_bytes:
                raise InputError("gemm: register caps and spills need schedule=tiled")
            return [self._persistent(arch)]
        if self.cluster_m * self.cluster_n > 1:
            raise InputError("gemm: clusters need schedule=persistent")
        if self.split_k > (steps := cdiv(self.k, self.block_k)):
            raise InputError(f"gemm: split_k={self.split_k} is above the {steps} steps along k")
        return [self._tiled(arch), *([self._reduction()] if self.split_k > 1 else [])]

    def _operands(self, k: Kernel) -> tuple[GlobalTensor, GlobalTensor]:
        return k.tensor("a", (self.m, self.k), self.dtype), k.tensor(
            "b", (self.n, self.k), self.dtype
        )

    def _output(self, k: Kernel) -> GlobalTensor:
        return k.tensor("c", (self.m, self.n), "fp16" if self.dtype == "fp16" else "bf16")

    def _partials(self, k: Kernel) -> GlobalTensor:
        return k.tensor("partials", (self.split_k, self.m, self.n), "fp32")

    def _persistent(self, arch: Arch) -> Trace:
        problem = (self.m, self.n, self.k)
        shape = Persistent(self.tiling, problem, self.cluster_m, self.cluster_n, self.group_m)
        shape.require_valid()
        smem_bytes = max(self.smem_bytes, self.stages * self.tiling.stage_bytes)
        k = Kernel(
            "gemm", shape.grid(arch), warps=gemm_persistent.WARPS, cluster=shape.cluster,
            registers=self.registers, smem_bytes=smem_bytes,
        )  # fmt: skip
        shape.build(k, *self._operands(k), self._output(k))
        return k.trace()

    def _tiled(self, arch: Arch) -> Trace:
        tiling, down, across = self.tiling, cdiv(self.m, self.block_m), cdiv(self.n, self.block_n)
        k = gemm_tiled.kernel("gemm", (down * across, self.split_k), arch, tiling, self)
        a, b = self._operands(k)
        row, column = gemm_tiled.grouped_order(k.block_id, down, across, self.group_m)
        row, column = row * tiling.m, column * tiling.n
        split: Int = k.block_ids[1] if self.split_k > 1 else 0
        each = cdiv(cdiv(self.k, tiling.k), self.split_k)
        first, depth = split * each, tiling.k
        gemm_tiled.multiply(
            k, arch, tiling,
            parts.Operand(a, (tiling.m, depth), lambda step: (row, (first + step) * depth)),
            parts.Operand(b, (tiling.n, depth), lambda step: (column, (first + step) * depth)),
            minimum(each, cdiv(self.k, tiling.k) - first), self,
        )  # fmt: skip
        if self.split_k == 1:
            gemm_tiled.store(k, tiling, self._output(k), row, column)
        else:
            tile = self._partials(k).tile((split, row, column), (1, tiling.m, tiling.n))
            parts.store_through_shared(k, tile, (tiling.m, tiling.n), "fp32")
        return k.trace()

    def _reduction(self) -> Trace:
        """Split-K's second pass: add the fp32 partial products."""
        size, block = self.m * self.n, 1024
        k = Kernel("gemm_reduce", cdiv(size, block))
        partials = k.tensor("partials", (self.split_k, size), "fp32")
        c = k.tensor("c", (size,), "fp16" if self.dtype == "fp16" else "bf16")
        start, at_once = k.block_id * block, min(self.split_k, 8)
        for split in k.range(0, self.split_k, at_once):
            k.wait_for(k.load(partials.tile((split, start), (at_once, block))))
            k.compute(at_once * block, add=1)
        k.compute(block, convert=1)
        k.store(c.tile((start,), (block,)))
        return k.trace()
