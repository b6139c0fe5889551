"""Builds and runs the CUDA probes on this machine's GPU."""

import datetime
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, bundled, write_atomically
from gpusim.support.version import VERSION

FORMAT = "gpusim-probes"
FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PROBES = ("memory", "latency", "bandwidth", "dispatch", "pipes")

_FACTS = (
    "name",
    "compute_cap",
    "driver_version",
    "clocks.max.sm",
    "clocks.max.memory",
    "clocks.sm",
    "power.limit",
)
_BUILD_SECONDS = 600
_RUN_SECONDS = 120


def run_probes(
    folder: PathLike, progress: Callable[[str], None] = lambda _: None
) -> dict[str, Any]:
    """Write each probe's measurements to `folder`, with a manifest that lists any failures.

    Returns the manifest. `progress` is called with the name of each step.
    """
    for tool in ("nvidia-smi", "nvcc"):
        if not shutil.which(tool):
            raise InputError(f"the probes need an NVIDIA GPU and {tool}, which is not on the PATH")
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None
    answer = _output(["nvidia-smi", f"--query-gpu={','.join(_FACTS)}", "--format=csv,noheader"])
    gpus = [dict(zip(_FACTS, line.split(", "), strict=False)) for line in answer.splitlines()]
    if len({gpu["name"] for gpu in gpus}) != 1:
        raise InputError("the probes need a machine whose GPUs are all of one kind")
    target = gpus[0]["compute_cap"].replace(".", "").replace("90", "90a")
    flags = ["-std=c++17", "-O3", f"-gencode=arch=compute_{target},code=sm_{target}"]
    outcomes = {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        progress("building")
        builds = [
            pool.submit(
                _output, ["nvcc", *flags, _source(x), "-o", Path(scratch, x)], _BUILD_SECONDS
            )
            for x in PROBES
        ]
        for build in builds:
            build.exception()  # let all finish, so that no compiler disturbs a measurement
        for name, build in zip(PROBES, builds, strict=True):
            progress(name)
            outcomes[name] = {"method": _method(name)}
            try:
                build.result()
                write_atomically(folder / f"{name}.jsonl", _output([Path(scratch, name)]))
            except InputError as error:
                outcomes[name]["failed"] = str(error)
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "date": datetime.date.today().isoformat(),
        "gpu": gpus[0],
        "gpusim": VERSION,
        "nvcc": " ".join([*re.findall(r"V[\d.]+", _output(["nvcc", "--version"])), *flags]),
        "clocks": "as found: not locked. Times are SM cycles or the GPU's own nanosecond timer",
        "probes": outcomes,
    }
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")
    return manifest


def _source(name: str) -> Path:
    return bundled("validation") / "probes" / f"{name}.cu"


def _method(name: str) -> str:
    """Return the comment that opens a probe's source, which says how it measures."""
    return " ".join(_source(name).read_text().partition("#include")[0].replace("//", "").split())


def _output(command: list[Any], seconds: int = _RUN_SECONDS) -> str:
    """Run a command and return its output. Raises InputError if it fails or takes too long."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{name} did not finish: {type(error).__name__}") from None
    if done.returncode:
        raise InputError(f"{name} failed: {(done.stderr or done.stdout).strip()[:300]}")
    return done.stdout
