"""Layouts from text."""

import functools
from typing import Any

from gpusim.diagnostics import InputError
from gpusim.layout.linear import LinearLayout
from gpusim.layout.strided import Layout
from gpusim.layout.swizzle import Swizzle, SwizzledLayout

MAX_LENGTH = 10_000
MAX_NESTING = 32

_GRAMMAR = r"""
?start: strided | swizzled | linear
strided: nested ":" nested
?nested: integer | "(" nested ("," nested)* ","? ")" -> group
swizzled: ("Swizzle" | "Sw" | "S") "<" integer "," integer "," integer ">" "o" [integer "o"] strided
linear: ("#ttg.linear" | "linear") "<" "{" [dimension ("," dimension)*] "}" ["," vector] ">"
dimension: NAME "=" "[" [vector ("," vector)*] "]"
vector: "[" [integer ("," integer)*] "]"
integer: /_?-?\d{1,19}/
NAME: /[a-z][a-z0-9_]*/
%ignore /\s+/
"""


def parse_layout(text: str) -> Layout | SwizzledLayout | LinearLayout:
    """Read `(4,8):(8,1)`, `Sw<3,3,3> o 0 o (8,64):(64,1)` or `#ttg.linear<{lane = [[1], [2]]}>`."""
    from lark import UnexpectedInput

    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(f"a layout is text of at most {MAX_LENGTH:,} characters")
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if depth > MAX_NESTING:
            raise InputError(f"a layout nests at most {MAX_NESTING} deep")
    try:
        layout: Layout | SwizzledLayout | LinearLayout = _parser().parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        at = len(text) if ended else error.pos_in_stream or 0
        line = text.replace("\n", " ")
        raise InputError(
            f"cannot read the layout at character {at + 1}:\n  {line}\n  {' ' * at}^"
        ) from None
    return layout


def _present(parts: list[Any]) -> tuple[Any, ...]:
    return tuple(part for part in parts if part is not None)


class _Build:
    integer = staticmethod(lambda parts: int(parts[0].lstrip("_")))
    group = vector = staticmethod(_present)
    strided = staticmethod(lambda parts: Layout(*parts))
    swizzled = staticmethod(lambda p: SwizzledLayout(Swizzle(*p[:3]), p[4], p[3] or 0))
    dimension = staticmethod(lambda parts: (str(parts[0]), _present(parts[1:])))
    linear = staticmethod(lambda parts: LinearLayout(dict(_present(parts[:-1])), parts[-1]))


@functools.cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", transformer=_Build())
