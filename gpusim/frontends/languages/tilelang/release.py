"""The releases of TileLang that gpusim works with."""

from gpusim.frontends.languages.releases import Compiler

COMPILER = Compiler("TileLang", "tilelang", "tilelang", ("0.1.15", "0.1.16"))
