"""TileLang kernels. TileLang compiles the device code, and its host code is interpreted.

Only `entry`, `release` and `user_code` can be imported without TileLang.
"""

from gpusim.frontends.languages.tilelang.entry import from_tilelang
from gpusim.frontends.languages.tilelang.release import COMPILER

__all__ = ["COMPILER", "from_tilelang"]
