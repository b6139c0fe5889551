"""Integer helpers that work on plain and on symbolic values."""

from typing import Any, TypeVar

T = TypeVar("T")


def cdiv(value: T, divisor: Any) -> T:
    """Division, rounded up."""
    quotient: T = (value + (divisor - 1)) // divisor
    return quotient


def round_up(value: int, multiple: int) -> int:
    return cdiv(value, multiple) * multiple


def is_power_of_two(value: int) -> bool:
    return value > 0 and value & (value - 1) == 0


def next_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()
