"""Kernels in CuTe DSL, whose launches are found by running the host code that it compiles.

`runtime` stands in for the CUDA functions that the host code calls, and `linking` binds the code to
them. `target` makes the compiler see a GPU. `arguments` puts a user's tensors on that GPU for
`host`, which makes the call. Only `workload`, `runtime` and `memory` load without the compiler.
"""

from gpusim.frontends.languages.cute.workload import from_cute

__all__ = ["from_cute"]
