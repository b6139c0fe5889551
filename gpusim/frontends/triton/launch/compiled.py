"""A compiled kernel, read from the files of Triton's cache, and the plan of its launch."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpusim import symbolic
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
SUFFIXES = (".ttgir", ".json", ".cubin", ".amdgcn")
"""The files of a cache entry that gpusim reads."""
MAX_SIZE = 1 << 24
"""A count of registers, bytes or columns is believed only if it is below this."""

_NO_BINARY = "registers are estimated, without the .cubin or .amdgcn file or registers=N"


def target_of(arch: Arch) -> str:
    """Return the target that Triton compiles for on a GPU, as TTGIR names it."""
    if arch.has("mfma"):
        return "hip:gfx950" if arch.has("block_scale") else "hip:gfx942"
    for feature, capability in (("tcgen05", 100), ("wgmma", 90), ("block_scale", 120)):
        if feature in arch.sm.features:
            return f"cuda:{capability}"
    return "cuda:80"


@dataclass(frozen=True)
class Compiled:
    """A kernel's TTGIR, and what its binary and its metadata add to that."""

    module: Module
    resources: Resources

    @classmethod
    def read(cls, files: Mapping[str, bytes], place: str) -> "Compiled":
        """Read the contents of a cache entry's files, by suffix. Only the TTGIR is required.

        `place` is the name of the TTGIR file, for errors.
        """
        module = parse_module(decoded(files[".ttgir"], place), place)
        stem = os.path.splitext(place)[0]
        resources = _read_binary(files, stem)
        if ".json" in files:
            metadata = parse_json(decoded(files[".json"], place), f"{stem}.json")
            resources = replace(
                resources,
                smem_bytes=_stated_size(metadata, "shared"),
                tmem_columns=_stated_size(metadata, "tmem_size"),
            )
        return cls(module, resources)

    @symbolic.fresh_atoms()
    def plan(
        self,
        arch: Arch,
        grid: Sequence[int],
        arguments: Sequence[tuple[str, Any]],
        parameters: Mapping[str, Any],
    ) -> Plan:
        """Lower a launch with these `arguments`. Its results will show the `parameters`.

        An empty grid gives no trace. A plan with any caveat belongs to no measured family.
        """
        module = self.module
        if module.target != target_of(arch):
            raise InputError(
                f"{module.name} was compiled for {module.target}, and {arch.name} runs "
                f"{target_of(arch)}; choose another GPU, or compile it again"
            )
        facts, memory = bind(module.body.arguments, arguments)
        traces = []
        caveats = [] if self.resources.registers else [_NO_BINARY]
        if all(grid):
            trace, assumptions = lower(module, self.resources, facts, memory, grid, arch)
            traces.append(trace)
            caveats += assumptions
        return Plan(traces, parameters, None if caveats else FAMILY, caveats=tuple(caveats))


def _read_binary(files: Mapping[str, bytes], stem: str) -> Resources:
    suffix = ".cubin" if ".cubin" in files else ".amdgcn"
    if suffix not in files:
        return Resources()
    try:
        if suffix == ".cubin":
            return read_cubin(files[suffix])
        return read_amdgcn(decoded(files[suffix], stem + suffix))
    except InputError as error:
        raise InputError(f"{stem}{suffix}: {error}") from None


def _stated_size(metadata: object, key: str) -> int | None:
    size = metadata.get(key) if isinstance(metadata, dict) else None
    return size if type(size) is int and 0 <= size < MAX_SIZE else None
