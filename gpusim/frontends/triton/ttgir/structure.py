"""Gives a kernel one body of nested regions: calls are inlined, and branches become `scf.if`."""

from collections.abc import Mapping
from dataclasses import replace

from gpusim.frontends.triton.ttgir.ir import (
    CONVERT,
    FOR,
    IF,
    SPECIALISE,
    WHILE,
    Block,
    Op,
    Value,
    walk,
)
from gpusim.support.diagnostics import InputError

MAX_OPS = 50_000
MAX_DEPTH = 64

_ELEMENTWISE = ("tt.splat", "tt.broadcast", "tt.addptr", "tt.bitcast", "tt.load", CONVERT)

Renamed = dict[Value, Value]
"""From the values of a function as it was parsed to those of its copy."""
Handover = tuple[Value, list[Value]]
"""A value, and the values that control flow may pass on as it."""


def structured(functions: Mapping[str, list[Block]], kernel: str) -> Block:
    """Return the body of the function `kernel`, with each value's users, sources and dims set."""
    blocks = functions[kernel]
    body = Block(blocks[0].arguments)
    _Copier(functions).flow(blocks, blocks[0], body.arguments, {}, body.ops, 0)
    for op in walk(body.ops):
        for operand in op.operands:
            operand.users.append(op)
        for value, sources in _handovers(op):
            value.sources += sources
        for value in op.defined:
            value.dims = _varying_dims(op, value)
    return body


def _varying_dims(op: Op, value: Value) -> frozenset[int]:
    if op.name == "tt.expand_dims":
        return frozenset(
            dim + 1 if dim >= op.number("axis") else dim for dim in op.operands[0].dims
        )
    if op.name in _ELEMENTWISE or op.name.startswith(("arith.", "math.")):
        return frozenset(dim for operand in op.operands for dim in operand.dims)
    return frozenset(dim for dim, size in enumerate(value.type.shape) if size > 1)


def _handovers(op: Op) -> list[Handover]:
    """Pair the results and block arguments of a control op with where they come from."""

    def paired(targets: list[Value], *sources: list[Value]) -> list[Handover]:
        if targets and any(len(group) != len(targets) for group in sources):
            raise op.refusal("its regions do not yield a value for each result")
        return [(target, [group[at] for group in sources]) for at, target in enumerate(targets)]

    if op.name == IF:
        return paired(op.results, *(block.yielded for block in op.blocks))
    if op.name == FOR:
        body = op.blocks[0]
        return [
            *paired(op.results, op.initial, body.yielded),
            *paired(body.arguments[1:], op.initial, body.yielded),
        ]
    if op.name == WHILE:
        test, body = op.blocks
        return [
            *paired(op.results, test.yielded[1:]),
            *paired(body.arguments, test.yielded[1:]),
            *paired(test.arguments, op.initial, body.yielded),
        ]
    if op.name == SPECIALISE:
        captured = [
            pair for block in op.blocks[1:] for pair in paired(block.arguments, op.operands)
        ]
        return captured + paired(op.results, op.blocks[0].yielded)
    if op.name == "ttng.warp_group_dot_wait":
        return paired(op.results, op.operands)
    return []


class _Copier:
    """Copies functions into one body. The code after a branch is copied into both of its sides."""

    def __init__(self, functions: Mapping[str, list[Block]]) -> None:
        self._functions = functions
        self._copied = 0

    def flow(
        self,
        blocks: list[Block],
        block: Block,
        given: list[Value],
        renamed: Renamed,
        into: list[Op],
        depth: int,
    ) -> list[Value]:
        """Copy a function from `block`, which gets the arguments `given`, to its end.

        `blocks` are all of the function's blocks. Returns the values that the function returns.
        """
        if not block.ops or len(given) != len(block.arguments):
            raise InputError("a block of the TTGIR is empty, or entered with the wrong arguments")
        *ops, last = block.ops
        if depth > MAX_DEPTH:
            raise last.refusal(f"calls and branches go round, or nest over {MAX_DEPTH} deep")
        renamed = renamed | dict(zip(block.arguments, given, strict=True))
        self._copy(ops, renamed, into, depth)
        if last.name == "tt.return":
            return [renamed[x] for x in last.operands]
        if last.name not in ("cf.br", "cf.cond_br"):
            raise last.refusal("gpusim does not know this op")
        branch = Op(IF, [renamed[x] for x in last.operands[:1]], source=last.source)
        for destination in last.form.split("^")[1:]:
            following = _block_named(destination, blocks)
            passed = [renamed[x] for x in replace(last, form=destination).picked(r"%\d+")]
            if last.name == "cf.br":
                return self.flow(blocks, following, passed, renamed, into, depth + 1)
            side = Block()
            returned = self.flow(blocks, following, passed, renamed, side.ops, depth + 1)
            side.ops.append(Op("scf.yield", returned, source=last.source))
            branch.blocks.append(side)
        branch.results = [Value(x.name, x.type, branch) for x in branch.blocks[0].yielded]
        into.append(branch)
        return branch.results

    def _copy(self, ops: list[Op], renamed: Renamed, into: list[Op], depth: int) -> None:
        for op in ops:
            self._copied += 1
            if self._copied > MAX_OPS:
                raise InputError(f"with its calls inlined, the kernel has over {MAX_OPS:,} ops")
            operands = [renamed[x] for x in op.operands]
            if op.name == "tt.call":
                callee = self._functions[op.form[1:].rsplit("(", 1)[0]]
                returned = self.flow(callee, callee[0], operands, {}, into, depth + 1)
                renamed.update(zip(op.results, returned, strict=True))
                continue
            copy = replace(op, operands=operands, blocks=[])
            for block in op.blocks:
                inner = Block(_fresh(block.arguments, copy, renamed), label=block.label)
                self._copy(block.ops, renamed, inner.ops, depth + 1)
                copy.blocks.append(inner)
            copy.results = _fresh(op.results, copy, renamed)
            into.append(copy)


def _block_named(destination: str, blocks: list[Block]) -> Block:
    """Find the block that a branch names, as in `bb2(%1 : i32)`."""
    label = "^" + destination.split("(")[0].strip(", ")
    return next(block for block in blocks if block.label.split("(")[0].rstrip(":") == label)


def _fresh(values: list[Value], op: Op, renamed: Renamed) -> list[Value]:
    """Copy values for the op that now defines them, and note the copies in `renamed`."""
    renamed.update((value, Value(value.name, value.type, op)) for value in values)
    return [renamed[value] for value in values]
