"""Follows the control flow of one program, as a generator of events."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusim.frontends.triton.analysis import floats
from gpusim.frontends.triton.analysis.evaluation import costlier_side
from gpusim.frontends.triton.concrete import global_ops
from gpusim.frontends.triton.concrete.accesses import Descriptor, has_changed
from gpusim.frontends.triton.concrete.arithmetic import float_bits
from gpusim.frontends.triton.concrete.events import Mark, Misled, Wait
from gpusim.frontends.triton.concrete.frame import Frame, Running, World
from gpusim.frontends.triton.concrete.launch import Pointer
from gpusim.frontends.triton.concrete.local_ops import run_locally
from gpusim.frontends.triton.concrete.memory import start_of
from gpusim.frontends.triton.concrete.strides import advanced
from gpusim.frontends.triton.concrete.values import Tile, fingerprint, number, salt, wrapped
from gpusim.frontends.triton.ttgir.accesses import POLL
from gpusim.frontends.triton.ttgir.ir import FOR, IF, SPECIALISE, WHILE, Block, Op, Value

_FEWEST_TRIPS = 8
"""So many trips are always run at each end of a loop."""


def run_program(world: World, program: int) -> Running:
    """Start the program with this number in the grid. Its warps are run together."""
    launch = world.code.kernel.launch
    body = launch.module.body
    given = list(map(_argument, itertools.count(), body.arguments, launch.arguments))
    return _block(Frame(world, launch.ids(program)), body, given)


def _argument(position: int, parameter: Value, given: Pointer | float | None) -> Tile | Descriptor:
    kind = parameter.type
    if isinstance(given, Pointer):
        address = number(start_of(position) + given.view.data_ptr())
        dims, strides = (list(map(number, x)) for x in (given.dims, given.strides))
        return Descriptor(address, dims, strides) if dims else address
    if given is not None and kind.is_integer:
        return Tile(wrapped(np.int64(given), kind.bits))
    if given is not None and kind.element in floats.TYPES:
        return Tile(float_bits(given, kind))
    return Tile(fingerprint(salt(parameter.name)), False)


def _block(frame: Frame, block: Block, arguments: Sequence[Any]) -> Running:
    values = frame.values
    values.update(zip(block.arguments, arguments, strict=False))
    steps = frame.world.code.steps(block)
    yield steps.cost
    for op, step in steps.ops:
        if op is None:
            yield Mark.BARRIER
            continue
        try:
            if step:
                step(values)
            else:
                values.update(zip(op.results, (yield from _op(frame, op)), strict=False))
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            raise op.refusal("gpusim does not know this form of it") from error
    return _needed(frame, block.yielded)


def _op(frame: Frame, op: Op) -> Running:
    if site := frame.world.code.kernel.sites.get(op):
        reach = global_ops.poll if op.name == POLL else global_ops.access
        return (yield from reach(frame, site))
    if op.name in _CONTROL:
        return (yield from _CONTROL[op.name](frame, op))
    return run_locally(frame, op)


def _needed(frame: Frame, values: Sequence[Value]) -> list[Any]:
    return [frame.values.get(x) if x in frame.world.code.needed else None for x in values]


def _guessing(frame: Frame, op: Op, running: Running) -> Running:
    """Run a block that unknown data may or may not enter. The op's results are then unknown."""
    frame.world.doubts[op] = (
        f"the branch at {op.source} is taken to go its costlier way"
        if op.name == IF
        else f"the loop at {op.source} depends on unknown data, and is taken to run once"
    )
    frame.guesses += 1
    yield from running
    frame.guesses -= 1
    return frame.world.unknown(op.results)


def _branch(frame: Frame, op: Op) -> Running:
    flag = frame.values[op.operands[0]]
    side = int(not flag.data) if flag.known is True else costlier_side(op)
    running = _block(frame, op.blocks[side] if side < len(op.blocks) else _NOTHING, [])
    if flag.overflow:
        yield Misled(op, f"the condition at {op.source}", flag.overflow)
    return (yield from running if flag.known is True else _guessing(frame, op, running))


def _for(frame: Frame, op: Op) -> Running:
    world = frame.world
    start, stop, step = bounds = [frame.values[x] for x in op.bounds]
    body = op.blocks[0]
    carried: Sequence[Any] = _needed(frame, op.initial)
    if not all(x.known is True for x in bounds):
        return (yield from _guessing(frame, op, _block(frame, body, [start, *carried])))
    indices = range(int(start.data), int(stop.data), int(step.data) or 1)
    if stop.overflow and len(range(int(start.meant), int(stop.meant), indices.step)) != len(
        indices
    ):
        yield Misled(op, f"the number of trips of the loop at {op.source}", stop.overflow)
    skipped = _surplus(world, body, len(indices))
    trip = 0
    while trip < len(indices):
        if skipped and trip == (len(indices) - skipped) // 2:
            later = advanced(op, carried, skipped, frame.values, world.code.needed)
            if later is not None:
                world.shortened.add(op.source)
                carried = later
                trip += skipped
        counter = number(indices[trip])
        if start.overflow:
            meant = start.overflow.meant + (counter.data - start.data)
            counter.overflow = start.overflow._replace(meant=meant)
        carried = yield from _block(frame, body, [counter, *carried])
        trip += 1
    return carried


def _surplus(world: World, body: Block, trips: int) -> int:
    """Return how many trips of a loop to leave out. None are, if memory can carry values on."""
    affordable = world.longest_loop / (world.code.steps(body).cost + global_ops.TOUCH_COST)
    return 0 if world.code.tracked else int(max(trips - max(affordable, 2 * _FEWEST_TRIPS), 0))


def _while(frame: Frame, op: Op) -> Running:
    test, body = op.blocks
    carried: Sequence[Any] = _needed(frame, op.initial)
    outer = frame.reads
    while True:
        effects = frame.effects
        reads = frame.reads = []
        flag, *results = yield from _block(frame, test, carried)
        if flag.overflow:
            yield Misled(op, f"the condition of the loop at {op.source}", flag.overflow)
        if flag.known is not True:
            results = list((yield from _guessing(frame, op, _block(frame, body, results))))
        if flag.known is not True or not flag.data:
            break
        before = carried
        carried = yield from _block(frame, body, results)
        if frame.effects == effects and not any(map(has_changed, reads)):
            repeats = all(map(_same, before, carried))
            if repeats or any(touch.site.scope for touch in reads):
                yield Wait(op, reads, may_give_up=not repeats)
    frame.reads = outer
    if outer is not None:
        outer += reads
    if any(touch.storage.holds_signals for touch in reads):
        yield Mark.PAUSE
    return results


def _same(a: Any, b: Any) -> bool:
    are_tiles = isinstance(a, Tile) and isinstance(b, Tile)
    return a is b or (are_tiles and bool(np.all(a.data == b.data)))


def _specialise(frame: Frame, op: Op) -> Running:
    """Run each warp partition. The default one comes last, and gives the results."""
    captured = _needed(frame, op.operands)
    frame.is_specialised = True
    yield Mark.BARRIER
    results: Sequence[Any] = []
    for block in reversed(op.blocks):
        results = yield from _block(frame, block, captured)
    yield Mark.BARRIER
    return results


_NOTHING = Block()
_CONTROL = {IF: _branch, FOR: _for, WHILE: _while, SPECIALISE: _specialise}
