"""Element types and their sizes."""

import re

from gpusim.support.diagnostics import InputError, unknown

_BITS = {
    "fp4": 4,
    "int4": 4,
    "uint4": 4,
    "fp6": 6,
    "fp8": 8,
    "int8": 8,
    "uint8": 8,
    "bf16": 16,
    "fp16": 16,
    "int16": 16,
    "uint16": 16,
    "fp32": 32,
    "tf32": 32,
    "int32": 32,
    "uint32": 32,
    "fp64": 64,
    "int64": 64,
    "uint64": 64,
    "b128": 128,
}
_SPELLINGS = (
    (r"(?:f|float|fp)(\d+)(?:_?e\d+m\d+\w*)?", r"fp\1"),
    (r"i(\d+)", r"int\1"),
    (r"ui?(\d+)", r"uint\1"),
    (r"([bt])float(\d+)", r"\1f\2"),
)


def dtype_name(spelling: str) -> str:
    """Return gpusim's name for a type as PyTorch, MLIR or CUDA spell it: `f16` is `fp16`."""
    name = str(spelling).lower().removeprefix("torch.")
    for pattern, replacement in _SPELLINGS:
        if match := re.fullmatch(pattern, name):
            name = match.expand(replacement)
    if name not in _BITS:
        raise unknown("dtype", spelling, _BITS)
    return name


def element_bits(dtype: str) -> int:
    return _BITS[dtype_name(dtype)]


def element_bytes(dtype: str) -> int:
    """Return the size of a type that has gpusim's own name and fills whole bytes."""
    if dtype not in _BITS:
        raise unknown("dtype", dtype, _BITS)
    if _BITS[dtype] % 8:
        raise InputError(f"{dtype} elements are no whole bytes; describe them packed, as uint8")
    return _BITS[dtype] // 8
