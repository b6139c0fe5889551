"""Integer helpers that work on plain and on symbolic values."""

from collections.abc import Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def cdiv(value: T, divisor: Any) -> T:
    """Return `value / divisor`, rounded up. Either may be a kernel's symbolic integer."""
    quotient: T = (value + (divisor - 1)) // divisor
    return quotient


def round_up(value: int, multiple: int) -> int:
    return cdiv(value, multiple) * multiple


def is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def ranges(numbers: Sequence[int]) -> str:
    """Write ascending numbers as runs, such as `0-3,20-23`."""
    starts = [n for n in numbers if n - 1 not in numbers]
    ends = [n for n in numbers if n + 1 not in numbers]
    return ",".join(f"{a}-{b}" if b > a else str(a) for a, b in zip(starts, ends, strict=True))
