"""Checks every launch in a folder, and prints its errors and how long the checks took.

    python checks.py FOLDER

Each launch is a subfolder with a `launch.toml`, as `gpusim validate` takes them.
"""

import statistics
import sys
import time
from pathlib import Path

import gpusim
from gpusim.support.diagnostics import errors

seconds = []
exact = faulty = 0
for path in sorted(Path(sys.argv[1]).glob("*/launch.toml")):
    start = time.perf_counter()
    found = gpusim.check(gpusim.load_workload(path), "h100")
    seconds.append(time.perf_counter() - start)
    exact += found.exact
    faulty += bool(errors(found))
    for finding in errors(found):
        print(path.parent.name, finding)
print(f"{len(seconds)} launches: {faulty} with errors, {exact} checked exactly")
print(f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.1f} s")
