"""Takes over the launches of CuTe DSL, TileLang and cuTile, once a program imports them.

Each has a module here, which is named as its extra is.
"""

import functools
import importlib
import warnings

from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches
from gpusim.frontends.cuda.launch import require_nvidia
from gpusim.frontends.languages.releases import COMPILERS, Compiler
from gpusim.support.diagnostics import GpusimWarning, InputError


def install(patches: Patches, device: VirtualDevice) -> None:
    for compiler in COMPILERS:
        patches.when_imported(compiler.module, functools.partial(_serve, patches, device, compiler))


def _serve(patches: Patches, device: VirtualDevice, compiler: Compiler) -> None:
    try:
        compiler.require()
        require_nvidia("each", device.recorder.arch)
    except InputError as error:  # A program may import the compiler and never use it.
        message = f"{compiler.language} kernels cannot be captured: {error}"
        warnings.warn(message, GpusimWarning, stacklevel=1)
        return
    importlib.import_module(f"{__package__}.{compiler.extra}").install(patches, device)
