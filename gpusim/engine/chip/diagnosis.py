"""Explains a run that cannot go on, because of a fault or a deadlock."""

from collections.abc import Mapping
from typing import Any

from gpusim.engine.core import events
from gpusim.engine.core.faults import EXPLANATIONS
from gpusim.engine.core.storage import Storage
from gpusim.engine.program.loading import Program
from gpusim.engine.sm import mbarriers, named_barriers, tmem
from gpusim.engine.sm.residents import TeamState
from gpusim.engine.warps import lanes, signals, values
from gpusim.support.diagnostics import Finding, GpusimError, InputError, KernelError
from gpusim.trace import ops

Row = Any
"""One record of a NumPy array."""


class Inspector:
    """Reads the stopped GPU. `programs` holds those of the launches in flight, by their rows."""

    def __init__(self, storage: Storage, programs: Mapping[int, Program]) -> None:
        self._storage = storage
        self._programs = programs

    def error(self, faulted: bool) -> GpusimError:
        """Return the error to raise. A value that is not known is no fault of the kernel's."""
        if not faulted:
            return KernelError(self._deadlock())
        finding = self._fault()
        if self._storage["fault"]["code"][0] == lanes.NOT_KNOWN:
            return InputError(finding.message)
        return KernelError([finding])

    def _fault(self) -> Finding:
        fault = self._storage["fault"][0]
        code = int(fault["code"])
        value = int(fault["value"])
        team = self._storage["teams"][fault["team"]]
        rule, cause, fix = EXPLANATIONS[code]
        if code in (events.TOO_MANY_EVENTS, values.NO_ROOM):
            message = cause.format(value=value)
        elif code == mbarriers.OUT_OF_RANGE:
            message = f"{self._cta(team)}: {self._ledger(team, value)} {cause}"
        elif code == tmem.LEAK:
            message = f"{self._cta(team)} {cause} ({self._held(team) or 'from tcgen05.alloc'})"
        else:
            role, op = self._place(team, int(fault["pc"]))
            trace = self._program(team).trace
            if code == lanes.NOT_KNOWN:
                cause += lanes.origin_of_unknown(trace, value)
            cause = cause.format(value=value, tensor=trace.tensor_of(op) or "its buffer")
            message = f"{self._cta(team)}, role {role}, {op.op} at {op.source}: {cause}"
        return Finding("error", rule, message, fix)

    def _deadlock(self) -> list[Finding]:
        """Return a finding for each place where teams wait, told of the first CTA that is there."""
        teams = self._storage["teams"]
        stuck = teams[teams["state"] > TeamState.RUNNING]
        stuck = stuck[self._storage["ctas"]["serial"][stuck["cta"]].argsort(kind="stable")]
        findings = []
        for pc in dict.fromkeys(stuck["pc"]):
            here = stuck[stuck["pc"] == pc]
            role, op = self._place(here[0], int(pc))
            who = self._cta(here[0])
            if others := len(set(here["cta"])) - 1:
                who += f" (and {others} more {'CTAs' if others > 1 else 'CTA'})"
            what, fix = self._awaited(here[0])
            message = f"{who}, role {role} waits at {op.source} for {what}"
            findings.append(Finding("error", "deadlock", message, fix))
        return findings

    def _awaited(self, team: Row) -> tuple[str, str]:
        """Say what a team waits for, and how to bring that about."""
        storage = self._storage
        match TeamState(team["state"]):
            case TeamState.AT_MBARRIER:
                return self._ledger(team, team["waits_on"]), self._mbarrier_fix(team)
            case TeamState.AT_SYNC:
                barrier = team["waits_on"]
                arrived = named_barriers.arrived_warps(storage, team["cta"], barrier)
                live = storage["ctas"]["live_warps"][team["cta"]]
                count = f"{arrived} of {team['waits_for'] or live} warps"
                return (
                    f"named barrier {barrier}, where {count} have arrived",
                    "bring the rest to it",
                )
            case TeamState.AT_CLUSTER:
                cluster = storage["clusters"][storage["cluster_of"][team["cta"]]]
                count = f"{cluster['arrived']} of {cluster['live_warps']} warps"
                return f"the cluster barrier, where {count} have arrived", "let every role arrive"
            case TeamState.AT_TMEM if self._program(team).machine:
                return "tensor memory that no CTA frees", "allocate everything at once"
            case TeamState.AT_TMEM:
                wanted = storage["leases"]["columns"][team["pc"]]
                taken = storage["tmems"]["taken_columns"][team["sm"]]
                what = (
                    f"{wanted} columns of tensor memory, while {taken} of the SM's are taken "
                    f"(this CTA holds {self._held(team) or 'none'})"
                )
                return what, "allocate everything at once, so that no CTA waits while it holds some"
            case state:
                raise AssertionError(f"a team that is {state.name} always has an event coming")

    def _mbarrier_fix(self, team: Row) -> str:
        outstanding = mbarriers.counts(self._storage, team["cta"], team["waits_on"])["tx"]
        if outstanding > 0:
            return f"expect {outstanding:,} B less, or issue the copy that is missing"
        if outstanding < 0:
            return f"expect the {-outstanding:,} B that were delivered"
        return "add the missing arrival or check the parity, unless its sender is stuck too"

    def _held(self, team: Row) -> str:
        """Name the allocations of tensor memory that the team's CTA holds."""
        bits = self._storage["held_allocations"][team["cta"]]
        names = self._program(team).trace.tmem
        return ", ".join(name for bit, name in enumerate(names) if (bits >> bit) & 1)

    def _ledger(self, team: Row, barrier: int) -> str:
        """Describe the counts of one of the CTA's mbarriers."""
        program = self._program(team)
        if program.machine:
            name = f"at byte {signals.address_of(self._storage, program.machine, barrier):#x}"
        else:
            name = "{}[{}]".format(*program.barriers[barrier])
        state = mbarriers.counts(self._storage, team["cta"], barrier)
        owed = "outstanding" if state["tx"] >= 0 else "delivered but never expected"
        return (
            f"mbarrier {name} (phase {state['phase']}: {state['pending']} of "
            f"{state['expected']} arrivals missing, {abs(state['tx']):,} B {owed})"
        )

    def _program(self, team: Row) -> Program:
        return self._programs[self._storage["ctas"]["launch"][team["cta"]]]

    def _cta(self, team: Row) -> str:
        number = self._storage["ctas"]["index"][team["cta"]]
        return f"{self._program(team).trace.name}, CTA {number}"

    def _place(self, team: Row, pc: int) -> tuple[str, ops.Op]:
        """Return the role and the op behind one of the team's instructions."""
        program = self._program(team)
        role, op, _ = program.steps[pc - program.first_pc]
        assert op is not None  # An exit neither faults nor waits for other teams.
        return role, op
