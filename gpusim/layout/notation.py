"""Layouts from the text that CuTe and Triton print."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpusim.layout.convert import AnyLayout
from gpusim.layout.cute_text import read_cute
from gpusim.layout.pasted import Hints, Pasted, Unit
from gpusim.layout.triton_text import is_triton, read_triton
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.dtypes import dtype_name

LayoutLike = AnyLayout | str

_LOOKALIKES = str.maketrans({"\ufeff": " ", "\r": " ", "`": " ", "\u2218": "o", "\u2212": "-"})
"""Characters that come along when text is copied from a web page or a paper."""


def parse_layout(
    text: str,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    *,
    swizzle_unit: Unit | None = None,
    module: str = "",
) -> Any:
    """Read a layout, tensor, encoding or type as CuTe or Triton prints it.

    Args:
        text: Such as `(4,8):(8,1)` or `#ttg.blocked<{...}>`. It may define the aliases it uses.
        shape: The tensor's shape, for a Triton encoding. The default is the smallest that it fills.
        dtype: The element type, which a swizzle that acts on bytes needs.
        swizzle_unit: What a swizzle without a pointer acts on: `"bytes"` or `"elements"`.
        module: The text of a TTGIR file, in which to look up aliases such as `#mma`.

    Returns:
        A `Layout` or a `SwizzledLayout` for CuTe's text, with any swizzle acting on elements, and a
        `LinearLayout` for Triton's. A coordinate tensor gives a layout whose values are tuples. An
        undefined alias gives a placeholder that raises InputError when it is applied.

    Raises:
        InputError: The text is no layout. A syntax error points at its place.
    """
    return read_pasted(text, Hints(shape, dtype, swizzle_unit, module)).layout


def read_pasted(text: str, hints: Hints) -> Pasted:
    """Read a layout's text in either notation, and keep all else that it says too."""
    if not isinstance(text, str):
        raise InputError(f"a layout is text, not {type(text).__name__}")
    if hints.swizzle_unit not in (None, "bytes", "elements"):
        raise unknown("swizzle unit", hints.swizzle_unit, ("bytes", "elements"))
    text = text.translate(_LOOKALIKES)
    if hints.dtype:
        hints = replace(hints, dtype=dtype_name(hints.dtype))
    return read_triton(text, hints) if is_triton(text) else read_cute(text, hints)


def as_layout(
    layout: LayoutLike, shape: Sequence[int] | None = None, dtype: str | None = None
) -> AnyLayout:
    """Return a layout as it is, and read one from anything else's text."""
    if isinstance(layout, AnyLayout):
        return layout
    return read_pasted(str(layout), Hints(shape, dtype)).usable()
