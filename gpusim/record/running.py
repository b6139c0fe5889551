"""Runs a program with the watcher in each of its Python processes."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gpusim.record import saving, watcher
from gpusim.record.watcher.driver import Driver, DriverError
from gpusim.support.diagnostics import InputError


def record(command: Sequence[str], folder: Path, only: str, limit: int) -> tuple[saving.Saved, int]:
    """Run a command and save its launches. Return what was saved, and its exit status."""
    try:
        re.compile(only)
    except re.error as error:
        raise InputError(f"--only {only!r} is no regular expression: {error}") from None
    saving.require_empty(folder)
    _require_gpu()
    with tempfile.TemporaryDirectory(prefix="gpusim-") as scratch:
        paths = [*sys.path, os.environ.get("CUDA_HOME", "/usr/local/cuda")]
        settings = {"only": only, "limit": limit, "paths": paths}
        Path(scratch, watcher.SETTINGS).write_text(json.dumps(settings))
        status = _run(command, scratch)
        return saving.save(Path(scratch), folder), status


def _require_gpu() -> None:
    try:
        Driver().start()
    except (OSError, DriverError) as error:
        cause = error if isinstance(error, DriverError) else "CUDA's driver is not installed"
        raise InputError(
            f"recording needs an NVIDIA GPU, and this machine has none ({cause}). Record on one "
            "that has, and copy the folder here; or run a PyTorch program with `gpusim profile`"
        ) from None


def _run(command: Sequence[str], scratch: str) -> int:
    startup = str(Path(__file__).with_name("startup"))
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {watcher.SCRATCH: scratch, "PYTHONPATH": path}
    # Ctrl-C ends the program, whose launches up to then are still saved.
    earlier = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(command, env=environment).returncode
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}") from None
    finally:
        signal.signal(signal.SIGINT, earlier)
