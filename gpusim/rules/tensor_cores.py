"""The shapes that tensor-core instructions come in."""

from dataclasses import dataclass

from gpusim.arch import Arch
from gpusim.support.dtypes import dtype_name, element_bits
from gpusim.support.integers import cdiv

K_BYTES = 32
"""Every dense instruction covers this much of the reduction."""
WARPGROUP = 4
N_STEP = 8
DTYPES = ("bf16", "fp16", "fp8", "int8", "uint8", "tf32")
NARROW = ("fp6", "fp4")
"""These need the feature `block_scale`."""


@dataclass(frozen=True)
class Shape:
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
    """Why `warps` warps cannot compute this tile with the instruction, if they cannot."""
    shape = SHAPES[instruction]
    (dtype, other) = dtypes
    for each in dtypes:
        if each not in (*DTYPES, *NARROW):
            return f"{instruction} takes {', '.join((*DTYPES, *NARROW))}, not {each}"
    if dtype != other and not {dtype, other} <= {"fp8", *NARROW}:
        return f"{instruction} mixes only fp8, fp6 and fp4, not {dtype} and {other}"
    if warps % shape.warps:
        return f"{instruction} needs teams of {shape.warps} warps or a multiple, not {warps}"
    for name, size, step in (("m", m, shape.m), ("n", n, shape.n_step), ("k", k, k_step(*dtypes))):
        if size % step:
            return f"{instruction} on {dtype} needs {name} to be a multiple of {step}, not {size}"
    return None


def operand_bits(*dtypes: str) -> int:
    """What a value takes in shared memory: narrow ones are padded to a byte, unless all are fp4."""
    return 4 if set(dtypes) == {"fp4"} else max(8, *map(element_bits, dtypes))


def flops_per_cycle(arch: Arch, *dtypes: str) -> float:
    """Of one SM, dense."""
    bits = max(arch.tensor.fp6_bits if x == "fp6" else element_bits(x) for x in dtypes)
    return arch.tensor.flops_16bit * 16 / bits


def k_step(*dtypes: str) -> int:
    return 8 * K_BYTES // operand_bits(*dtypes)


def tcgen05_shape(m: int, n: int, pair: bool) -> tuple[int, int]:
    """The largest instruction that covers a tile evenly. A pair's m counts both CTAs' rows."""
    most = 2 * SHAPES["tcgen05"].m * (1 + pair)
    return most if m % most == 0 else most // 2, cdiv(n, cdiv(n, SHAPES["tcgen05"].max_n))


def accumulator_columns(m: int, n: int, pair: bool) -> int:
    """Of tensor memory, in each CTA. A pair with 64 rows each folds them into half as many."""
    rows, _ = tcgen05_shape(m, n, pair)
    return cdiv(m, rows) * n // (2 if pair and rows == 128 else 1)


def instruction_grid(instruction: str, m: int, n: int, warps: int) -> tuple[int, int]:
    """Instructions down and across a tile: the widest that still give every issuer one."""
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
    """Why one dense `tcgen05.mma` cannot have this shape. `stationary` is the `.ws` form."""
    if (dtype := dtype_name(dtype)) not in (*DTYPES, *NARROW):
        return f"tcgen05.mma takes {', '.join(DTYPES)}, fp6 and fp4, not {dtype}"
    integer = "int" in dtype
    if pair and stationary:
        return "tcgen05.mma.ws has no form for a CTA pair"
    if stationary:
        rows = [32, 64, 128]
        columns = [64, 128, 256]
    elif pair:
        rows = [128, 256]
        columns = [*range(0, 257, 32 if integer else 16)][1:]
    else:
        rows = [128] if scaled else [64, 128]
        columns = [x for x in range(8, 257, 8) if not integer or x <= 32 or x % 16 == 0]
    for name, size, allowed in (("m", m, rows), ("n", n, columns)):
        if size not in allowed:
            nearest = min(allowed, key=lambda x: (abs(x - size), -x))
            return f"this tcgen05.mma on {dtype} has no {name} = {size}; the nearest is {nearest}"
    return None
