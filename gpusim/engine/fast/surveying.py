"""Looks at a launch before it runs, by walking a few of its CTAs without time."""

from gpusim.engine.core.faults import NO_FAULT
from gpusim.engine.core.native import compiled, inlined
from gpusim.engine.core.scale import GOLDEN
from gpusim.engine.core.state import PerInstruction
from gpusim.engine.program.instructions import Kind
from gpusim.engine.sm import addressing, lookahead, teams
from gpusim.engine.sm.teams import value

SURVEYED_CTAS = 16
END_TRIPS = 4
"""A pipeline fills and drains in so many trips, or in as many as it has stages."""
_PROBED_TRIP = 2 * END_TRIPS
_SURVEYED_TRIPS = 1 << 22
_WALKER = 0
"""The team whose registers the walk borrows."""


class Sighting:
    """What the survey saw of one instruction."""

    runs: int
    present: int
    """The loops in whose probed trip it ran."""
    returns: int
    repeats: int
    """How often its address was lower than in the trip before, and how often the same."""
    resized: int
    """The first trip, after the pipeline has filled, in which its mask changed."""
    last_start: int
    last_size: int
    last_trip: int
    loops: int
    fewest: int
    most: int
    """For a jump back: the loops that it closed, and the fewest and most trips among them."""


class Surveying(addressing.Addressing, lookahead.Lookahead):
    sightings: PerInstruction[Sighting]
    surveyed_box: addressing.Operation


@compiled
def survey(g: Surveying, index: int) -> None:
    """Count each instruction's runs and each loop's trips, over CTAs spread across a launch."""
    launch = g.launches[index]
    team = g.teams[_WALKER]
    budget = _SURVEYED_TRIPS
    for turn in range(min(SURVEYED_CTAS, launch.ctas)):
        cta = turn if launch.ctas <= SURVEYED_CTAS else int(turn * GOLDEN % 1 * launch.ctas)
        for member in range(launch.first_member, launch.first_member + launch.members):
            teams.begin(g, team, launch, g.members[member], cta)
            loop = 0  # The last jump back, which has been taken `trips` times in a row.
            trips = 0
            while g.code[team.pc].kind != Kind.EXIT and budget and not g.fault.code:
                pc = team.pc
                _note_run(g, pc, trips if loop > pc else 0)
                if lookahead.step(g, _WALKER):
                    if pc != loop:
                        _note_loop(g, loop, trips)
                        loop = pc
                        trips = 0
                    trips += 1
                    budget -= 1
            _note_loop(g, loop, trips)
    g.fault.code = NO_FAULT  # The run itself will meet any fault, and explain it.


@inlined
def _note_run(g: Surveying, pc: int, trip: int) -> None:
    seen = g.sightings[pc]
    seen.runs += 1
    seen.present += trip == _PROBED_TRIP
    kind = g.code[pc].kind
    if Kind.ACCESS <= kind <= Kind.BULK_COPY or kind == Kind.DELAY:
        start, size = _reach(g, pc)
        if trip > 0 and trip == seen.last_trip + 1:
            seen.returns += start < seen.last_start
            seen.repeats += start == seen.last_start
            if size != seen.last_size and trip > END_TRIPS:
                seen.resized = min(seen.resized, trip) if seen.resized else trip
        seen.last_start = start
        seen.last_size = size
        seen.last_trip = trip


@compiled
def _reach(g: Surveying, pc: int) -> tuple[int, int]:
    """Return where the walker's instruction starts, and a measure of how much is not masked."""
    team = g.teams[_WALKER]
    kind = g.code[pc].kind
    if kind == Kind.DELAY:
        return 0, value(g, team, g.delays[pc].cycles)
    if kind == Kind.BULK_COPY:
        return value(g, team, g.bulks[pc].offset), value(g, team, g.bulks[pc].size_bytes)
    if kind == Kind.TENSOR_COPY:
        addressing.clip_box(g, _WALKER, g.surveyed_box, False)
        return g.surveyed_box.address, g.surveyed_box.fill_bytes
    transfer = g.transfers[pc]
    region = g.regions[pc]
    rows = min(transfer.rows, value(g, team, region.valid_rows))
    if rows <= 0:
        return g.sightings[pc].last_start, 0
    row_bytes = 0
    for row in (rows - 1, 0):
        addressing.place_row(g, _WALKER, region, row)
        columns = max(value(g, team, region.valid_columns), 0)
        row_bytes += min(columns * transfer.element_bytes, transfer.row_bytes)
    return value(g, team, region.offset), rows * row_bytes


@compiled
def _note_loop(g: Surveying, pc: int, trips: int) -> None:
    if trips:
        seen = g.sightings[pc]
        seen.fewest = min(seen.fewest, trips) if seen.loops else trips
        seen.most = max(seen.most, trips)
        seen.loops += 1
