"""A program's launches as a strip of time, in which the longest kernels have colours."""

from itertools import groupby
from typing import NamedTuple

from gpusim.results.program import ProgramResult

_COLOURS = ("tensor", "arithmetic", "shared", "stores", "loads", "barriers", "tmem")
_OTHERS = "stay"
_STEPS = 1000
"""The strip has so many steps, each in the colour of the launch that runs at its middle."""


class Stretch(NamedTuple):
    """Neighbouring steps of one launch, or of launches too short to tell apart."""

    share: float
    colour: str
    number: int
    launch: dict[str, object]


def legend(result: ProgramResult) -> dict[str, str]:
    return dict(zip((x.name for x in result.time_by("kernel")), _COLOURS, strict=False))


def strip(result: ProgramResult) -> list[Stretch]:
    launches = result.launches
    colours = legend(result)
    end_us = launches[-1]["start_us"] + launches[-1]["time_us"]
    running = []
    index = 0
    for step in range(_STEPS):
        now = (step + 0.5) * end_us / _STEPS
        while index + 1 < len(launches) and launches[index + 1]["start_us"] <= now:
            index += 1
        running.append(index)
    return [
        Stretch(
            len(list(steps)) / _STEPS,
            colours.get(launches[at]["kernel"], _OTHERS),
            at,
            launches[at],
        )
        for at, steps in groupby(running)
    ]
