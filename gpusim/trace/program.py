"""What a program has beyond its launches: where each lies in memory, and where it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpusim.arch import Arch
from gpusim.support.defaults import Timing
from gpusim.trace.workload import Plan, Workload

PROGRAM_FORMAT = "gpusim-program"

Origin = Literal["compiled", "stand-in", "unmodelled"]
"""What times a launch: its own code, a kernel shaped like it, or only the bytes of its tensors."""


@dataclass(frozen=True)
class Guess:
    """A value that the program needed and that could not be known."""

    name: str
    """What needed it: a line such as "model.py:42", or a kernel's argument such as "moe.ids"."""
    reason: str
    """Why it could not be known."""
    assumed: str
    """What was used in its place."""

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}, so it is taken to be {self.assumed}"


@dataclass(frozen=True, eq=False)
class Code:
    """A kernel with its sizes. The launches of repeated layers share one."""

    plan: Plan
    """Its one launch."""
    origin: Origin
    reason: str = ""
    """Why it is unmodelled, if it is."""
    fallback: "Code | None" = None
    """What takes its place if it cannot run."""
    work: Workload | None = field(default=None, repr=False)
    """A compiled kernel as a workload of its own, for advice to vary."""
    is_triton: bool = False
    """Whether it is a Triton kernel, be that compiled or unmodelled."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"work": None}


@dataclass(frozen=True)
class Site:
    """One launch in its place in a program."""

    code: Code
    addresses: Mapping[str, int]
    """Where its tensors lie. Those that are not named here are its own workspace."""
    op: str = ""
    module: str = ""


@dataclass(frozen=True)
class Schedule(Plan):
    """The plan of a captured program: each launch's place, and what the capture found."""

    sites: Sequence[Site] = ()
    guesses: Sequence[Guess] = ()
    peak_bytes: int = 0
    """The most memory that its tensors took at once."""

    def timed(self, arch: Arch, timing: Timing = "auto") -> Plan:
        """Return it as it is, since its launches are given their machine code as they come."""
        return self
