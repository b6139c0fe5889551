"""The places that ops name: in global, shared and tensor memory, and among the mbarriers."""

from typing import Annotated

from pydantic import Field

from gpusim.trace.fields import Node, Operand, Size, Whole
from gpusim.trace.ops.scalar import Arith, Lookup
from gpusim.trace.resources import Resources

__all__ = ["OWN_CTA", "BarrierRef", "Columns", "Region", "Slot", "Window"]

OWN_CTA = -1
"""Stands for the CTA that runs an op, where the op could name a rank of the cluster."""


class Region(Node):
    """`rows` runs of `columns` elements, where run r starts at element `offset + r * pitch`.

    Only the first `valid_rows`, and of each the first `valid_columns`, are touched. `per_row` runs
    before each row with the register `row` set, and may compute `offset` and `valid_columns`.
    """

    tensor: str
    rows: Size
    columns: Size
    offset: Operand
    pitch: Whole = 0
    valid_rows: Operand
    valid_columns: Operand
    per_row: tuple[Annotated[Arith | Lookup, Field(discriminator="op")], ...] = ()


class Slot(Node):
    """A place in shared memory: `offset` bytes into one stage of a buffer."""

    buffer: str
    stage: Operand = 0
    offset: Operand = 0

    @property
    def least_offset(self) -> int:
        """The offset if it is a constant, and otherwise 0."""
        return 0 if isinstance(self.offset, str) else self.offset

    def room(self, resources: Resources) -> int:
        """Return the most bytes that can follow this place within its stage."""
        return resources.buffers[self.buffer].stage_bytes - self.least_offset

    def least_address(self, resources: Resources) -> int:
        """Return the byte of the CTA's shared memory that `least_offset` is, in stage 0."""
        return resources.buffer_addresses[self.buffer] + self.least_offset


class BarrierRef(Node):
    """One mbarrier of the array named `barriers`."""

    barriers: str
    index: Operand = 0


class Columns(Node):
    """A place in tensor memory: `count` columns of an allocation, in every lane."""

    allocation: str
    first: Operand = 0
    count: Size


class Window(Node):
    """The values that a kernel wrote into a TMA descriptor, in place of the descriptor's own."""

    address: Operand
    dims: tuple[Operand, ...]
    pitch: Operand
    """The first stride, in bytes."""
