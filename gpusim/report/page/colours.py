"""Which of the style sheet's colours an activity or a utilisation has."""

import itertools
from collections.abc import Iterable

from gpusim.results.breakdown import BRANCHING, CONTROL, ISSUING, LOADS, TENSOR_CORES, TENSOR_MEMORY
from gpusim.results.verdict import SATURATED

_FIXED = {
    TENSOR_CORES: "tensor",
    TENSOR_MEMORY: "tmem",
    CONTROL: "control",
    BRANCHING: "control",
    ISSUING: "arithmetic",
    LOADS: "starved",
    "arithmetic": "arithmetic",
    "issuing loads": "loads",
    "stores": "stores",
    "shared memory": "shared",
    "barriers and fences": "barriers",
}
_WAITS = ("wait-1", "wait-2", "wait-3", "wait-4", "wait-5", "wait-6")


class Colours:
    """Gives each activity a class of the style sheet. Waits take the pale colours in turn."""

    def __init__(self, activities: Iterable[str]) -> None:
        waits = dict.fromkeys(x for x in activities if x not in _FIXED)
        self._classes = _FIXED | dict(zip(waits, itertools.cycle(_WAITS)))

    def of(self, activity: str) -> str:
        return self._classes.get(activity, _WAITS[0])


def heat(utilisation: float) -> str:
    if utilisation >= SATURATED:
        return "hot"
    return "warm" if utilisation >= SATURATED / 2 else "cool"
