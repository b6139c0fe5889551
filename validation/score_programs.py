"""Captures and scores the measured programs, and remakes programs.json and the manual's table.

    python score_programs.py [--only PATTERN]

It needs PyTorch 2.13, Triton 3.6 and the libraries that the programs call, and takes about an hour
on two cores. With --only, the other programs keep the ratios that programs.json has for them.
"""

import argparse
import gzip
import json
import multiprocessing
import re
import sys
import traceback
from pathlib import Path

import numpy as np

import gpusim
from gpusim.arch.counters import TIME
from gpusim.results.accuracy import ALL, bound_of
from gpusim.support.files import write_atomically

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "programs.md"
SETS = ("fresh", "tuned")
WITHIN = 0.2
GROUPS = {
    "libraries": ("Calls of Triton libraries, and `torch.compile`", "(?!op_|model_)"),
    "decode": ("Decode steps of 1B models", r"model_\w+_decode"),
    "training": ("Training steps of 1B models", r"model_\w+_training"),
    "models": ("Smaller models, forward and backward", "model_(encoder|vision)"),
    "products": ("Single ops: matrix products", "op_(linear|batched)"),
    "attention": ("Single ops: attention", "op_attention"),
    "convolutions": ("Single ops: convolutions", "op_convolution"),
    "ops": ("Single ops: all others", "op_(?!linear|batched|attention|convolution)"),
}
"""Each group's title, and the pattern of its programs' names."""

sys.path.append(str(HERE / "programs"))


def measured(name):
    with gzip.open(HERE / "h100" / f"programs_{name}.jsonl.gz") as file:
        return [json.loads(line) | {"set": name} for line in file]


def scored(row):
    """Return the simulated times over the measured ones. A program that fails has none."""
    import catalogue

    try:
        with gpusim.virtual_gpu(row["arch"]), catalogue.short_autotuning():
            catalogue.import_vision_models()
            run = catalogue.programs(row["seed"])[row["program"]]()
            run()
            program = gpusim.capture(run)
        result = gpusim.simulate(program, row["arch"], cache="warm")
    except Exception:
        print("FAILED", row["set"], row["program"], traceback.format_exc()[-600:], flush=True)
        return {}
    ratio = result.time_us / sum(kernel[1] for kernel in row["kernels"])
    unmodelled = [op.name for op in result.unmodelled]
    print(row["set"], row["program"], f"{ratio - 1:+.1%}", *unmodelled, flush=True)
    graph = {"graph_ratio": result.graph_time_us / row["graph_us"]} if "graph_us" in row else {}
    return {name: round(x, 4) for name, x in ({"ratio": ratio} | graph).items()}


def score(rows, key="ratio"):
    done = [row for row in rows if key in row]
    ratios = [row[key] for row in done]
    errors = np.abs(np.array(ratios) - 1)
    return {
        "count": len(done),
        "failed": sum("ratio" not in row for row in rows),
        "mean": round(float(errors.mean()), 5),
        "within": int((errors <= WITHIN).sum()),
        "worst": round(float(errors.max()), 5),
        "worst_id": done[errors.argmax()]["program"],
        "tuned": rows[0]["set"] == "tuned",
        "bound": bound_of(ratios) and round(bound_of(ratios), 5),
    }


def scores(rows):
    """Score each group of one set. What results quote is over all but the single ops."""
    found = {
        name: score([row for row in rows if re.match(pattern, row["program"])])
        for name, (_, pattern) in GROUPS.items()
    }
    found["graphs"] = score(rows, "graph_ratio")
    found[ALL] = score([row for row in rows if not row["program"].startswith("op_")])
    return {name: {TIME: figures} for name, figures in found.items()}


def table(by_set):
    def cell(x):
        failed = f", and {x['failed']} not captured" if x["failed"] else ""
        return f"{x['mean']:.1%} / {x['worst']:.0%} ({x['within']} of {x['count']}{failed})"

    titles = {name: title for name, (title, _) in GROUPS.items()}
    titles["graphs"] = "Elapsed time as a CUDA graph"
    lines = ["| Programs | Held out | Tuned on |", "|---|---|---|"]
    for name, title in titles.items():
        lines.append(f"| {title} | {' | '.join(cell(by_set[x][name][TIME]) for x in SETS)} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a regular expression for 'set seed program'")
    only = parser.parse_args().only
    rows = {f"{x['set']} {x['seed']} {x['program']}": x for name in SETS for x in measured(name)}
    ratios = json.loads((HERE / "programs.json").read_text())["ratios"]
    # Each draw stands in for parts of its libraries in its own way, so none shares a process.
    for seed in dict.fromkeys(row["seed"] for row in rows.values()):
        keys = [key for key, row in rows.items() if row["seed"] == seed and re.search(only, key)]
        with multiprocessing.get_context("spawn").Pool() as pool:
            ratios.update(zip(keys, pool.map(scored, map(rows.get, keys), 1), strict=True))
    ratios = {key: ratios.get(key, {}) for key in rows}
    done = [row | ratios[key] for key, row in rows.items()]
    by_set = {name: scores([row for row in done if row["set"] == name]) for name in SETS}
    document = {"archs": {"h100": by_set["fresh"], "h100 tuned": by_set["tuned"]}, "ratios": ratios}
    write_atomically(HERE / "programs.json", json.dumps(document, indent=1) + "\n")
    marked = f"<!-- programs -->\n{table(by_set)}\n<!-- end -->"
    text = re.sub("<!-- programs -->.*?<!-- end -->", marked, PAGE.read_text(), flags=re.S)
    write_atomically(PAGE, text)


if __name__ == "__main__":
    main()
