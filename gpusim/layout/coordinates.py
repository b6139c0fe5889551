"""CuTe's coordinate tensors, whose strides step along axes: `_64@0` is 64 along axis 0."""

from dataclasses import dataclass
from typing import Any

from gpusim.layout.strided import Layout, flatten, nest_like, nested_text


@dataclass(frozen=True)
class CoordinateLayout:
    """A layout for each axis, all of one shape. TMA's box coordinates are made this way."""

    axes: tuple[Layout, ...]
    origin: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.axes[0].size

    @property
    def extents(self) -> tuple[int, ...]:
        return self.axes[0].extents

    def __call__(self, *coordinate: Any) -> tuple[Any, ...]:
        return tuple(at + x(*coordinate) for at, x in zip(self.origin, self.axes, strict=True))

    def __str__(self) -> str:
        shape = self.axes[0].shape
        strides = [
            "+".join(f"{step}@{axis}" for axis, step in enumerate(steps) if step) or "0"
            for steps in zip(*(flatten(axis.stride) for axis in self.axes), strict=True)
        ]
        layout = f"{nested_text(shape)}:{nested_text(nest_like(shape, strides))}"
        return f"ArithTuple{nested_text(self.origin)} o {layout}"
