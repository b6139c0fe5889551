"""Turns the watchers' logs into a folder of descriptions, with their cubins and tables."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpusim.frontends.cuda.names import short_name
from gpusim.support.diagnostics import InputError
from gpusim.support.files import write_atomically
from gpusim.support.version import DESCRIPTION_VERSION

Event = dict[str, Any]

KEPT = (
    "Of the GPU's memory, only tables of integers are kept, such as indices, lengths and token "
    "ids. No other data is."
)
_NAME_LENGTH = 60
_LEFT_TO_DRIVER = [1, 1, 1]
"""The block with which cuTile launches."""
_MOST_SMS = 256
"""A tile kernel's scratch has room for a GPU of this size."""
_MOST_SCRATCH_BYTES = 8 << 20
"""What a kernel writes to a buffer up to this size is followed, since it may be a tensor map."""


@dataclass
class Saved:
    """What a recording holds, and what it lacks."""

    launches: dict[str, Event] = field(default_factory=dict)
    """Each distinct launch under its key, with the `file` that describes it."""
    counts: Counter[str] = field(default_factory=Counter)
    missed: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The launches that were left out, by kernel and reason."""
    is_marked: bool = False
    """Whether the program started a profiler, so that only those launches count."""
    tables: dict[str, int] = field(default_factory=dict)
    """The bytes of each table's file."""


def require_empty(folder: Path) -> None:
    """Refuse a folder in which something could be lost, or that cannot be written."""
    nearest = next(x for x in (folder.absolute(), *folder.absolute().parents) if os.path.exists(x))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write in {folder}: {nearest} is no folder that can be written")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty; name a new folder")


def save(scratch: Path, folder: Path) -> Saved:
    """Write the launches that were logged in `scratch`. Raises InputError if nothing listened."""
    logs = [_events(path) for path in sorted(scratch.glob("*.jsonl"), key=lambda x: int(x.stem))]
    _require_started([event for log in logs for event in log])
    saved = _merged(logs)
    for number, (key, launch) in enumerate(saved.launches.items(), 1):
        name = re.sub(r"\W", "_", short_name(launch["kernel"]), flags=re.ASCII)[:_NAME_LENGTH]
        launch["file"] = f"{number:03}_{name}.toml"
        _copy(scratch / launch["cubin"], folder / _cubin_file(launch))
        if launch["block"] == _LEFT_TO_DRIVER:
            launch |= _added_by_driver(launch, scratch)
        for buffer in launch["buffers"]:
            if buffer["contents"]:
                file = _table_file(buffer)
                saved.tables[file] = _copy(scratch / buffer["contents"], folder / file)
        write_atomically(folder / launch["file"], _description(launch, saved.counts[key]))
    return saved


def _added_by_driver(launch: Event, scratch: Path) -> Event:
    """Return the true shapes, parameters and buffers of a tile kernel. Of another, return nothing.

    That takes the cubin's host code, which is run now so that a replay never has to.
    """
    from gpusim.frontends.cuda.tile_kernels import tile_launch

    cubin = (scratch / launch["cubin"]).read_bytes()
    parameters = [bytes.fromhex(x) for x in launch["parameters"]]
    try:
        whole = tile_launch(cubin, launch["kernel"], launch["grid"], parameters, _MOST_SMS)
    except InputError:  # A replay gives the reason.
        return {}
    if list(whole.shapes.block) == _LEFT_TO_DRIVER:
        return {}
    unwritten: Event = {"contents": None, "known": [], "is_scratch": True}
    own = [{"address": x.address, "bytes": x.size_bytes, **unwritten} for x in whole.own_buffers]
    return {
        "grid": whole.shapes.grid,
        "block": whole.shapes.block,
        "parameters": [x.hex() for x in whole.parameters],
        "buffers": launch["buffers"] + own,
    }


def _events(path: Path) -> list[Event]:
    *lines, _unfinished = path.read_text().split("\n")
    return list(map(json.loads, lines))


def _require_started(events: list[Event]) -> None:
    if any(event["event"] == "started" for event in events):
        return
    if events:
        raise InputError(f"nothing could be recorded: {events[0]['reason']}")
    raise InputError(
        "nothing was recorded, since the command started no Python that gpusim could watch. It "
        "needs Python 3.10 or later, without -I, -E or -S"
    )


def _merged(logs: list[list[Event]]) -> Saved:
    saved = Saved(is_marked=any({"event": "marked"} in log for log in logs))
    for log in logs:
        is_wanted = not saved.is_marked
        for event in log:
            is_wanted |= event["event"] == "marked"
            if is_wanted and event["event"] == "launched":
                saved.launches.setdefault(event["key"], event)
            if is_wanted and event["event"] in ("launched", "repeated"):
                saved.counts[event["key"]] += 1
            if is_wanted and event["event"] == "missed":
                saved.missed[short_name(event["kernel"]), event["reason"]] += 1
    return saved


def _copy(source: Path, target: Path) -> int:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, source.read_bytes())
    return target.stat().st_size


def _cubin_file(launch: Event) -> str:
    return f"code/{launch['cubin']}.cubin"


def _table_file(buffer: Event) -> str:
    return f"tables/{buffer['contents']}.bin"


def _description(launch: Event, count: int) -> str:
    times = "once" if count == 1 else f"{count:,} times"
    lines = [f"# Recorded on an {launch['gpu']}, where it was launched {times}.", f"# {KEPT}"]
    if launch["is_in_graph"]:
        lines.append("# It went into a CUDA graph, so its tables could not be read.")
    keys = ("kernel", "grid", "block", "cluster", "smem_bytes")
    values = {"version": DESCRIPTION_VERSION, "workload": _cubin_file(launch)}
    values |= {key: launch[key] for key in keys if launch[key] is not None}
    lines += [f"{key} = {json.dumps(value)}" for key, value in values.items()]
    lines += ["parameters = [", *(f'    "{x}",' for x in launch["parameters"]), "]"]
    for buffer in launch["buffers"]:
        lines += ["", "[[buffers]]", f"address = {buffer['address']:#x}"]
        lines.append(f"bytes = {buffer['bytes']}")
        if buffer["contents"]:
            lines.append(f'contents = "{_table_file(buffer)}"')
        elif buffer["known"] or "is_scratch" in buffer or buffer["bytes"] <= _MOST_SCRATCH_BYTES:
            parts = (f'{{ offset = {at}, hex = "{data}" }}' for at, data in buffer["known"])
            lines.append(f"known = [{', '.join(parts)}]")
    return "\n".join(lines) + "\n"
