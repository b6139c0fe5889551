"""Element types and their sizes."""

from gpusim.diagnostics import unknown

_BYTES = {
    "fp8": 1, "int8": 1, "uint8": 1,
    "bf16": 2, "fp16": 2, "int16": 2, "uint16": 2,
    "fp32": 4, "tf32": 4, "int32": 4, "uint32": 4,
    "fp64": 8, "int64": 8, "uint64": 8,
    "b128": 16,
}  # fmt: skip


def element_bytes(dtype: str) -> int:
    if dtype not in _BYTES:
        raise unknown("dtype", dtype, _BYTES)
    return _BYTES[dtype]
