"""The arithmetic of ranges: pairs of inclusive bounds, which saturate at `ANY`."""

from collections.abc import Iterable

ANY = 1 << 62
"""An upper bound of ANY, or a lower bound of -ANY, means that there is no bound."""

Range = tuple[int, int]


def saturated(bound: int) -> int:
    return max(min(bound, ANY), -ANY)


def of_sum(constant: int, parts: Iterable[tuple[Range, int]]) -> Range:
    """Return the range of a constant plus one or more ranges, each times its coefficient."""
    lows = []
    highs = []
    for (low, high), times in parts:
        lows.append(min(low * times, high * times))
        highs.append(max(low * times, high * times))
    low = -ANY if min(lows) <= -ANY else saturated(constant + sum(lows))
    high = ANY if max(highs) >= ANY else saturated(constant + sum(highs))
    return low, high


def of_product(a: Range, b: Range) -> Range:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def of_quotient(dividend: Range, divisor: int) -> Range:
    """Return the range after floor division by a positive constant."""
    low, high = (x if abs(x) == ANY else x // divisor for x in dividend)
    return low, high
