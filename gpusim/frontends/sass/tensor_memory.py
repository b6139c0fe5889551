"""The meanings of Blackwell's tcgen05 instructions."""

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass import operands as o
from gpusim.frontends.sass.expressions import UNKNOWN
from gpusim.frontends.sass.listing import Instruction
from gpusim.frontends.sass.meaning import Meaning
from gpusim.frontends.sass.warp import IS_FIRST_LANE
from gpusim.rules import tensor_cores
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import EQUAL, TRUE, Given
from gpusim.trace.ops.machine import RANK_SHIFT

_DTYPES = {"UTCHMMA": "fp16", "UTCIMMA": "int8", "UTCQMMA": "fp8", "UTCOMMA": "fp4"}
_TF32 = 2
"""The type of A in the instruction descriptor of a UTCHMMA."""
_WORDS_PER_REPEAT = {"16dp128bit": 2, "16dp256bit": 4}
_COPY_BYTES = {"128dp128bit": 2048, "2x64dp128bit": 1024, "4x32dp128bit": 512, "4dp256bit": 128}
_WIDEST_COPY_BYTES = 4096
_PAIR_MBARRIER = 0x48
_PAIR_PARITY = 0x50
"""Places in reserved shared memory. After the parity, three words record what the CTA holds."""


def allocator_setup() -> list[Meaning]:
    """Return what the system does before a kernel that allocates tensor memory.

    ptxas's code expects clear records, and an mbarrier on which the leader of a pair goes first.
    """
    rank = x.given(Given.CLUSTER_RANK)
    base = x.shift_left(rank, RANK_SHIFT)
    thread = x.add(*map(x.given, (Given.THREAD_X, Given.THREAD_Y, Given.THREAD_Z)))
    is_first = x.compare(EQUAL, thread, 0)
    records = Meaning(
        action=ops.LaneAccess,
        fields={"op": "lane_store", "space": "shared", "lane_bytes": 16},
        inputs={"low": _PAIR_PARITY, "data": (x.both(x.invert(rank), 1), 0, 0, 0)},
    )
    mbarrier = Meaning(
        action=ops.MbarrierUpdate,
        fields={"op": "mbarrier_init", "arrivals": 1},
        inputs={"address": x.add(base, _PAIR_MBARRIER)},
    )
    records.inputs["guard"] = mbarrier.inputs["guard"] = is_first
    return [records, mbarrier, Meaning(action=ops.WarpBarrier, fields={"barrier": 0})]


def lease(i: Instruction) -> Meaning:
    """UTCATOMSWS, on the SM's mask of taken columns. A search waits until it succeeds."""
    inputs = {"units": o.word(i.operands[-1])}
    if i.has("AND"):
        return Meaning(action=ops.WarpTmemLease, fields={"op": "warp_tmem_free"}, inputs={**inputs})
    if not i.has("FIND_AND_SET"):
        raise ValueError("gpusim knows only the forms that allocate and free")
    found, target, _ = i.operands
    first = o.register(target) or "t0"
    fields = {"op": "warp_tmem_alloc", "pair": i.has("2CTA"), "target": first}
    meaning = Meaning(action=ops.WarpTmemLease, fields=fields, inputs={**inputs}, loaded=(first,))
    return meaning.set(found, TRUE)


def multiply(i: Instruction) -> Meaning:
    """UTCHMMA and its kin, whose descriptor the PTX ISA lays out. A sparse one counts as half."""
    descriptor = o.word(o.first_register(next(a for a in i.operands if a.startswith("idesc"))))
    dtype = _DTYPES[i.opcode]
    depth = tensor_cores.k_step(dtype)
    is_tf32 = x.compare(EQUAL, x.field(descriptor, 7, 3), _TF32) if dtype == "fp16" else 0
    return Meaning(
        action=ops.WarpTmemMma,
        fields={
            "dtype": dtype,
            "a_in_shared": i.operands[0].startswith("gdesc"),
            "pair": i.has("2CTA"),
        },
        inputs={
            "m": x.shift_left(x.field(descriptor, 24, 5), 4),
            "n": x.shift_left(x.field(descriptor, 17, 6), 3),
            "k": x.choose(is_tf32, depth // 2, depth),
        },
    )


def commit(i: Instruction) -> Meaning:
    """UTCBAR, which arrives once for the whole warp."""
    inputs = {
        "address": o.shared_address(i.operands[0]),
        "arrivals": x.both(IS_FIRST_LANE, 1),
        "multicast": o.word(i.operands[2]) if i.has("MULTICAST") else 0,
    }
    fields = {"op": "mbarrier_update", "after": "mma"}
    return Meaning(action=ops.MbarrierUpdate, fields=fields, inputs={**inputs})


def copy(i: Instruction) -> Meaning:
    size = _COPY_BYTES.get(i.modifiers[-1].partition("_")[0], _WIDEST_COPY_BYTES)
    return Meaning(action=ops.WarpTmemCopy, fields={"size_bytes": size, "pair": i.has("2CTA")})


def access(i: Instruction) -> Meaning:
    """LDTM and STTM, whose values are not computed."""
    words = next((int(name[1:]) for name in i.modifiers if name.startswith("x")), 1)
    words *= next((_WORDS_PER_REPEAT[name] for name in i.modifiers if name in _WORDS_PER_REPEAT), 1)
    kind = "warp_tmem_load" if i.opcode == "LDTM" else "warp_tmem_store"
    fields = {"op": kind, "columns": words, "done": i.writes}
    meaning = Meaning(action=ops.WarpTmemAccess, fields=fields)
    return meaning.set(i.operands[0], *[UNKNOWN] * words) if i.opcode == "LDTM" else meaning


def fence(i: Instruction) -> Meaning:
    """FENCE. With T it is tcgen05.wait::st, and ends after the stores as an empty one would."""
    if not i.has("T"):
        return Meaning()
    fields = {"op": "warp_tmem_store", "columns": 0, "done": i.writes}
    return Meaning(action=ops.WarpTmemAccess, fields=fields)
