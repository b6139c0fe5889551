"""Scores the kernels of CuTe DSL, TileLang or cuTile against their launches on a real H100.

    python score_languages.py LANGUAGE [--only PATTERN]

It needs PyTorch and the language's extra, as `make languages` installs them. Without --only, it
remakes the language's table in docs/languages.md.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from report import DOCS, fill_in, table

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
    return {"kind": row["id"].partition("-")[0], "error": ratio - 1, "is_equal": not found}


def table_of(scores):
    def row(title, group, errors):
        return [title, f"{sum(x['is_equal'] for x in group)} of {len(group)}", errors]

    rows = []
    for kind in dict.fromkeys(x["kind"] for x in scores):
        group = [x for x in scores if x["kind"] == kind]
        rows.append(row(f"`{kind}`", group, ", ".join(f"{x['error']:+.0%}" for x in group)))
    mean = sum(abs(x["error"]) for x in scores) / len(scores)
    rows.append(row("**All**", scores, f"**{mean:.1%}** on average"))
    return table(["Kernel", "Equal launches", "Error in time"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("language", choices=("cute", "tilelang", "cutile"))
    parser.add_argument("--only", default="", help="a regular expression for the cases' ids")
    given = parser.parse_args()
    lines = (HERE / "h100" / f"languages_{given.language}.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if re.search(given.only, row["id"])]
    scores = [scored(given.language, row) for row in rows]
    print(table_of(scores))
    if not given.only:
        fill_in(DOCS / "languages.md", {given.language: table_of(scores)})


if __name__ == "__main__":
    main()
