"""Converts scaled units to base units: ns, bytes, hertz, and rates per second."""

import functools
import re
from decimal import Decimal

_SECONDS = {"": 0, "m": -3, "u": -6, "\u00b5": -6, "\u03bc": -6, "n": -9}
_TIME = re.compile(rf"({'|'.join(_SECONDS)})(?:s|sec|seconds?)", re.IGNORECASE)
_PREFIXED = re.compile(r"([kKMGTP])(i?)(?:B|[bB]ytes?|[hH]z|cycles?|inst|sectors?|requests?)")


def is_time(unit: str) -> bool:
    return bool(_TIME.fullmatch(unit))


def is_unscaled(unit: str) -> bool:
    return scale(unit) == 1


@functools.lru_cache(256)
def scale(unit: str) -> Decimal:
    """Return the factor to the base unit. Nsight's prefixes are decimal: a Kbyte is 1,000 B."""
    if is_time(unit):
        return _factor(unit) * 10**9
    above, _, below = unit.partition("/")
    if is_time(below):
        return _factor(above) / _factor(below)
    return _factor(above) * _factor(below)  # Nsight prints 2,899 %/byte as 2.899 %/Kbyte


def split_unit(title: str) -> tuple[str, str]:
    """Split `Duration [us]` or `Duration (ns)` into name and unit, dropping the GUI's total."""
    found = re.fullmatch(r"(.*?\S) ?[\[(]([^\[\]()\d ]+)[\])](?: \(.*\))?", title[:1000])
    return (found[1], found[2]) if found else (title, "")


def _factor(unit: str) -> Decimal:
    if found := _TIME.fullmatch(unit):
        return Decimal(10) ** _SECONDS[found[1].lower()]
    if found := _PREFIXED.fullmatch(unit):
        return Decimal(1024 if found[2] else 1000) ** (1 + "KMGTP".index(found[1].upper()))
    return Decimal(1)
