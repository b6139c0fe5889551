"""Passes `key=value` arguments to a function, after checking them against its signature."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from gpusim.support.diagnostics import InputError, unknown

T = TypeVar("T")

_TYPE_NAMES = {bool: "true or false", int: "a whole number", str: "a name"}


def call(function: Callable[..., T], given: dict[str, Any], *first: Any) -> T:
    """Return `function(*first, **given)`. Raises InputError if `given` does not suit it."""
    require_keywords(function, given, len(first))
    return function(*first, **given)


def require_keywords(function: Callable[..., object], given: dict[str, Any], skip: int) -> None:
    """Raise InputError unless `given` suits the function's parameters after the first `skip`."""
    known = dict(list(inspect.signature(function).parameters.items())[skip:])
    for key in given.keys() - known.keys():
        raise unknown("parameter", key, known)
    for name, parameter in known.items():
        if name not in given:
            if parameter.default is parameter.empty:
                raise InputError(f"{name} is required; the parameters are {', '.join(known)}")
            continue
        for kind, words in _TYPE_NAMES.items():
            if parameter.annotation in (kind, kind | None) and type(given[name]) is not kind:
                raise InputError(f"{name} must be {words}, not {given[name]!r}")


def taken(given: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Remove these keys from `given`, and return those that it had with their values."""
    return {key: given.pop(key) for key in keys if key in given}
