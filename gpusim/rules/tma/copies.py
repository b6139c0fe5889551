"""Whether one TMA or bulk copy is legal, and what to tell the user if it is not.

The rules are plain integer functions, so that the engine can compile them. Those that take
`Ints` also work element by element on arrays, which is how the checker judges all CTAs at once.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpusim.rules.tma.formats import CHUNK_BYTES
from gpusim.support.diagnostics import Finding
from gpusim.support.integers import round_up

Ints: TypeAlias = int | NDArray[np.int64]
Truth: TypeAlias = Any
"""A bool for integers, and an array of bools for arrays."""

# The rules


def is_aligned(value: Ints, grain: int) -> Truth:
    """Whether an address, a size or a coordinate is a multiple of `grain`."""
    return value % grain == 0


def lies_within(offset: Ints, size: Ints, room: int) -> Truth:
    """Whether `size` bytes at `offset` stay inside a tensor or a stage of `room` bytes."""
    return (offset >= 0) & (offset <= room - size)


def is_32_bit(coordinate: Ints) -> Truth:
    """Whether the instruction, which takes signed 32-bit coordinates, can name this one."""
    return (coordinate >= -(1 << 31)) & (coordinate < 1 << 31)


def suits_direction(coordinate: int, store: bool) -> bool:
    """A load may start before its tensor, and is filled there. A store may not."""
    return coordinate >= 0 or not store


def is_legal_start(coordinate: int, grain: int, store: bool) -> bool:
    """Whether a box may start at this coordinate of one dimension.

    `grain` is the descriptor's `start_grain` for the innermost dimension, and 1 for the others.
    """
    addressable = is_aligned(coordinate, grain) and is_32_bit(coordinate)
    return addressable and suits_direction(coordinate, store)


def is_legal_window(address: int, pitch: int) -> bool:
    """Whether a kernel may write this offset into its tensor, and this pitch, to a descriptor."""
    return address >= 0 and pitch >= 0 and is_aligned(address | pitch, CHUNK_BYTES)


def is_legal_bulk(first_byte: Ints, size: Ints) -> Truth:
    """Whether a bulk copy moves one or more whole 16 B chunks."""
    return (size > 0) & is_aligned(first_byte | size, CHUNK_BYTES)


def is_legal_mask(mask: Ints, cluster: int) -> Truth:
    """Whether a multicast mask names only the ranks of a cluster of this many CTAs."""
    return mask >> cluster == 0


RULES = (
    is_aligned,
    lies_within,
    is_32_bit,
    suits_direction,
    is_legal_start,
    is_legal_window,
    is_legal_bulk,
    is_legal_mask,
)
"""All of the above. They call one another, so the engine compiles them together."""

# The wording of the engine, which knows only the one value at which it stopped.
# Each is a rule's name, a template of the message, and the fix.

START_FAULT = (
    "tma.start",
    "a box cannot start at coordinate {value:,}",
    "start rows at a multiple of 16 B, and stores at 0 or above",
)
BULK_FAULT = (
    "tma.bulk",
    "it copies {value:,} B",
    "keep the address and size multiples of 16 B, and the size within the buffer",
)
MASK_FAULT = (
    "cluster",
    "the mask {value:#b} names ranks outside the cluster",
    "use a larger cluster",
)

# The wording of the checker, which knows the whole copy.


def mask_finding(mask: int) -> Finding:
    """Describe a mask that `is_legal_mask` refuses."""
    rule, message, fix = MASK_FAULT
    return Finding("error", rule, message.format(value=mask), fix)


def bulk_finding(first_byte: int, size: int) -> Finding:
    """Describe a bulk copy that `is_legal_bulk` refuses, or that leaves its tensor."""
    message = f"it copies {size:,} B from byte {first_byte:,}"
    fix = f"keep both multiples of {CHUNK_BYTES} B, and within the tensor"
    return Finding("error", "tma.bulk", message, fix)


def start_findings(start: Sequence[int], grain: int, bits: int, store: bool) -> Iterator[Finding]:
    """Yield each reason why `is_legal_start` refuses a box of `bits`-bit elements."""
    if not all(is_32_bit(coordinate) for coordinate in start):
        message = f"{tuple(start)} is beyond signed 32 bits"
        yield Finding("error", "tma.start", message, "add a dimension")
    if not is_aligned(start[0], grain):
        message = f"the box starts {start[0] * bits / 8:g} B into a row"
        yield Finding("error", "tma.start", message, f"start at a multiple of {grain} elements")
    if not suits_direction(min(start), store):
        message = f"a store cannot start at {tuple(start)}"
        yield Finding("error", "tma.start", message, "start at 0 or above")


def buffer_finding(
    name: str, address: int, stages: int, stage_bytes: int, grain: int
) -> Finding | None:
    """Judge a copy's place in a buffer before the run. `address` is its place in stage 0."""
    if not is_aligned(address, grain):
        message = f"its place in {name} is byte {address:,}, no multiple of {grain}"
        fix = f"move it to byte {round_up(address, grain):,}"
    elif stages > 1 and not is_aligned(stage_bytes, grain):
        message = f"stage 1 of {name} is at byte {address + stage_bytes:,}, no multiple of {grain}"
        fix = f"pad each stage to {round_up(stage_bytes, grain):,} B"
    else:
        return None
    return Finding("error", "tma.smem-alignment", message, fix)


def outside_finding(name: str, stage: int, offset: int, size: int) -> Finding:
    """Describe an execution of a copy that leaves its buffer in shared memory."""
    message = f"{size:,} B at byte {offset:,} of stage {stage} lie outside {name}"
    return Finding("error", "out-of-bounds", message, "wrap the stage, or enlarge the buffer")


def misaligned_finding(name: str, stage: int, offset: int, address: int, grain: int) -> Finding:
    """Describe an execution of a copy whose shared `address` is no multiple of `grain`."""
    message = f"byte {offset:,} of stage {stage} of {name} is at {address:,}"
    return Finding("error", "tma.smem-alignment", message, f"align it to {grain} B")
