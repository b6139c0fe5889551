"""Records and profiles the launches of a file cases_NAME.py, for `measure.py languages`.

    python validation/measure.py languages NAME FOLDER

It writes the rows to FOLDER/languages_NAME.jsonl, and each case's recording, with its cubin, into
FOLDER/recordings_NAME.tar.xz. The cases' compiler must be installed, and gpusim, for `record`.

Such a file has `CASES`. Each is a function that makes its tensors and returns a function that
launches the kernel. If that has the attribute `check`, it is called to test the result.
"""

import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nsight

_PROCESSES = 12


def cases_of(name):
    return importlib.import_module(f"cases_{name}").CASES


def measure(name, folder, only):
    ids = [case for case in cases_of(name) if re.search(only, case)]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        # Each case has a process of its own, and these also fill the compiler's cache.
        with ThreadPoolExecutor(min(os.cpu_count(), _PROCESSES)) as pool:
            recordings = list(pool.map(lambda x: recorded(name, x, Path(scratch, x)), ids))
        shutil.make_archive(folder / f"recordings_{name}", "xztar", scratch)
    profiled = nsight.profile("languages", [name, ids], nsight.COLD + nsight.INSIDE_SM)
    with (folder / f"languages_{name}.jsonl").open("w") as out:
        for case, launches in zip(ids, recordings, strict=True):
            print(case, len(launches), "recorded,", len(profiled.get(case, ())), "profiled")
            row = {"id": case, "arch": nsight.gpu_name(), "recorded": launches}
            out.write(nsight.json_line(row | {"launches": profiled.get(case, [])}))


def recorded(name, case, folder):
    """Return the descriptions of a case's launches, as `gpusim record` saves them."""
    program = f"import suite; suite.under_profiler([{name!r}, [{case!r}]], checked=True)"
    command = [sys.executable, "-m", "gpusim", "record", "-o", folder, "--"]
    path = os.pathsep.join([*sys.path, str(Path(__file__).parents[2])])
    done = subprocess.run(
        [*command, sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode or "failed:" in done.stdout or "Left out" in done.stdout:
        print(case, done.stdout[-1200:], flush=True)
    return [tomllib.loads(path.read_text()) for path in sorted(folder.glob("*.toml"))]


def under_profiler(work, checked=False):
    name, ids = work
    for case in ids:
        try:
            launch = cases_of(name)[case]()
            launch()
            if checked and hasattr(launch, "check"):
                launch.check()
            with nsight.marked(case):
                launch()
        except Exception:
            print("failed:", case, traceback.format_exc()[-800:], flush=True)
