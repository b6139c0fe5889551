"""What goes into reading a layout's text, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from gpusim.layout.convert import AnyLayout
from gpusim.layout.coordinates import CoordinateLayout
from gpusim.support.diagnostics import InputError

Unit = Literal["bytes", "elements"]


@dataclass(frozen=True)
class Hints:
    """What the user says beside a layout's text. `parse_layout` describes each field."""

    shape: Sequence[int] | None = None
    dtype: str | None = None
    swizzle_unit: Unit | None = None
    module: str = ""


@dataclass(frozen=True)
class Unresolved:
    """Well-formed text that names an encoding, such as `#mma`, which it does not define."""

    text: str
    alias: str
    shape: tuple[int, ...] | None

    @property
    def reason(self) -> str:
        return f"{self.alias} is not defined: paste the line `{self.alias} = ...` along with it"

    def __call__(self, *_: Any) -> NoReturn:
        raise InputError(self.reason)

    compose = apply = __call__

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Pasted:
    """A layout, with all else that its text says."""

    layout: AnyLayout | CoordinateLayout | Unresolved
    dtype: str | None = None
    """The element type. Where the text gives only a width, it is the unsigned type that wide."""
    space: str | None = None
    """The memory space, if the text names one: gmem, smem, tmem or rmem."""
    notes: tuple[str, ...] = ()
    """What the reader had to assume, in words."""
    address: int = 0
    """The pointer's address, if the text gives one."""

    def usable(self) -> AnyLayout:
        """Return the layout, or raise InputError if it is unresolved or gives coordinates."""
        if isinstance(self.layout, Unresolved):
            raise InputError(self.layout.reason)
        if isinstance(self.layout, CoordinateLayout):
            raise InputError(f"{self.layout} gives coordinates, and offsets are needed here")
        return self.layout
