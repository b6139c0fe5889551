"""The timelines as the page's script takes them: compact, in nanoseconds from a launch's start."""

from collections.abc import Callable
from typing import Any

from gpusim.report.lanes import Slot, nanoseconds, slots, title
from gpusim.report.page.colours import Colours
from gpusim.results import Result
from gpusim.results.timeline import Span, Timeline

MOST_LAUNCHES = 16
MOST_SPANS = 45_000
"""The most spans of all launches together. Each adds about 16 bytes to the page."""
SPANS_IN_VIEW = 56


def pipelines(result: Result, colours: Colours, code: Callable[[str], str]) -> list[dict[str, Any]]:
    """Return the timelines of the longest launches, for as many as keep the page small."""
    numbered = sorted(enumerate(result.timeline, 1), key=lambda x: x[1].start_us - x[1].end_us)
    found = []
    room = MOST_SPANS
    for number, timeline in numbered[:MOST_LAUNCHES]:
        room -= len(timeline.spans)
        if room < 0:
            break
        found.append({"number": number, **_pipeline(timeline, colours, code)})
    return found


def _pipeline(timeline: Timeline, colours: Colours, code: Callable[[str], str]) -> dict[str, Any]:
    def ns(time_us: float) -> int:
        return nanoseconds(time_us - timeline.start_us)

    kinds: dict[tuple[str, ...], int] = {}

    def packed(row: list[Span]) -> list[int]:
        """Return four numbers a span: its kind, its steps in CTA and start, and its length."""
        numbers = []
        cta = 0
        end = 0
        for x in row:
            state = "under way" if x.asynchronous else x.activity
            kind = (title(x), x.activity, state, colours.of(x.activity), x.role, x.source)
            index = kinds.setdefault(kind, len(kinds))
            start = ns(x.start_us)
            numbers += [index, x.cta - cta, start - end, ns(x.end_us) - start]
            cta = x.cta
            end = ns(x.end_us)
        return numbers

    resident = slots(timeline)
    drawn = [
        {
            "stays": [(x.cta, ns(x.start_us), ns(x.end_us)) for x in slot.stays],
            "lanes": [{"name": x.name, "rows": list(map(packed, x.rows))} for x in slot.lanes],
        }
        for slot in resident
    ]
    fields = ("title", "activity", "state", "colour", "role", "source")
    return {
        "kernel": timeline.kernel,
        "sm": timeline.sm,
        "length": ns(timeline.end_us),
        "truncatedAt": ns(_recorded_until(timeline)) if timeline.truncated else None,
        "view": [ns(time) for time in _opening_view(timeline, resident)],
        "kinds": [dict(zip(fields, x, strict=True), code=code(x[-1])) for x in kinds],
        "slots": drawn,
        "load": [
            (
                ns(x.start_us),
                ns(x.end_us),
                round(100 * x.tensor),
                round(100 * x.hbm),
                round(x.l2_read_bytes_per_second / 1e12, 2),
                round(x.sm_mhz),
            )
            for x in timeline.load
        ],
    }


def _opening_view(timeline: Timeline, resident: list[Slot]) -> tuple[float, float]:
    """Return a typical stretch in which the fullest row's spans can be told apart."""
    rows = (row for slot in resident for lane in slot.lanes for row in lane.rows)
    starts = [span.start_us for span in max(rows, key=len, default=[])]
    if len(starts) < 1.5 * SPANS_IN_VIEW:
        return timeline.start_us, _recorded_until(timeline)
    views = sorted(zip(starts, starts[SPANS_IN_VIEW:], strict=False), key=lambda x: x[1] - x[0])
    return views[len(views) // 2]


def _recorded_until(timeline: Timeline) -> float:
    return max(x.end_us for x in timeline.spans) if timeline.truncated else timeline.end_us
