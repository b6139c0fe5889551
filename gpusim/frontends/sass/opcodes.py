"""Every opcode that gpusim knows: its meaning, the pipe that it takes, and its kind of latency."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpusim.frontends.sass import arithmetic, control, floats, memory, tensor_memory, warp
from gpusim.frontends.sass.arithmetic import unary, unknown
from gpusim.frontends.sass.listing import Instruction
from gpusim.frontends.sass.meaning import Meaning
from gpusim.support.diagnostics import InputError
from gpusim.trace.lane_arithmetic import Operator
from gpusim.trace.ops.machine import Latency, Pipe

Semantics = Callable[[Instruction], Meaning]


class Opcode(NamedTuple):
    semantics: Semantics
    pipe: Pipe
    latency: Latency
    """This applies only if the instruction holds a scoreboard for its result."""


def _group(pipe: Pipe, latency: Latency, members: Mapping[str, Semantics]) -> dict[str, Opcode]:
    return {
        name: Opcode(semantics, pipe, latency)
        for names, semantics in members.items()
        for name in names.split()
    }


_INTEGER = {
    "IADD3 IADD": arithmetic.add,
    "LEA": arithmetic.shift_add,
    "SHF": arithmetic.funnel_shift,
    "LOP3": arithmetic.bitwise,
    "PLOP3": arithmetic.predicate_logic,
    "ISETP": arithmetic.compare,
    "SEL": arithmetic.select,
    "MOV": arithmetic.move,
    "VIMNMX VIMNMX3 VIADDMNMX IMNMX": arithmetic.least,
    "IABS": unary(Operator.ABS),
    "SGXT": arithmetic.extend,
    "BMSK": arithmetic.bit_mask,
    "PRMT": arithmetic.permute,
    "P2R": arithmetic.pack_predicates,
    "R2P": arithmetic.unpack_predicates,
    "FSETP": floats.float_compare,
    "FSEL": floats.float_select,
    "FMNMX FMNMX3": floats.float_least,
    "I2FP": floats.to_float,
    "VOTE": warp.vote,
    "CS2R": warp.special_register,
    "VABSDIFF": arithmetic.distance,
    "F2FP F2IP I2I I2IP FSET HMNMX2 VABSDIFF4": unknown(1),
    "LEPC": unknown(2),
}
_FLOATING = {
    "FADD": floats.float_add,
    "FMUL": floats.float_multiply,
    "FFMA": floats.float_multiply_add,
    "HFMA2": floats.half_multiply_add,
    "HADD2 HMUL2 HSET2 FSWZADD FHADD FHFMA": unknown(1),
    "HSETP2": unknown(0),
}
_SPECIAL = {
    "MUFU": floats.float_function,
    "I2F": floats.to_float,
    "F2I": floats.to_integer,
    "F2F": floats.convert,
    "FRND": floats.round_to_whole,
    "POPC": unary(Operator.COUNT_BITS),
    "BREV": unary(Operator.REVERSE_BITS),
    "FLO": arithmetic.highest_bit,
    "FCHK": floats.check_division,
}
_MEMORY = {
    "LD LDG LDS LDL": memory.load,
    "ST STG STS STL": memory.store,
    "ATOM ATOMG ATOMS RED REDG": memory.atomic,
    "LDGSTS": memory.copy_async,
    "LDSM STSM": memory.matrix_access,
    "UTMALDG UTMASTG UTMAREDG": memory.tensor_copy,
    "UBLKCP UBLKRED": memory.bulk_copy,
    "STAS REDAS": memory.store_async,
    "UGETNEXTWORKID": memory.next_work,
    "UTCATOMSWS": tensor_memory.lease,
    "UTCHMMA UTCIMMA UTCQMMA UTCOMMA": tensor_memory.multiply,
    "UTCBAR": tensor_memory.commit,
    "UTCCP": tensor_memory.copy,
    "LDTM STTM": tensor_memory.access,
    "QSPC": memory.query_space,
    "HGMMA IGMMA QGMMA": warp.warpgroup_mma,
}
_CONTROL = {
    "BRA": control.branch,
    "BRX BRXU": control.jump_table,
    "CALL": control.call,
    "RET": control.return_to_caller,
    "EXIT BPT": control.leave,
    "BSSY BSYNC BREAK": control.convergence_barrier,
    "WARPSYNC": control.synchronise_warp,
    "BMOV": control.move_barrier,
    "RPCMOV": control.move_return_address,
    "BAR": control.named_barrier,
    "B2R": control.barrier_result,
    "UCGABAR_ARV UCGABAR_WAIT": control.cluster_barrier,
    "LDGDEPBAR UTMACMDFLUSH": control.commit,
    "WARPGROUP": control.warpgroup,
    "USETMAXREG": control.set_registers,
    "ELECT": warp.elect,
    # A DEPBAR is turned into waits where the scoreboards are followed.
    "NOP YIELD DEPBAR ENDCOLLECTIVE NANOSLEEP ACQBULK PREEXIT": control.nothing,
    "ERRBAR CGAERRBAR PMTRIG UVIRTCOUNT UTCSHIFT": control.nothing,
    "CCTL UCCTL UTMACCTL UTMAPF UBLKPF WARPGROUPSET": control.nothing,
}
_WITHOUT_TWINS = {
    **_group("alu", "arithmetic", _INTEGER),
    **_group("fma", "arithmetic", _FLOATING),
    **_group("imad", "arithmetic", {"IMAD": arithmetic.multiply_add, "IMUL": arithmetic.multiply}),
    **_group(
        "imad",
        "arithmetic",
        {"VIADD": arithmetic.add, "IDP": arithmetic.dot_product, "FADD2 FMUL2 FFMA2": unknown(2)},
    ),
    **_group("mufu", "arithmetic", _SPECIAL),
    **_group("fp64", "arithmetic", {"DADD DMUL DFMA": unknown(2), "DSETP": unknown(0)}),
    **_group("mma", "arithmetic", {"HMMA IMMA QMMA OMMA BMMA": warp.mma}),
    **_group("fp64", "arithmetic", {"DMMA": warp.double_mma}),
    **_group("port", "shared", {"SHFL": warp.shuffle, "MATCH": warp.match, "MOVM": unknown(1)}),
    **_group("none", "shared", _MEMORY),
    **_group("mufu", "special register", {"REDUX CREDUX": warp.reduce}),
    **_group("none", "special register", {"S2R S2UR CS2UR": warp.special_register}),
    **_group("none", "constant", {"LDC LDCU": memory.load_constant}),
    **_group("none", "mbarrier", {"SYNCS": memory.mbarrier, "ARRIVES": memory.arrive_after_copies}),
    **_group("none", "fence", {"MEMBAR": control.memory_barrier, "FENCE": tensor_memory.fence}),
    **_group("none", "arithmetic", _CONTROL),
    **_group("uniform", "arithmetic", {"R2UR": warp.to_uniform, "VOTEU": warp.vote}),
    **_group("uniform", "arithmetic", {"UP2UR": arithmetic.pack_predicates}),
    **_group("uniform", "arithmetic", {"UR2UP": arithmetic.unpack_predicates}),
}
_OPCODES = _WITHOUT_TWINS | {
    f"U{name}": opcode._replace(pipe="uniform")
    for name, opcode in _WITHOUT_TWINS.items()
    if opcode.pipe in ("alu", "fma", "imad", "mufu") or name == "LDC"
}


def opcode_of(i: Instruction) -> Opcode:
    """Look up an instruction's opcode. Raises InputError if gpusim does not know it."""
    if i.opcode not in _OPCODES:
        raise InputError(f"the opcode {i.opcode} is not supported: `{i.text}` at 0x{i.address:04x}")
    opcode = _OPCODES[i.opcode]
    if opcode.pipe == "imad" and i.has("WIDE", "HI"):
        return opcode._replace(pipe="wide imad")
    return opcode


def meaning_of(i: Instruction) -> Meaning:
    """Say what an instruction does. Raises InputError for a form that gpusim does not know."""
    try:
        return opcode_of(i).semantics(i)
    except (ValueError, LookupError, StopIteration) as error:
        place = f"`{i.text}` at 0x{i.address:04x}"
        raise InputError(f"this form of {i.opcode} is not supported: {place} ({error})") from None
