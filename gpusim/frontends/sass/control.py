"""The meanings of the instructions that branch, converge, meet at barriers or wait for groups."""

from gpusim.frontends.sass import expressions as x
from gpusim.frontends.sass import operands as o
from gpusim.frontends.sass.expressions import UNKNOWN
from gpusim.frontends.sass.listing import INSTRUCTION_BYTES, Instruction
from gpusim.frontends.sass.meaning import Meaning
from gpusim.frontends.sass.warp import ACTIVE
from gpusim.trace import ops
from gpusim.trace.lane_arithmetic import EQUAL, TRUE, WORD, Given

_RETURN_ADDRESS = {"Rpc.LO": "R256", "Rpc.HI": "R257"}
"""Its two words are kept as registers beyond the real ones."""


def nothing(_: Instruction) -> Meaning:
    """Return the meaning of an instruction that only takes its time."""
    return Meaning()


def _condition(i: Instruction) -> x.Expression:
    return o.predicate(i.operands[0]) if i.operands and o.is_predicate(i.operands[0]) else TRUE


def branch(i: Instruction) -> Meaning:
    """BRA. With DIV or CONV, it asks whether all the lanes of a mask are together."""
    condition = _condition(i)
    if i.has("DIV", "CONV"):
        masks = [name for name in i.operands[:-1] if not o.is_predicate(name)]
        expected = x.both(o.integer(masks[0]) if masks else WORD, x.given(Given.LIVE_LANES))
        together = x.compare(EQUAL, x.both(ACTIVE, expected), expected)
        condition = x.both(condition, together if i.has("CONV") else x.invert(together))
    destination = o.label(i.operands[-1])
    meaning = Meaning(
        action=ops.Branch, condition=condition, flow="branch", destination=destination
    )
    meaning.for_all_lanes = i.has("ANY")
    return meaning


def jump_table(i: Instruction) -> Meaning:
    """BRX, whose register counts from the next instruction plus a constant."""
    register, *offset = i.operands
    base = i.address + INSTRUCTION_BYTES + (int(offset[0], 16) if offset else 0)
    address = x.add(o.word(register), base)
    return Meaning(action=ops.IndirectBranch, inputs={"address": address}, flow="table")


def call(i: Instruction) -> Meaning:
    """CALL. An absolute one leaves the cubin, for printf or a failed assertion, and is passed."""
    if i.has("ABS"):
        return Meaning().set("R4", UNKNOWN, UNKNOWN)
    if len(i.operands) > 1 and not o.is_predicate(i.operands[0]):
        raise ValueError("calls through function pointers are not supported")
    destination = o.label(i.operands[-1])
    return Meaning(action=ops.Branch, condition=_condition(i), flow="call", destination=destination)


def return_to_caller(i: Instruction) -> Meaning:
    """RET, whose register holds the address that the caller has put there."""
    address = o.word(i.operands[-2])
    return Meaning(action=ops.IndirectBranch, inputs={"address": address}, flow="return")


def leave(i: Instruction) -> Meaning:
    """EXIT, and BPT.TRAP."""
    fields = {"trap": i.opcode == "BPT"}
    return Meaning(action=ops.Exit, fields=fields, condition=_condition(i), flow="exit")


def convergence_barrier(i: Instruction) -> Meaning:
    action = {"BSSY": "expect", "BREAK": "leave", "BSYNC": "wait"}[i.opcode]
    barrier = next(int(name[1:]) for name in i.operands if name.startswith("B"))
    fields = {"action": action, "barrier": barrier}
    return Meaning(action=ops.Converge, fields=fields, condition=_condition(i))


def synchronise_warp(i: Instruction) -> Meaning:
    lanes = WORD if i.has("ALL") else o.word(i.operands[0])
    return Meaning(action=ops.Converge, fields={"action": "wait"}, inputs={"lanes": lanes})


def move_barrier(i: Instruction) -> Meaning:
    """BMOV, which saves a convergence barrier around a call. gpusim leaves the barrier as it is."""
    return Meaning() if i.operands[0].startswith("B") else Meaning().set(i.operands[0], UNKNOWN)


def move_return_address(i: Instruction) -> Meaning:
    """RPCMOV. ptxas borrows the register of the return address where it has no other to spare."""
    target, source = (_RETURN_ADDRESS.get(operand, operand) for operand in i.operands)
    return Meaning().set(target, o.word(source))


def named_barrier(i: Instruction) -> Meaning:
    """BAR. If its number and its threads are in one register, the threads are the high half."""
    values = [o.word(name) for name in i.operands if not o.is_predicate(name)]
    if isinstance(values[0], str) and values[1:] == values[:1]:
        values[1] = x.shift_right(values[1], 16)
    inputs = {"barrier": x.both(values[0], 15), "threads": values[1] if values[1:] else 0}
    return Meaning(action=ops.WarpBarrier, fields={"wait": not i.has("ARV")}, inputs=dict(inputs))


def barrier_result(i: Instruction) -> Meaning:
    """B2R, which fetches what a barrier has reduced. That is not computed."""
    meaning = Meaning()
    for operand in i.operands:
        meaning.set(operand, UNKNOWN)
    return meaning


def cluster_barrier(i: Instruction) -> Meaning:
    kind = "cluster_wait" if i.opcode == "UCGABAR_WAIT" else "cluster_arrive"
    return Meaning(action=ops.ClusterSync, fields={"op": kind})


def memory_barrier(i: Instruction) -> Meaning:
    """MEMBAR. Beyond the CTA, it waits for the warp's writes to reach L2."""
    return Meaning() if i.has("CTA") else Meaning(action=ops.Fence, fields={"kind": "cluster"})


def commit(i: Instruction) -> Meaning:
    queue = "cp_async" if i.opcode == "LDGDEPBAR" else "bulk"
    return Meaning(action=ops.Commit, fields={"queue": queue})


def warpgroup(i: Instruction) -> Meaning:
    if not i.has("DEPBAR"):
        return Meaning()
    fields = {"queue": "mma", "pending": int(i.operands[1], 16)}
    return Meaning(action=ops.WaitGroup, fields=fields)


def set_registers(i: Instruction) -> Meaning:
    """USETMAXREG. A request for registers is granted at once."""
    return Meaning().set(i.operands[0], TRUE) if i.has("TRY_ALLOC") else Meaning()
