"""The shapes that tensor-core instructions come in."""

from dataclasses import dataclass

from gpusim.dtypes import dtype_name, element_bytes
from gpusim.integers import cdiv

K_BYTES = 32
"""Every dense instruction covers this much of the reduction."""
WARPGROUP = 4
N_STEP = 8
DTYPES = ("bf16", "fp16", "fp8", "int8", "uint8", "tf32")


@dataclass(frozen=True)
class Shape:
    m: int
    max_n: int
    warps: int


SHAPES = {"wgmma": Shape(64, 256, WARPGROUP), "mma_sync": Shape(16, N_STEP, 1)}


def shape_problem(instruction: str, m: int, n: int, k: int, dtype: str, warps: int) -> str | None:
    """Why `warps` warps cannot compute this tile with the instruction, if they cannot."""
    shape = SHAPES[instruction]
    if dtype not in DTYPES:
        return f"{instruction} takes {', '.join(DTYPES)}, not {dtype}"
    if warps % shape.warps:
        return f"{instruction} needs teams of {shape.warps} warps or a multiple, not {warps}"
    for name, size, step in (("m", m, shape.m), ("n", n, N_STEP), ("k", k, k_step(dtype))):
        if size % step:
            return f"{instruction} on {dtype} needs {name} to be a multiple of {step}, not {size}"
    return None


def k_step(dtype: str) -> int:
    return K_BYTES // element_bytes(dtype)


def instruction_grid(instruction: str, m: int, n: int, warps: int) -> tuple[int, int]:
    """Instructions down and across a tile: the widest that still give every issuer one."""
    shape = SHAPES[instruction]
    down, issuers = m // shape.m, warps // shape.warps
    across = cdiv(n, shape.max_n)
    while down * across % issuers and across < n // N_STEP:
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
    if (dtype := dtype_name(dtype)) not in (*DTYPES, "fp6", "fp4"):
        return f"tcgen05.mma takes {', '.join(DTYPES)}, fp6 and fp4, not {dtype}"
    integer = "int" in dtype
    if pair and stationary:
        return "tcgen05.mma.ws has no form for a CTA pair"
    if stationary:
        rows, columns = [32, 64, 128], [64, 128, 256]
    elif pair:
        rows, columns = [128, 256], [*range(0, 257, 32 if integer else 16)][1:]
    else:
        rows = [128] if scaled else [64, 128]
        columns = [x for x in range(8, 257, 8) if not integer or x <= 32 or x % 16 == 0]
    for name, size, allowed in (("m", m, rows), ("n", n, columns)):
        if size not in allowed:
            nearest = min(allowed, key=lambda x: (abs(x - size), -x))
            return f"this tcgen05.mma on {dtype} has no {name} = {size}; the nearest is {nearest}"
    return None
