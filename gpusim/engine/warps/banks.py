"""The wavefronts of one warp's access to shared memory.

This is the rule of `rules.banks` for NVIDIA's GPUs, in a form that can be compiled. A test holds
the two against each other.
"""

from gpusim.arch import Arch
from gpusim.engine.core import vectors
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, inlined, lowest_bit
from gpusim.engine.core.state import Rows, Word
from gpusim.engine.core.storage import Storage
from gpusim.trace.lane_arithmetic import LANES

_BANKS = 32


class Banks:
    offsets: Rows[Word]
    """Each lane's address, which the caller fills in."""
    depths: Rows[int]
    wanted: Rows[int]
    """The distinct words that a phase wants of each bank."""


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("offsets", LANES + 2)  # Neighbours are compared by a shifted load.
    storage.allocate("depths", _BANKS)
    storage.allocate("wanted", _BANKS * LANES)


@inlined
def _pairs_agree(g: Banks, active: int, distance: int) -> bool:
    """Say whether every two active lanes that are 1 or 2 apart in their quad want the same."""
    lower = 0x55555555 if distance == 1 else 0x33333333
    differ = vectors.nonzero(vectors.load(g.offsets, 0) != vectors.load(g.offsets, distance))
    return differ & lower & active & (active >> distance) == 0


@compiled
def wavefronts(g: Banks, active: int, lane_bytes: int, is_plain_load: bool) -> tuple[int, int]:
    """Return an access's wavefronts, and how many of them are conflicts."""
    shift = lowest_bit(max(lane_bytes, 4))
    groups = (4 * _BANKS) >> shift  # A lane takes a whole group of neighbouring banks.
    together = groups
    if (
        is_plain_load
        and groups < LANES
        and (_pairs_agree(g, active, 1) or _pairs_agree(g, active, 2))
    ):
        together *= 2
    phases = total = 0
    for first in range(0, LANES, together):
        phase = active & ((1 << together) - 1) << first
        phases += phase != 0
        used = deepest = 0
        while phase:
            unit = g.offsets[lowest_bit(phase)] >> shift
            phase &= phase - 1
            group = unit & (groups - 1)
            depth = g.depths[group] if (used >> group) & 1 else 0
            used |= 1 << group
            known = 0
            while known < depth and g.wanted[group * LANES + known] != unit:
                known += 1
            if known == depth:
                g.wanted[group * LANES + depth] = unit
                g.depths[group] = depth + 1
                deepest = max(deepest, depth + 1)
        total += deepest
    return total, total - phases
