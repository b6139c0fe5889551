"""Takes the place of cuTile's launcher, and of the benchmark with which it tunes kernels."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from gpusim.capturing import timing
from gpusim.capturing.virtual import cubin_launches
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches
from gpusim.frontends.languages.cutile import call_of


def install(patches: Patches, device: VirtualDevice) -> None:
    def launch(
        _stream: object,
        grid: Sequence[int],
        kernel: Any,
        arguments: Sequence[Any],
        /,
        *,
        programmatic_dependent_launch: bool = False,
    ) -> None:
        call = call_of(kernel, grid, arguments, partial(cubin_launches.spec_of, device))
        cubin_launches.launch(device, call, call.name)

    def microseconds(*given: Any) -> float:
        return 1e3 * timing.trial_ms(device.recorder, lambda: launch(*given[:4]))

    patches.set(importlib.import_module("cuda.tile"), launch=torch.compiler.disable(launch))
    if search := sys.modules.get("cuda.tile.tune._tune"):  # Old releases have none.
        patches.set(search, _benchmark=microseconds, benchmark_with_timeout=microseconds)
