"""Measured launches of Triton kernels, replayed from the files that the compiler left."""

import functools
import io
import json
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpusim.calibration.measurements import TUNED_ON, Measurement, bundled_file, read_measurements
from gpusim.frontends.triton.launch.compiled import SUFFIXES, Compiled
from gpusim.frontends.triton.launch.named import cached_workload, parameters_of
from gpusim.support.files.documents import read_json_lines
from gpusim.trace import Workload

WORKLOAD = "compiled by Triton"
TUNED_SETS = (f"{TUNED_ON} Triton tiled", f"{TUNED_ON} Triton first")
_TILED = "tiled"
_OTHERS = "triton"


@functools.cache
def archive(name: str) -> dict[str, bytes]:
    """Return the files of an archive that ships with gpusim, by their paths."""
    with tarfile.open(bundled_file(TUNED_ON, name).with_suffix(".tar.xz")) as files:
        return {x.name: data.read() for x in files if (data := files.extractfile(x))}


def compiled_rows() -> Iterator[tuple[str, Measurement]]:
    """Yield every measured Triton launch, with the label of the set that it belongs to."""
    for label, name in (("tiled", "kernels"), ("tiled fresh", "fresh")):
        for row in read_measurements(bundled_file(TUNED_ON, name)):
            if launch := archive(_TILED).get(f"{row.id}/launch.json"):
                params = {"archive": _TILED, **json.loads(launch)}
                yield (
                    f"{TUNED_ON} Triton {label}",
                    row.model_copy(update={"workload": WORKLOAD, "params": params}),
                )
    for _, found in read_json_lines(bundled_file(TUNED_ON, _OTHERS)):
        params = {"archive": _OTHERS, "grid": found["grid"], "arguments": found["arguments"]}
        yield (
            f"{TUNED_ON} Triton {found['batch']}",
            Measurement(workload=WORKLOAD, params=params, **found),
        )


def compiled_workload(row: Measurement) -> Workload:
    """Return the workload of a row from `compiled_rows`. It needs no Triton."""
    files = archive(row.params["archive"])
    own = {x: files[name] for x in SUFFIXES if (name := f"{row.id}/kernel{x}") in files}
    compiled = Compiled.read(own, f"{row.id}.ttgir")

    def read(name: str) -> Any:
        return np.load(io.BytesIO(files[f"{row.id}/{name}"]), allow_pickle=False)

    given = {
        name: x for name, x in row.params["arguments"].items() if name in parameters_of(compiled)
    }
    return cached_workload(compiled, given | {"grid": row.params["grid"]}, read)
