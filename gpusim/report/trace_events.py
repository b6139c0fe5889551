"""Writes the timeline in Chrome's trace-event format, which Perfetto opens."""

import itertools
import json
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpusim.report.lanes import Slot, Stay, nanoseconds, slots, title
from gpusim.results import Result
from gpusim.results.program import ProgramResult
from gpusim.results.timeline import Span, Timeline
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, output_format, write_atomically
from gpusim.trace.source_lines import code_at

Event = dict[str, Any]
GPU = 1
"""The id of the process, and of the thread, that shows what concerns the whole GPU."""


def timeline_format(path: PathLike) -> str:
    return output_format(path, ("json",))


def save_timeline(result: Result, path: PathLike) -> None:
    timeline_format(path)
    write_atomically(path, json.dumps(trace_events(result), separators=(",", ":")))


def trace_events(result: Result) -> dict[str, Any]:
    """Return the document, with a process for the GPU and one for each CTA slot."""
    timelines = result.timeline
    if result.traces and not timelines and not isinstance(result, ProgramResult):
        raise InputError("this run kept no timeline; make its Device with timeline=True")
    events = [
        *_named("process", GPU, GPU, f"{result.workload} on {result.arch.name}"),
        *_named("thread", GPU, GPU, "launches"),
    ]
    ids = itertools.count(GPU + 1)  # Perfetto, like Linux, wants no id used by two threads
    if isinstance(result, ProgramResult):
        events += _program(result, ids)
    for timeline in timelines:
        events += _launch(timeline)
        for number, slot in enumerate(slots(timeline)):
            events += _slot(slot, f"{timeline.kernel}: SM {timeline.sm}, CTA slot {number}", ids)
    about = {"bottleneck": result.bottleneck, "accuracy": result.accuracy}
    return {"displayTimeUnit": "ns", "otherData": about, "traceEvents": events}


def _program(result: ProgramResult, ids: Iterator[int]) -> Iterator[Event]:
    """Yield the launches, and beside them their modules, nested as the calls were."""
    modules = next(ids)
    yield from _named("thread", GPU, modules, "modules")
    launches = result.launches
    spans = [_When(x["start_us"], x["start_us"] + x["time_us"]) for x in launches]
    for index, (launch, span) in enumerate(zip(launches, spans, strict=True)):
        args = launch | {"launch": index, "bound_by": result.launch(index).bound_by}
        yield _slice(GPU, GPU, span, launch["kernel"], launch["origin"], args)
    paths: list[list[str]] = [
        launch["module"].split(".") if launch["module"] else [] for launch in launches
    ]
    for depth in range(1, max(map(len, paths), default=0) + 1):
        names = [".".join(path[:depth]) if len(path) >= depth else "" for path in paths]
        for name, run in itertools.groupby(zip(names, spans, strict=True), operator.itemgetter(0)):
            within = [span for _, span in run]
            if name:
                yield _slice(
                    GPU, modules, _When(within[0].start_us, within[-1].end_us), name, "module", {}
                )


class _When(NamedTuple):
    start_us: float
    end_us: float


def _launch(timeline: Timeline) -> Iterator[Event]:
    cut = " (only its start was recorded on the SM)" if timeline.truncated else ""
    yield _slice(GPU, GPU, timeline, timeline.kernel + cut, "launch", {})
    for load in timeline.load:
        for name, unit, value in (
            ("tensor cores", "% of peak", 100 * load.tensor),
            ("HBM", "% of peak", 100 * load.hbm),
            ("L2 reads", "TB/s", load.l2_read_bytes_per_second / 1e12),
            ("SM clock", "MHz", load.sm_mhz),
        ):
            time = nanoseconds(load.start_us) / 1e3
            yield {"ph": "C", "pid": GPU, "ts": time, "name": name, "args": {unit: round(value, 2)}}


def _slot(slot: Slot, name: str, ids: Iterator[int]) -> Iterator[Event]:
    pid = next(ids)
    yield from _named("process", pid, pid, name)
    yield from _named("thread", pid, pid, "CTAs")
    for stay in slot.stays:
        yield _slice(pid, pid, stay, f"CTA {stay.cta}", "CTA", {})
    for lane in slot.lanes:
        for row, tid in zip(lane.rows, ids, strict=False):
            yield from _named("thread", pid, tid, lane.name)
            for span in row:
                args = {"cta": span.cta, "role": span.role, "team": span.team}
                args |= {"source": span.source, "code": code_at(span.source)}
                yield _slice(pid, tid, span, title(span), span.activity, args)


def _named(kind: str, pid: int, tid: int, name: str) -> Iterator[Event]:
    yield {"ph": "M", "pid": pid, "tid": tid, "name": f"{kind}_name", "args": {"name": name}}
    yield {
        "ph": "M",
        "pid": pid,
        "tid": tid,
        "name": f"{kind}_sort_index",
        "args": {"sort_index": tid},
    }


def _slice(
    pid: int, tid: int, when: Span | Stay | Timeline | _When, name: str, category: str, args: Event
) -> Event:
    """Return a slice. Both its ends are rounded to nanoseconds, so neighbours never overlap."""
    start = nanoseconds(when.start_us)
    end = nanoseconds(when.end_us)
    times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
    return {"ph": "X", "pid": pid, "tid": tid, **times, "name": name, "cat": category, "args": args}
