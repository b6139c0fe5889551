"""A compiled kernel with its grid and arguments: all that a launch needs but the GPU."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpusim.arch import Arch
from gpusim.frontends.triton.backend.binary import Resources, read_amdgcn, read_cubin
from gpusim.frontends.triton.launch.arguments import bind
from gpusim.frontends.triton.lowering.kernel import lower
from gpusim.frontends.triton.ttgir.ir import Module
from gpusim.frontends.triton.ttgir.parsing import parse_module
from gpusim.support.diagnostics import InputError
from gpusim.support.files import parse_json
from gpusim.support.files.text import decoded
from gpusim.trace.workload import Plan

FAMILY = "Triton"
_NO_BINARY = "registers are estimated, without the .cubin or .amdgcn file or registers=N"
SUFFIXES = (".ttgir", ".json", ".cubin", ".amdgcn")


def target_of(arch: Arch) -> str:
    """As TTGIR names it."""
    if arch.has("mfma"):
        return "hip:gfx950" if arch.has("block_scale") else "hip:gfx942"
    for feature, capability in (("tcgen05", 100), ("wgmma", 90), ("block_scale", 120)):
        if feature in arch.sm.features:
            return f"cuda:{capability}"
    return "cuda:80"


@dataclass(frozen=True)
class Compiled:
    module: Module
    resources: Resources

    @classmethod
    def read(cls, files: Mapping[str, bytes], place: str) -> "Compiled":
        """From the files of Triton's cache, by their suffixes. Only the TTGIR is required."""
        module = parse_module(decoded(files[".ttgir"], place), place)
        resources = Resources()
        stem = os.path.splitext(place)[0]
        try:
            if (suffix := ".cubin") in files:
                resources = read_cubin(files[suffix])
            elif (suffix := ".amdgcn") in files:
                resources = read_amdgcn(decoded(files[suffix], stem + suffix))
        except InputError as error:
            raise InputError(f"{stem}{suffix}: {error}") from None
        if ".json" in files:
            told = parse_json(decoded(files[".json"], place), f"{stem}.json")
            sizes = [
                told.get(x) if isinstance(told, dict) else None for x in ("shared", "tmem_size")
            ]
            shared, columns = (x if type(x) is int and 0 <= x < 1 << 24 else None for x in sizes)
            resources = replace(resources, smem_bytes=shared, tmem_columns=columns)
        return cls(module, resources)

    def plan(
        self,
        arch: Arch,
        grid: Sequence[int],
        arguments: Sequence[tuple[str, Any]],
        parameters: Mapping[str, Any],
    ) -> Plan:
        module = self.module
        resources = self.resources
        if module.target != target_of(arch):
            raise InputError(
                f"{module.name} was compiled for {module.target}, and {arch.name} runs "
                f"{target_of(arch)}; choose another GPU, or compile it again"
            )
        facts, memory = bind(module.body.arguments, arguments)
        lowered = [lower(module, resources, facts, memory, grid, arch)] if all(grid) else []
        caveats = [_NO_BINARY] * (not resources.registers) + [y for _, x in lowered for y in x]
        family = None if caveats else FAMILY
        return Plan([x for x, _ in lowered], parameters, family, caveats=tuple(caveats))
