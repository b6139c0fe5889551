"""What a running program tells whoever runs it."""

import enum
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gpusim.frontends.triton.concrete.launch import Pointer
from gpusim.frontends.triton.concrete.memory import Storage
from gpusim.frontends.triton.concrete.values import Flags, Numbers, Overflow
from gpusim.frontends.triton.ttgir.accesses import Access
from gpusim.frontends.triton.ttgir.ir import Op

BY_TMA = -1
"""In place of a warp partition: the TMA unit makes the access."""

Guess = Literal["", "path", "mask"]
"""Whether unknown data decides if an access is made: through a branch or a loop, or its mask."""


@dataclass(frozen=True, eq=False)
class Site:
    """An op that reaches global memory, with what is the same each time that it runs."""

    op: Op
    access: Access | None
    """It is None for a TMA copy."""
    kind: str
    """What it does: load, store or atomic."""
    shape: tuple[int, ...]
    size: int
    """The bytes of an element."""
    warps: Any
    """The warp that touches each element of the tile."""
    partition: int
    scope: str
    """For whom it is atomic: nobody (""), its own program ("cta"), or all programs."""

    @property
    def is_asynchronous(self) -> bool:
        return self.access is None or self.access.kind in ("cp_async", "lds_load")

    def __str__(self) -> str:
        named = self.op.name.partition("atomic_")[2].replace("rmw", self.op.keyword.lstrip("fu"))
        what = f"atomic_{named}".replace("exch", "xchg") if named else self.kind
        return f"{'' if self.access else 'TMA '}{what} at {self.op.source}"


@dataclass(slots=True, eq=False)
class Touch:
    """One execution of a site, as far as it lies in one argument's tensor. Its arrays are flat."""

    site: Site
    pointer: Pointer | None
    storage: Storage
    offsets: Numbers
    """Where each element lies in the storage, in bytes."""
    places: Any
    """Which elements of the flattened tile these are: a slice, or their indices."""
    guess: Guess
    overflow: Overflow | None = None
    """The offsets that it would have had with no overflow. A masked element then has -1."""
    writes: Flags = False
    """Which elements it writes. An atomic that leaves a known value as it was only reads."""
    values: Numbers = None
    """What it wrote, or else what it read, if the storage is tracked."""
    changes: Flags = True
    """Which elements it gives another value, as far as is known."""

    @property
    def warps(self) -> Any:
        return np.ravel(self.site.warps)[self.places]


class Wait(NamedTuple):
    """A loop went round with no effect, and waits for a change in what it has read."""

    loop: Op
    reads: list[Touch]
    may_give_up: bool
    """Whether it could leave without that, as when it counts its tries."""


class Misled(NamedTuple):
    """An overflow has changed a mask, a condition or the number of a loop's trips."""

    op: Op
    what: str
    overflow: Overflow


class Mark(enum.Enum):
    BARRIER = "All warps of the program meet."
    PAUSE = "The order in which programs go on from here can matter."


Event = Touch | Wait | Misled | Mark | float
"""A number is work that has been done, in microseconds on a typical machine."""
