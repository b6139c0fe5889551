"""Looks at a launch before it runs, by walking some of its CTAs without time."""

from gpusim.arch import Arch
from gpusim.engine.core.faults import NO_FAULT
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.native import compiled, heed_signals, inlined
from gpusim.engine.core.state import PerInstruction, Rows
from gpusim.engine.core.storage import Storage
from gpusim.engine.fast import skipping
from gpusim.engine.program.instructions import Kind
from gpusim.engine.sm import addressing, lookahead, teams
from gpusim.engine.sm.teams import value

MOST_VISITS = 1024
MOST_ROUNDS = 4096
_USUAL_STEPS = 30_000_000
"""No further CTA is walked after so many instructions, which take about a tenth of a second."""
_MOST_STEPS = 300_000_000
"""A walk is given up after so many, since its loops may be endless."""
_WALKER = 0
"""The team whose registers the walk borrows."""


class Brief:
    """What the survey is told of one instruction. A loop is named by its jump back."""

    cost: int
    """What an execution costs the simulator, in scalar instructions."""
    starts: int
    """The loop that begins here, or 0."""
    loop: int
    """The loop over whose trips it is watched, or 0."""
    is_outermost: bool


class Sighting:
    """What the survey saw of one instruction."""

    runs: int
    size: int
    """The sum of what its masks let through."""
    returns: int
    repeats: int
    """How often in its loop its address was lower than the time before, and how often the same."""
    revisits: int
    """How often it came back to an address that it had left."""
    gap_runs: int
    gap_size: int
    stand_in_runs: int
    stand_in_size: int
    """Its runs and its size in the trips that a gap leaves out, and in those that stand in."""
    entry: int
    streak: int
    """The entry into its loop in which it ran last, and its runs since then."""
    last_start: int
    marked_start: int
    entries: int
    trips: int
    """For a loop: how often it was entered, and its jumps back since then."""
    fewest: int
    most: int
    """The fewest and the most jumps back, among the entries that had any."""


class Visit:
    cta: int
    cost: int


class Survey:
    wanted: int
    visited: int
    """The CTAs to walk, and those that were walked to their end."""
    step: int
    """The distance in the grid from one of them to the next, wrapping round."""


class Surveying(addressing.Addressing, skipping.Skipping):
    surveyor: Survey
    briefs: PerInstruction[Brief]
    sightings: PerInstruction[Sighting]
    visits: Rows[Visit]
    round_costs: Rows[int]
    """The cost of each trip of the outermost loops, summed over the CTAs that were walked."""
    surveyed_box: addressing.Operation


@on_build
def _build(storage: Storage, _: Arch) -> None:
    storage.allocate("visits", MOST_VISITS)
    storage.allocate("round_costs", MOST_ROUNDS)


@compiled
def survey(g: Surveying, index: int) -> None:
    """Count each instruction's runs and each loop's trips, over CTAs spread across a launch."""
    launch = g.launches[index]
    steps = 0
    g.surveyor.visited = 0
    for turn in range(min(g.surveyor.wanted, launch.ctas)):
        visit = g.visits[turn]
        visit.cta = turn * g.surveyor.step % launch.ctas
        visit.cost = 0
        for member in range(launch.first_member, launch.first_member + launch.members):
            teams.begin(g, g.teams[_WALKER], launch, g.members[member], visit.cta)
            steps += _walk(g, visit, _MOST_STEPS - steps)
        if steps >= _MOST_STEPS or g.fault.code:
            g.surveyor.visited = 0
            break
        g.surveyor.visited += 1
        if steps > _USUAL_STEPS:
            break
    g.fault.code = NO_FAULT  # The run itself will meet any fault, and explain it.


@compiled
def _walk(g: Surveying, visit: Visit, most_steps: int) -> int:
    """Walk one team to its exit, and return the instructions that this took."""
    team = g.teams[_WALKER]
    first = team.pc
    steps = rounds = 0
    jumped_back = False
    while g.code[team.pc].kind != Kind.EXIT and steps < most_steps and not g.fault.code:
        pc = team.pc
        brief = g.briefs[pc]
        if brief.starts and not jumped_back:
            _end_loop(g, brief.starts)
            g.sightings[brief.starts].entries += 1
        g.sightings[pc].runs += 1
        if g.code[pc].kind > Kind.JUMP:
            _note_work(g, pc)
        visit.cost += brief.cost
        g.round_costs[min(rounds, MOST_ROUNDS - 1)] += brief.cost
        jumped_back = lookahead.step(g, _WALKER)
        g.sightings[pc].trips += jumped_back
        rounds += jumped_back and brief.is_outermost
        steps += 1
        heed_signals(steps)
    g.sightings[team.pc].runs += 1  # the exit
    while g.code[first].kind != Kind.EXIT:
        _end_loop(g, first)
        first += 1
    return steps


@inlined
def _end_loop(g: Surveying, pc: int) -> None:
    seen = g.sightings[pc]
    if seen.trips:
        seen.fewest = min(seen.fewest, seen.trips) if seen.most else seen.trips
        seen.most = max(seen.most, seen.trips)
        seen.trips = 0


@inlined
def _note_work(g: Surveying, pc: int) -> None:
    edge = g.briefs[pc].loop
    if not edge:
        return
    seen = g.sightings[pc]
    loop = g.sightings[edge]
    size = 0
    kind = g.code[pc].kind
    if Kind.ACCESS <= kind <= Kind.BULK_COPY or kind == Kind.DELAY:
        start, size = _reach(g, pc)
        if size and kind != Kind.DELAY:
            _note_address(seen, loop.entries, start)
    seen.size += size
    shortcut = g.shortcuts[edge]
    past_gap = loop.trips - shortcut.lead - shortcut.gap
    if -shortcut.gap <= past_gap < 0:
        seen.gap_runs += 1
        seen.gap_size += size
    elif 0 <= past_gap < shortcut.stand_ins:
        seen.stand_in_runs += 1
        seen.stand_in_size += size


@inlined
def _note_address(seen: Sighting, entry: int, start: int) -> None:
    """Marking the address at each power of two finds a cycle of any length, as Brent showed."""
    seen.streak = seen.streak + 1 if seen.entry == entry else 1
    seen.entry = entry
    if seen.streak > 1:
        seen.returns += start < seen.last_start
        seen.repeats += start == seen.last_start
        seen.revisits += start == seen.marked_start and start != seen.last_start
    if seen.streak & (seen.streak - 1) == 0:
        seen.marked_start = start
    seen.last_start = start


@compiled
def _reach(g: Surveying, pc: int) -> tuple[int, int]:
    """Return where the walker's instruction starts, and how much of it is not masked."""
    team = g.teams[_WALKER]
    kind = g.code[pc].kind
    if kind == Kind.DELAY:
        return 0, value(g, team, g.delays[pc].cycles)
    if kind == Kind.BULK_COPY:
        return value(g, team, g.bulks[pc].offset), value(g, team, g.bulks[pc].size_bytes)
    if kind == Kind.TENSOR_COPY:
        box = g.surveyed_box
        addressing.clip_box(g, _WALKER, box, False)
        return box.address, box.bytes - box.fill_bytes
    transfer = g.transfers[pc]
    region = g.regions[pc]
    rows = min(transfer.rows, value(g, team, region.valid_rows))
    if rows <= 0:
        return 0, 0
    row_bytes = 0
    for row in (rows - 1, 0):
        addressing.place_row(g, _WALKER, region, row)
        columns = max(value(g, team, region.valid_columns), 0)
        row_bytes += min(columns * transfer.element_bytes, transfer.row_bytes)
    return value(g, team, region.offset), rows * row_bytes // 2
