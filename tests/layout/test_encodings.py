"""Triton's encodings against Triton's own linear layouts."""

import importlib.util
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from gpusim import parse_layout

rng = random.Random(0)


def powers(rank, most=3):
    return [1 << rng.randint(0, most) for _ in range(rank)]


def cluster(rank):
    dims = rng.choices([*range(rank), None], k=rng.choice((0, 0, 0, 1, 2)))
    bases = [
        [(d == dim) << dims[:at].count(dim) for d in range(rank)] for at, dim in enumerate(dims)
    ]
    return {"CGALayout": bases} if bases else {}


def blocked(rank):
    lanes = [1] * rank
    for _ in range(rng.choice((5, 6))):
        lanes[rng.randrange(rank)] *= 2
    fields = {
        "sizePerThread": powers(rank),
        "threadsPerWarp": lanes,
        "warpsPerCTA": powers(rank, 2),
    }
    return "blocked", fields | {"order": rng.sample(range(rank), rank)} | cluster(rank)


def matrix(rank):
    warps = powers(rank, 2)
    if rng.random() < 0.4:
        side = rng.choice((16, 32))
        fields = {"version": 3, "warpsPerCTA": warps, "instrShape": [side, side, 256 // side]}
        return "amd_mfma", fields | {"isTransposed": rng.random() < 0.5}
    wide = rank == 2 and rng.random() < 0.5
    instruction = [16, 8 << rng.randint(0, 5), 16] if wide else [1, 16, 8][-rank:]
    fields = {"versionMajor": 2 + wide, "versionMinor": 0, "instrShape": instruction}
    return "nvidia_mma", fields | {
        "warpsPerCTA": [4 * warps[0], warps[1]] if wide else warps
    } | cluster(rank)


def dot_op(rank):
    parent = matrix(rank)
    operand = 0 if parent[1].get("versionMajor") == 3 else rng.randint(0, 1)
    return "dot_op", {"opIdx": operand, "parent": parent, "kWidth": 1 << rng.randint(0, 3)}


def case(kind):
    rank = rng.choice((2, 2, 3))
    shape = [2 * size for size in powers(rank, 7)]
    match kind:
        case "slice":
            return (
                "slice",
                {"dim": rng.randrange(rank), "parent": rng.choice((blocked, matrix, dot_op))(rank)},
            ), shape[1:]
        case "swizzled_shared":
            fields = dict(zip(("vec", "perPhase", "maxPhase"), powers(3, 4), strict=True))
            rank = rng.randint(1, rank)
            return (kind, fields | {"order": rng.sample(range(rank), rank)} | cluster(rank)), [
                4 * x for x in shape[:rank]
            ]
        case "nvmma_shared":
            span, bits, flipped = (
                rng.choice((0, 32, 64, 128)),
                rng.choice((8, 16, 32)),
                rank == 2 and rng.random() < 0.5,
            )
            shape = [
                *powers(rank - 2, 2),
                8 << rng.randint(0, 6),
                max(span, 16) * 8 // bits << rng.randint(0, 4),
            ]
            fields = {
                "swizzlingByteWidth": span,
                "transposed": flipped,
                "elementBitWidth": bits,
                "rank": rank,
            }
            return (kind, fields), shape[:: -1 if flipped else 1]
        case "tensor_memory_encoding":
            m, n = rng.choice((64, 128)), 8 << rng.randint(0, 5)
            return (kind, {"blockM": m, "blockN": n, "colStride": rng.choice((1, 2))}), [
                m << rng.randint(0, 2),
                n << rng.randint(0, 2),
            ]
    return {"blocked": blocked, "matrix": matrix, "dot_op": dot_op}[kind](rank), shape


def text(name, fields):
    words = (
        f"{key} = {text(*x) if key == 'parent' else json.dumps(x)}" for key, x in fields.items()
    )
    return f"#ttg.{name}<{{{', '.join(words)}}}>"


KINDS = (
    "blocked",
    "matrix",
    "dot_op",
    "slice",
    "swizzled_shared",
    "nvmma_shared",
    "tensor_memory_encoding",
)
CASES = {kind: [case(kind) for _ in range(500)] for kind in KINDS}


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
@pytest.mark.parametrize("kind", KINDS)
def test_the_bases_equal_tritons(kind):
    oracle = subprocess.run(
        [sys.executable, Path(__file__).with_name("triton_oracle.py")],
        input="\n".join(map(json.dumps, CASES[kind])),
        capture_output=True,
        text=True,
    )
    for (encoding, shape), line in zip(CASES[kind], oracle.stdout.splitlines(), strict=False):
        mine = json.loads(json.dumps(dict(parse_layout(text(*encoding), shape).bases)))
        assert mine == json.loads(line), (text(*encoding), shape)
    assert oracle.returncode == 0, oracle.stderr


def test_older_cluster_fields_mean_the_same():
    common = "sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]"
    old = "CTAsPerCGA = [2, 2], CTASplitNum = [2, 1], CTAOrder = [1, 0]"
    layouts = (
        parse_layout(f"#ttg.blocked<{{{common}, {x}}}>", (64, 64))
        for x in (old, "CGALayout = [[0, 0], [1, 0]]")
    )
    assert next(layouts) == next(layouts)
