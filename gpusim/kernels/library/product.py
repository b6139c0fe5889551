"""A library's matrix product: plain, batched, or the implicit one of a convolution."""

from typing import Literal

from gpusim.arch import Arch
from gpusim.kernels.library import product_choice, product_kernels
from gpusim.kernels.library.base import StandIn
from gpusim.kernels.library.product_problem import Problem
from gpusim.kernels.library.reduction import sum_of_parts
from gpusim.trace import Trace, Useful


class Product(StandIn):
    """Its kernel, its tile and its split of k are chosen once the GPU is known."""

    kind: Literal["product"] = "product"
    problem: Problem

    def useful(self) -> Useful:
        return Useful(self.problem.flops, self.problem.bytes)

    def launches(self, arch: Arch) -> list[Trace]:
        problem = self.problem
        library = self.name.replace("cublas", "hipblas").replace("cudnn", "miopen")
        stem = library if arch.has("mfma") else self.name
        if not problem.suits_tma or problem.dtype in ("fp32", "fp64"):
            build, choose = product_kernels.in_registers, product_choice.for_registers
        elif arch.has("wgmma"):
            build, choose = product_kernels.persistent, product_choice.for_wgmma
        elif problem.dtype != "tf32":
            return product_kernels.built_in(stem, problem, arch)
        else:
            build, choose = product_kernels.in_registers, product_choice.for_registers
        tile = choose(problem, arch)
        name = f"{stem}_{tile.m}x{tile.n}x{tile.k}" + ("_splitK" if tile.splits > 1 else "")
        product = build(name, problem, tile, arch)
        if tile.splits == 1:
            return [product]
        size = problem.batch * problem.m * problem.n
        total = sum_of_parts("splitKreduce_kernel", tile.splits, size, "c", problem.output_bytes)
        return [product, *total.launches(arch)]
