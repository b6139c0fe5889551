"""The closed union of all ops, and the questions that can be asked of any op."""

from typing import Annotated, get_args

from pydantic import Field

from gpusim.trace.ops.accesses import AccessOp
from gpusim.trace.ops.barriers import BarrierOp
from gpusim.trace.ops.base import Activity, Traits, uniform
from gpusim.trace.ops.compute import ComputeOp
from gpusim.trace.ops.copies import CopyOp
from gpusim.trace.ops.machine import MachineOp
from gpusim.trace.ops.machine_tmem import TmemOp
from gpusim.trace.ops.places import BarrierRef, Columns, Slot
from gpusim.trace.ops.products import ProductOp
from gpusim.trace.ops.queues import QueueOp
from gpusim.trace.ops.scalar import ScalarOp

__all__ = ["MACHINE_OPS", "Activity", "Op", "Traits", "columns", "mbarriers", "slots", "traits"]

Op = Annotated[
    ScalarOp | AccessOp | CopyOp | ProductOp | ComputeOp | QueueOp | BarrierOp | MachineOp | TmemOp,
    Field(discriminator="op"),
]
MACHINE_OPS = frozenset(get_args(MachineOp | TmemOp))

_OF_SCALAR_OPS = uniform(Activity.CONTROL, None)


def traits(op: Op) -> Traits:
    """Return an op's traits. Scalar ops share theirs, since only the steppers tell them apart."""
    if op.op in ("arith", "lookup", "jump"):
        return _OF_SCALAR_OPS
    return op.traits


def slots(op: Op) -> list[Slot]:
    """Return the places in shared memory that the op's fields name."""
    return [value for value in op.__dict__.values() if type(value) is Slot]


def columns(op: Op) -> list[Columns]:
    """Return the places in tensor memory that the op's fields name."""
    return [value for value in op.__dict__.values() if type(value) is Columns]


def mbarriers(op: Op) -> list[BarrierRef]:
    """Return the mbarriers that the op's fields name."""
    return [value for value in op.__dict__.values() if type(value) is BarrierRef]
