"""Takes over TileLang, if its release is one that gpusim works with."""

import warnings

from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches
from gpusim.frontends.cuda.launch import require_nvidia
from gpusim.frontends.languages.tilelang import COMPILER
from gpusim.support.diagnostics import GpusimWarning, InputError


def install(patches: Patches, device: VirtualDevice) -> None:
    try:
        COMPILER.require()
        require_nvidia("a TileLang kernel", device.recorder.arch)
    except InputError as error:  # A program may import the compiler and never use it.
        warnings.warn(f"TileLang kernels cannot be captured: {error}", GpusimWarning, stacklevel=1)
        return
    from gpusim.capturing.virtual import tilelang_launches

    tilelang_launches.install(patches, device)
