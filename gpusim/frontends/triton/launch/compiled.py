"""A compiled kernel, read from the files of Triton's cache, and the plan of its launch."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gpusim import symbolic
from gpusim.arch import Arch
from gpusim.frontends.triton.backend.binary import Resources, read_amdgcn, read_cubin
from gpusim.frontends.triton.concrete.launch import Launch
from gpusim.frontends.triton.launch.arguments import bind, grid_of, plain_values
from gpusim.frontends.triton.launch.machine import MachineLaunch
from gpusim.frontends.triton.lowering.kernel import lower
from gpusim.frontends.triton.ttgir.ir import WHILE, MissingValues, Module, Op, Refusal
from gpusim.frontends.triton.ttgir.parsing import parse_module
from gpusim.support.diagnostics import InputError
from gpusim.support.files import parse_json
from gpusim.support.files.text import decoded
from gpusim.trace.workload import TTGIR, Plan

SUFFIXES = (".ttgir", ".json", ".cubin", ".ptx", ".amdgcn")
"""The files of a cache entry that gpusim reads."""
MAX_SIZE = 1 << 24
"""A count of registers, bytes or columns is believed only if it is below this."""

_GUARDS_ATOMICS = (3, 9)
"""The first release of Triton whose PTX has barriers around atomics that order."""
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
    cubin: bytes = field(default=b"", repr=False)
    ptx: bytes = field(default=b"", repr=False)

    @classmethod
    def read(cls, files: Mapping[str, bytes], place: str) -> "Compiled":
        """Read the contents of a cache entry's files, by suffix. Only the TTGIR is required.

        `place` is the name of the TTGIR file, for errors.
        """
        module = _parsed(files[".ttgir"], place)
        stem = os.path.splitext(place)[0]
        resources = _read_binary(files, stem)
        guards_atomics = not module.early
        if ".json" in files:
            metadata = parse_json(decoded(files[".json"], place), f"{stem}.json")
            resources = replace(
                resources,
                smem_bytes=_stated_size(metadata, "shared"),
                tmem_columns=_stated_size(metadata, "tmem_size"),
                scratch_bytes=_stated_size(metadata, "global_scratch_size") or 0,
                cooperative=_stated(metadata, "launch_cooperative_grid") is True,
            )
            version = re.findall(r"\d{1,4}", str(_stated(metadata, "triton_version")))
            guards_atomics = (
                tuple(map(int, version)) >= _GUARDS_ATOMICS if version else guards_atomics
            )
        module = replace(module, guards_atomics=guards_atomics)
        return cls(module, resources, files.get(".cubin", b""), files.get(".ptx", b""))

    def machine_launch(
        self, arch: Arch, grid: Sequence[int], arguments: Sequence[tuple[str, Any]]
    ) -> MachineLaunch:
        parameters = self.module.body.arguments
        return MachineLaunch(
            self.cubin,
            self.ptx,
            self.resources,
            parameters,
            arguments,
            grid,
            self.module.ctas,
            arch,
        )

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
        caveats = [] if self.resources.registers else [_NO_BINARY]
        source = Launch(module, grid_of(grid), plain_values(facts, arguments), dict(memory))
        if not all(grid):
            family = None if caveats else TTGIR
            return Plan([], parameters, family, caveats=tuple(caveats), source=source)
        machine_code = self.machine_launch(arch, grid, arguments) if self.cubin else None
        try:
            trace, assumptions = lower(module, self.resources, facts, memory, grid, arch)
        except Refusal as refusal:
            return replace(_without_tiles(machine_code, refusal, parameters), source=source)
        caveats += dict.fromkeys(assumptions.values())
        followed = frozenset(text for op, text in assumptions.items() if _is_followed(op))
        return Plan(
            [trace],
            parameters,
            family=None if caveats else TTGIR,
            caveats=tuple(caveats),
            machine_code=machine_code,
            source=replace(source, followed=followed),
        )


def _is_followed(op: Op) -> bool:
    """Tell whether an op is assumed about only for timing: a wait, a counter or a print."""
    return op.name in (WHILE, "tt.print") or "atomic" in op.name


def _without_tiles(
    machine_code: MachineLaunch | None, refusal: Refusal, parameters: Mapping[str, Any]
) -> Plan:
    """Plan a kernel whose TTGIR is refused from its cubin alone, or else raise that refusal."""
    if machine_code is None or isinstance(refusal, MissingValues):
        raise refusal
    try:
        plan = machine_code()
    except InputError:
        raise refusal from None
    caveat = f"only its machine code is run, since its TTGIR is refused ({refusal})"
    return replace(plan, parameters=parameters, caveats=(*plan.caveats, caveat))


@functools.lru_cache(64)
def _parsed(ttgir: bytes, place: str) -> Module:
    """Parse a kernel once for all the shapes and GPUs of a sweep."""
    return parse_module(decoded(ttgir, place), place)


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


def _stated(metadata: object, key: str) -> object:
    return metadata.get(key) if isinstance(metadata, dict) else None


def _stated_size(metadata: object, key: str) -> int | None:
    size = _stated(metadata, key)
    return size if type(size) is int and 0 <= size < MAX_SIZE else None
