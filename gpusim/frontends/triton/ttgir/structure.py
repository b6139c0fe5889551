"""Gives a kernel one body of nested regions: calls are inlined, and branches become `scf.if`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpusim.frontends.triton.ttgir.ir import CONVERT, SPECIALISE, Block, Op, Value, walk
from gpusim.support.diagnostics import InputError

MAX_OPS = 50_000
MAX_DEPTH = 64

Renamed = dict[Value, Value]


def structured(functions: Mapping[str, list[Block]], kernel: str) -> Block:
    blocks = functions[kernel]
    body = Block(blocks[0].arguments)
    _Copier(functions).flow(blocks, blocks[0], body.arguments, {}, body.ops, 0)
    for op in walk(body.ops):
        for operand in op.operands:
            operand.users.append(op)
        for value, sources in _handed_on(op):
            value.sources += sources
        for value in (*op.results, *(x for block in op.blocks for x in block.arguments)):
            value.dims = _varying_dims(op, value)
    return body


def _varying_dims(op: Op, value: Value) -> frozenset[int]:
    if op.name == "tt.expand_dims":
        return frozenset(dim + (dim >= op.number("axis")) for dim in op.operands[0].dims)
    alike = op.name in ("tt.splat", "tt.broadcast", "tt.addptr", "tt.bitcast", "tt.load", CONVERT)
    if alike or op.name.startswith(("arith.", "math.")):
        return frozenset[int]().union(*(x.dims for x in op.operands))
    return frozenset(dim for dim, size in enumerate(value.type.shape) if size > 1)


def _handed_on(op: Op) -> list[tuple[Value, Sequence[Value]]]:
    def pairs(targets: list[Value], *sources: list[Value]) -> list[tuple[Value, Sequence[Value]]]:
        if targets and any(len(group) != len(targets) for group in sources):
            raise op.refusal("its regions do not yield a value for each result")
        return [(target, [x[at] for x in sources]) for at, target in enumerate(targets)]

    if op.name == "scf.for":
        carried = op.operands[3:], op.blocks[0].yielded
        return pairs(op.results, *carried) + pairs(op.blocks[0].arguments[1:], *carried)
    if op.name == "scf.while":
        test, body = op.blocks
        passed = pairs(op.results, test.yielded[1:]) + pairs(body.arguments, test.yielded[1:])
        return passed + pairs(test.arguments, op.operands, body.yielded)
    if op.name == SPECIALISE:
        captured = [x for block in op.blocks[1:] for x in pairs(block.arguments, op.operands)]
        return captured + pairs(op.results, op.blocks[0].yielded)
    if op.name == "ttng.warp_group_dot_wait":
        return pairs(op.results, op.operands)
    return pairs(op.results, *(x.yielded for x in op.blocks)) if op.name == "scf.if" else []


class _Copier:
    """Code after a branch is copied into both of its sides."""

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
        """Copy all from `block` to the function's end. Returns what the function returns."""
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
        branch = Op("scf.if", [renamed[x] for x in last.operands[:1]], source=last.source)
        for target in last.form.split("^")[1:]:
            label = "^" + target.split("(")[0].strip(", ")
            following = next(x for x in blocks if x.label.split("(")[0].rstrip(":") == label)
            passed = [renamed[x] for x in replace(last, form=target).picked(r"%\d+")]
            if last.name == "cf.br":
                return self.flow(blocks, following, passed, renamed, into, depth + 1)
            branch.blocks.append(side := Block())
            returned = self.flow(blocks, following, passed, renamed, side.ops, depth + 1)
            side.ops.append(Op("scf.yield", returned, source=last.source))
        branch.results = [Value(x.name, x.type, branch) for x in branch.blocks[0].yielded]
        into.append(branch)
        return branch.results

    def _copy(self, ops: list[Op], renamed: Renamed, into: list[Op], depth: int) -> None:
        for op in ops:
            if (count := self._copied + 1) > MAX_OPS:
                raise InputError(f"with its calls inlined, the kernel has over {MAX_OPS:,} ops")
            self._copied = count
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


def _fresh(values: list[Value], op: Op, renamed: Renamed) -> list[Value]:
    renamed.update((value, Value(value.name, value.type, op)) for value in values)
    return [renamed[value] for value in values]
