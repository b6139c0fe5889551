"""What the compiler makes of the ops that pass values between threads.

TTGIR names a conversion, reduction, scan, gather or histogram. Its shuffles, scratch memory and
inner barriers appear only later. Triton swizzles that memory, so its accesses have no conflicts.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import CONVERT, Module, Op
from gpusim.frontends.triton.ttgir.tiles import bases, held
from gpusim.layout import LinearLayout
from gpusim.layout.f2 import Span
from gpusim.layout.linear import BLOCK, LANE, REGISTER, WARP
from gpusim.rules.banks import WORD_BYTES
from gpusim.rules.conversions import reach
from gpusim.support.integers import cdiv, log2

VECTOR_BYTES = 16
DESCRIPTOR_BYTES = 128


@dataclass(frozen=True)
class Step:
    """`count` is each warp's instructions; for `combine`, each thread's calls of the combiner."""

    kind: Literal[
        "store", "load", "peer load", "sync", "cluster sync", "shuffle", "integer", "combine"
    ]
    count: int = 1
    width: int = WORD_BYTES
    """Of an access: a lane's bytes."""
    rounds: int = 1
    """Of shuffles and combinations: how many such steps need one another."""


@dataclass(frozen=True)
class Exchange:
    steps: list[Step] = field(default_factory=list)
    scratch_bytes: int = 0

    @property
    def meets(self) -> bool:
        """Whether the whole CTA meets within it."""
        return any(step.kind.endswith("sync") for step in self.steps)


SYNC = Step("sync")
CLUSTER_SYNC = Step("cluster sync")


def exchange_of(op: Op, module: Module) -> Exchange | None:
    if op.name in _EXCHANGES:
        return _EXCHANGES[op.name](op, module)
    access = access_of(op)
    if access and access.kind == "atomic" and op.result.users and not op.result.type.shape:
        return Exchange([Step("store"), SYNC, Step("load")], op.result.type.element_bytes)
    return None


def _along(layout: LinearLayout, name: str, dim: int) -> int:
    """How many of these holders lie along a dimension."""
    return 1 << sum(bool(basis[dim]) for basis in bases(layout, name))


def _words(op: Op) -> int:
    return sum(cdiv(x.type.element_bytes, WORD_BYTES) for x in op.operands)


def _conversion(op: Op, module: Module) -> Exchange:
    kind = op.result.type
    a = held(op.operands[0].type)
    b = held(kind)
    size = kind.element_bytes
    needs = "registers" if a == b else reach(a, b)
    if needs == "registers":
        return Exchange()
    common = len(set(a.columns(REGISTER)) & set(b.columns(REGISTER)))
    sent, received = (x.inputs[REGISTER] * size for x in (a, b))
    within_warps = a.columns(WARP, BLOCK) == b.columns(WARP, BLOCK) and needs == "shuffles"
    swapped = min(len(x.columns(REGISTER)) for x in (a, b)) - common
    if within_warps and swapped < 2:
        words = cdiv(received, min(size << common, WORD_BYTES))
        return Exchange([Step("integer", 2 * words * swapped), Step("shuffle", words)])
    width = min(size << common, VECTOR_BYTES)
    by_matrix = not module.is_amd and size > 1 and min(sent, received) >= VECTOR_BYTES
    tile = Span(a.columns(REGISTER, LANE, WARP)).rank
    rounds = (size << common) // width
    if by_matrix and not (
        size >= WORD_BYTES and width == VECTOR_BYTES
    ):  # a matrix instruction needs only a word in common; the rest makes rounds
        rounds = min(cdiv(size << common, WORD_BYTES), min(sent, received) // VECTOR_BYTES)
        width = VECTOR_BYTES
    meeting = [CLUSTER_SYNC] if needs == "cluster" else [SYNC]
    meeting *= not (within_warps and all(a.columns(WARP)))
    each = [
        Step("store", cdiv(sent // rounds, width), min(width, sent // rounds)),
        *meeting,
        Step(
            "peer load" if needs == "cluster" else "load",
            cdiv(received // rounds, width),
            min(width, received // rounds),
        ),
    ]
    return Exchange(each + (meeting + each) * (rounds - 1), (size << tile) // rounds)


def _reduction(op: Op, module: Module) -> Exchange:
    kind = op.operands[0].type
    dim = op.number("axis")
    words = _words(op)
    layout = held(kind)
    own, lanes, warps, ctas = (_along(layout, x, dim) for x in (REGISTER, LANE, WARP, BLOCK))
    kept = layout.inputs[REGISTER] // own

    def butterfly(values: int, across: int) -> list[Step]:
        by_redux = kind.is_integer and words == 1 and across == module.warp_size == 32
        rounds = 1 if by_redux else log2(across)
        shuffles = Step("shuffle", values * words, rounds=rounds)
        return [shuffles, Step("combine", values * rounds, rounds=rounds)] * (across > 1)

    chain = own - 1 if module.early else log2(own)  # later releases combine as a tree
    steps = [Step("combine", kept * (own - 1), rounds=chain), *butterfly(kept, lanes)]
    partials = kind.size // kind.shape[dim] * warps
    if warps > 1:
        each = cdiv(partials, module.warp_size * layout.inputs[WARP])
        steps += [Step("store", kept * words), SYNC]
        if module.early or lanes < warps:
            steps += [Step("load", each * words), *butterfly(each, warps)]
            steps += [*[SYNC] * (not module.early), Step("store", each * words), SYNC]
            steps += [Step("load", kept * words)]
        else:
            steps += [Step("load", kept * words), *butterfly(kept, warps)]
    if ctas > 1:
        steps += [Step("store", kept * words), CLUSTER_SYNC, Step("peer load", kept * words * ctas)]
    return Exchange(steps, partials * words * WORD_BYTES * (warps * ctas > 1))


def _scan(op: Op, module: Module) -> Exchange:
    kind = op.operands[0].type
    dim = op.number("axis")
    words = _words(op)
    layout = held(kind)
    lanes = _along(layout, LANE, dim)
    warps = _along(layout, WARP, dim)
    registers = layout.inputs[REGISTER]
    others = [x[dim] for name in (LANE, WARP) for x in bases(layout, name) if x[dim]]
    run = min(others, default=kind.shape[dim])
    chunks = registers // run
    rounds = log2(lanes)
    steps = [Step("combine", registers - chunks, rounds=run - 1)]
    if lanes > 1:
        steps += [Step("shuffle", chunks * words, rounds=rounds + (run > 1))]
        steps += [Step("combine", 2 * chunks * rounds, rounds=2 * rounds)]
    if warps > 1:
        steps += [Step("store", chunks * words), SYNC, Step("load", chunks * words * warps)]
        steps += [Step("combine", 2 * chunks * warps, rounds=warps)]
    scratch = kind.size // (run * lanes) * words * WORD_BYTES * (warps > 1)
    return Exchange([*steps, Step("combine", 2 * registers)], scratch)


def _gather(op: Op, module: Module) -> Exchange:
    kind = op.operands[0].type
    dim = op.number("axis")
    source = held(kind)
    wanted = held(op.result.type).inputs[REGISTER]
    if _along(source, WARP, dim) == 1:
        tries = wanted * _along(source, REGISTER, dim)
        return Exchange([Step("integer", 2 * tries), Step("shuffle", tries)])
    size = kind.element_bytes
    steps = [Step("store", source.inputs[REGISTER], size), SYNC, Step("load", wanted, size)]
    return Exchange(steps, kind.size * size)


def _histogram(op: Op, module: Module) -> Exchange:
    bins = op.result.type.size
    values = held(op.operands[0].type).inputs[REGISTER]
    own = cdiv(bins, module.warp_size)
    wanted = held(op.result.type).inputs[REGISTER]
    votes = Step("integer", values * (2 + own) * math.ceil(math.log2(max(bins, 2))))
    steps = [votes, Step("store", wanted), SYNC, Step("store", own), SYNC, Step("load", wanted)]
    return Exchange(steps, max(bins, module.warp_size) * WORD_BYTES)


_EXCHANGES = {
    CONVERT: _conversion,
    "tt.reduce": _reduction,
    "tt.scan": _scan,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "ttng.tensormap_create": lambda *_: Exchange([Step("store")], DESCRIPTOR_BYTES),
}
