"""Explains a run that cannot go on: a fault, or a deadlock."""

from collections.abc import Mapping
from typing import Any

from gpusim.engine import barriers, events
from gpusim.engine import records as r
from gpusim.engine.lowering import Program
from gpusim.engine.memory import Memory
from gpusim.rules.tmem import granted
from gpusim.support.diagnostics import Finding
from gpusim.trace import ops

_FAULTS = {
    events.TABLE_INDEX: ("out-of-bounds", "index {value:,} leaves its table", "guard the index"),
    events.ARITHMETIC: ("arithmetic", "it divides or shifts by {value}", "keep divisors positive"),
    events.ADDRESS: ("out-of-bounds", "a run from byte {value:,} leaves {tensor}", "mask it"),
    events.BARRIER_INDEX: ("out-of-bounds", "there is no barrier {value}", "wrap the index"),
    events.STAGE: ("out-of-bounds", "the buffer has no stage {value}", "wrap the index"),
    events.MISALIGNED: (
        "misaligned",
        "a run starts at byte {value:,} of {tensor}",
        "use a smaller lane_bytes",
    ),
    events.SHARED_OFFSET: (
        "out-of-bounds",
        "byte {value:,} of the stage is misaligned, or leaves no room for the op",
        "keep the offset aligned and within the tile",
    ),
    events.PEER: ("cluster", "the cluster has no rank {value}", "launch with a larger cluster"),
    events.PEER_GONE: (
        "cluster",
        "the CTA of rank {value} has exited",
        "end the kernel with k.cluster_sync()",
    ),
    events.MULTICAST: (
        "cluster",
        "the mask {value:#b} names ranks outside the cluster",
        "use a larger cluster",
    ),
    events.TMA_START: (
        "tma.start",
        "a box cannot start at coordinate {value:,}",
        "start rows at a multiple of 16 B, and stores at 0 or above",
    ),
    events.BULK_SIZE: (
        "tma.bulk",
        "it copies {value:,} B",
        "keep the address and size multiples of 16 B, and the size within the buffer",
    ),
    events.TMEM_COLUMN: ("tmem.columns", "from column {value} it leaves its allocation", "wrap it"),
    events.TMEM_NOT_HELD: (
        "tmem.allocation",
        "the CTA does not hold this tensor memory",
        "put a barrier after k.tmem_alloc, and another before k.tmem_free",
    ),
    events.TMEM_HELD: ("tmem.allocation", "the CTA holds it already", "let one team allocate it"),
    events.NOT_LEADER: ("cluster", "rank {value} leads no pair", "let even ranks issue it"),
    events.UNEVEN: ("fast-mode", "its loop ends sooner than others", "use exact mode"),
    events.ENDLESS: (
        "endless-loop",
        "its loops make more than {value:,} trips",
        "check the loop's condition, or raise max_trips if it really is this long",
    ),
}


class Inspector:
    """Reads the stopped GPU. `programs` holds those of the launches in flight."""

    def __init__(self, memory: Memory, programs: Mapping[int, Program]) -> None:
        self._memory = memory
        self._programs = programs

    def fault(self) -> list[Finding]:
        agenda = self._memory["agenda"][0]
        code = int(agenda["fault"])
        value = int(agenda["fault_value"])
        if code == events.TOO_MANY_EVENTS:
            message = f"more than {value:,} copies and arrivals are in flight at once"
            return [Finding("error", "limit", message, "wait for some before issuing more")]
        team = self._memory["teams"][agenda["fault_team"]]
        if code == events.BARRIER_RANGE:
            message = (
                f"{self._cta(team)}: {self._ledger(team, value)} got more arrivals than its phase "
                "still expects, or its bytes left the range of 2^20"
            )
            return [Finding("error", "mbarrier.range", message, "match its count to the arrivals")]
        if code == events.TMEM_LEAK:
            message = f"{self._cta(team)} exits while it holds tensor memory ({self._held(team)})"
            return [Finding("error", "tmem.allocation", message, "end with k.tmem_free")]
        program, role, op = self._place(team, int(agenda["fault_pc"]))
        rule, cause, fix = _FAULTS[code]
        cause = cause.format(value=value, tensor=program.trace.tensor_of(op))
        message = f"{self._cta(team)}, role {role}, {op.op} at {op.source}: {cause}"
        return [Finding("error", rule, message, fix)]

    def deadlock(self) -> list[Finding]:
        """One finding for each place where teams wait, told of the first CTA that is there."""
        teams = self._memory["teams"]
        stuck = teams[teams["state"] > r.RUNNING]
        stuck = stuck[self._memory["ctas"]["serial"][stuck["cta"]].argsort(kind="stable")]
        findings = []
        for pc in dict.fromkeys(stuck["pc"]):
            here = stuck[stuck["pc"] == pc]
            _, role, op = self._place(here[0], int(pc))
            others = len(set(here["cta"])) - 1
            alike = f" (and {others} more CTA{'s' * (others > 1)})" if others else ""
            what, fix = self._awaited(here[0], op)
            message = f"{self._cta(here[0])}{alike}, role {role} waits at {op.source} for {what}"
            findings.append(Finding("error", "deadlock", message, fix))
        return findings

    def _awaited(self, team: Any, op: ops.Op) -> tuple[str, str]:
        memory = self._memory
        cta = self._memory["ctas"][team["cta"]]
        if isinstance(op, ops.Sync):
            arrived = memory["arrived_warps"][team["cta"] * barriers.NAMED + op.barrier]
            count = f"{arrived} of {op.warps or cta['live_warps']} warps"
            return f"named barrier {op.barrier}, where {count} have arrived", "bring the rest to it"
        if isinstance(op, ops.TmemLease):
            size = granted(self._program(team).trace.tmem[op.allocation])
            taken = memory["sms"]["tmem_columns"][team["sm"]]
            what = (
                f"{size} columns of tensor memory, while {taken} of the SM's are taken (this CTA "
                f"holds {self._held(team) or 'none'})"
            )
            return what, "allocate everything at once, so that no CTA waits while it holds some"
        if not isinstance(op, ops.Wait):
            cluster = memory["clusters"][cta["cluster"]]
            count = f"{cluster['arrived']} of {cluster['live_warps']} warps"
            return f"the cluster barrier, where {count} have arrived", "let every role arrive"
        state = self._barrier(team, team["waits_on"])
        if state["tx"] > 0:
            fix = f"expect {state['tx']:,} B less, or issue the copy that is missing"
        elif state["tx"] < 0:
            fix = f"expect the {-state['tx']:,} B that were delivered"
        else:
            fix = "add the missing arrival or check the parity, unless its sender is stuck too"
        return self._ledger(team, team["waits_on"]), fix

    def _held(self, team: Any) -> str:
        bits = self._memory["ctas"]["allocations"][team["cta"]]
        return ", ".join(x for at, x in enumerate(self._program(team).trace.tmem) if bits >> at & 1)

    def _ledger(self, team: Any, barrier: int) -> str:
        name, index = self._program(team).barriers[barrier]
        state = self._barrier(team, barrier)
        owed = "outstanding" if state["tx"] >= 0 else "delivered but never expected"
        return (
            f"mbarrier {name}[{index}] (phase {state['phase']}: {state['pending']} of "
            f"{state['expected']} arrivals missing, {abs(state['tx']):,} B {owed})"
        )

    def _barrier(self, team: Any, barrier: int) -> Any:
        return self._memory["mbarriers"][
            team["cta"] * self._memory["sizes"]["mbarriers"][0] + barrier
        ]

    def _program(self, team: Any) -> Program:
        return self._programs[self._memory["ctas"][team["cta"]]["launch"]]

    def _cta(self, team: Any) -> str:
        return f"{self._program(team).trace.name}, CTA {self._memory['ctas'][team['cta']]['index']}"

    def _place(self, team: Any, pc: int) -> tuple[Program, str, ops.Op]:
        program = self._program(team)
        role, op, _ = program.steps[pc - program.first_pc]
        assert op is not None  # the exit neither faults nor waits for others
        return program, role, op
