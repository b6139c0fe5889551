"""Layout algebra and its notations. Knows no hardware."""

from gpusim.layout.linear import LinearLayout
from gpusim.layout.notation import parse_layout
from gpusim.layout.strided import Layout
from gpusim.layout.swizzle import Swizzle, SwizzledLayout

AnyLayout = Layout | SwizzledLayout | LinearLayout

__all__ = ["AnyLayout", "Layout", "LinearLayout", "Swizzle", "SwizzledLayout", "parse_layout"]
