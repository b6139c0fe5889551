"""Changes to other people's modules, which are undone in reverse order."""

import contextlib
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
