"""Asks a Hopper GPU what the manuals leave open about TMA and wgmma descriptors.

Usage: python tma.py PATH_TO_COMPILED_TMA OUTPUT_FOLDER
"""

import json
import math
import random
import subprocess
import sys
from pathlib import Path

MODES = ["load", "store", "im2col_load", "im2col_store", "im2col_encode", "wgmma"]
DTYPES = {"uint8": (0, 1), "uint16": (1, 2), "uint32": (2, 4), "uint64": (4, 8), "float16": (6, 2)}
SWIZZLES = {"none": 0, "32B": 32, "64B": 64, "128B": 128}
UNTOUCHED = 0xFFFF
rng = random.Random(1)
pick, between = rng.choice, rng.randint


def tensor(rank, largest):
    """Rows are padded, so that a store beyond one shows."""
    dtype, swizzle = pick(list(DTYPES)), pick(list(SWIZZLES))
    size = DTYPES[dtype][1]
    dims = [between(2, 80 // size), *(between(1, largest) for _ in range(rank - 1))]
    dims[0] += dims[0] * size % 2
    strides = [-(-dims[0] * size // 16) * 16 + pick([0, 16, 32])]
    for dim in dims[1:-1]:
        strides.append(strides[-1] * dim)
    row = pick([n for n in (16, 32, 48, 64, 128) if n <= (SWIZZLES[swizzle] or 128)]) // size
    fields = {"dtype": dtype, "dims": dims, "strides": strides[: rank - 1], "swizzle": swizzle}
    return fields, row, 16 // size


def tiled(mode):
    rank = between(1, 3)
    fields, row, grain = tensor(rank, 6)
    fields["box"] = [row, *(between(1, 5) for _ in range(rank - 1))]
    fields["element_strides"] = [1, *(pick([1, 1, 2]) for _ in range(rank - 1))]
    start = [between(0, size) for size in fields["dims"]]
    start[0] -= start[0] % grain
    return {"mode": mode, "map": fields, "start": start, "smem_offset": 128 * between(0, 8)}


def im2col(mode):
    rank = between(3, 5)
    fields, row, grain = tensor(rank, 4)
    loads = mode == "im2col_load"
    lower = [between(-2, 0) * loads for _ in range(rank - 2)]
    upper = [
        max(between(-2, loads), a + 1 - n) for a, n in zip(lower, fields["dims"][1:], strict=False)
    ]
    fields |= {
        "lower_corner": lower,
        "upper_corner": upper,
        "channels": row,
        "pixels": between(1, 24),
    }
    fields["element_strides"] = [
        1,
        *(pick([1, 1, 2, 3]) for _ in range(rank - 2)),
        pick([1, 1, 1, 2]),
    ]
    corner = [
        between(a, n + b - 1) for a, b, n in zip(lower, upper, fields["dims"][1:], strict=False)
    ]
    start = [between(-loads, 2) * grain, *corner, between(-loads, fields["dims"][-1] - 1)]
    offsets = [between(0, 2) * loads for _ in lower]
    return {
        "mode": mode,
        "map": fields,
        "start": start,
        "offsets": offsets,
        "smem_offset": 128 * between(0, 8),
    }


def im2col_encoding():
    """A legal descriptor with up to two fields pushed to an edge."""
    fields = im2col("im2col_load")["map"]
    spatial = len(fields["lower_corner"])
    edge = {1: 1 << 15, 2: 128, 3: 16}[spatial]
    corners = [-edge - 1, -edge, -5, -3, -1, 0, 1, 2, 3, 5, edge - 1, edge]
    edges = {
        "lower_corner": corners,
        "upper_corner": corners,
        "element_strides": [0, 1, 2, 8, 9],
        "dims": [0, 1, 300, 70000, 1 << 31, 1 << 32, (1 << 32) + 1],
        "strides": [0, 8, 16, 48, 1 << 40],
        "channels": [0, 1, 4, 8, 16, 24, 64, 128, 256, 272],
        "pixels": [0, 1, 256, 912, 913, 1024, 1025],
        "address": [8, 16, 32],
        "interleave": ["16B", "32B"],
        "oob_fill": ["nan"],
    }
    for key in rng.sample(list(edges), between(1, 2)):
        if isinstance(fields.get(key), list):
            fields[key][rng.randrange(len(fields[key]))] = pick(edges[key])
        else:
            fields[key] = pick(edges[key])
    if rng.random() < 0.1:
        fields |= {
            "swizzle": "none",
            "channels": pick([32, 64, 128, 256]),
            "pixels": pick([228, 229, 456, 457, 912, 913, 1024]),
        }
    return {"mode": "im2col_encode", "map": fields}


def odd_copies():
    """Each may end the process with a fault, so there are few."""
    flat = {"dtype": "uint16", "dims": [40, 4], "strides": [96], "box": [16, 2], "swizzle": "none"}
    image = {
        "dtype": "uint16",
        "dims": [16, 5, 2],
        "strides": [32, 160],
        "swizzle": "none",
        "channels": 8,
        "pixels": 9,
    }
    for mode in ("load", "store"):
        for start in (
            [1, 0],
            [4, 0],
            [8, 1],
            [-8, 0],
            [-3, 0],
            [0, -1],
            [41, 0],
            [48, 0],
            [0, -9],
            [0, (1 << 31) - 1],
        ):
            yield {"mode": mode, "map": flat, "start": start, "smem_offset": 0}
        for offset in (16, 64):
            yield {"mode": mode, "map": flat, "start": [0, 0], "smem_offset": offset}
        yield {
            "mode": mode,
            "map": flat | {"element_strides": [2, 1]},
            "start": [0, 0],
            "smem_offset": 0,
        }
    for mode in ("im2col_load", "im2col_store"):
        for lower, upper, start in (
            (0, 0, [4, 0, 0]),
            (0, 0, [0, -1, 0]),
            (0, 0, [0, 5, 0]),
            (0, -2, [0, 3, 0]),
            (1, 0, [0, 0, 0]),
            (1, 0, [0, 1, 0]),
            (-1, 0, [0, -1, 0]),
            (-1, 0, [0, 0, 0]),
            (0, 1, [0, 0, 0]),
            (0, 0, [0, 0, -1]),
            (0, 0, [-8, 0, 0]),
            (0, 0, [0, 0, 2]),
        ):
            fields = image | {"lower_corner": [lower], "upper_corner": [upper]}
            yield {"mode": mode, "map": fields, "start": start, "offsets": [0], "smem_offset": 0}


def wgmma():
    start = pick([0, 1024, 128 * between(0, 15), 32 * between(0, 3), 16 * between(0, 127)])
    leading, stride = (
        pick([16, 128, 256, 512, 1024, 2048, 16 * between(0, 128)]) for _ in range(2)
    )
    fields = {
        "start": start,
        "leading_bytes": leading,
        "stride_bytes": stride,
        "swizzle": pick(list(SWIZZLES)),
    }
    return {
        "mode": "wgmma",
        **fields,
        "base_offset": pick([0, 0, between(0, 7)]),
        "major": pick(["K", "MN"]),
    }


def tx_bytes(fields):
    steps = fields.get("element_strides", [1] * 5)
    if "box" in fields:
        elements = fields["box"][0] * math.prod(
            -(-n // s) for n, s in zip(fields["box"][1:], steps[1:], strict=False)
        )
    else:
        elements = fields["channels"] * fields["pixels"]
    return elements * DTYPES[fields["dtype"]][1]


def line(case):
    """The fields of `Case` in tma.cu."""

    def padded(values, size, filler=0):
        return [*values, *[filler] * size][:size]

    if case["mode"] == "wgmma":
        code = {"none": 0, "128B": 1, "64B": 2, "32B": 3}[case["swizzle"]]
        word = (
            case["start"] >> 4
            | case["leading_bytes"] << 12
            | case["stride_bytes"] << 28
            | case["base_offset"] << 49
            | code << 62
        )
        return [
            MODES.index("wgmma"),
            *[0] * 41,
            word - (word >> 63 << 64),
            int(case["major"] == "MN"),
        ]
    m = case["map"]
    return [
        MODES.index(case["mode"]),
        DTYPES[m["dtype"]][0],
        len(m["dims"]),
        m.get("address", 0),
        *padded(m["dims"], 5),
        *padded(m["strides"], 4),
        *padded(m.get("box") or [m["channels"], m["pixels"]], 5),
        *padded(m.get("element_strides", []), 5, 1),
        ["none", "16B", "32B"].index(m.get("interleave", "none")),
        list(SWIZZLES).index(m["swizzle"]),
        int("oob_fill" in m),
        *padded(m.get("lower_corner", []), 3),
        *padded(m.get("upper_corner", []), 3),
        *padded(case.get("start", []), 5),
        *padded(case.get("offsets", []), 3),
        case.get("smem_offset", 0),
        tx_bytes(m),
        0,
        0,
    ]


def summary(case, answer):
    """A load's chunks are [shared address, source or None, bytes]; a store's [shared address, target, bytes]."""
    words, completed = answer.pop("words", None), answer.pop("completed", 0)
    if words is None:
        return case | answer
    if case["mode"] == "wgmma":
        step = 8 if case["major"] == "K" else 1  # each 16-byte piece, by its first element
        rows = range(0, 64, 8 // step)
        return case | {
            "addresses": [[2 * words[16 * m + k] for k in range(0, 16, step)] for m in rows]
        }
    chunks = []
    for at in range(0, len(words), 8):
        touched = [word for word in words[at : at + 8] if word != UNTOUCHED]
        if touched:
            origin, size = (touched[0] - 1) * 2 if touched[0] else None, 2 * sum(map(bool, touched))
            chunks.append(
                [origin, 2 * at, size] if "store" in case["mode"] else [2 * at, origin, size]
            )
    loaded = (
        {}
        if "store" in case["mode"]
        else {"tx_bytes": tx_bytes(case["map"]) if completed else None}
    )
    return case | answer | loaded | {"chunks": chunks}


def run(program, cases):
    rows, faults = [], 0
    while (
        len(rows) < len(cases) and faults < 45
    ):  # a fault ends the process; go on from the next case
        text = "\n".join(" ".join(map(str, line(case))) for case in cases[len(rows) :])
        output = subprocess.run(
            [program], input=text, capture_output=True, text=True, timeout=30
        ).stdout
        rows += map(summary, cases[len(rows) :], map(json.loads, output.splitlines()))
        faults += 1
    return rows


if __name__ == "__main__":
    for name, cases in {
        "im2col_maps": [im2col_encoding() for _ in range(1500)],
        "wgmma_operands": [wgmma() for _ in range(200)],
        "tma_stores": [tiled("store") for _ in range(200)],
        "tma_odd_copies": list(odd_copies()),
        "im2col_copies": [im2col(mode) for mode in ["im2col_load"] * 200 + ["im2col_store"] * 60],
    }.items():
        rows = run(sys.argv[1], cases)
        text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
        Path(sys.argv[2], f"{name}.jsonl").write_text(text)
        print(name, len(rows), "of", len(cases), flush=True)
