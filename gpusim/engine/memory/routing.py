"""The address map: a line's set and slice in L2, and its home partition.

The home is the partition in front of the line's HBM channel. The real hashes are not public, so
these spread lines evenly.
"""

from gpusim.arch import Arch
from gpusim.arch.schema import LINE_BYTES
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import inlined
from gpusim.engine.core.storage import Storage
from gpusim.engine.memory.slices import SET_BITS, SlicedCache
from gpusim.engine.memory.tags import locate, pick, scatter, tag_of

_SLICE_BITS = 12


class Homes:
    partitions: int
    share: int
    """A partition's part of the range of a 32-bit hash."""
    interleave_shift: int
    """2^interleave_shift consecutive lines have one home."""


class Routing:
    homes: Homes
    l2: SlicedCache


@on_build
def _build(storage: Storage, arch: Arch) -> None:
    storage.set(
        "homes",
        partitions=arch.l2.partitions,
        share=(1 << 32) // arch.l2.partitions,
        interleave_shift=(arch.l2.interleave_bytes // LINE_BYTES).bit_length() - 1,
    )


@inlined
def route(line: int, sets: int, per_set: float, slices: int) -> int:
    """Return a line's tag, set and slice in one word. They are the same in every partition."""
    lap, index = locate(line, sets, per_set)
    return (tag_of(lap) << SET_BITS | index) << _SLICE_BITS | pick(scatter(line >> 1), slices)


@inlined
def tag_in(route: int) -> int:
    return route >> (SET_BITS + _SLICE_BITS)


@inlined
def set_in(route: int) -> int:
    return (route >> _SLICE_BITS) & ((1 << SET_BITS) - 1)


@inlined
def slice_in(route: int) -> int:
    return route & ((1 << _SLICE_BITS) - 1)


@inlined
def _home(g: Routing, lap: int, index: int) -> int:
    """Successive laps alternate a set's homes, which keeps the partitions evenly filled."""
    homes = g.homes
    return pick(scatter(index >> homes.interleave_shift) + lap * homes.share, homes.partitions)


@inlined
def home_of_route(g: Routing, route: int) -> int:
    return _home(g, tag_in(route) - 1, set_in(route))


@inlined
def home_of_line(g: Routing, line: int) -> int:
    lap, index = locate(line, g.l2.sets, g.l2.per_set)
    return _home(g, lap, index)
