"""The shapes, types and rates of tensor-core instructions."""

from dataclasses import dataclass
from typing import NamedTuple

from gpusim.arch import Arch
from gpusim.support.dtypes import dtype_name, element_bits
from gpusim.support.integers import cdiv

K_BYTES = 32
"""The bytes along k that every dense instruction covers."""
WARPGROUP = 4
"""The warps that issue a wgmma together."""
N_STEP = 8
DTYPES = ("bf16", "fp16", "fp8", "int8", "uint8", "tf32")
ON_REGISTERS = ("mma_sync", "mfma")
FULL_PRECISION = ("fp32", "fp64")
"""The types that only products on registers take, and only on some GPUs."""
NARROW = ("fp6", "fp4")
"""The types of fewer than 8 bits, which need the feature `block_scale`."""


@dataclass(frozen=True)
class Shape:
    """One instruction's rows, the most columns and their step, and the warps that issue it."""

    m: int
    max_n: int
    warps: int
    n_step: int = N_STEP


SHAPES = {
    "wgmma": Shape(64, 256, WARPGROUP),
    "mma_sync": Shape(16, N_STEP, 1),
    "mfma": Shape(16, 16, 1, 16),
    "tcgen05": Shape(64, 256, 1),
}


def shape_problem(
    instruction: str, m: int, n: int, k: int, dtypes: tuple[str, str], warps: int
) -> str | None:
    """Return why `warps` warps cannot compute this tile with the instruction, or None."""
    shape = SHAPES[instruction]
    dtype, other = dtypes
    taken = (*DTYPES, *NARROW, *(FULL_PRECISION if instruction in ON_REGISTERS else ()))
    for each in dtypes:
        if each not in taken:
            return f"{instruction} takes {', '.join(taken)}, not {each}"
    if dtype != other and not {dtype, other} <= {"fp8", *NARROW}:
        return f"{instruction} mixes only fp8, fp6 and fp4, not {dtype} and {other}"
    if warps % shape.warps:
        return f"{instruction} needs teams of {shape.warps} warps or a multiple, not {warps}"
    for name, size, step in (("m", m, shape.m), ("n", n, shape.n_step), ("k", k, k_step(*dtypes))):
        if size % step:
            return f"{instruction} on {dtype} needs {name} to be a multiple of {step}, not {size}"
    return None


def operand_bits(*dtypes: str) -> int:
    """Return a value's size in shared memory. Narrow ones take a byte, unless all are fp4."""
    return 4 if set(dtypes) == {"fp4"} else max(8, *map(element_bits, dtypes))


def flops_per_cycle(arch: Arch, *dtypes: str) -> float:
    """Return one SM's dense rate, which the wider of the operands' types sets."""
    tensor = arch.tensor
    if dtypes[0] in FULL_PRECISION:
        return tensor.flops_fp32 if dtypes[0] == "fp32" else tensor.flops_fp64
    bits = max(tensor.fp6_bits if x == "fp6" else element_bits(x) for x in dtypes)
    ratio = tensor.narrow_ratio if set(dtypes) <= {"int8", "uint8", "fp4"} else 1
    return tensor.flops_16bit * 16 / bits * ratio


def sync_flops_per_cycle(arch: Arch, *dtypes: str) -> float:
    """Return the rate of products on registers. Only those of full precision reach the peak."""
    efficiency = 1 if dtypes[0] in FULL_PRECISION else arch.tensor.sync_efficiency
    return flops_per_cycle(arch, *dtypes) * efficiency


def k_step(*dtypes: str) -> int:
    """Return the elements along k that one instruction covers."""
    return 8 * K_BYTES // operand_bits(*dtypes)


def tcgen05_shape(m: int, n: int, pair: bool) -> tuple[int, int]:
    """Return the largest (m, n) that covers a tile evenly. A pair's m counts both CTAs' rows."""
    shape = SHAPES["tcgen05"]
    most_rows = 4 * shape.m if pair else 2 * shape.m
    rows = most_rows if m % most_rows == 0 else most_rows // 2
    return rows, cdiv(n, cdiv(n, shape.max_n))


class Tcgen05Result(NamedTuple):
    """The shape of one instruction's result, and the columns that it takes in each CTA."""

    m: int
    n: int
    columns: int


def tcgen05_result(m: int, n: int, pair: bool) -> Tcgen05Result:
    """Return the result of each of the instructions that make an m x n product."""
    shape = tcgen05_shape(m, n, pair)
    return Tcgen05Result(*shape, accumulator_columns(*shape, pair))


def accumulator_columns(m: int, n: int, pair: bool) -> int:
    """Return the columns of tensor memory that an m x n accumulator takes in each CTA.

    The CTAs of a pair with 64 rows each fold theirs over all 128 lanes, into half the columns.
    """
    rows, _ = tcgen05_shape(m, n, pair)
    return cdiv(m, rows) * n // (2 if pair and rows == 128 else 1)


def instruction_grid(instruction: str, m: int, n: int, warps: int) -> tuple[int, int]:
    """Return the instructions down and across a tile: the widest that leave no issuer idle."""
    shape = SHAPES[instruction]
    down = m // shape.m
    issuers = warps // shape.warps
    across = cdiv(n, shape.max_n)
    while down * across % issuers and across < n // shape.n_step:
        across += 1
    return down, across


def tcgen05_problem(
    m: int,
    n: int,
    dtype: str,
    *,
    pair: bool = False,
    stationary: bool = False,
    scaled: bool = False,
) -> str | None:
    """Return why a dense `tcgen05.mma` cannot have this shape, or None. `stationary` is `.ws`."""
    dtype = dtype_name(dtype)
    if dtype not in (*DTYPES, *NARROW):
        return f"tcgen05.mma takes {', '.join(DTYPES)}, fp6 and fp4, not {dtype}"
    integer = "int" in dtype
    if pair and stationary:
        return "tcgen05.mma.ws has no form for a CTA pair"
    if stationary:
        rows = [32, 64, 128]
        columns = [64, 128, 256]
    elif pair:
        rows = [128, 256]
        step = 32 if integer else 16
        columns = list(range(step, 257, step))
    else:
        rows = [128] if scaled else [64, 128]
        columns = [x for x in range(8, 257, 8) if not integer or x <= 32 or x % 16 == 0]
    for name, size, allowed in (("m", m, rows), ("n", n, columns)):
        if size not in allowed:
            nearest = min(allowed, key=lambda x: (abs(x - size), -x))
            return f"this tcgen05.mma on {dtype} has no {name} = {size}; the nearest is {nearest}"
    return None
