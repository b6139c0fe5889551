"""TileLang kernels. TileLang compiles the device code, and its host code is interpreted.

Only `entry` and `user_code` can be imported without TileLang.
"""

from gpusim.frontends.languages.tilelang.entry import from_tilelang

__all__ = ["from_tilelang"]
