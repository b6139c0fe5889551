"""What the schema says about a parameter, looked up by its dotted key, such as "l2.ways"."""

import functools
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from gpusim.arch.fields import Section, unit_of
from gpusim.arch.schema import Arch


class Parameter(NamedTuple):
    """How a parameter is presented to a user."""

    unit: str
    meaning: str


@functools.cache
def parameters() -> dict[str, Parameter]:
    """Return every key that an arch file may hold."""
    return {
        key: Parameter(unit_of(field), field.description or "") for key, field in _fields().items()
    }


def is_whole(key: str) -> bool:
    return _fields()[key].annotation is int


def is_list(key: str) -> bool:
    return get_origin(_fields()[key].annotation) is tuple


def choices(key: str) -> tuple[Any, ...]:
    """Return the values that a parameter may have; nothing unless it is a choice."""
    kind = _fields()[key].annotation
    return get_args(kind) if get_origin(kind) is Literal else ()


def bounds(key: str) -> tuple[float, ...]:
    """Return the least and the most that a parameter may be; nothing for a list or a choice."""
    rules = _fields()[key].metadata
    return tuple(getattr(rule, end) for end in ("ge", "le") for rule in rules if hasattr(rule, end))


@functools.cache
def _fields() -> dict[str, FieldInfo]:
    return {
        f"{name}.{key}": field
        for name, section in _sections().items()
        for key, field in section.model_fields.items()
    }


def _sections() -> dict[str, type[Section]]:
    """Return the type of each section of an Arch, the optional ones included."""
    return {
        name: kind
        for name, field in Arch.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if name != "provenance" and isinstance(kind, type) and issubclass(kind, Section)
    }
