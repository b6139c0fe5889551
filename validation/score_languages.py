"""Scores the kernels of CuTe DSL, TileLang or cuTile against their launches on a real H100.

    python score_languages.py LANGUAGE [--only PATTERN]

It needs PyTorch and the language's extra.
"""

import argparse
import json
import re
import sys
from pathlib import Path

import gpusim
from gpusim.arch.counters import TIME

HERE = Path(__file__).parent
sys.path.append(str(HERE / "languages"))


def scored(language, row):
    from comparing import captured, differences

    program = captured(language, row["id"])
    for site in program.plan(row["arch"]).sites:
        assert site.code.origin == "compiled", site.code.reason
    # Under Nsight Compute, each launch runs alone and from cold caches.
    time_us = sum(
        gpusim.simulate(x.model_copy(update={"addresses": None}), row["arch"]).time_us
        for x in program(row["arch"])
    )
    ratio = time_us * 1e3 / sum(launch["counters"][TIME] for launch in row["launches"])
    found = differences(program, row["recorded"])
    print(row["id"], f"{time_us:.1f} us, {ratio - 1:+.1%}", *found[:8], sep="  ", flush=True)
    return {"ratio": round(ratio, 4), "is_equal": not found}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("language", choices=("cute", "tilelang", "cutile"))
    parser.add_argument("--only", default="", help="a regular expression for the cases' ids")
    given = parser.parse_args()
    lines = (HERE / "h100" / f"languages_{given.language}.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if re.search(given.only, row["id"])]
    scores = [scored(given.language, row) for row in rows]
    mean = sum(abs(x["ratio"] - 1) for x in scores) / len(scores)
    print(f"{sum(x['is_equal'] for x in scores)} of {len(scores)} equal; mean error {mean:.1%}")


if __name__ == "__main__":
    main()
