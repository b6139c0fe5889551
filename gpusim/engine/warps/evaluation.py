"""Runs the lane ops of a block, and follows which of their results are not known."""

from gpusim.engine.core import vectors
from gpusim.engine.core.native import compiled, inlined, keep_apart, lowest_bit
from gpusim.engine.core.vectors import Vector
from gpusim.engine.program.machine import LaneOp, Value
from gpusim.engine.sm.clock import period_of
from gpusim.engine.warps.lanes import (
    ALL_LANES,
    Lanes,
    Warp,
    assign,
    doubt,
    entry_of,
    holds,
    joined,
    machine_of,
    set_doubt,
    vector,
    word,
)
from gpusim.trace import lane_arithmetic as arithmetic
from gpusim.trace.lane_arithmetic import LANES, TRUE, WORD, Given, Operator


@compiled
def evaluate(g: Lanes, index: int, first: int, end: int) -> None:
    """Run the lane ops from `first` up to `end`."""
    keep_apart()
    warp = g.warps[index]
    for number in range(first, end):
        op = g.lane_ops[number]
        taking = warp.active
        unsure = 0
        if op.guard != ~TRUE:
            unsure = doubt(g, warp, op.guard)
            taking = holds(g, warp, op.guard, op.negated) | unsure & warp.active
            if not taking:
                continue
        lanes = warp.live if op.uniform else taking
        entry = doubt(g, warp, op.a) | doubt(g, warp, op.b) | doubt(g, warp, op.c)
        entry |= doubt(g, warp, op.d)
        if entry:
            entry = _doubt_of_result(g, warp, op)
        if op.operator > arithmetic.LAST_OF_ONE_LANE:
            entry = _across_lanes(g, index, op, taking, entry)
            result = vectors.load(g.results, 0)
        elif lanes & ~entry == 0:
            set_doubt(g, warp, op.target, lanes, entry)
            continue
        elif op.operator > arithmetic.LAST_AT_ONCE:
            _lane_by_lane(g, warp, op, lanes)
            result = vectors.load(g.results, 0)
        else:
            a = vector(g, warp, op.a)
            b = vector(g, warp, op.b)
            c = vector(g, warp, op.c)
            if op.operator == Operator.LOGIC:
                result = arithmetic.logic(a, b, c, word(g, warp, op.d, 0))
            else:
                result = arithmetic.apply(op.operator, a, b, c, vector(g, warp, op.d))
        assign(g, warp, op.target, lanes, result, joined(entry, unsure) if unsure else entry)


@compiled
def _doubt_of_result(g: Lanes, warp: Warp, op: LaneOp) -> int:
    """A bitwise result is known where it is the same whatever its unknown operands are."""
    doubt_a = doubt(g, warp, op.a)
    doubt_b = doubt(g, warp, op.b)
    doubt_c = doubt(g, warp, op.c)
    entry = joined(joined(doubt_a, doubt_b), joined(doubt_c, doubt(g, warp, op.d)))
    if op.operator != Operator.LOGIC:
        return entry
    table = word(g, warp, op.d, 0)
    always = vectors.spread(WORD)
    sometimes = vectors.spread(0)
    varied = (doubt_a != 0) + 2 * (doubt_b != 0) + 4 * (doubt_c != 0)
    for case in range(8):
        if case & ~varied == 0:
            result = arithmetic.logic(
                _filled(g, warp, op.a, case & 1),
                _filled(g, warp, op.b, case & 2),
                _filled(g, warp, op.c, case & 4),
                table,
            )
            always = always & result
            sometimes = sometimes | result
    return entry & (vectors.nonzero((always ^ sometimes) & WORD) | ~ALL_LANES)


@inlined
def _filled(g: Lanes, warp: Warp, value: Value, with_ones: int) -> Vector:
    """Return a value whose unknown lanes are all ones or all zeros."""
    numbers = vectors.load(g.thread_ids, machine_of(g, warp).first_thread_id + Given.LANE * LANES)
    is_unknown = (vectors.spread(doubt(g, warp, value)) >> numbers) & 1
    return arithmetic.where(is_unknown, WORD if with_ones else 0, vector(g, warp, value))


@compiled
def _lane_by_lane(g: Lanes, warp: Warp, op: LaneOp, lanes: int) -> None:
    """Compute into `results`. Lanes in a row that have the same operands share the work."""
    keep_apart()
    is_uniform = max(entry_of(g, warp, op.a), entry_of(g, warp, op.b), entry_of(g, warp, op.c)) < 0
    if is_uniform and op.d < 0:
        lanes &= -lanes
    last = (-1, 0, 0, 0)
    result = 0
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        a = word(g, warp, op.a, lane)
        b = word(g, warp, op.b, lane)
        c = word(g, warp, op.c, lane)
        d = word(g, warp, op.d, lane)
        if (a, b, c, d) != last:
            last = (a, b, c, d)
            result = arithmetic.apply_to_one(op.operator, a, b, c, d)
        g.results[lane] = result
    if is_uniform and op.d < 0:
        vectors.store(g.results, 0, vectors.spread(result), ALL_LANES)


@compiled
def _across_lanes(g: Lanes, index: int, op: LaneOp, taking: int, entry: int) -> int:
    """Compute into `results` from the lanes in `taking`, and return the entry of `unknown`."""
    keep_apart()
    warp = g.warps[index]
    origin = entry & ~ALL_LANES
    needed = taking
    result = 0
    if op.operator == Operator.GIVEN:
        return _given(g, index, word(g, warp, op.a, 0))
    if op.operator == Operator.SHUFFLE or op.operator == Operator.CONSTANT:
        return origin | _look_up(g, warp, op)
    if op.operator == Operator.FIRST:
        needed = taking & -taking
        result = word(g, warp, op.a, lowest_bit(taking))
    elif op.operator == Operator.BALLOT:
        result = vectors.nonzero(vector(g, warp, op.a)) & taking
    elif op.operator == Operator.REDUCE:
        result = word(g, warp, op.a, lowest_bit(taking))
        for lane in range(lowest_bit(taking) + 1, LANES):
            if (taking >> lane) & 1:
                reduction = word(g, warp, op.b, 0)
                result = arithmetic.combine(reduction, result, word(g, warp, op.a, lane)) & WORD
    else:
        return ALL_LANES
    vectors.store(g.results, 0, vectors.spread(result), ALL_LANES)
    return origin | ALL_LANES if entry & needed else 0


@inlined
def _look_up(g: Lanes, warp: Warp, op: LaneOp) -> int:
    """Read another lane's value, or constant memory. Returns the lanes that are not known."""
    machine = machine_of(g, warp)
    if op.operator == Operator.CONSTANT:
        for lane in range(LANES):
            at = word(g, warp, op.a, lane) >> 2
            g.results[lane] = g.words[machine.first_constant + at] if at < machine.constants else 0
        return doubt(g, warp, op.a) & ALL_LANES
    unknown = doubt(g, warp, op.b) & ALL_LANES
    for lane in range(LANES):
        source = word(g, warp, op.b, lane) % LANES
        g.results[lane] = word(g, warp, op.a, source)
        unknown |= ((doubt(g, warp, op.a) >> source) & 1) << lane
    return unknown


@inlined
def _given(g: Lanes, index: int, which: int) -> int:
    team = g.teams[index]
    warp = g.warps[index]
    if which <= Given.LANE:
        first = machine_of(g, warp).first_thread_id + (4 * team.number + which) * LANES
        vectors.store(g.results, 0, vectors.load(g.thread_ids, first), ALL_LANES)
        return 0
    slot = index % g.sm.max_warps
    cycles = int(team.time / period_of(g, team))
    values = (warp.cta_x, warp.cta_y, warp.cta_z, warp.rank, team.sm, slot, warp.live, cycles)
    result = values[min(which, Given.CYCLES.value) - Given.CTA_X]
    vectors.store(g.results, 0, vectors.spread(result), ALL_LANES)
    return 0
