"""Python imports this as it starts. It starts the watcher, and then any module that it hides."""

import importlib.machinery
import importlib.util
import os
import sys


def _run(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec and spec.loader:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _HERE = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    # The program's Python need not have gpusim, so the watcher is loaded as a package of its own.
    _WATCHER = os.path.join(os.path.dirname(_HERE), "watcher", "__init__.py")
    _run(importlib.util.spec_from_file_location("_gpusim_watcher", _WATCHER))
    importlib.import_module("_gpusim_watcher.callbacks").start()
    _run(importlib.machinery.PathFinder.find_spec("sitecustomize"))
