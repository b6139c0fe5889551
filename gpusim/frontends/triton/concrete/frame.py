"""The state of a run: what its programs share, and what each of them has to itself."""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpusim.frontends.triton.concrete.code import Code, Values
from gpusim.frontends.triton.concrete.events import Event, Touch
from gpusim.frontends.triton.concrete.memory import Memory
from gpusim.frontends.triton.concrete.shaping import whole
from gpusim.frontends.triton.concrete.staging import Buffer
from gpusim.frontends.triton.concrete.values import Tile, fingerprint, salt
from gpusim.frontends.triton.ttgir.ir import Op, Value

Running = Generator[Event, None, Sequence[Any]]
"""Yields the events of an op or a block, and returns its results."""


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

    def opaque(self, shape: Sequence[int] = ()) -> Tile:
        """Return unknown values that equal no others. If values are compared, each one differs."""
        places = np.indices(shape, sparse=True) if self.code.question == "values" else ()
        return Tile(fingerprint(salt("opaque"), next(self._unlike), *places), False)

    def unknown(self, values: Sequence[Value]) -> list[Any]:
        """Return something unknown for each of some results, be it a tile or a buffer."""
        return [
            Buffer.blank(x.type.shape, self.opaque())
            if x.type.kind in ("shared", "tmem")
            else self.opaque(x.type.shape)
            for x in values
        ]


@dataclass
class Frame:
    """The state of one program."""

    world: World
    ids: tuple[int, int, int]
    values: Values = field(default_factory=dict)
    guesses: int = 0
    """How many of the enclosing branches and loops were entered on a guess."""
    effects: int = 0
    """How often it has changed memory that it depends on."""
    reads: list[Touch] | None = None
    """Within a `while`, what the current trip has read and used."""
    is_specialised: bool = False
    """Warp partitions run one after another, so what they pass on in buffers is not known."""

    def tile(self, value: Value) -> Tile:
        """Return a tile, or what a buffer holds, with all of its elements."""
        given: Tile | Buffer = self.values[value]
        if isinstance(given, Buffer):
            given = self.world.opaque(value.type.shape) if self.is_specialised else given.read()
        return whole(given, value.type.shape)

    def fill(self, view: Value, tile: Tile) -> None:
        self.effects += 1
        self.values[view].write(tile)
