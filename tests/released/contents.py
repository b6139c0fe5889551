"""Opens each file in files/, and reports what it holds as plain data.

Nothing here depends on a simulated time, so the model is free to become more accurate. A release
that changes a format adds a file of it, and records what that file gives:
python tests/released/contents.py NAME
"""

import contextlib
import hashlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import gpusim
from gpusim.cli import main
from gpusim.study.journal import Journal
from gpusim.study.points import grids_of

FILES = Path(__file__).with_name("files")
RECORDED = Path(__file__).with_name("contents.json")
FULL_ARCH = FILES / "arch.v2.toml"
TRACE_GPUS = {"trace_blackwell.v2.json": "b200", "trace_cdna.v2.json": "mi300x"}


def trace(path, scratch):
    traces = gpusim.load_trace(path)
    gpu = TRACE_GPUS.get(path.name, "h100")
    result = gpusim.simulate(traces, gpu)
    return {
        "addresses": _addresses(traces, scratch),
        "errors": [x.rule for x in gpusim.check(traces, gpu) if x.severity == "error"],
        "flops": result.flops,
        "shared_bytes": [x.shared_bytes for x in traces],
        "stored_bytes": {x.name: x.stored_bytes for x in result.tensors},
    }


def addresses(path, _):
    result = gpusim.simulate(gpusim.import_addresses(path))
    return {
        "loaded_bytes": sum(x.delivered_bytes for x in result.tensors),
        "stored_bytes": sum(x.stored_bytes for x in result.tensors),
    }


def arch(path, _):
    gpu = gpusim.load_arch(path)
    return {"title": gpu.title, "values": _values_and_origins(gpu, gpu.values())}


def extending_arch(path, _):
    """Leaves out what the file inherits, which follows the built-in GPU."""
    gpu = gpusim.load_arch(path)
    own = [key for key, entry in gpu.provenance.items() if entry.source == "gpusim probe"]
    return {"title": gpu.title, "values": _values_and_origins(gpu, own)}


def description(path, _):
    plan = gpusim.load_workload(path).plan("h100")
    given = ("lengths", "page_size", "q_heads", "kv_heads")
    return {
        "parameters": {key: plan.parameters[key] for key in given},
        "page_table": plan.traces[0].tensors["page_table"].values.tolist(),
    }


def result(path, _):
    saved = gpusim.diff(path, path).before.model_dump(mode="json")
    written = json.loads(path.read_text())
    return {key: is_within(written[key], saved[key]) for key in saved.keys() & written.keys()}


def measurements(path, _):
    validation = gpusim.validate(path)
    rows = {}
    for outcome in validation.outcomes:
        row = outcome.measurement
        rows[row.id] = {"family": row.family, "digest": row.digest, "failed": bool(outcome.error)}
    return rows


def probes(path, _):
    calibration = gpusim.calibrate(path, FULL_ARCH, keys=[], holdout=0)
    return {
        "values": _values_and_origins(calibration.arch, calibration.read),
        "rows": calibration.errors["fitted"].rows,
    }


def certificate(path, scratch):
    kernel = FILES / "kernel.mlir"
    racing = scratch / "racing.mlir"
    racing.write_text(kernel.read_text().replace("%pview[%i]", "%pview[%half]"))
    return {
        "its own kernel": [x.severity for x in gpusim.verify_tokens(kernel, path)],
        "another kernel": [x.severity for x in gpusim.verify_tokens(racing, path)],
    }


def study(path, _):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.suppress(SystemExit):
        main(["sweep", str(path), "--json", "--jobs", "1"])
    columns = ("arch", "count", "width", "stride", "hbm.latency_ns", "error")
    return [" ".join(str(row[x]) for x in columns) for row in json.loads(printed.getvalue())]


def sweep_store(path, scratch):
    (points,) = grids_of(FULL_ARCH, {"width": [16, 3], "hbm.latency_ns": ["2x"]}, "cold")
    with Journal(shutil.copy(path, scratch)) as journal:
        outcomes = [journal.get(point, False) for point in points]
    return [{"figures": x.figures, "error": x.error, "digest": x.digest} for x in outcomes]


READERS = {
    "trace.v1.json": trace,
    "trace_hopper.v2.json": trace,
    "trace_blackwell.v2.json": trace,
    "trace_cdna.v2.json": trace,
    "trace_triton.v2.json": trace,
    "addresses.csv": addresses,
    "arch.v1.toml": arch,
    "arch.v2.toml": arch,
    "arch_calibrated.v2.toml": extending_arch,
    "description.toml": description,
    "result.json": result,
    "measurements.jsonl": measurements,
    "probes": probes,
    "certificate.json": certificate,
    "study.toml": study,
    "sweep_store.jsonl": sweep_store,
}


def contents(name):
    """Returns what the file gives today, in JSON's types."""
    with tempfile.TemporaryDirectory() as scratch:
        return json.loads(json.dumps(READERS[name](FILES / name, Path(scratch))))


def restricted(new, old):
    """Returns `new` without the keys that `old` lacks, at any depth: those are additions."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: restricted(new[key], old[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [restricted(x, y) for x, y in zip(new, old, strict=True)]
    return new


def is_within(old, new):
    return restricted(new, old) == old


def _addresses(traces, scratch):
    """Returns a digest of every global access of the traces, in order."""
    path = scratch / "addresses.csv"
    count = gpusim.export_addresses(traces, path)
    return {"count": count, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


def _values_and_origins(gpu, keys):
    values = gpu.values()
    return {key: f"{json.dumps(values[key])}, {gpu.provenance[key].origin}" for key in keys}


if __name__ == "__main__":
    recorded = json.loads(RECORDED.read_text())
    recorded |= {name: contents(name) for name in sys.argv[1:]}
    RECORDED.write_text(json.dumps(recorded, indent=1, sort_keys=True) + "\n")
