"""The Trace: one kernel launch, as its resources and a program for each role."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from gpusim.trace import ops
from gpusim.trace.conventions import BUILT, COMPILED, Conventions
from gpusim.trace.fields import Node, Size
from gpusim.trace.machine_form import machine_problems
from gpusim.trace.ops import shapes
from gpusim.trace.ops.naming import program_problems
from gpusim.trace.resources import Resources

MAX_OPS = 100_000
MAX_ADDRESS = 1 << 40

Address = Annotated[int, Field(ge=0, lt=MAX_ADDRESS)]


class Role(Node):
    """The warps of a CTA that run one program."""

    warps: Annotated[int, Field(ge=1, le=1024)]
    team: Size
    """The number of warps that act together. Each such team runs the whole program."""
    registers: Size | None = None
    """The number of registers that each thread asks for with setmaxnreg, if it does."""
    program: tuple[ops.Op, ...] = Field(max_length=MAX_OPS)

    @property
    def teams(self) -> int:
        return self.warps // self.team


class Trace(Resources):
    """One kernel launch as a small program, from which every answer is computed.

    A trace is frozen, holds no times, and is checked for form when it is made. Get one from
    `Kernel.trace()`, by calling a workload with a GPU, or from `load_trace`.
    """

    roles: dict[str, Role] = Field(min_length=1)
    """The groups of warps in a CTA, by name, each with its program."""
    compiler: str = ""
    """The compiler that made the kernel, or "" if none did. It selects the `conventions`."""
    cooperative: bool = False
    """Whether the launch asks for all of its CTAs to be resident at once."""
    triggers: bool = False
    """Whether each CTA lets dependent launches start, with `griddepcontrol.launch_dependents`."""
    machine_code: "Trace | None" = Field(default=None, repr=False)
    """The same launch as a machine program. If it is set, exact mode times that instead."""
    addresses: dict[str, Address] | None = None
    """Where some tensors lie in a captured program. They are shared by address, and not by name."""

    @property
    def timed(self) -> "Trace":
        """The form of the launch that exact mode runs."""
        return self.machine_code or self

    def with_machine_code(self, machine_code: "Trace | None") -> "Trace":
        """Return the launch with that machine program to time it by, or with none."""
        if machine_code is self.machine_code:
            return self
        return self.model_copy(update={"machine_code": machine_code})

    def at(self, addresses: Mapping[str, int]) -> "Trace":
        """Return the launch with some of its tensors at these addresses."""
        return self.model_copy(update={"addresses": dict(addresses)})

    def persisting(self, tensor: str, hit_ratio: float) -> "Trace":
        """Return the launch with an access policy window over one of its tensors, if it has it."""
        tensors = {
            name: x.model_copy(update={"persisting": hit_ratio}) if name == tensor else x
            for name, x in self.tensors.items()
        }
        machine_code = self.machine_code and self.machine_code.persisting(tensor, hit_ratio)
        return self.model_copy(update={"tensors": tensors, "machine_code": machine_code})

    @property
    def conventions(self) -> Conventions:
        """What the ops and declarations mean: the builder's meaning, or a compiler's."""
        return COMPILED if self.compiler else BUILT

    @property
    def warps(self) -> int:
        """The number of warps in a CTA."""
        return sum(role.warps for role in self.roles.values())

    def room(self, slot: ops.Slot) -> int:
        """Return the most bytes that can follow a place in shared memory within its stage."""
        return slot.room(self)

    def all_ops(self) -> Iterator[tuple[str, ops.Op]]:
        """Yield every op of every program, with the name of its role."""
        return ((name, op) for name, role in self.roles.items() for op in role.program)

    def window_of(self, op: ops.TensorCopy) -> ops.Window:
        """Return the address, sizes and pitch of the tensor as this TMA copy sees it."""
        return op.shape.window_in(self)

    def tensor_of(self, op: ops.Op) -> str | None:
        """Return the name of the tensor that an op reads or writes, or None if there is none."""
        use = ops.traits(op).tensor
        return shapes.tensor_name(use.shape, self) if use else None

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        for problem in self._problems():
            raise ValueError(problem)
        return self

    def _problems(self) -> Iterator[str]:
        yield from machine_problems(
            self, [(x.warps, x.team, x.program) for x in self.roles.values()]
        )
        if self.machine_code and (self.machine or not self.machine_code.machine):
            yield "machine_code must be a machine program, beside a program of tiles"
        if not self.machine and self.grid[0] % self.cluster:
            yield f"the grid's {self.grid[0]} CTAs along x do not form clusters of {self.cluster}"
        if self.ctas >= 1 << 40:
            yield f"a grid of {self.ctas:,} CTAs is above the limit of 2^40"
        for name, tensor in self.tensors.items():
            if tensor.values is not None and len(tensor.values) != tensor.elements:
                yield f"table {name} has {len(tensor.values)} values for {tensor.elements} elements"
        for name, descriptor in self.descriptors.items():
            if descriptor.tensor not in self.tensors:
                yield f"descriptor {name} names the unknown tensor {descriptor.tensor!r}"
        for name, role in self.roles.items():
            if role.warps % role.team:
                yield f"role {name}: {role.warps} warps do not form teams of {role.team}"
            for problem in program_problems(role.program, self):
                yield f"role {name}, {problem}"
