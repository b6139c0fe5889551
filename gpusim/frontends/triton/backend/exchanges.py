"""What the compiler makes of the ops that pass values between threads.

TTGIR names a conversion, reduction, scan, gather or histogram. Its shuffles, scratch memory and
inner barriers appear only later. Triton swizzles that memory, so its accesses have no conflicts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from gpusim.frontends.triton.ttgir.accesses import Access, access_of
from gpusim.frontends.triton.ttgir.ir import CONVERT, Module, Op, blaming, walk
from gpusim.frontends.triton.ttgir.tiles import bases, held
from gpusim.layout import LinearLayout
from gpusim.layout.f2 import Span
from gpusim.layout.linear import BLOCK, LANE, REGISTER, WARP
from gpusim.rules.banks import WORD_BYTES
from gpusim.rules.conversions import reach
from gpusim.support.integers import cdiv, log2

VECTOR_BYTES = 16
DESCRIPTOR_BYTES = 128

StepKind = Literal[
    "store", "load", "peer load", "sync", "cluster sync", "shuffle", "integer", "combine"
]


@dataclass(frozen=True)
class Step:
    """Instructions of one kind. Stores and loads are of scratch memory, a peer's or the CTA's."""

    kind: StepKind
    count: int = 1
    """Each warp's instructions. For `combine` it is each thread's calls of the combiner."""
    width: int = WORD_BYTES
    """The bytes that a lane moves in one store or load."""
    rounds: int = 1
    """The length of the chain in which shuffles or combinations wait for one another."""


@dataclass(frozen=True)
class Exchange:
    """The steps that one op becomes, and the shared memory that they need."""

    steps: list[Step] = field(default_factory=list)
    scratch_bytes: int = 0

    @property
    def has_barrier(self) -> bool:
        return SYNC in self.steps or CLUSTER_SYNC in self.steps


SYNC = Step("sync")
CLUSTER_SYNC = Step("cluster sync")


def exchange_of(op: Op, module: Module) -> Exchange | None:
    """Return the steps of an op that passes values between threads, or None for any other."""
    if op.name in _EXCHANGES:
        return _EXCHANGES[op.name](op, module)
    access = access_of(op)
    if access and access.order and _shares_result(access, module):
        return Exchange([Step("store"), SYNC, Step("load")], op.result.type.element_bytes)
    return None


def exchanges_in(module: Module) -> dict[Op, Exchange]:
    """Return the exchange of each op that has one."""
    found = {}
    for op in walk(module.body.ops):
        with blaming(op):
            if exchange := exchange_of(op, module):
                found[op] = exchange
    return found


def _shares_result(access: Access, module: Module) -> bool:
    """Tell whether one thread makes an atomic for others that hold its element, and tells them."""
    if not any(result.users for result in access.op.results):
        return False
    if not access.tile.shape:
        return True
    copies = held(access.tile).broadcasts()
    by_scratch = module.guards_atomics or not module.is_amd
    return by_scratch and bool(copies.get(LANE) or copies.get(WARP))


def _along(layout: LinearLayout, name: str, dim: int) -> int:
    """Count the registers, lanes, warps or CTAs (`name`) that share out a dimension."""
    return 1 << sum(1 for basis in bases(layout, name) if basis[dim])


def _words(op: Op) -> int:
    """Count the 32-bit words in one element of each of the operands together."""
    return sum(cdiv(operand.type.element_bytes, WORD_BYTES) for operand in op.operands)


def _conversion(op: Op, module: Module) -> Exchange:
    """Change a layout: within registers, by shuffles, or in rounds through scratch memory."""
    old = held(op.operands[0].type)
    new = held(op.result.type)
    needs = "registers" if old == new else reach(old, new)
    if needs == "registers":
        return Exchange()
    size = op.result.type.element_bytes
    sent = old.inputs[REGISTER] * size
    received = new.inputs[REGISTER] * size
    kept_bits = len(set(old.columns(REGISTER)) & set(new.columns(REGISTER)))
    swapped_bits = min(len(old.columns(REGISTER)), len(new.columns(REGISTER))) - kept_bits
    together = size << kept_bits  # the bytes that are in one thread both before and after
    within_warps = old.columns(WARP, BLOCK) == new.columns(WARP, BLOCK) and needs == "shuffles"
    if within_warps and swapped_bits < 2:
        words = cdiv(received, min(together, WORD_BYTES))
        return Exchange([Step("integer", 2 * words * swapped_bits), Step("shuffle", words)])

    width, rounds = _passes(size, together, min(sent, received), module)
    barrier = [CLUSTER_SYNC if needs == "cluster" else SYNC]
    if within_warps and all(old.columns(WARP)):
        barrier = []
    one_round = [
        _move("store", sent // rounds, width),
        *barrier,
        _move("peer load" if needs == "cluster" else "load", received // rounds, width),
    ]
    tile_bytes = size << Span(old.columns(REGISTER, LANE, WARP)).rank
    return Exchange(one_round + (barrier + one_round) * (rounds - 1), tile_bytes // rounds)


def _passes(size: int, together: int, per_thread: int, module: Module) -> tuple[int, int]:
    """Return the bytes of a conversion's accesses, and the rounds that it takes."""
    width = min(together, VECTOR_BYTES)
    can_use_matrices = not module.is_amd and size > 1 and per_thread >= VECTOR_BYTES
    has_whole_vectors = size >= WORD_BYTES and width == VECTOR_BYTES
    if can_use_matrices and not has_whole_vectors:
        # ldmatrix and stmatrix need only a word to stay together, and the rest makes rounds.
        return VECTOR_BYTES, min(cdiv(together, WORD_BYTES), per_thread // VECTOR_BYTES)
    return width, together // width


def _move(kind: StepKind, per_thread: int, width: int) -> Step:
    return Step(kind, cdiv(per_thread, width), min(width, per_thread))


def _reduction(op: Op, module: Module) -> Exchange:
    """Reduce within each thread, then across lanes, across warps and across CTAs."""
    kind = op.operands[0].type
    dim = op.number("axis")
    words = _words(op)
    layout = held(kind)
    own, lanes, warps, ctas = (_along(layout, x, dim) for x in (REGISTER, LANE, WARP, BLOCK))
    results = layout.inputs[REGISTER] // own
    partials = kind.size // kind.shape[dim] * warps

    def butterfly(values: int, across: int) -> list[Step]:
        if across == 1:
            return []
        by_redux = kind.is_integer and words == 1 and across == module.warp_size == 32
        rounds = 1 if by_redux else log2(across)
        return [
            Step("shuffle", values * words, rounds=rounds),
            Step("combine", values * rounds, rounds=rounds),
        ]

    chain = own - 1 if module.early else log2(own)  # later releases combine as a tree
    steps = [Step("combine", results * (own - 1), rounds=chain), *butterfly(results, lanes)]
    store = Step("store", results * words)
    load = Step("load", results * words)
    if warps > 1 and (module.early or lanes < warps):
        share = cdiv(partials, module.warp_size * layout.inputs[WARP])
        steps += [store, SYNC, Step("load", share * words), *butterfly(share, warps)]
        if not module.early:
            steps.append(SYNC)
        steps += [Step("store", share * words), SYNC, load]
    elif warps > 1:
        steps += [store, SYNC, load, *butterfly(results, warps)]
    if ctas > 1:
        steps += [store, CLUSTER_SYNC, Step("peer load", results * words * ctas)]
    return Exchange(steps, partials * words * WORD_BYTES if warps * ctas > 1 else 0)


def _scan(op: Op, module: Module) -> Exchange:
    """Scan each thread's runs of neighbours, then their totals across lanes and across warps."""
    kind = op.operands[0].type
    dim = op.number("axis")
    words = _words(op)
    layout = held(kind)
    lanes = _along(layout, LANE, dim)
    warps = _along(layout, WARP, dim)
    registers = layout.inputs[REGISTER]
    strides = [basis[dim] for name in (LANE, WARP) for basis in bases(layout, name) if basis[dim]]
    run = min(strides, default=kind.shape[dim])
    runs = registers // run
    steps = [Step("combine", registers - runs, rounds=run - 1)]
    scratch = 0
    if lanes > 1:
        rounds = log2(lanes)
        steps.append(Step("shuffle", runs * words, rounds=rounds + 1 if run > 1 else rounds))
        steps.append(Step("combine", 2 * runs * rounds, rounds=2 * rounds))
    if warps > 1:
        steps += [Step("store", runs * words), SYNC, Step("load", runs * words * warps)]
        steps.append(Step("combine", 2 * runs * warps, rounds=warps))
        scratch = kind.size // (run * lanes) * words * WORD_BYTES
    steps.append(Step("combine", 2 * registers))
    return Exchange(steps, scratch)


def _gather(op: Op, module: Module) -> Exchange:
    """Gather by shuffles if one warp holds the whole axis, and else through scratch memory."""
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
    """Count within each warp by votes on each bit, and add up the warps in scratch memory."""
    bins = op.result.type.size
    values = held(op.operands[0].type).inputs[REGISTER]
    own = cdiv(bins, module.warp_size)
    wanted = held(op.result.type).inputs[REGISTER]
    votes = Step("integer", values * (2 + own) * math.ceil(math.log2(max(bins, 2))))
    steps = [votes, Step("store", wanted), SYNC, Step("store", own), SYNC, Step("load", wanted)]
    return Exchange(steps, max(bins, module.warp_size) * WORD_BYTES)


def _descriptor(op: Op, module: Module) -> Exchange:
    """Put a tensor map together in scratch memory."""
    return Exchange([Step("store")], DESCRIPTOR_BYTES)


_EXCHANGES: dict[str, Callable[[Op, Module], Exchange]] = {
    CONVERT: _conversion,
    "tt.reduce": _reduction,
    "tt.scan": _scan,
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "ttng.tensormap_create": _descriptor,
}
