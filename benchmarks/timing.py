"""What the benchmarks share."""

import json
import time
from pathlib import Path

VALIDATION = Path(__file__).parent.parent / "validation"
REPEATS = 5


def measured(name="kernels"):
    return [json.loads(line) for line in (VALIDATION / "h100" / f"{name}.jsonl").open()]


def side_by_side(*actions, repeats=REPEATS):
    """Each action's best time and its value. They take turns, so that they see the same noise."""
    best = [(float("inf"), None)] * len(actions)
    for _ in range(repeats):
        for index, action in enumerate(actions):
            start = time.perf_counter()
            value = action()
            best[index] = (min(best[index][0], time.perf_counter() - start), value)
    return best


def report(what, figure, goal="", met=None):
    verdict = {None: "", True: "ok", False: "MISSED"}[None if met is None else bool(met)]
    print(f"{what:56}{figure:>24}   {goal:26}{verdict}".rstrip(), flush=True)
