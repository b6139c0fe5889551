"""A launch of a Triton kernel in plain numbers, which the checker can run a program of."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.frontends.triton.analysis.memory import Allocation
from gpusim.frontends.triton.ttgir.ir import Module
from gpusim.trace.workload import Plan


class Pointer(NamedTuple):
    """An argument that is a tensor, or a TMA descriptor of one if it has `dims`."""

    name: str
    view: TensorSpec
    storage: str
    """The name of the memory that it lies in, which is also that of the trace's tensor."""
    dims: tuple[int, ...] = ()
    """The descriptor's sizes, innermost first."""
    strides: tuple[int, ...] = ()
    """Its strides in bytes, without the innermost."""


@dataclass(frozen=True)
class Autotuning:
    """What Triton's autotuner does around a launch."""

    restored: frozenset[str] | None
    """The arguments that it puts back for each trial. It is None if none can need that."""
    others: Mapping[str, Callable[[], Plan]] = field(default_factory=dict)
    """The launch under each configuration that lost, by that configuration's settings."""


@dataclass(frozen=True)
class Launch:
    module: Module
    grid: tuple[int, int, int]
    arguments: Sequence[Pointer | int | float | None]
    """The value of each of the kernel's parameters. It is None where it was not given."""
    storages: Mapping[str, Allocation]
    autotuning: Autotuning | None = None
    followed: frozenset[str] = frozenset()
    """Those caveats of the launch's plan that do not hold for a run on numbers."""

    @property
    def programs(self) -> int:
        return math.prod(self.grid)

    @property
    def pointers(self) -> dict[int, Pointer]:
        """The tensors, by their positions among the parameters."""
        return {at: x for at, x in enumerate(self.arguments) if isinstance(x, Pointer)}

    def ids(self, program: int) -> tuple[int, int, int]:
        """Return a program's id along each axis. Programs are numbered with x varying fastest."""
        rest, x = divmod(program, self.grid[0])
        z, y = divmod(rest, self.grid[1])
        return x, y, z

    def named(self, program: int) -> str:
        """Return a program's name in a finding, such as `program (3, 1)`."""
        axes = max((at for at, size in enumerate(self.grid) if size > 1), default=0) + 1
        return f"program {self.ids(program)[:axes] if axes > 1 else program}"
