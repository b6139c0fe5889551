"""cuTile kernels, from the arguments of `ct.launch`.

`arguments` reads them, and `signature` specialises the kernel to them as cuTile's launcher does.
`compiler` makes the cubin, `packing` its parameters, and `tokens` the input of the token check.
"""

from gpusim.frontends.languages.cutile.call import call_of, from_cutile

__all__ = ["call_of", "from_cutile"]
