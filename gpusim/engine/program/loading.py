"""A Trace that has been loaded into the GPU's state, ready to be launched any number of times."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpusim.arch import Arch
from gpusim.engine.core.hooks import Hook
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.assembler import Assembler, Lowered
from gpusim.engine.program.instructions import Kind, Member
from gpusim.engine.program.lowering import Lowering
from gpusim.engine.program.machine import Machine
from gpusim.engine.program.pricing import Price
from gpusim.support.diagnostics import InputError
from gpusim.trace import Trace, ops
from gpusim.trace.legality import trace_budget

MAX_REGISTERS = 1 << 14


class Step(NamedTuple):
    """What lies behind one instruction. A role's exit has no op."""

    role: str
    op: ops.Op | None
    price: Price


@dataclass
class LaunchShape:
    """What all launches of a program share. Resources are those of one CTA."""

    ctas: int
    grid_x: int
    grid_y: int
    cluster: int
    warps: int
    triggers: int
    registers: int
    smem_bytes: int
    l1_bytes: int
    """What the carve-out leaves of an SM's pool."""
    first_member: int
    members: int
    """Its teams, as rows of `Code.members`."""
    first_constant: int
    constants: int
    """The values that a team's registers start with, as rows of `Code.tables`."""
    first_barrier: int
    barriers: int
    """The arrivals that each mbarrier needs, as rows of `Code.tables`."""
    machine: int
    """For a machine program, its row of `MachineCode.machines` plus one."""


class Program:
    """A loaded trace. Its instructions start at `first_pc`, and `steps` has one entry for each."""

    def __init__(
        self, trace: Trace, arch: Arch, storage: Storage, addresses: Mapping[str, int]
    ) -> None:
        self.trace = trace
        self.occupancy = trace_budget(trace, arch).occupancy
        self.steps: list[Step] = []
        self.machine: Machine | None = None
        asm = Assembler(trace, arch, storage, addresses)
        self.first_pc = asm.reserve_code(sum(len(x.program) + 1 for x in trace.roles.values()))
        members = [member for role in trace.roles for member in self._load_role(asm, role)]
        if len(asm.registers) > MAX_REGISTERS:
            raise InputError(f"{trace.name} has more than the limit of {MAX_REGISTERS:,} values")
        self.barriers = asm.barriers
        self.most_requests = asm.most_requests
        self.shape = self._shape(asm, members)
        on_load.run(storage, arch, self)

    @property
    def pcs(self) -> slice:
        """Its rows of the arrays that have one for each instruction."""
        return slice(self.first_pc, self.first_pc + len(self.steps))

    def _load_role(self, asm: Assembler, name: str) -> list[Member]:
        role = self.trace.roles[name]
        entry = self.pcs.stop
        lowering = Lowering(asm, role.team, entry)
        # A machine program's own EXIT instruction is in one of its blocks.
        leaving = Lowered(Kind.EXIT, Price(size=0 if lowering.machine else 1))
        for pc, op in enumerate([*role.program, None], entry):
            lowered = leaving if op is None else lowering.lower(op)
            asm.write(pc, lowered)
            self.steps.append(Step(name, op, lowered.price))
        if lowering.machine:
            soon_read = lowering.machine.soon_read()
            assert len(soon_read) == len(role.program)
            asm.set_column("actions", "soon_read", entry, soon_read)
            self.machine = lowering.machine.describe(exit_pc=self.pcs.stop - 1)
        return [Member(entry, role.team, number) for number in range(role.teams)]

    def _shape(self, asm: Assembler, members: list[Member]) -> LaunchShape:
        trace = self.trace
        limits = self.occupancy.limits
        constants = [0 if isinstance(key, str) else key for key in asm.registers]
        counts = [trace.barriers[name].count for name, _ in self.barriers]
        if self.machine:
            counts = [0] * self.machine.mbarriers
        return LaunchShape(
            ctas=trace.ctas,
            grid_x=trace.grid[0],
            grid_y=trace.grid[1],
            cluster=trace.cluster,
            warps=trace.warps,
            triggers=trace.triggers,
            # This is the share of the SM that the limits imply, so that launches can share an SM.
            registers=asm.arch.sm.registers // min(limits["registers"], limits["named barriers"]),
            smem_bytes=self.occupancy.smem_bytes,
            l1_bytes=self.occupancy.l1_bytes,
            first_member=asm.add_rows("members", members),
            members=len(members),
            first_constant=asm.add_rows("tables", constants),
            constants=len(constants),
            first_barrier=asm.add_rows("tables", counts),
            barriers=len(counts),
            machine=asm.add_rows("machines", [self.machine]) + 1 if self.machine else 0,
        )


on_load = Hook[[Storage, Arch, Program]]()
"""A program has been loaded. A unit whose state depends on the program makes room for it here."""
on_launch = Hook[[Storage, Program]]()
"""A program is about to be launched."""
