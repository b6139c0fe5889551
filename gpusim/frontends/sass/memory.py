"""The meanings of the instructions that reach memory: loads, stores, atomics, TMA and mbarriers."""

import re
from typing import Any

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass import operands as o
from gpusim.frontends.sass.constants import CLUSTER_SIZE, ZEROS_ADDRESS
from gpusim.frontends.sass.expressions import UNKNOWN, Expression
from gpusim.frontends.sass.listing import Instruction
from gpusim.frontends.sass.meaning import Meaning
from gpusim.frontends.sass.warp import reduction_of
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import EQUAL, TRUE, WORD, Reduction
from gpusim.trace.ops.machine import LOCAL_WINDOW, SHARED_WINDOW, Space

_SPACES: dict[str, Space] = {"G": "global", "S": "shared", "L": "local"}
_BYTES = {
    **dict.fromkeys(("U8", "S8"), 1),
    **dict.fromkeys(("U16", "S16"), 2),
    **dict.fromkeys(("64", "U64", "S64", "F64", "F32x2", "F16x4", "BF16x4"), 8),
    **dict.fromkeys(("128", "F32x4", "F16x8", "BF16x8"), 16),
    "256": 32,
}
_FLOATING = re.compile(r"B?F\d\d")
_STREAMING = ("EF", "LU", "NA")
"""Evict first, last use and no allocation. L2 treats them alike, and ignores EL and EU."""
_ARRIVAL_BASE = 1 << 20
"""An mbarrier's word holds this, less the arrivals that it expects, from bit 1 on."""


def _lane_bytes(i: Instruction) -> int:
    return next((_BYTES[name] for name in i.modifiers if name in _BYTES), 4)


def _words(i: Instruction) -> range:
    return range(max(_lane_bytes(i) // 4, 1))


def _place(i: Instruction) -> int:
    """Return the position of the last operand that is an address."""
    return max(at for at, operand in enumerate(i.operands) if operand.endswith("]"))


def _access(i: Instruction, kind: str, space: Space, **fields: Any) -> Meaning:
    low, high, offset = o.address(i.operands[_place(i)], wide=space in ("global", "generic"))
    fetch = next((int(name[3:-1]) for name in i.modifiers if name.startswith("LTC")), 0)
    known = {"op": kind, "space": space, "lane_bytes": _lane_bytes(i), "offset": offset}
    if i.has(*_STREAMING) and space != "local":
        known["evict"] = "first"
    return Meaning(
        action=ops.LaneAccess,
        fields=known | {"done": i.writes, "taken": i.reads, "fetch_bytes": fetch} | fields,
        inputs={"low": low, "high": high, "policy": _policy(i)},
    )


def _policy(i: Instruction) -> Expression:
    """Return the upper word of the instruction's `desc[...]`, which holds its eviction policy."""
    for operand in i.operands:
        if operand.startswith("desc["):
            return o.word(o.first_register(operand), 1)
    return 0


def _space(i: Instruction) -> Space:
    """The last letter of LDG, STS or ATOMG names the space. LD, ST, ATOM and RED have none."""
    return _SPACES.get(i.opcode[-1], "generic")


def load(i: Instruction) -> Meaning:
    cached = not (i.has("STRONG") and i.has("GPU", "SYS")) and not i.has("MMIO")
    meaning = _access(i, "lane_load", _space(i), cached=cached, signed=i.has("S8", "S16"))
    targets = [name for name in i.operands[: _place(i)] if not o.is_predicate(name)]
    if len(targets) == 2:  # A load of 256 bits names its upper four registers first.
        targets.reverse()
    each = range(len(_words(i)) // len(targets))
    meaning.loaded = tuple(o.register(target, at) for target in targets for at in each)
    for extra in i.operands[_place(i) + 1 :]:
        if extra.startswith("0x"):  # Only the words of this mask are kept, one after another.
            kept = iter(meaning.loaded)
            mask = int(extra, 16)
            meaning.loaded = tuple(next(kept) if mask >> at & 1 else None for at in _words(i))
        else:
            meaning.condition = o.predicate(extra)
    return meaning


def store(i: Instruction) -> Meaning:
    meaning = _access(i, "lane_store", _space(i), cached=_space(i) == "local")
    sources = i.operands[_place(i) + 1 :]
    each = range(len(_words(i)) // len(sources))
    meaning.stored = tuple(o.word(source, at) for source in sources for at in each)
    return meaning


def store_async(i: Instruction) -> Meaning:
    """STAS and REDAS. Their pair of registers holds an address in the cluster, and its mbarrier."""
    meaning = store(i) if i.opcode == "STAS" else atomic(i)
    low, mbarrier, _ = o.address(i.operands[0], wide=True)
    meaning.fields["space"] = "generic"
    meaning.inputs = {"low": low, "high": SHARED_WINDOW, "completes": mbarrier}
    return meaning


def atomic(i: Instruction) -> Meaning:
    """ATOM, ATOMG, ATOMS, RED and REDG. Only integer atomics of one word are computed."""
    results = i.operands[: _place(i)]
    sources = i.operands[_place(i) + 1 :]
    is_computed = _lane_bytes(i) == 4 and not any(map(_FLOATING.match, i.modifiers))
    reduction = Reduction.ADD if i.has("POPC") else reduction_of(i, Reduction.ADD)
    meaning = _access(i, "lane_atomic", _space(i), reduction=reduction if is_computed else None)
    if i.has("CAST"):  # This says whether it succeeded, and gpusim lets it succeed at once.
        meaning.fields["reduction"] = None
        return meaning.set(results[0], TRUE if o.is_predicate(results[0]) else 1)
    if is_computed:
        meaning.stored = tuple(map(o.word, reversed(sources))) or (1,)
    if results:
        meaning.loaded = tuple(o.register(results[-1], at) for at in _words(i))
    return meaning.set(results[0], TRUE) if len(results) == 2 else meaning


def copy_async(i: Instruction) -> Meaning:
    """LDGSTS, which is cp.async."""
    meaning = _access(i, "lane_cp_async", "global", cached=not i.has("BYPASS"))
    meaning.inputs["shared"] = o.shared_address(i.operands[0])
    if i.has("ZFILL"):  # The address's low bits count the bytes that are not read.
        meaning.inputs["low"] = x.both(o.address(i.operands[1], True).low, -_lane_bytes(i) & WORD)
        meaning.fields["offset"] &= -_lane_bytes(i)
    if len(i.operands) > 2:
        meaning.inputs["reads"] = o.predicate(i.operands[2])
    return meaning


def matrix_access(i: Instruction) -> Meaning:
    """LDSM and STSM. Their values are followed only where they move whole words."""
    matrices = int(i.modifiers[-1]) if i.modifiers[-1] in ("2", "4") else 1
    kind = "lane_load" if i.opcode == "LDSM" else "lane_store"
    meaning = _access(i, kind, "shared", lane_bytes=16, matrices=matrices)
    if not i.has("M88"):
        return meaning.set(i.operands[0], *[UNKNOWN] * matrices) if i.opcode == "LDSM" else meaning
    if i.opcode == "LDSM":
        meaning.loaded = tuple(o.register(i.operands[0], at) for at in range(matrices))
    else:
        meaning.stored = tuple(o.word(i.operands[1], at) for at in range(matrices))
    return meaning


def load_constant(i: Instruction) -> Meaning:
    target, source = i.operands[:2]
    if not source.startswith("c["):
        return Meaning().set(target, *(UNKNOWN for _ in _words(i)))
    if _lane_bytes(i) >= 4:
        return Meaning().set(target, *(o.word(source, at) for at in _words(i)))
    spare = 32 - 8 * _lane_bytes(i)
    position = x.shift_left(x.both(o.constant_place(source), 3), 3)
    top = x.shift_left(x.shift_right(o.word(source), position), spare)
    back = x.shift_right_signed if i.has("S8", "S16") else x.shift_right
    return Meaning().set(target, back(top, spare))


def query_space(i: Instruction) -> Meaning:
    """QSPC, which is isspacep."""
    high = o.address(i.operands[-1], wide=True).high
    is_shared = x.compare(EQUAL, high, SHARED_WINDOW)
    is_local = x.compare(EQUAL, high, LOCAL_WINDOW)
    verdicts = {"S": is_shared, "D": is_shared, "L": is_local}
    verdict = verdicts.get(i.modifiers[-1], x.logic(~(x.A | x.B), is_shared, is_local))
    return Meaning().set(i.operands[0], verdict)


def _copy(kind: str, i: Instruction, **inputs: Expression | tuple[Expression, ...]) -> Meaning:
    fields = {"op": kind, "pair": i.has("2CTA")}
    return Meaning(action=ops.AddressedCopy, fields=fields, inputs={**inputs, "policy": _policy(i)})


def tensor_copy(i: Instruction) -> Meaning:
    """UTMALDG, UTMASTG and UTMAREDG. Their first operand names a run of uniform registers."""
    if i.has("IM2COL", "GATHER4", "SCATTER4", "W", "W128"):
        raise ValueError("only TMA's tiled mode is supported")
    run, descriptor = map(o.first_register, i.operands[:2])
    rank = int(i.modifiers[0][0])
    places = {"shared": o.word(run), "low": o.word(descriptor), "high": o.word(descriptor, 1)}
    if i.opcode != "UTMALDG":
        start = tuple(o.word(run, 1 + at) for at in range(rank))
        return _copy(
            "copy_out" if i.opcode == "UTMASTG" else "copy_reduce", i, start=start, **places
        )
    start = tuple(o.word(run, 2 + at) for at in range(rank))
    ranks = x.shift_right(o.word(i.operands[2]), 16) if i.has("MULTICAST") else 0
    return _copy("copy_in", i, start=start, barrier=o.word(run, 1), multicast=ranks, **places)


def bulk_copy(i: Instruction) -> Meaning:
    """UBLKCP and UBLKRED. The modifiers name the spaces of the destination and of the source."""
    to, source = map(o.first_register, i.operands[:2])
    control = o.word(i.operands[2])
    size = x.shift_left(x.both(control, 0xFFFF), 4)
    if i.modifiers[0] == "G":
        kind = "copy_out" if i.opcode == "UBLKCP" else "copy_reduce"
        return _copy(
            kind, i, shared=o.word(source), low=o.word(to), high=o.word(to, 1), size_bytes=size
        )
    landing = {"barrier": o.word(to, 1), "size_bytes": size}
    if i.modifiers[1] == "S":
        return _copy("copy_send", i, shared=o.word(source), low=o.word(to), **landing)
    ranks = x.shift_right(control, 16) if i.has("MULTICAST") else 0
    low, high = o.pair(source)
    return _copy("copy_in", i, shared=o.word(to), low=low, high=high, multicast=ranks, **landing)


def next_work(i: Instruction) -> Meaning:
    """UGETNEXTWORKID, which is try_cancel. It may fail, and here always does: it gets zeros."""
    answer, barrier = map(o.shared_address, i.operands)
    ranks = x.add(x.shift_left(1, CLUSTER_SIZE), -1) if i.has("BROADCAST") else 0
    high, low = divmod(ZEROS_ADDRESS, 1 << 32)
    return _copy(
        "copy_in",
        i,
        shared=answer,
        low=low,
        high=high,
        size_bytes=16,
        barrier=barrier,
        multicast=ranks,
    )


def _update(address: str, kind: str = "mbarrier_update", **inputs: Expression) -> Meaning:
    return Meaning(
        action=ops.MbarrierUpdate,
        fields={"op": kind},
        inputs={"address": o.shared_address(address), **inputs},
    )


def mbarrier(i: Instruction) -> Meaning:
    """SYNCS, which does all that can be done to an mbarrier."""
    if i.has("CCTL"):
        return Meaning()
    result, address, source = i.operands
    if i.has("PHASECHK"):
        inputs = {"address": o.shared_address(address), "parity": o.word(source)}
        return Meaning(action=ops.MbarrierTest, inputs=dict(inputs), loaded=(o.register(result),))
    if i.has("EXCH"):
        missing = x.both(x.shift_right(o.word(source), 1), _ARRIVAL_BASE - 1)
        arrivals = x.add(_ARRIVAL_BASE, x.negate(missing))
        return _update(address, "mbarrier_init", arrivals=arrivals, parity=o.word(source, 1))
    if not i.has("ARRIVE"):
        raise ValueError("gpusim knows only init, arrive, expect_tx, complete_tx and the waits")
    # In a modifier such as A1T0, each of the arrivals and the bytes is 0, 1, a register or its
    # negative. Without one, it is A1TR.
    form = next((name for name in i.modifiers if re.fullmatch("A.T.", name)), "A1TR")
    amounts = {"0": 0, "1": 1, "R": o.word(source), "X": x.negate(o.word(source))}
    meaning = _update(address, arrivals=amounts[form[1]], tx=amounts[form[3]])
    meaning.fields["drops"] = i.has("OPTOUT")
    meaning.loaded = (o.register(result, 1),)
    return meaning.set(result, 0)


def arrive_after_copies(i: Instruction) -> Meaning:
    """ARRIVES.LDGSTSBAR. With TRANSCNT, it takes back a byte that the kernel has just expected."""
    is_counted = i.has("ARVCNT")
    meaning = _update(i.operands[0], arrivals=int(is_counted), tx=0 if is_counted else WORD)
    meaning.fields["after"] = "cp_async"
    return meaning
