"""A memory system that is built at a fraction of its size, for as small a fraction of the lines."""

import enum
from dataclasses import dataclass
from typing import Annotated, get_type_hints

GOLDEN = (5**0.5 - 1) / 2
"""The multiples of this number cover the unit interval evenly, and never repeat."""


@dataclass(frozen=True)
class Scale:
    """How much of the real traffic the caches and HBM see. By default they see all of it."""

    one_in: int = 1
    """They see one line in so many. It is a power of two."""
    kept: float = 1
    """The share of its data that the kernel still touches."""

    @property
    def shift(self) -> int:
        return self.one_in.bit_length() - 1

    def fewer(self, count: int) -> tuple[int, float]:
        """Return how many of `count` slices or channels to build, and how much slower each is."""
        built = max(round(count / self.one_in), 1)
        return built, built * self.one_in / count


class Counted(enum.Enum):
    """What a counter grows with, which says how to scale it back up to the whole traffic."""

    BY_REQUEST = enum.auto()
    BY_LINE = enum.auto()

    def counters(self, tally: type) -> list[str]:
        """Name the fields of a tally that are counted in this way."""
        hints = get_type_hints(tally, include_extras=True)
        return [name for name, hint in hints.items() if self in getattr(hint, "__metadata__", ())]


ByRequest = Annotated[int, Counted.BY_REQUEST]
"""A counter that grows with every request that the memory system sees, such as hits."""
ByLine = Annotated[int, Counted.BY_LINE]
"""A counter that grows with the distinct lines that it sees, such as misses."""
