"""Records the 128 bytes that the driver makes of random legal tensor maps.

Usage: python tensor_map_bytes.py COUNT > tensor_map_bytes.jsonl

Every twentieth map is an im2col one. Needs a Hopper GPU and cuda-bindings.
"""

import ctypes
import json
import random
import sys

from cuda.bindings import driver

DTYPE_BYTES = {
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "int32": 4,
    "uint64": 8,
    "int64": 8,
    "float16": 2,
    "float32": 4,
    "float64": 8,
    "bfloat16": 2,
    "float32_ftz": 4,
    "tfloat32": 4,
    "tfloat32_ftz": 4,
}
# Each field's choices are in the order of the driver's enumeration.
FORMATS = {
    "interleave": (driver.CUtensorMapInterleave, ["none", "16B", "32B"]),
    "swizzle": (driver.CUtensorMapSwizzle, ["none", "32B", "64B", "128B"]),
    "l2_promotion": (driver.CUtensorMapL2promotion, ["none", "64B", "128B", "256B"]),
    "oob_fill": (driver.CUtensorMapFloatOOBfill, ["zero", "nan"]),
}
rng = random.Random(1)


def up_to(bits):
    """Return a number from 1 to 2^bits. Every magnitude is as likely, and powers of two are common."""
    limit = 1 << rng.randint(0, bits)
    return rng.choice([limit, rng.randint(1, limit)])


def draw(im2col):
    """Return the fields of a map, which the driver may refuse."""
    rank = rng.randint(3 if im2col else 1, 5)
    dtype = rng.choice(list(DTYPE_BYTES))
    size_bits = rng.choice([4, 8, 16, 32])
    stride_bits = rng.choice([6, 12, 36])
    fields = {
        "dtype": dtype,
        "address": 16 * up_to(44),
        "dims": [up_to(size_bits) for _ in range(rank)],
        "strides": [16 * (up_to(stride_bits) - rng.randint(0, 1)) for _ in range(rank - 1)],
        "element_strides": [rng.choice([1, rng.randint(1, 8)]) for _ in range(rank)],
    }
    for name, (_, choices) in FORMATS.items():
        fields[name] = rng.choice(choices)
    row = 16 * up_to(7) // DTYPE_BYTES[dtype]
    if not im2col:
        return fields | {"box": [row, *(up_to(8) for _ in range(rank - 1))]}
    return fields | {
        "lower_corner": [rng.randint(-2, 0) for _ in range(rank - 2)],
        "upper_corner": [rng.randint(-2, 0) for _ in range(rank - 2)],
        "channels": row,
        "pixels": up_to(10),
    }


def encoded(fields):
    """Return the driver's bytes for a map, or None if it refuses the map."""
    tensor = [
        driver.CUtensorMapDataType(list(DTYPE_BYTES).index(fields["dtype"])),
        len(fields["dims"]),
        fields["address"],
        [driver.cuuint64_t(size) for size in fields["dims"]],
        [driver.cuuint64_t(stride) for stride in fields["strides"] or [0]],
    ]
    steps = [driver.cuuint32_t(step) for step in fields["element_strides"]]
    formats = [kind(choices.index(fields[name])) for name, (kind, choices) in FORMATS.items()]
    if "box" in fields:
        box = [driver.cuuint32_t(size) for size in fields["box"]]
        status, made = driver.cuTensorMapEncodeTiled(*tensor, box, steps, *formats)
    else:
        window = [fields[name] for name in ("lower_corner", "upper_corner", "channels", "pixels")]
        status, made = driver.cuTensorMapEncodeIm2col(*tensor, *window, steps, *formats)
    return None if status else ctypes.string_at(made.getPtr(), 128)


def accepted(im2col):
    """Draw maps until the driver accepts one, and return its row."""
    for _ in range(10_000):
        fields = draw(im2col)
        if data := encoded(fields):
            return {"map": fields, "hex": data.hex()}
    sys.exit("the driver accepts no tensor map")


if __name__ == "__main__":
    driver.cuInit(0)
    _, context = driver.cuDevicePrimaryCtxRetain(0)
    driver.cuCtxSetCurrent(context)
    for index in range(int(sys.argv[1])):
        print(json.dumps(accepted(im2col=index % 20 == 19), separators=(",", ":")))
