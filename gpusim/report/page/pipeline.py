"""The timelines as the page's script takes them: compact, in nanoseconds from a launch's start."""

import statistics
from collections import defaultdict
from typing import Any

from gpusim.report.lanes import Slot, nanoseconds, slots, title
from gpusim.report.page.colours import Colours
from gpusim.results import Result
from gpusim.results.timeline import Span, Timeline
from gpusim.trace.source_lines import code_at

MOST_LAUNCHES = 16
MOST_SPANS = 45_000
"""Of all launches together, at about 16 bytes each."""
TRIPS_IN_VIEW = 8


def pipelines(result: Result, colours: Colours) -> list[dict[str, Any]]:
    """Of the longest launches, as many as keep the page small; the longest first."""
    numbered = sorted(enumerate(result.timeline, 1), key=lambda x: x[1].start_us - x[1].end_us)
    found, room = [], MOST_SPANS
    for number, timeline in numbered[:MOST_LAUNCHES]:
        if (room := room - len(timeline.spans)) < 0:
            break
        found.append({"number": number, **_pipeline(timeline, colours)})
    return found


def _pipeline(timeline: Timeline, colours: Colours) -> dict[str, Any]:
    def ns(time_us: float) -> int:
        return nanoseconds(time_us - timeline.start_us)

    kinds: dict[tuple[str, ...], int] = {}

    def packed(row: list[Span]) -> list[int]:
        """Four numbers a span: its kind, and how far its CTA, start and end are from the last."""
        numbers, cta, end = [], 0, 0
        for x in row:
            activity = "loads in flight" if x.asynchronous and "loads" in x.activity else x.activity
            kind = (title(x), activity, colours.of(x.activity), x.role, x.source)
            index, start = kinds.setdefault(kind, len(kinds)), ns(x.start_us)
            numbers += [index, x.cta - cta, start - end, ns(x.end_us) - start]
            cta, end = x.cta, ns(x.end_us)
        return numbers

    resident = slots(timeline)
    drawn = [
        {
            "stays": [(x.cta, ns(x.start_us), ns(x.end_us)) for x in slot.stays],
            "lanes": [{"name": x.name, "rows": list(map(packed, x.rows))} for x in slot.lanes],
        }
        for slot in resident
    ]
    fields = ("title", "activity", "colour", "role", "source")
    last = max((x.end_us for x in timeline.spans), default=timeline.end_us)
    return {
        "kernel": timeline.kernel,
        "sm": timeline.sm,
        "length": ns(timeline.end_us),
        "truncatedAt": ns(last) if timeline.truncated else None,
        "view": [ns(time) for time in opening_view(timeline, resident)],
        "kinds": [dict(zip(fields, x, strict=True), code=code_at(x[-1])) for x in kinds],
        "slots": drawn,
        "load": [
            (
                ns(x.start_us), ns(x.end_us), round(100 * x.tensor), round(100 * x.hbm),
                round(x.l2_read_bytes_per_second / 1e12, 2), round(x.sm_mhz),
            )
            for x in timeline.load
        ],
    }  # fmt: skip


def opening_view(timeline: Timeline, resident: list[Slot]) -> tuple[float, float]:
    """A few trips of the main loop in its steady state, or all of a launch that has only a few."""
    repeats: dict[tuple[str, str, str], list[Span]] = defaultdict(list)
    for lane in (lane for slot in resident[:1] for lane in slot.lanes):
        for span in (x for row in lane.rows for x in row if not x.asynchronous):
            repeats[lane.name, span.op, span.source].append(span)
    loops = [spans for spans in repeats.values() if len(spans) > 1.5 * TRIPS_IN_VIEW]
    if not loops:
        last = max(x.end_us for x in timeline.spans) if timeline.truncated else timeline.end_us
        return timeline.start_us, last
    longest = max(loops, key=lambda spans: sum(x.end_us - x.start_us for x in spans))
    views = [
        (a.start_us, b.start_us) for a, b in zip(longest, longest[TRIPS_IN_VIEW:], strict=False)
    ]
    typical = statistics.median_low(end - start for start, end in views)
    return next((start, end) for start, end in views if end - start == typical)
