"""Work for the tensor cores, and the ops on Blackwell's tensor memory."""

from collections.abc import Iterator
from typing import Literal, final

from gpusim.rules import tensor_cores
from gpusim.support.diagnostics import Finding
from gpusim.trace.fields import AnyDtype, Operand, Size
from gpusim.trace.ops.base import Activity, Site, TileOp, Traits, problem
from gpusim.trace.ops.effects import Access, Lease, SharedUse, SignalAtEnd, TmemUse, UseValues
from gpusim.trace.ops.places import BarrierRef, Columns, Slot
from gpusim.trace.ops.shapes import Matrix, RestOfStage
from gpusim.trace.resources import Resources

__all__ = ["Mma", "MmaCommit", "ProductOp", "TmemLease", "TmemTransfer"]


@final
class Mma(TileOp):
    """Add the product of an (m, k) and a (k, n) operand to the team's accumulators.

    `a` and `b` are the operands' places in shared memory. One without a place is in registers.
    """

    op: Literal["wgmma", "mma_sync", "mfma", "tcgen05"]
    m: Size
    n: Size
    k: Size
    dtype: AnyDtype
    b_dtype: AnyDtype | None = None
    a: Slot | None = None
    b: Slot | None = None
    token: str | None = None
    a_columns: Columns | None = None
    scales: Columns | None = None
    accumulator: Columns | None = None
    """`a_columns`, `scales` and `accumulator` are in tensor memory, which only tcgen05 uses."""
    pair: bool = False
    """Whether an even rank issues it for itself and the next. Each holds half of a, b and m."""

    @property
    def dtypes(self) -> tuple[str, str]:
        """The element types of a and of b."""
        return self.dtype, self.b_dtype or self.dtype

    def declare(self) -> Traits:
        narrow = any(dtype in tensor_cores.NARROW for dtype in self.dtypes)
        return Traits(
            features=(self.op, "block_scale") if narrow else (self.op,),
            issuer="one thread" if self.op == "tcgen05" else "all warps",
            activity=Activity.TENSOR_CORES,
            mma_dtypes=self.dtypes,
            token=self.token,
            tensor=None,
            effect=self._effect(),
        )

    def _effect(self) -> Access | UseValues:
        if self.op in tensor_cores.ON_REGISTERS:
            return UseValues()
        uses: list[SharedUse | TmemUse] = []
        uses += [SharedUse(slot, matrix, writes=False) for slot, matrix in self._shared_operands()]
        uses += [TmemUse(place, writes=False) for place in (self.a_columns, self.scales) if place]
        if self.accumulator:
            each = tensor_cores.tcgen05_result(self.m, self.n, self.pair)
            uses.append(TmemUse(self.accumulator, writes=True, instruction=each))
        return Access("mma" if self.op == "wgmma" else "tcgen05", tuple(uses), pair=self.pair)

    def _shared_operands(self) -> Iterator[tuple[Slot, Matrix]]:
        ctas = 2 if self.pair else 1
        for slot, rows in ((self.a, self.m), (self.b, self.n)):
            if slot:
                yield slot, Matrix(rows // ctas, self.k * tensor_cores.operand_bits(*self.dtypes))

    def form_problems(self, resources: Resources) -> Iterator[str]:
        if (self.op == "tcgen05") != bool(self.accumulator):
            yield "tcgen05, and no other MMA, keeps its accumulator in tensor memory"

    def launch_problems(self, site: Site) -> Iterator[Finding]:
        sizes = (self.m, self.n, self.k)
        misfit = tensor_cores.shape_problem(self.op, *sizes, self.dtypes, site.team_warps)
        if not (misfit or tensor_cores.flops_per_cycle(site.arch, *self.dtypes)):
            misfit = f"the tensor cores of {site.arch.name} do not take {self.dtype}"
        if self.accumulator and not misfit:
            misfit = self._tcgen05_misfit()
            needed = tensor_cores.accumulator_columns(self.m, self.n, self.pair)
            given = self.accumulator.count
            if needed > given:
                message = f"its accumulator takes {needed} columns, and is given {given}"
                yield problem("tmem.columns", message, "give it more")
        if misfit:
            yield problem("fit.mma", misfit, "change the tile or the team's warps")
            return
        if self.op in ("wgmma", "tcgen05") and self.b is None:
            yield problem("mma.operand", "B is in registers", "keep B in shared memory")
        for slot, matrix in self._shared_operands():
            room = slot.room(site.resources)
            if matrix.bytes > room:
                message = (
                    f"it reads {matrix.bytes:,} B, and a stage of {slot.buffer} holds {room:,} B"
                )
                yield problem("out-of-bounds", message, "make the buffer's shape match the product")

    def _tcgen05_misfit(self) -> str | None:
        m, n = tensor_cores.tcgen05_shape(self.m, self.n, self.pair)
        if self.m % m:
            return f"a pair's m is a multiple of {m}, not {self.m}"
        scaled = self.scales is not None
        return tensor_cores.tcgen05_problem(m, n, self.dtype, pair=self.pair, scaled=scaled)


@final
class MmaCommit(TileOp):
    """Arrive once on an mbarrier, when the team's earlier tcgen05 MMAs and copies have ended."""

    op: Literal["tcgen05_commit"] = "tcgen05_commit"
    barrier: BarrierRef
    multicast: Operand = 0

    def declare(self) -> Traits:
        return Traits(
            features=("tcgen05",),
            issuer="one thread",
            activity=Activity.TENSOR_CORES,
            tensor=None,
            effect=SignalAtEnd(self.barrier, "tcgen05", self.multicast),
        )


@final
class TmemLease(TileOp):
    """Allocate tensor memory, waiting until the SM has the columns, or free it.

    With `pair`, both CTAs of the pair must do so.
    """

    op: Literal["tmem_alloc", "tmem_free"]
    allocation: str
    pair: bool = False

    def declare(self) -> Traits:
        takes = self.op == "tmem_alloc"
        return Traits(
            features=("tcgen05",),
            issuer="one thread",
            activity=Activity.WAITING_TO_ALLOCATE if takes else Activity.TENSOR_MEMORY,
            tensor=None,
            effect=Lease(self.allocation, takes, self.pair),
        )


@final
class TmemTransfer(TileOp):
    """Move data into or out of tensor memory.

    Each warp loads or stores its own lanes. A copy from shared memory runs among the MMAs.
    """

    op: Literal["tmem_load", "tmem_store", "tmem_copy"]
    columns: Columns
    shared: Slot | None = None
    token: str | None = None
    pair: bool = False

    def declare(self) -> Traits:
        use = TmemUse(self.columns, writes=self.op != "tmem_load")
        if self.shared:
            source = SharedUse(self.shared, RestOfStage(), writes=False)
            effect = Access("tcgen05", (use, source), pair=self.pair)
        else:
            effect = Access("tmem", (use,), pair=self.pair)
        return Traits(
            features=("tcgen05",),
            issuer="one thread" if self.shared else "all warps",
            activity=Activity.TENSOR_CORES if self.shared else Activity.TENSOR_MEMORY,
            token=self.token,
            tensor=None,
            effect=effect,
        )

    def form_problems(self, resources: Resources) -> Iterator[str]:
        if (self.op == "tmem_copy") != bool(self.shared):
            yield "a copy, and no load or store, has a source in shared memory"


ProductOp = Mma | MmaCommit | TmemLease | TmemTransfer
