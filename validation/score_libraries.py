"""Remakes libraries.json and its table in docs/triton.md: make libraries DATA=FOLDER

The folder is one that `measure.py libraries` wrote, after the model was last tuned. Results quote
its errors, and take their intervals from it.
"""

import json
import sys
from dataclasses import replace

from report import DOCS, ROOT, fill_in, table, wavefront_errors

import gpusim
from gpusim.arch.counters import TIME
from gpusim.calibration.metrics import HBM_READ
from gpusim.calibration.scoring import Validation
from gpusim.results.accuracy import ALL
from gpusim.support.files import write_atomically
from gpusim.trace.workload import MACHINE_CODE, TTGIR

TIMINGS = {MACHINE_CODE: "auto", TTGIR: TTGIR}
"""With "auto", the few launches whose machine code cannot run count too, as a user meets them."""
LEAST_HBM_BYTES = 1e6
PAGED_DECODE = r"sglang_decode|conch_decode"


def by_kind(validation):
    """Return the same outcomes, with each launch's kind as its family."""
    return Validation(
        [
            replace(x, measurement=x.measurement.model_copy(update={"family": x.kind}))
            for x in validation.outcomes
        ]
    )


def row(label, frame):
    times = frame[frame.counter == TIME].error.abs()
    read = frame[(frame.counter == HBM_READ) & (frame.measured > LEAST_HBM_BYTES)].error.abs()
    figures = (times.mean(), times.quantile(0.9), times.max())
    counters = (read, wavefront_errors(frame))
    cells = (f"{x.mean():.1%}" if len(x) else "" for x in counters)
    return [label, len(times), *(f"{x:.1%}" for x in figures), (times > 0.25).sum(), *cells]


def main(folder):
    found = {
        family: by_kind(gpusim.validate(folder, timing=timing, jobs=None))
        for family, timing in TIMINGS.items()
    }
    for validation in found.values():
        assert not any(x.tuned for x in validation.outcomes)
        for failure in validation.failures:
            print("failed:", failure.measurement.id, failure.error)
    (arch,) = found[MACHINE_CODE].scores
    timings = {
        family: {kind: {TIME: x[TIME]} for kind, x in validation.scores[arch].items()}
        for family, validation in found.items()
    }
    text = json.dumps({"arch": arch, "timings": timings}, indent=2) + "\n"
    write_atomically(ROOT / "validation" / "libraries.json", text)

    frame = found[MACHINE_CODE].to_frame()
    rows = [row("**All**", frame)]
    rows += [row(x, frame[frame.family == x]) for x in timings[MACHINE_CODE] if x != ALL]
    rows.append(row("paged decode alone", frame[frame.id.str.match(PAGED_DECODE)]))
    rows.append(row("All, timed by TTGIR", found[TTGIR].to_frame()))
    header = "Kind,Launches,Time,90th percentile,Worst,Over 25%,HBM read,Wavefronts"
    fill_in(DOCS / "triton.md", {"libraries": table(header.split(","), rows)})


if __name__ == "__main__":
    main(sys.argv[1])
