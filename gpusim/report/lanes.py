"""Sorts a timeline's spans into lanes, and those into rows in which none overlap."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from gpusim.results.breakdown import TENSOR_CORES
from gpusim.results.timeline import Span, Timeline

COPIES = "copies in flight"
PRODUCTS = "MMAs running"

T = TypeVar("T")


@dataclass(frozen=True)
class Stay:
    """The time that a CTA is on the SM, from its first span to its last."""

    cta: int
    start_us: float
    end_us: float


@dataclass(frozen=True)
class Lane:
    """The spans of one team in a row, or asynchronous work in as many rows as run at once."""

    name: str
    rows: list[list[Span]]


@dataclass(frozen=True)
class Slot:
    """Room for one resident CTA, which CTAs take in turn."""

    stays: list[Stay]
    lanes: list[Lane]


def slots(timeline: Timeline) -> list[Slot]:
    """Return the SM's CTA slots, each with the lanes of the CTAs that took it."""
    by_cta = _grouped(timeline.spans, lambda span: span.cta)
    stays = []
    for cta, spans in by_cta.items():
        own = [x for x in spans if not x.asynchronous] or spans  # a store can outlast its CTA
        stays.append(Stay(cta, own[0].start_us, max(x.end_us for x in own)))
    return [
        Slot(row, _lanes([span for stay in row for span in by_cta[stay.cta]], timeline.roles))
        for row in _packed(stays)
    ]


def nanoseconds(microseconds: float) -> int:
    return round(microseconds * 1e3)


def title(span: Span) -> str:
    """Return the few words that name a span in a timeline."""
    if span.tensor:
        return f"{span.op} {span.tensor}"
    _, waits, barrier = span.activity.partition("waiting on mbarrier ")
    return f"wait {barrier}" if waits else span.op


def _lanes(spans: list[Span], roles: list[str]) -> list[Lane]:
    lanes = []
    for role in roles:
        of_role = (x for x in spans if x.role == role and not x.asynchronous)
        teams = _grouped(of_role, lambda span: span.team)
        for team, own in sorted(teams.items()):
            lanes.append(Lane(f"{role}[{team}]" if len(teams) > 1 else role, _packed(own)))
    apart = _grouped(
        (x for x in spans if x.asynchronous),
        lambda span: PRODUCTS if span.activity == TENSOR_CORES else COPIES,
    )
    return lanes + [Lane(x, _packed(apart[x])) for x in (COPIES, PRODUCTS) if x in apart]


def _grouped(spans: Iterable[Span], key: Callable[[Span], T]) -> dict[T, list[Span]]:
    groups = defaultdict(list)
    for span in spans:
        groups[key(span)].append(span)
    return groups


Timed = TypeVar("Timed", Span, Stay)


def _packed(items: list[Timed]) -> list[list[Timed]]:
    """Put each item in the first row that is free when the item starts."""
    rows: list[list[Timed]] = []
    for item in sorted(items, key=lambda x: x.start_us):
        row = next((row for row in rows if row[-1].end_us <= item.start_us), None)
        if row is None:
            rows.append([item])
        else:
            row.append(item)
    return rows
