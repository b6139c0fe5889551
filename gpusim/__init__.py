"""gpusim: how long will this GPU kernel take, and why?

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that
whatever needs no engine starts at once.
"""

import lazy_loader

from gpusim.support.version import VERSION

__version__ = VERSION

US = 1_000_000

__getattr__, _, _lazy_names = lazy_loader.attach_stub(__name__, __file__)
__all__ = ["US", *_lazy_names]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
