"""Takes over the launches of CuTe DSL, TileLang and cuTile, once a program imports them."""

import functools
import importlib

from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches

_MODULES = {"cutlass": "cute", "tilelang": "tilelang", "cuda.tile": "cutile"}
"""The module that a program imports for each language, and the one here that serves it."""


def install(patches: Patches, device: VirtualDevice) -> None:
    def serve(language: str) -> None:
        importlib.import_module(f"{__package__}.{language}").install(patches, device)

    for module, language in _MODULES.items():
        patches.when_imported(module, functools.partial(serve, language))
