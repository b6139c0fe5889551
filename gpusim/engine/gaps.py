"""Which trips of a launch's loops fast mode can leave out, from what the survey saw."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.engine.lowering import Program
from gpusim.engine.records import LAST_SCALAR
from gpusim.engine.survey import END_TRIPS

FEWEST_STAND_INS = 8
STAND_IN_SHARE = 1 / 8
FEWEST_BESIDE_OTHERS = 32
"""Where a role has no such loop: its work, an epilogue say, must still hide behind the loop."""
SETTLING_TRIPS = 4
"""In a loop that is run again, the epilogue before it still disturbs so many."""
UNEVENNESS = 1 / 8
SMALLEST_SHARE = 1 / 3
TRIPS_TO_A_LINE = 4
"""Narrow tiles share a line, or a promoted pair of lines, with the next trips."""


@dataclass(frozen=True)
class Gap:
    program: Program
    edges: list[int]
    """The loops' jumps back, as steps of the program."""
    pacing: list[int]
    """Those of the role that multiplies, or of the last: a producer runs ahead, and then waits."""
    lead: int
    trips: int
    stand_ins: int
    share: float
    """Of all the loop's trips."""


def find_gap(program: Program, code: NDArray[Any]) -> Gap | None:
    """None unless the long loops are steady and alike, in every role and every CTA."""
    trace = program.trace
    lead = max([END_TRIPS, *(x.stages for x in trace.buffers.values())])
    edges = np.flatnonzero(code["most"] > 2 * lead + FEWEST_STAND_INS).tolist()
    if not edges or not all(_is_steady(code[x], _body(code, x, program), lead) for x in edges):
        return None
    trips = int(code["fewest"][edges].min()) + 1
    period = math.lcm(TRIPS_TO_A_LINE, *(2 * array.size for array in trace.barriers.values()))
    start = lead + SETTLING_TRIPS * any(_is_nested(code, x, program) for x in edges)
    middle = trips - start - lead
    roles = {edge: program.steps[edge][0] for edge in edges}
    fewest = FEWEST_STAND_INS if {*roles.values()} == {*trace.roles} else FEWEST_BESIDE_OTHERS
    gap = int(middle - max(fewest, trips * STAND_IN_SHARE)) // period * period
    if gap < trips * SMALLEST_SHARE or code["most"][edges].max() >= trips * (1 + UNEVENNESS) + lead:
        return None
    pacer = max(edges, key=lambda x: (_body(code, x, program)["tensor"].any(), x))
    pacing = [edge for edge in edges if roles[edge] == roles[pacer]]
    return Gap(program, edges, pacing, start, gap, middle - gap, gap / trips)


def _body(code: NDArray[Any], edge: int, program: Program) -> NDArray[Any]:
    return code[code[edge]["first"] - program.first_pc : edge]


def _is_nested(code: NDArray[Any], edge: int, program: Program) -> bool:
    later = code[edge + 1 :]
    return bool(np.any((later["most"] > 0) & (later["first"] < program.first_pc + edge)))


def _is_steady(jump: Any, body: NDArray[Any], lead: int) -> bool:
    """Whether the loop streams without spills, and each op is the same in nearly all trips."""
    work = body[body["kind"] > LAST_SCALAR]
    trips = jump["surveyed"] / jump["loops"]
    regular = abs(work["surveyed"] - trips * work["present"]) <= lead * work["present"]
    regular &= (work["resized"] == 0) | (work["resized"] >= jump["fewest"] - lead)
    return bool(regular.all() and not (body["returns"] | body["frame_bytes"]).any())
