"""The trace file, which holds a workload's launches as JSON."""

import json
from collections.abc import Sequence

from pydantic import ValidationError

from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, check_version, read_json, write_atomically
from gpusim.support.files.validation import invalid
from gpusim.trace.model import Trace

FORMAT = "gpusim-trace"
FORMAT_VERSION = 7
"""Each version only added ops and fields, so the earlier ones read as they are."""


def save_trace(launches: Trace | Sequence[Trace], path: PathLike) -> None:
    """Write one launch, or several in order, to a JSON file that `load_trace` reads.

    Raises:
        InputError: If `launches` are not traces, or the file cannot be written.
    """
    traces = [launches] if isinstance(launches, Trace) else launches
    if not isinstance(traces, Sequence) or not all(isinstance(t, Trace) for t in traces):
        raise InputError("save_trace takes traces: pass work(arch) or kernel.trace()")
    document = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "launches": [trace.model_dump(mode="json", exclude_none=True) for trace in traces],
    }
    # An op to a line: short enough to read, and to diff.
    write_atomically(path, json.dumps(document).replace('{"source": ', '\n{"source": ') + "\n")


def load_trace(path: PathLike) -> list[Trace]:
    """Return the launches in a file that `save_trace` wrote, in this or an earlier version.

    Raises:
        InputError: If the file cannot be read, is no trace file, or holds a malformed launch.
    """
    return traces_from(read_json(path), path)


def traces_from(document: object, path: PathLike) -> list[Trace]:
    """Return the launches in a file's JSON."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f'{path} is no trace file: it lacks "format": "{FORMAT}"')
    check_version(document.get("version"), FORMAT_VERSION, path)
    if not isinstance(document.get("launches"), list):
        raise InputError(f'{path} has no list of "launches"')
    traces = []
    for number, launch in enumerate(document["launches"]):
        try:
            traces.append(Trace.model_validate(launch))
        except ValidationError as error:
            raise invalid(error, f"{path}, launch {number}") from None
        except InputError as error:
            raise InputError(f"{path}, launch {number}: {error}") from None
    return traces
