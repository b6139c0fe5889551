"""Runs one program of a launch, as a generator of events."""

import itertools
import math
import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpusim.frontends.triton.analysis import floats
from gpusim.frontends.triton.analysis.evaluation import costlier_side
from gpusim.frontends.triton.concrete import accesses, shaping
from gpusim.frontends.triton.concrete.accesses import Descriptor
from gpusim.frontends.triton.concrete.arithmetic import float_bits
from gpusim.frontends.triton.concrete.code import Code, Values
from gpusim.frontends.triton.concrete.events import Event, Mark, Site, Touch, Wait
from gpusim.frontends.triton.concrete.launch import Pointer
from gpusim.frontends.triton.concrete.memory import Memory, start_of
from gpusim.frontends.triton.concrete.staging import Buffer
from gpusim.frontends.triton.concrete.strides import advanced
from gpusim.frontends.triton.concrete.values import ZERO, Tile, chosen, fingerprint, salt, wrapped
from gpusim.frontends.triton.ttgir.accesses import POLL
from gpusim.frontends.triton.ttgir.ir import (
    ALLOCATIONS,
    FOR,
    IF,
    SPECIALISE,
    VIEWS,
    WHILE,
    Block,
    Op,
    Value,
)

Running = Generator[Event, None, Sequence[Any]]
"""Yields the events of an op or a block, and returns its results."""

_ONE = Tile(np.int64(1))
_TOUCH_COST = 40.0
_TRACKING_COST = 0.4
"""The work of an access, and of each word whose value is kept, in microseconds."""


@dataclass
class World:
    """What the programs of one run share."""

    code: Code
    memory: Memory
    doubts: dict[Op, str] = field(default_factory=dict)
    """What had to be assumed or left out at each op that depends on unknown data."""
    longest_loop: float = math.inf
    """The work beyond which a loop may leave out the trips in its middle."""
    shortened: set[str] = field(default_factory=set)
    """The source lines of the loops that did."""
    _unlike: Iterator[int] = field(default_factory=itertools.count)

    def most_trips(self, body: Block) -> int:
        """Return how many trips of a loop are run. All are, if memory can carry values on."""
        if self.code.tracked or self.longest_loop == math.inf:
            return sys.maxsize
        return max(int(self.longest_loop / (self.code.steps(body).cost + _TOUCH_COST)), 16)

    def opaque(self, shape: Sequence[int] = ()) -> Tile:
        """Return unknown values that equal no others."""
        places = np.indices(shape, sparse=True) if shape else ()
        return Tile(fingerprint(salt("opaque"), next(self._unlike), *places), False)


class Program:
    """The program with this number in the grid. Its warps are run together."""

    def __init__(self, world: World, number: int) -> None:
        self._world = world
        self._code = world.code
        self._launch = world.code.kernel.launch
        self._ids = self._launch.ids(number)
        self._values: Values = {}
        self._guesses = 0
        """How many of the enclosing branches and loops were entered on a guess."""
        self._effects = 0
        """How often it has changed memory that it depends on."""
        self._reads: list[Touch] | None = None
        """Within a `while`, what the current trip has read of tracked memory."""
        self._is_specialised = False

    def run(self) -> Running:
        body = self._launch.module.body
        given = list(map(self._argument, itertools.count(), body.arguments))
        return self._block(body, given)

    def _argument(self, position: int, parameter: Value) -> Any:
        given = self._launch.arguments[position]
        kind = parameter.type
        if isinstance(given, Pointer):
            address = _number(start_of(position) + given.view.data_ptr())
            dims, strides = (list(map(_number, x)) for x in (given.dims, given.strides))
            return Descriptor(address, dims, strides) if dims else address
        if given is not None and kind.is_integer:
            return Tile(wrapped(np.int64(given), kind.bits))
        if given is not None and kind.element in floats.TYPES:
            return Tile(float_bits(given, kind))
        return Tile(fingerprint(salt(parameter.name)), False)

    def _block(self, block: Block, arguments: Sequence[Any]) -> Running:
        values = self._values
        values.update(zip(block.arguments, arguments, strict=False))
        steps = self._code.steps(block)
        yield steps.cost
        for op, step in steps.ops:
            if op is None:
                yield Mark.BARRIER
                continue
            try:
                if step:
                    step(values)
                else:
                    values.update(zip(op.results, (yield from self._op(op)), strict=False))
            except (LookupError, ValueError, TypeError, AttributeError) as error:
                raise op.refusal("gpusim does not know this form of it") from error
        return self._needed(block.yielded)

    def _needed(self, values: Sequence[Value]) -> list[Any]:
        return [self._values.get(x) if x in self._code.needed else None for x in values]

    def _op(self, op: Op) -> Running:
        if site := self._code.kernel.sites.get(op):
            return (yield from self._poll(site) if op.name == POLL else self._access(site))
        if op.name == IF:
            return (yield from self._branch(op))
        if op.name == FOR:
            return (yield from self._for(op))
        if op.name == WHILE:
            return (yield from self._while(op))
        if op.name == SPECIALISE:
            return (yield from self._specialise(op))
        if self._code.is_opaque(op):
            return self._unknown(op.results)
        return self._local(op, *map(self._values.get, op.operands))

    def _unknown(self, values: Sequence[Value]) -> list[Any]:
        world = self._world
        return [
            Buffer.blank(x.type.shape, world.opaque())
            if x.type.kind in ("shared", "tmem")
            else world.opaque(x.type.shape if self._code.question == "values" else ())
            for x in values
        ]

    # Control flow

    def _guessing(self, op: Op, doubt: str, running: Running) -> Running:
        """Run a block that unknown data may or may not enter. The op's results are then unknown."""
        self._world.doubts[op] = doubt
        self._guesses += 1
        yield from running
        self._guesses -= 1
        return self._unknown(op.results)

    def _branch(self, op: Op) -> Running:
        flag = self._values[op.operands[0]]
        side = int(not flag.data) if flag.known is True else costlier_side(op)
        running = self._block(op.blocks[side] if side < len(op.blocks) else _EMPTY, [])
        if flag.known is not True:
            doubt = f"the branch at {op.source} is taken to go its costlier way"
            running = self._guessing(op, doubt, running)
        return (yield from running)

    def _for(self, op: Op) -> Running:
        start, stop, step = bounds = [self._values[x] for x in op.bounds]
        body = op.blocks[0]
        carried: Sequence[Any] = self._needed(op.initial)
        if not all(x.known is True for x in bounds):
            doubt = f"the loop at {op.source} depends on unknown data, and is taken to run once"
            return (yield from self._guessing(op, doubt, self._block(body, [start, *carried])))
        indices = range(int(start.data), int(stop.data), int(step.data) or 1)
        kept = self._world.most_trips(body) // 2
        trip = 0
        while trip < len(indices):
            if trip == kept and (skipped := len(indices) - 2 * kept) > 0:
                later = advanced(op, carried, skipped, self._values, self._code.needed)
                if later is not None:
                    self._world.shortened.add(op.source)
                    carried = later
                    trip += skipped
            counter = Tile(np.int64(indices[trip]))
            if start.overflow:
                meant = start.overflow.meant + (counter.data - start.data)
                counter.overflow = start.overflow._replace(meant=meant)
            carried = yield from self._block(body, [counter, *carried])
            trip += 1
        return carried

    def _while(self, op: Op) -> Running:
        test, body = op.blocks
        carried: Sequence[Any] = self._needed(op.initial)
        outer = self._reads
        while True:
            effects = self._effects
            reads = self._reads = []
            flag, *results = yield from self._block(test, carried)
            if flag.known is not True:
                doubt = f"the loop at {op.source} depends on unknown data, and is taken to run once"
                results = list((yield from self._guessing(op, doubt, self._block(body, results))))
            if flag.known is not True or not flag.data:
                break
            before, carried = carried, (yield from self._block(body, results))
            if self._effects == effects:
                repeats = all(map(_same, before, carried))
                if repeats or any(touch.site.scope for touch in reads):
                    yield Wait(op, reads, may_give_up=not repeats)
        self._reads = outer
        if outer is not None:
            outer += reads
        yield Mark.PAUSE
        return results

    def _specialise(self, op: Op) -> Running:
        """Run the partitions one after another, so what they pass on in memory is not known."""
        captured = self._needed(op.operands)
        self._is_specialised = True
        yield Mark.BARRIER
        results: Sequence[Any] = []
        for block in reversed(op.blocks):
            results = yield from self._block(block, captured)
        yield Mark.BARRIER
        return results

    # Global memory

    def _poll(self, site: Site) -> Running:
        assert site.access and site.access.expected
        expected = self._values[site.access.expected]
        outer = self._reads
        while True:
            reads = self._reads = []
            (found,) = yield from self._access(site)
            self._reads = outer
            if found.known is not True or expected.known is not True:
                doubt = f"the poll at {site.op.source} reads unknown data, and is taken to end"
                self._world.doubts[site.op] = doubt
                return self._unknown(site.op.results)
            arrived = found.data == expected.data
            if arrived.all():
                return [_ONE]
            has_timeout = len(site.op.operands) > 2
            yield Wait(site.op, reads, may_give_up=has_timeout)
            if has_timeout and not any(accesses.has_changed(touch) for touch in reads):
                return [Tile(arrived.astype(np.int64))]

    def _access(self, site: Site) -> Running:
        op = site.op
        address, mask = self._elements(site)
        reached = accesses.reach(
            site, self._world.memory, address, mask, "path" if self._guesses else ""
        )
        touches = reached.touches
        if not reached.is_whole:
            doubt = f"the {site} is left out, since its addresses depend on unknown data"
            self._world.doubts[op] = doubt
        elif mask.known is not True:
            doubt = f"the mask of the {site} depends on unknown data, and is taken to be set"
            self._world.doubts[op] = doubt
        tracked = [touch for touch in touches if touch.storage.tracked]
        is_used = op.name == POLL or self._code.uses(op)
        result = None
        if site.kind == "store" and (tracked or self._code.question == "values"):
            for touch in touches:
                accesses.store(touch, self._stored(site))
        elif site.kind == "atomic" and (tracked or is_used):
            expected = self._operand(site.access.expected if site.access else None)
            result = accesses.update(site, touches, self._stored(site), expected)
        elif site.kind == "load" and is_used:
            filler = self._operand(site.access.data if site.access else None)
            result = accesses.load(site, touches, filler)
        if result and not (reached.is_whole and mask.known is True):
            unsure = Tile(fingerprint(result.data, address.data, mask.data), False)
            result = chosen(address.known & mask.known, result, unsure)
        if result and site.kind == "load" and site.is_asynchronous:
            self._fill(self._values[op.of_kind("shared")[0]], result)
        self._effects += any(x.site.kind != "load" and np.any(x.changes) for x in tracked)
        if self._reads is not None and is_used:
            self._reads += touches
        yield _TOUCH_COST + _TRACKING_COST * sum(len(touch.offsets) for touch in tracked)
        yield from touches
        if tracked and site.scope and self._reads is None:
            yield Mark.PAUSE
        return [result]

    def _elements(self, site: Site) -> tuple[Tile, Tile]:
        """Return the address and the mask of each element of an access."""
        values = self._values
        if access := site.access:
            address = values[access.pointer]
            if access.offsets:
                address = accesses.displaced(address, values[access.offsets], site.size)
            return address, values[access.mask] if access.mask else _ONE
        op = site.op
        descriptor = values[op.of_kind("descriptor")[0]]
        flags = [values[x] for x in op.of_kind("scalar") if x.type.element == "i1"]
        if not isinstance(descriptor, Descriptor):
            return self._world.opaque(), _ONE
        if flags and flags[-1].known is True and not flags[-1].data:
            return ZERO, ZERO
        return descriptor.elements(site, [values[x] for x in op.indices])

    def _operand(self, value: Value | None) -> Tile:
        tile: Tile = self._values.get(value) or ZERO if value else ZERO
        return tile

    def _stored(self, site: Site) -> Tile:
        value = site.access.data if site.access else site.op.of_kind("shared")[0]
        assert value
        if value not in self._code.needed:
            return self._world.opaque(site.shape)
        return self._tile(value, self._values[value])

    # Shared and tensor memory

    def _tile(self, value: Value, given: Tile | Buffer) -> Tile:
        """Return a tile, or what a buffer holds, with all of its elements."""
        if isinstance(given, Tile):
            return shaping.whole(given, value.type.shape)
        return self._world.opaque(value.type.shape) if self._is_specialised else given.read()

    def _fill(self, buffer: Buffer, tile: Tile) -> None:
        self._effects += 1
        buffer.write(tile)

    def _local(self, op: Op, *given: Any) -> Sequence[Any]:
        """Run an op that needs the program's ids or its buffers. Any other gives unknown values."""
        name = op.name
        if name == "tt.get_program_id":
            return [_number(self._ids["xyz".index(op.keyword)])]
        if name == "tt.get_num_programs":
            return [_number(self._launch.grid["xyz".index(op.keyword)])]
        if name == "ttng.tensormap_create":
            rank = (len(given) - 1) // 4
            dims, strides = given[2 + rank : 2 + 2 * rank], given[2 + 2 * rank : 1 + 3 * rank]
            self._values[op.operands[0]] = Descriptor(given[1], list(dims), list(strides))
        elif name == "ttng.reinterpret_tensor_descriptor":
            return given
        elif name == "arith.select" and given[0].known is True:
            return [given[1] if given[0].data else given[2]]
        elif name in ALLOCATIONS:
            (buffer,) = self._unknown(op.results[:1])
            if given:
                buffer.write(self._tile(op.operands[0], given[0]))
            return [buffer]
        elif name in VIEWS and not name.endswith("reinterpret"):
            return [given[0].view(op, int(given[1].data) if len(given) > 1 else 0)]
        elif name in ("ttg.local_load", "ttng.tmem_load"):
            return [self._tile(op.operands[0], given[0]), *self._unknown(op.results[1:])]
        elif name in ("ttg.local_store", "ttng.tmem_store"):
            if given[-1] is not None and isinstance(given[-1], Tile) and not given[-1].data:
                return []
            self._fill(given[1], self._tile(op.operands[0], given[0]))
        elif name in ("tt.dot", "ttng.warp_group_dot"):
            return [self._product(op, given)]
        elif name == "ttng.tc_gen5_mma":
            accumulates, is_enabled = (self._values[x].data for x in op.of_kind("scalar")[:2])
            if is_enabled:
                self._fill(
                    given[2], self._product(op, [*given[:2], given[2] if accumulates else ZERO])
                )
        else:
            for value, buffer in zip(op.operands, given, strict=True):
                if isinstance(buffer, Buffer):
                    self._fill(buffer, self._world.opaque(value.type.shape))
        return self._unknown(op.results)

    def _product(self, op: Op, given: Sequence[Any]) -> Tile:
        return shaping.product(*map(self._tile, op.operands[:3], given))


_EMPTY = Block()


def _number(value: int) -> Tile:
    return Tile(np.int64(value))


def _same(a: Any, b: Any) -> bool:
    are_tiles = isinstance(a, Tile) and isinstance(b, Tile)
    return a is b or (are_tiles and bool(np.all(a.data == b.data)))
