"""Writes a kernel's instructions as a machine program, which serves any launch of it."""

from collections.abc import Container
from typing import Any

from gpusim.frontends.sass import guesses, scoreboards, tensor_memory, warpgroups
from gpusim.frontends.sass.expressions import Node
from gpusim.frontends.sass.flow import Flow
from gpusim.frontends.sass.listing import INSTRUCTION_BYTES
from gpusim.frontends.sass.meaning import Meaning
from gpusim.frontends.sass.opcodes import opcode_of
from gpusim.frontends.sass.register_file import bank_reads
from gpusim.frontends.sass.scoreboards import GROUPS, Hold
from gpusim.frontends.sass.steering import Steering
from gpusim.frontends.sass.values import ValueWriter
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import TRUE, WORD
from gpusim.trace.ops.machine import Instruction, LaneOp

_OWN_SCOREBOARD = (ops.LaneAccess, ops.Commit, ops.WarpTmemAccess)
"""The actions that release their instruction's scoreboard themselves."""
_LONGEST_BLOCK = 32
"""A scheduler books a block at once, so this bounds how long one warp keeps others waiting."""


def translate(flow: Flow, every_store: bool = False) -> tuple[ops.Op, ...]:
    """Return the program that each warp of a kernel runs."""
    guesses.pin_table_lookups(flow)
    warpgroups.separate_barriers(flow)
    return _Translator(flow, every_store).program()


def _written(writer: ValueWriter, value: Any, overwritten: Container[str] = ()) -> Any:
    """Compute an action's operand, or a tuple of them. `overwritten` registers are copied."""
    if isinstance(value, tuple) and not isinstance(value, Node):
        return tuple(_written(writer, each, overwritten) for each in value)
    if value in overwritten:
        return writer.copy(value)
    return None if value is None else writer.value(value)


class _Translator:
    def __init__(self, flow: Flow, every_store: bool) -> None:
        self._flow = flow
        self._steering = Steering(flow, every_store)
        self._holds = scoreboards.holds_before(flow)
        self._drafts: list[tuple[Any, dict[str, Any]]] = []
        """Each op's class and fields. Jumps name positions in the listing until all are placed."""
        self._places: dict[int, int] = {}
        self._instructions: list[Instruction] = []
        self._values: list[LaneOp] = []
        self._outside = 0
        """The holds that may remain from before the open block."""

    def program(self) -> tuple[ops.Op, ...]:
        entries = {to for step in self._flow.steps.values() for to in step.jumps}
        for at in self._flow.steps:
            if at in entries or len(self._instructions) == _LONGEST_BLOCK:
                self._close_block()
            if not self._instructions:
                self._places[at] = len(self._drafts)
                self._outside = self._holds[at]
            self._wait(at)
            self._translate(at)
            if at == 0 and self._allocates():
                self._set_up(tensor_memory.allocator_setup())
        self._close_block()
        for kind, fields in self._drafts:
            if kind is ops.IndirectBranch:
                positions = fields["targets"]
                fields["targets"] = {at * INSTRUCTION_BYTES: self._places[at] for at in positions}
            elif kind is ops.Branch and not fields.get("skips"):
                fields["to"] = self._places[fields["to"]]
        return tuple(kind(**fields) for kind, fields in self._drafts)

    def _allocates(self) -> bool:
        return any(step.meaning.action is ops.WarpTmemLease for step in self._flow.steps.values())

    def _set_up(self, actions: list[Meaning]) -> None:
        """Add actions that the system does. The first instruction's block computes their inputs."""
        writer = ValueWriter(self._values)
        inputs = [{name: _written(writer, x) for name, x in a.inputs.items()} for a in actions]
        for meaning, fields in zip(actions, inputs, strict=True):
            self._add(0, meaning.action, **meaning.fields, **fields)

    def _close_block(self) -> None:
        if self._instructions:
            source = self._instructions[0].source
            fields = {"instructions": self._instructions, "values": self._values, "source": source}
            self._drafts.append((ops.Block, fields))
            self._instructions = []
            self._values = []

    def _add(self, at: int, kind: Any, /, **fields: Any) -> None:
        self._close_block()
        self._drafts.append(
            (kind, {"source": self._flow.listing.instructions[at].source, **fields})
        )

    def _wait(self, at: int) -> None:
        """Write the waits before an instruction. Those for results of its own block need no op."""
        i = self._flow.listing.instructions[at]
        holds = self._holds[at]
        board, pending = scoreboards.counted_wait(i)
        boards = i.waits | board
        if not boards:
            return
        written = len(self._drafts)
        for kind, fields in GROUPS.items():
            if held := kind.boards(holds) & boards:
                self._add(at, ops.WaitGroup, pending=0 if held & i.waits else pending, **fields)
        earlier = self._outside if len(self._drafts) == written else holds
        if (Hold.SHORT.boards(earlier) | Hold.LONG.boards(earlier)) & boards:
            is_long = bool(Hold.LONG.boards(holds) & boards)
            self._add(at, ops.ScoreboardWait, scoreboards=boards, long=is_long)
        if len(self._drafts) > written:
            self._outside = holds
        self._outside = scoreboards.released(self._outside, boards)

    def _translate(self, at: int) -> None:
        i = self._flow.listing.instructions[at]
        step = self._flow.steps[at]
        meaning = step.meaning
        opcode = opcode_of(i)
        runs = step.guard != 0
        sets = None if meaning.action in _OWN_SCOREBOARD or not runs else i.writes
        self._instructions.append(
            Instruction(
                i.address,
                i.text,
                i.source,
                opcode.pipe if runs else "none",
                i.stall,
                i.waits,
                sets,
                opcode.latency,
                meaning.flops,
                meaning.dtype,
                bank_reads(self._flow.listing.instructions, at),
            )
        )
        results = [result for result in meaning.results if self._steering.steers(at, result[0])]
        if not runs or not (results or meaning.action):
            return
        writer = ValueWriter(self._values)
        if meaning.action is None:
            writer.assign(results, writer.guard(step.guard))
            return
        # An action runs after its block, so it gets copies of any registers that the block sets.
        overwritten = {name for name, _ in results}
        fields = meaning.fields | self._inputs(at, writer, overwritten)
        guard = writer.guard(step.guard)
        if isinstance(guard, str) and guard.lstrip("!") in overwritten:
            guard = writer.copy_guard(guard)
        writer.assign(results, guard)
        self._act(at, fields, guard)

    def _inputs(self, at: int, writer: ValueWriter, overwritten: set[str]) -> dict[str, Any]:
        """Compute the operands of an instruction's action, and name the registers that it sets."""
        meaning = self._flow.steps[at].meaning
        fields = {name: _written(writer, x, overwritten) for name, x in meaning.inputs.items()}
        targets = tuple(x if self._steering.steers(at, x) else None for x in meaning.loaded)
        if meaning.action is ops.LaneAccess:
            fields["targets"] = targets if any(targets) else ()
            fields["data"] = _written(writer, self._steering.stored(at), overwritten)
        elif meaning.action is ops.MbarrierTest:
            fields["target"] = meaning.loaded[0] or "t0"
            fields["waits"] = guesses.only_polls(self._flow, at)
        elif meaning.action is ops.MbarrierUpdate and any(targets):
            fields["phase"] = targets[0]
        return fields

    def _act(self, at: int, fields: dict[str, Any], guard: int | str) -> None:
        step = self._flow.steps[at]
        action: Any = step.meaning.action
        if action is ops.Branch:
            fields["to"] = step.jumps[0]
            fields["assume_taken"] = guard != TRUE and guesses.is_usually_taken(self._flow, at)
        elif action is ops.IndirectBranch:
            fields["targets"] = step.jumps
        if "guard" in action.model_fields:
            mbarrier = fields.pop("completes", None)
            self._add(at, action, guard=guard, **fields)
            if mbarrier is not None:
                landing = {"address": mbarrier, "tx": -fields["lane_bytes"] & WORD, "guard": guard}
                self._add(at, ops.MbarrierUpdate, op="mbarrier_update", **landing)
            return
        skip = None
        if guard != TRUE:
            assert isinstance(guard, str)
            opposite = guard[1:] if guard.startswith("!") else f"!{guard}"
            # A guarded jump can split the warp. Any other action is done once for the whole warp.
            self._add(at, ops.Branch, guard=opposite, skips=True)
            skip = self._drafts[-1][1]
        if action is ops.WarpBarrier:
            self._add(at, ops.Converge, action="wait")
        self._add(at, action, **fields)
        if step.meaning.closes_mma_group:
            self._add(at, ops.Commit, queue="mma")
        if skip is not None:
            skip["to"] = len(self._drafts)
            if action is ops.IndirectBranch:
                skip |= {"to": at + 1, "skips": False}
