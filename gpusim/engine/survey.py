"""Fast mode's look at a launch before it runs: a few CTAs, walked without time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpusim.engine import addressing, events, lookahead, teams
from gpusim.engine.native import compiled, inlined
from gpusim.engine.records import ACCESS, BULK_COPY, DELAY, EXIT, TENSOR_COPY, Instruction
from gpusim.engine.sampling import GOLDEN
from gpusim.engine.teams import ROW, value

if TYPE_CHECKING:
    from gpusim.engine.state import Gpu

SURVEYED_TRIPS = 1 << 22
END_TRIPS = 4
"""A pipeline fills and drains in these, or in as many as it has stages."""
PROBED_TRIP = 2 * END_TRIPS


@compiled
def survey(g: Gpu, index: int, most_ctas: int) -> None:
    """Count, for a few CTAs spread over an idle launch, each op's runs and each loop's trips."""
    launch = g.launches[index]
    team = g.teams[0]
    budget = SURVEYED_TRIPS
    for turn in range(min(most_ctas, launch.ctas)):
        cta = turn if launch.ctas <= most_ctas else int(turn * GOLDEN % 1 * launch.ctas)
        for member in range(launch.first_member, launch.first_member + launch.members):
            teams.begin(g, 0, launch, g.members[member], cta)
            while g.code[team.pc].kind != EXIT and budget and not g.agenda.fault:
                at = team.pc
                _note_op(g, g.code[at], team.trips if team.loop > at else 0)
                if lookahead.step(g, 0):
                    if at != team.loop:
                        _note_loop(g, team.loop, team.trips)
                        team.loop = at
                        team.trips = 0
                    team.trips = team.trips + 1
                    budget = budget - 1
            _note_loop(g, team.loop, team.trips)
    g.agenda.fault = events.NO_FAULT  # the run itself will meet it, and explain it


@inlined
def _note_op(g: Gpu, op: Instruction, trips: int) -> None:
    op.surveyed += 1
    op.present += trips == PROBED_TRIP
    if ACCESS <= op.kind <= BULK_COPY or op.kind == DELAY:
        start, size = _reach(g, op)
        if trips > 0 and trips == op.last_trip + 1:
            op.returns += start < op.last_start
            op.repeats += start == op.last_start
            if size != op.last_size and trips > END_TRIPS:
                op.resized = min(op.resized, trips) if op.resized else trips
        op.last_start = start
        op.last_size = size
        op.last_trip = trips


@compiled
def _reach(g: Gpu, op: Instruction) -> tuple[int, int]:
    """Where an op starts, and a measure of how much of it is not masked."""
    team = g.teams[0]
    copy = g.copies[0]
    if op.kind == DELAY:
        return 0, value(g, team, op.a)
    if op.kind == BULK_COPY:
        return value(g, team, op.a), value(g, team, op.b)
    if op.kind == TENSOR_COPY:
        copy.bytes = op.rows * op.row_bytes
        addressing.clip_box(g, 0, op, copy, False)
        return copy.address, copy.fill_bytes
    rows = min(op.rows, value(g, team, op.b))
    start = op.last_start
    columns = 0
    for row in (rows - 1, 0):
        if rows > 0:
            g.registers[team.registers + ROW] = row
            for pc in range(op.first, op.first + op.count):
                teams.evaluate(g, 0, g.code[pc])
            start = value(g, team, op.a)
            columns += min(max(value(g, team, op.c), 0) * op.element_bytes, op.row_bytes)
    return start, max(rows, 0) * columns


@compiled
def _note_loop(g: Gpu, pc: int, trips: int) -> None:
    if trips:
        op = g.code[pc]
        op.fewest = min(op.fewest, trips) if op.loops else trips
        op.most = max(op.most, trips)
        op.loops = op.loops + 1
