"""Which trips of a launch's loops fast mode can leave out, from what the survey saw."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusim.engine.lowering import Program
from gpusim.engine.records import LAST_SCALAR

END_TRIPS = 4
"""A pipeline fills and drains in these, or in as many as it has stages. They always run."""
FEWEST_STAND_INS, STAND_IN_SHARE = 8, 1 / 8
UNEVENNESS = 1 / 8
SMALLEST_SHARE = 1 / 3
TRIPS_TO_A_LINE = 4
"""Narrow tiles share a line, or a promoted pair of lines, with the next trips."""


@dataclass(frozen=True)
class Gap:
    program: Program
    edges: list[int]
    """The loops' jumps back, as steps of the program."""
    lead: int
    trips: int
    stand_ins: int
    share: float
    """Of all the loop's trips."""
    loopers: int


def find_gap(program: Program, code: NDArray[Any]) -> Gap | None:
    """None unless the long loops are steady and alike, in every role and every CTA."""
    trace = program.trace
    lead = max([END_TRIPS, *(x.stages for x in trace.buffers.values())])
    edges = np.flatnonzero(code["most"] > 2 * lead + FEWEST_STAND_INS).tolist()
    if not edges or not all(_is_steady(code, x, program.first_pc, lead) for x in edges):
        return None
    trips = int(code["fewest"][edges].min()) + 1
    period = math.lcm(TRIPS_TO_A_LINE, *(2 * array.size for array in trace.barriers.values()))
    middle = trips - 2 * lead
    gap = int(middle - max(FEWEST_STAND_INS, trips * STAND_IN_SHARE)) // period * period
    if gap < trips * SMALLEST_SHARE or code["most"][edges].max() >= trips * (1 + UNEVENNESS) + lead:
        return None
    loopers = sum(trace.roles[role].teams for role in {program.steps[x][0] for x in edges})
    return Gap(program, edges, lead, gap, middle - gap, gap / trips, loopers)


def _is_steady(code: NDArray[Any], edge: int, first_pc: int, lead: int) -> bool:
    """Whether the loop streams without spills, and each op runs never or in nearly all trips."""
    jump = code[edge]
    body = code[jump["first"] - first_pc : edge]
    runs = body["surveyed"][body["kind"] > LAST_SCALAR]
    regular = (runs == 0) | (abs(runs - jump["surveyed"]) <= lead * jump["loops"])
    return bool(regular.all() and not (body["returns"] | body["frame_bytes"]).any())
