"""How a hardware unit declares its state.

A unit's state is a class that has only annotations. Each is a single record or an array, and a
record is a class of `int`, `float`, `bool` and `IntEnum` fields. The class inherits from the state
of each unit that it calls. So the GPU's state is the sum of all of them, while the type checker
lets a function reach only its own unit and those beneath it.

    class Hbm:
        dram: Dram
        channels: Rows[Channel]
        hbm_tallies: Tallies[Tally]

A field whose type is a section of the arch schema holds the Arch's section of the same name.
"""

import enum
import functools
import inspect
import typing
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol, TypeVar

import numpy as np

T = TypeVar("T")

WORD_BYTES = 8

Word = Annotated[int, np.uint32]
"""The element of an array that takes only 32 bits. It is read as an ordinary integer."""


class Rows(Protocol[T]):
    """An array in the state, which its unit allocates. Negative indices do not wrap."""

    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...
    def __len__(self) -> int: ...


class Per(enum.Enum):
    """What an array has one row for. The engine allocates such arrays for their units."""

    GPC = enum.auto()
    SM = enum.auto()
    CTA = enum.auto()
    TEAM = enum.auto()
    INSTRUCTION = enum.auto()
    TALLY = enum.auto()


_LARGE = "large"
_WRITTEN_FIRST = "written before it is read"

PerGpc = Annotated[Rows[T], Per.GPC]
PerSm = Annotated[Rows[T], Per.SM]
PerCta = Annotated[Rows[T], Per.CTA]
"""A row for each CTA that can be resident. The row's number is called the CTA's slot."""
PerTeam = Annotated[Rows[T], Per.TEAM]
PerInstruction = Annotated[Rows[T], Per.INSTRUCTION]
Tallies = Annotated[Rows[T], Per.TALLY]
"""Counters, with a row for each instruction of each launch. Results get every field by name."""
Scratch = Annotated[Rows[T], _WRITTEN_FIRST]
"""An array whose rows are written before they are read, so that it need not start as zeros."""
Large = Annotated[Rows[T], _LARGE]
"""An array that is used all over and all the time, and so gains from the host's huge pages."""


@dataclass(frozen=True)
class Field:
    """One field of a state class."""

    position: int
    """Its first word in the table that compiled code is given."""
    record: type
    is_array: bool
    per: Per | None
    starts_as_zeros: bool
    is_large: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.record)

    @property
    def words(self) -> int:
        """An array takes two words of the table: its address and its length."""
        return 2 if self.is_array else self.dtype.itemsize // WORD_BYTES


def _number_type(hint: Any) -> type | None:
    if hint == Word:
        return np.uint32
    if typing.get_origin(hint) is Literal:
        hint = type(typing.get_args(hint)[0])
    if hint is float:
        return np.float64
    return np.int64 if isinstance(hint, type) and issubclass(hint, int) else None


@functools.cache
def dtype_of(record: type) -> np.dtype[Any]:
    """Return the NumPy type of a number, or of a class's numeric fields."""
    if number := _number_type(record):
        return np.dtype(number)
    numbers = {name: _number_type(hint) for name, hint in typing.get_type_hints(record).items()}
    return np.dtype([(name, number) for name, number in numbers.items() if number])


@functools.cache
def fields_of(state: type) -> dict[str, Field]:
    """Lay out the fields of a state class and of all that it inherits from."""
    fields = {}
    position = 0
    for name, hint in typing.get_type_hints(state, include_extras=True).items():
        marks = getattr(hint, "__metadata__", ())
        bare = hint.__origin__ if marks else hint
        is_array = typing.get_origin(bare) is Rows
        owners = [x.__name__ for x in state.__mro__ if name in inspect.get_annotations(x)]
        if is_array and len(owners) > 1:
            raise TypeError(f"{' and '.join(owners)} both declare the array {name}")
        fields[name] = Field(
            position,
            record=typing.get_args(bare)[0] if is_array else bare,
            is_array=is_array,
            per=next((mark for mark in marks if isinstance(mark, Per)), None),
            starts_as_zeros=_WRITTEN_FIRST not in marks,
            is_large=_LARGE in marks,
        )
        position += fields[name].words
    return fields
