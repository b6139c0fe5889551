"""Sets the verdicts on cuTile against Triton beside the H100's, in docs/compilers.md.

It needs the cutile extra and Triton 3.6, which are what ran on the card.
"""

import functools
import json

from report import DOCS, ROOT, fill_in, table

import gpusim
from gpusim.arch.counters import TIME
from gpusim.results.accuracy import ranking_margin

LARGE_GEMM = "gemm-4096x4096x4096", {}
SMALL_GEMM = "gemm-2048x2048x2048", {"m": 2048, "n": 2048, "k": 2048}
LARGE_ATTENTION = "attention-32x2048x128", {}
SMALL_ATTENTION = "attention-16x1024x64", {"heads": 16, "tokens": 1024, "D": 64}
VARIANTS = {"": {}, "-tma": {"tma": True}, "-4warps": {"num_warps": 4}}
"""The suffix of each of Triton's cases, and its further parameters."""


@functools.cache
def measured(language):
    text = (ROOT / "validation" / "h100" / f"languages_{language}.jsonl").read_text()
    rows = map(json.loads, text.splitlines())
    return {row["id"]: row["launches"][0]["counters"][TIME] / 1e3 for row in rows}


@functools.cache
def simulated(file, **parameters):
    return gpusim.simulate(gpusim.load_workload(file, **parameters), "h100")


def verdict(cutile_us, triton_us, margin):
    faster = "Triton" if triton_us < cutile_us else "cuTile"
    ratio = max(cutile_us, triton_us) / min(cutile_us, triton_us)
    text = f"{faster} by {ratio:.2f}x"
    return f"{cutile_us:.1f} / {triton_us:.1f}", text if ratio - 1 >= margin else f"A tie ({text})"


def rows():
    for case, sizes in (LARGE_GEMM, SMALL_GEMM, LARGE_ATTENTION, SMALL_ATTENTION):
        kind = case.partition("-")[0]
        cutile = simulated(f"cutile_{kind}.py", **sizes)
        margin = ranking_margin(cutile.expected_error)
        for suffix, options in VARIANTS.items():
            if triton_us := measured("triton").get(case + suffix):
                triton = simulated(f"triton_{kind}.py", **sizes, **options)
                yield [
                    f"`{case}{suffix}`",
                    *verdict(measured("cutile")[case], triton_us, margin),
                    *verdict(cutile.time_us, triton.time_us, margin),
                ]


if __name__ == "__main__":
    header = ["Case", "H100, µs", "Faster there", "gpusim, µs", "Faster in gpusim"]
    text = table(header, list(rows()))
    print(text)
    fill_in(DOCS / "compilers.md", {"verdicts": text})
