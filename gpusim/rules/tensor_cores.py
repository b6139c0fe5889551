"""The shapes that tensor-core instructions come in."""

from dataclasses import dataclass

from gpusim.dtypes import element_bytes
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
