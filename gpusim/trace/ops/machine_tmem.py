"""The ops with which a warp of a machine program uses Blackwell's tensor memory."""

from typing import Annotated, Literal, final

from pydantic import Field

from gpusim.trace.fields import AnyDtype, Size
from gpusim.trace.ops.base import Activity, TileOp, Traits
from gpusim.trace.ops.machine import Scoreboard, Value, machine_traits

__all__ = ["TmemOp", "WarpTmemAccess", "WarpTmemCopy", "WarpTmemLease", "WarpTmemMma"]


@final
class WarpTmemLease(TileOp):
    """Allocate tensor memory in units of 32 columns, waiting until the SM has them, or free it."""

    op: Literal["warp_tmem_alloc", "warp_tmem_free"]
    units: Value
    """How many to allocate; or, to free some, a bit for each unit that is kept."""
    target: str = "t0"
    """The register that takes the number of the first unit allocated."""
    pair: bool = False
    """Whether the other CTA of the pair gets the same units."""

    def declare(self) -> Traits:
        takes = self.op == "warp_tmem_alloc"
        activity = Activity.WAITING_TO_ALLOCATE if takes else Activity.TENSOR_MEMORY
        return machine_traits(activity, ("tcgen05",))


@final
class WarpTmemAccess(TileOp):
    """Load or store so many columns of the warp's 32 lanes. Accesses end in order."""

    op: Literal["warp_tmem_load", "warp_tmem_store"]
    columns: Annotated[int, Field(ge=0, le=512)]
    done: Scoreboard | None = None

    def declare(self) -> Traits:
        return machine_traits(Activity.TENSOR_MEMORY, ("tcgen05",))


@final
class WarpTmemCopy(TileOp):
    """Queue a copy from shared memory into tensor memory."""

    op: Literal["warp_tmem_copy"] = "warp_tmem_copy"
    size_bytes: Size
    pair: bool = False

    def declare(self) -> Traits:
        return machine_traits(Activity.TENSOR_MEMORY, ("tcgen05",))


@final
class WarpTmemMma(TileOp):
    """Queue one tcgen05.mma, whose shape the warp computes. A pair's m counts both CTAs' rows."""

    op: Literal["warp_tmem_mma"] = "warp_tmem_mma"
    m: Value
    n: Value
    k: Value
    dtype: AnyDtype
    """A type that takes the same time. With tf32, for example, it is fp16 and `k` is halved."""
    a_in_shared: bool = True
    pair: bool = False

    def declare(self) -> Traits:
        return machine_traits(Activity.TENSOR_CORES, ("tcgen05",), mma_dtypes=(self.dtype,))


TmemOp = WarpTmemLease | WarpTmemAccess | WarpTmemCopy | WarpTmemMma
