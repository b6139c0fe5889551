"""The what-if in which a strided access finds its tensor transposed, so that it coalesces.

Each byte keeps a place of its own, so the access still touches as much memory, as often.
"""

from gpusim.engine.core import vectors
from gpusim.engine.core.native import inlined, lowest_bit


@inlined
def pattern(addresses: vectors.Vector, taking: int, lane_bytes: int) -> tuple[int, int]:
    """Return the bytes that the first lanes take in a row, and the stride to the next such run."""
    first = vectors.of_lane(addresses, lowest_bit(taking))
    run = lane_bytes
    while taking:
        distance = vectors.of_lane(addresses, lowest_bit(taking)) - first
        taking &= taking - 1
        if distance == run:
            run += lane_bytes
        elif not 0 <= distance < run:
            return run, max(abs(distance), run)
    return run, run


@inlined
def packed(offset: int, run: int, stride: int, size_bytes: int) -> int:
    """Return where a byte of a tensor lies, once runs that were a stride apart are neighbours."""
    row = offset // stride
    column = offset % stride
    rows = (size_bytes - 1) // stride + 1
    return ((column // run * rows + row) * run + column % run) % size_bytes
