"""The arguments of `gpusim probe`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def probe(folder: Annotated[Path, typer.Argument(help="Where to write the measurements.")]) -> None:
    """Measure this machine's NVIDIA GPU, for `gpusim calibrate`. Needs nvcc."""
    from gpusim.calibration.probes import run_probes

    manifest = run_probes(folder, lambda step: print(f"gpusim: {step}", file=sys.stderr))
    failed = {name: x["failed"] for name, x in manifest["probes"].items() if "failed" in x}
    ran = len(manifest["probes"]) - len(failed)
    print(f"{ran} of {len(manifest['probes'])} probes measured {manifest['gpu']['name']}.")
    for name, reason in failed.items():
        print(f"  {name}: {reason}")
    print(f"Next: gpusim calibrate {folder} --out mine.toml")
    raise typer.Exit(int(bool(failed)))
