"""Changes to other people's modules, which are undone in reverse order."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any
from unittest import mock


class Patches(contextlib.ExitStack):
    def set(self, target: Any, **values: Any) -> None:
        """Give an object these attributes, whether or not it has them."""
        for name, value in values.items():
            self.enter_context(mock.patch.object(target, name, value, create=True))

    def forget(self, *cached: Any) -> None:
        """Clear the caches of some functions, now and again at the end."""
        for function in cached:
            if hasattr(function, "cache_clear"):
                function.cache_clear()
                self.callback(function.cache_clear)

    def when_imported(self, name: str, act: Callable[[], None]) -> None:
        """Do something once a module is imported, which may be now or never."""
        if name in sys.modules:
            act()
            return
        watch = _ImportWatch(name, act)
        sys.meta_path.insert(0, watch)
        self.callback(sys.meta_path.remove, watch)


class _ImportWatch:
    def __init__(self, name: str, act: Callable[[], None]) -> None:
        self._name = name
        self._act = act
        self._is_finding = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self._name or self._is_finding:
            return None
        with mock.patch.object(self, "_is_finding", True):
            spec = importlib.util.find_spec(name)
        if spec is None or spec.loader is None:
            return None
        run = spec.loader.exec_module

        def run_and_act(module: Any) -> None:
            run(module)
            self._act()

        spec.loader.exec_module = run_and_act  # type: ignore[method-assign]
        return spec
