"""Layout algebra and its notations. Nothing here knows any hardware.

A layout is a function from coordinates to places. `strided` has CuTe's shape:stride layouts, and
`swizzle` their swizzled form; `linear` has Triton's layouts over F2, which `encodings` builds.
`convert` goes between the kinds, `notation` reads their text, and `relations` proves claims.
"""

from gpusim.layout.convert import AnyLayout
from gpusim.layout.linear import LinearLayout
from gpusim.layout.notation import LayoutLike, as_layout, parse_layout
from gpusim.layout.operations import (
    equivalent,
    injective,
    is_tractable,
    to_linear,
    to_strided,
    tuple_morphism,
)
from gpusim.layout.strided import Layout
from gpusim.layout.swizzle import Swizzle, SwizzledLayout

__all__ = [
    "AnyLayout",
    "Layout",
    "LayoutLike",
    "LinearLayout",
    "Swizzle",
    "SwizzledLayout",
    "as_layout",
    "equivalent",
    "injective",
    "is_tractable",
    "parse_layout",
    "to_linear",
    "to_strided",
    "tuple_morphism",
]
