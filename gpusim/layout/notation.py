"""Layouts from the text that CuTe and Triton print."""

from collections.abc import Sequence
from typing import Any

from gpusim.layout.convert import AnyLayout
from gpusim.layout.cute_text import Unit, read_cute
from gpusim.layout.pasted import Pasted
from gpusim.layout.triton_text import definitions_in, is_triton, read_triton
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.dtypes import dtype_name

LayoutLike = AnyLayout | str

_LOOKALIKES = str.maketrans({"\ufeff": " ", "\r": " ", "`": " ", "\u2218": "o", "\u2212": "-"})


def parse_layout(
    text: str,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    *,
    swizzle_unit: Unit | None = None,
    module: str = "",
) -> Any:
    """Read a layout, tensor, encoding or type. Swizzles in the result act on elements.

    A Triton encoding needs the tensor's `shape`, and finds aliases such as `#mma` in the text or
    in `module`, the text of a TTGIR file. `swizzle_unit` says what `S<...>` acts on.
    """
    return read_pasted(text, shape, dtype, swizzle_unit=swizzle_unit, module=module).layout


def read_pasted(
    text: str,
    shape: Sequence[int] | None = None,
    dtype: str | None = None,
    *,
    swizzle_unit: Unit | None = None,
    module: str = "",
) -> Pasted:
    if not isinstance(text, str):
        raise InputError(f"a layout is text, not {type(text).__name__}")
    if swizzle_unit not in (None, "bytes", "elements"):
        raise unknown("swizzle unit", swizzle_unit, ("bytes", "elements"))
    text = text.translate(_LOOKALIKES)
    dtype = dtype and dtype_name(dtype)
    if is_triton(text):
        return read_triton(text, shape, dtype, definitions_in(module))
    return read_cute(text, dtype, swizzle_unit)


def as_layout(
    layout: LayoutLike, shape: Sequence[int] | None = None, dtype: str | None = None
) -> AnyLayout:
    if isinstance(layout, AnyLayout):
        return layout
    return read_pasted(str(layout), shape, dtype).usable()
