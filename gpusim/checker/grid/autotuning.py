"""Warns of a kernel that Triton's autotuner would run many times on an input that it updates."""

from collections.abc import Iterator

from gpusim.checker.grid.suspects import Suspects
from gpusim.frontends.triton.concrete.events import Site
from gpusim.frontends.triton.concrete.kernel import Kernel
from gpusim.support.diagnostics import Finding

_REPEATABLE = ("exch", "max", "min", "umax", "umin", "and", "or")
"""Atomics that leave the same behind, however often they are made."""


def unrestored(kernel: Kernel, suspects: Suspects) -> Iterator[Finding]:
    """Yield a warning for each tensor that is read before it is written, and is not restored."""
    launch = kernel.launch
    restored = launch.autotuning.restored if launch.autotuning else None
    if restored is None:
        return
    settled = {x.storage for x in launch.pointers.values() if x.name in restored}
    read: dict[str, Site] = {}
    for op, site in kernel.sites.items():
        is_lock = op.name.endswith("cas") or op.keyword in _REPEATABLE
        for pointer in kernel.arguments[op]:
            if pointer.storage in settled or is_lock:
                continue
            if site.kind != "store":
                read.setdefault(pointer.storage, site)
            if site.kind == "load":
                continue
            settled.add(pointer.storage)
            first = read.get(pointer.storage)
            overlaps = pointer.storage in suspects.revisited | suspects.shared
            if first and (site.kind == "atomic" or overlaps or not suspects.is_whole):
                how = f"the {site}" if first is site else f"the {first} and the {site}"
                message = (
                    f"{launch.module.name}: it updates {pointer.name} by {how}, and the autotuner "
                    "runs it many times on that very tensor, so the first call gives wrong values"
                )
                fix = f'give triton.autotune restore_value=["{pointer.name}"]'
                if site.kind == "atomic":
                    fix += ", or reset_to_zero if it starts as zeros"
                yield Finding("warning", "autotune.restore", message, fix)
