"""Reads numbers in any locale. `1,234` alone is ambiguous, so the whole file decides."""

import functools
import re
from collections.abc import Iterable
from decimal import Decimal

from gpusim.profiles.launches import Reading
from gpusim.profiles.units import is_unscaled
from gpusim.support.diagnostics import InputError

MARKS = (".", ",")
_SIGNS = str.maketrans("\u066b\u066c\u2212", ",'-")
_SPACES = " '_\u00a0\u202f\u2009\u2019"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:\d{{1,40}}|[1-9]\d{{0,2}}([{other}{_SPACES}])(?:\d{{2,3}}\1){{0,12}}\d{{3}})"
        rf"(?:[{mark}]\d{{1,40}})?(?:[eE][+-]?\d{{1,2}})?"
    )
    for mark, other in (MARKS, MARKS[::-1])
}
_UNLOCALISED = re.compile(r"-?\d+\.\d{6}")
"""Nsight Compute's raw CSV has `4096.000000` beside `11.937,29` on a German machine."""
_COUNT = re.compile(r"\.sum$|cycles_\w+\.max$|^device__|^launch__\w+_(size|count)$")


@functools.lru_cache(1 << 16)
def meanings(text: str) -> dict[str, Decimal]:
    """Return the number that a text means under each decimal mark that makes it one."""
    text = text.translate(_SIGNS)
    return {
        mark: Decimal(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def number(text: str, mark: str) -> Decimal | None:
    """Return a text's number, or None. `mark` matters only if it can be read in two ways."""
    found = meanings(text)
    return found.get(mark, next(iter(found.values()), None))


def decimal_mark(readings: Iterable[Reading], path: str) -> str:
    """Return the mark of the file's unmistakable numbers, or the one that keeps counts whole."""
    shown: dict[str, Reading] = {}
    implied: dict[str, Reading] = {}
    doubtful = None
    for reading in readings:
        if not isinstance(text := reading.value, str):
            continue
        found = meanings(text)
        if len(found) == 1 and not _UNLOCALISED.fullmatch(text):
            shown.setdefault(next(iter(found)), reading)
        elif len(set(found.values())) == 2:
            doubtful = doubtful or reading
            if _COUNT.search(reading.metric) and is_unscaled(reading.unit):
                implied.setdefault("." if "," in text else ",", reading)
    evidence = shown or implied
    if doubtful is None or len(evidence) == 1:
        return next(iter(evidence), ".")
    both = " and ".join(f"{one.value} (line {one.line})" for one in evidence.values())
    why = f"the file has both {both}" if both else "nothing in the file says which"
    raise InputError(
        f"{path}, line {doubtful.line}: {doubtful.metric} is {doubtful.value}, which could be a "
        f"fraction or thousands, and {why}; give the decimal mark with --decimal, or "
        'decimal="." or "," in Python'
    )
