"""All that a pasted text says about a layout."""

from dataclasses import dataclass
from typing import Any, NoReturn

from gpusim.layout.convert import AnyLayout
from gpusim.layout.coordinates import CoordinateLayout
from gpusim.support.diagnostics import InputError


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
    layout: AnyLayout | CoordinateLayout | Unresolved
    dtype: str | None = None
    """Where the text gives only a width, the unsigned type of that width."""
    space: str | None = None
    """gmem, smem, tmem or rmem, where the text says."""
    notes: tuple[str, ...] = ()
    """What had to be assumed."""
    address: int = 0
    """Of the pointer, where the text gives one."""

    def usable(self) -> AnyLayout:
        """The layout, if it gives offsets or elements."""
        if isinstance(self.layout, Unresolved):
            raise InputError(self.layout.reason)
        if isinstance(self.layout, CoordinateLayout):
            raise InputError(f"{self.layout} gives coordinates, and offsets are needed here")
        return self.layout
