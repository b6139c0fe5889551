"""Runs the ops that reach global memory, and yields what they touch."""

import numpy as np

from gpusim.frontends.triton.concrete import accesses
from gpusim.frontends.triton.concrete.accesses import Descriptor
from gpusim.frontends.triton.concrete.events import Guess, Mark, Misled, Site, Touch, Wait
from gpusim.frontends.triton.concrete.frame import Frame, Running
from gpusim.frontends.triton.concrete.values import ONE, ZERO, Tile, chosen, fingerprint
from gpusim.frontends.triton.ttgir.ir import Value

TOUCH_COST = 40.0
_VALUES_COST = {"load": 40.0, "store": 60.0, "atomic": 150.0}
_TRACKING_COST = 0.4
"""The work of an access, of moving its values, and of each word that is kept, in microseconds."""


def access(frame: Frame, site: Site) -> Running:
    world = frame.world
    op = site.op
    address, mask = _elements(frame, site)
    guess: Guess = "path" if frame.guesses else ""
    touches, is_whole = accesses.reach(site, world.memory, address, mask, guess)
    if not is_whole:
        world.doubts[op] = f"the {site} is left out, since its addresses depend on unknown data"
    elif mask.known is not True:
        world.doubts[op] = f"the mask of the {site} depends on unknown data, and is taken to be set"
    result = _move_values(frame, site, touches)
    if result and not (is_whole and mask.known is True):
        unsure = Tile(fingerprint(result.data, address.data, mask.data), False)
        result = chosen(address.known & mask.known, result, unsure)
    if result and site.kind == "load" and site.is_asynchronous:
        frame.fill(op.of_kind("shared")[0], result)
    tracked = [touch for touch in touches if touch.storage.tracked]
    frame.effects += site.kind != "load" and any(np.any(touch.changes) for touch in tracked)
    if frame.reads is not None and world.code.uses(op):
        frame.reads += touches
    moving = _VALUES_COST[site.kind] if tracked or result else 0
    yield TOUCH_COST + moving + _TRACKING_COST * sum(len(touch.offsets) for touch in tracked)
    yield from touches
    if mask.overflow:
        yield Misled(op, f"the mask of the {site}", mask.overflow)
    if site.scope and frame.reads is None and any(x.storage.holds_signals for x in touches):
        yield Mark.PAUSE
    return [result]


def poll(frame: Frame, site: Site) -> Running:
    """Read until every element has the expected value, or, with a timeout, nobody changes any."""
    op = site.op
    expected = frame.values[op.operands[1]]
    has_timeout = len(op.operands) > 2
    outer = frame.reads
    while True:
        reads = frame.reads = []
        (found,) = yield from access(frame, site)
        frame.reads = outer
        if found.known is not True or expected.known is not True:
            frame.world.doubts[op] = f"the {site} reads unknown data, and is taken to end"
            return frame.world.unknown(op.results)
        arrived = found.data == expected.data
        if arrived.all():
            return [ONE]
        yield Wait(op, reads, may_give_up=has_timeout)
        if has_timeout and not any(map(accesses.has_changed, reads)):
            return [Tile(arrived.astype(np.int64))]


def _elements(frame: Frame, site: Site) -> tuple[Tile, Tile]:
    """Return the address and the mask of each element of an access."""
    values = frame.values
    if plain := site.access:
        address = values[plain.pointer]
        if plain.offsets:
            address = accesses.displaced(address, values[plain.offsets], site.size)
        return address, values[plain.mask] if plain.mask else ONE
    op = site.op
    descriptor = values[op.of_kind("descriptor")[0]]
    flags = [values[x] for x in op.of_kind("scalar") if x.type.element == "i1"]
    if not isinstance(descriptor, Descriptor):
        return frame.world.opaque(), ONE
    if flags and flags[-1].known is True and not flags[-1].data:
        return ZERO, ZERO
    return descriptor.elements(site, [values[x] for x in op.indices])


def _move_values(frame: Frame, site: Site, touches: list[Touch]) -> Tile | None:
    """Write and read memory, as far as the question needs. Return what was read, if anything."""
    code = frame.world.code
    is_tracked = any(touch.storage.tracked for touch in touches)
    is_used = code.uses(site.op)
    if site.kind == "store" and (is_tracked or code.question == "values"):
        for touch in touches:
            accesses.store(touch, _stored(frame, site))
    elif site.kind == "atomic" and (is_tracked or is_used):
        expected = _or_zero(frame, site.access.expected if site.access else None)
        return accesses.update(site, touches, _stored(frame, site), expected)
    elif site.kind == "load" and is_used:
        filler = _or_zero(frame, site.access.data if site.access else None)
        return accesses.load(site, touches, filler)
    return None


def _or_zero(frame: Frame, value: Value | None) -> Tile:
    return frame.tile(value) if value else ZERO


def _stored(frame: Frame, site: Site) -> Tile:
    value = site.access.data if site.access else site.op.of_kind("shared")[0]
    is_computed = value in frame.world.code.needed
    return frame.tile(value) if value and is_computed else frame.world.opaque(site.shape)
