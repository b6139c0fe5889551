"""Chooses the trips of a launch's loops that can be left out, from what the survey saw."""

import math
from dataclasses import dataclass

import numpy as np

from gpusim.engine.core.storage import Storage
from gpusim.engine.fast.surveying import END_TRIPS
from gpusim.engine.program.instructions import LAST_SCALAR
from gpusim.engine.program.loading import Program

FEWEST_STAND_INS = 8
STAND_IN_SHARE = 1 / 8
FEWEST_BESIDE_OTHERS = 32
"""The fewest stand-ins if a role has no long loop, since its work must still hide behind one."""
SETTLING_TRIPS = 4
"""In a loop that is run again, the epilogue before it still disturbs so many trips."""
UNEVENNESS = 1 / 8
"""The longest loop may have this share more trips than the shortest."""
SMALLEST_SHARE = 1 / 3
"""A gap must save this share of the trips."""
TRIPS_TO_A_LINE = 4
"""Narrow tiles share a line, or a promoted pair of lines, with the next trips."""


@dataclass(frozen=True)
class Gap:
    program: Program
    edges: list[int]
    """The jumps back of the loops that have the gap."""
    pacing: list[int]
    """Those of the role that multiplies, or else of the last role. A producer only runs ahead."""
    lead: int
    trips: int
    stand_ins: int
    share: float
    """The gap's share of all the loop's trips."""


def find_gap(storage: Storage, program: Program) -> Gap | None:
    """Return a gap if the long loops are steady and alike, in every role and every CTA."""
    trace = program.trace
    seen = storage["sightings"]
    lead = max([END_TRIPS, *(buffer.stages for buffer in trace.buffers.values())])
    is_long = seen["most"][program.pcs] > 2 * lead + FEWEST_STAND_INS
    edges = (program.first_pc + np.flatnonzero(is_long)).tolist()
    if not edges or not all(_is_steady(storage, edge, lead) for edge in edges):
        return None

    trips = int(seen["fewest"][edges].min()) + 1
    start = lead
    if any(_is_nested(storage, program, edge) for edge in edges):
        start += SETTLING_TRIPS
    middle = trips - start - lead
    roles = {edge: program.steps[edge - program.first_pc].role for edge in edges}
    fewest = FEWEST_STAND_INS if set(roles.values()) == set(trace.roles) else FEWEST_BESIDE_OTHERS
    period = math.lcm(TRIPS_TO_A_LINE, *(2 * array.size for array in trace.barriers.values()))
    gap = int(middle - max(fewest, trips * STAND_IN_SHARE)) // period * period
    if gap < trips * SMALLEST_SHARE or seen["most"][edges].max() >= trips * (1 + UNEVENNESS) + lead:
        return None

    multiplying = [x for x in edges if storage["demands"]["tensor"][_body(storage, x)].any()]
    pacer = roles[max(multiplying or edges)]
    pacing = [edge for edge in edges if roles[edge] == pacer]
    return Gap(program, edges, pacing, start, gap, middle - gap, gap / trips)


def _body(storage: Storage, edge: int) -> slice:
    return slice(storage["jumps"]["to"][edge], edge)


def _is_nested(storage: Storage, program: Program, edge: int) -> bool:
    later = slice(edge + 1, program.pcs.stop)
    loops = storage["sightings"]["most"][later] > 0
    return bool(np.any(loops & (storage["jumps"]["to"][later] < edge)))


def _is_steady(storage: Storage, edge: int, lead: int) -> bool:
    """Say whether a loop streams without spills, and does the same in nearly all of its trips."""
    body = _body(storage, edge)
    seen = storage["sightings"][body]
    if seen["returns"].any() or storage["transfers"]["frame_bytes"][body].any():
        return False
    jump = storage["sightings"][edge]
    trips = jump["runs"] / jump["loops"]
    work = seen[storage["code"]["kind"][body] > LAST_SCALAR]
    runs_each_trip = abs(work["runs"] - trips * work["present"]) <= lead * work["present"]
    keeps_its_mask = (work["resized"] == 0) | (work["resized"] >= jump["fewest"] - lead)
    return bool(np.all(runs_each_trip & keeps_its_mask))
