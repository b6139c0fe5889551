"""How the schema declares a parameter: with its unit, its meaning and its bounds."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


class Section(BaseModel):
    """An immutable group of parameters, which is one table of an arch file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def parameter(unit: str, meaning: str, **bounds: Any) -> Any:
    """Declare a parameter. `bounds` are pydantic's constraints, such as `ge` and `le`."""
    return Field(description=meaning, json_schema_extra={"unit": unit}, **bounds)


def positive(unit: str, meaning: str, most: float = 1e6) -> Any:
    """Declare a real number above zero, such as a rate."""
    return parameter(unit, meaning, ge=1e-3, le=most)


def whole(unit: str, meaning: str, most: int, least: int = 1) -> Any:
    """Declare a whole number, such as a count or a size."""
    return parameter(unit, meaning, ge=least, le=most)


def delay(unit: str, meaning: str) -> Any:
    """Declare a cost, which may be zero."""
    return parameter(unit, meaning, ge=0, le=1e6)


def unit_of(field: FieldInfo) -> str:
    assert isinstance(field.json_schema_extra, dict)
    return str(field.json_schema_extra["unit"])
