"""The state of the whole GPU, and how an idle one is built."""

from gpusim.arch import Arch
from gpusim.arch.fields import Section
from gpusim.engine.chip.dispatch import Dispatch
from gpusim.engine.core.hooks import on_build
from gpusim.engine.core.state import Per
from gpusim.engine.core.storage import Storage


class Ended:
    launch: int
    """The launch that ended in the last call of the loop, as its row plus one."""
    unspent: int
    """The events of that call's budget that are still to run, if it only paused."""


class Gpu(Dispatch):
    """Dispatch stands above every other unit, so this inherits the state of all of them."""

    ended: Ended


def build_gpu(arch: Arch) -> Storage:
    """Build an idle GPU. Its memory system is left to `hooks.on_build_at_scale`."""
    storage = Storage(Gpu)
    for name, field in storage.fields.items():
        is_section = not field.is_array and issubclass(field.record, Section)
        if is_section and (section := getattr(arch, name)):
            storage.set(name, **{key: getattr(section, key) for key in field.dtype.names or ()})
    rows = {
        Per.GPC: len(arch.gpc_sizes),
        Per.SM: arch.sm.count,
        Per.CTA: arch.sm.count * arch.sm.max_ctas,
        Per.TEAM: arch.sm.count * arch.sm.max_warps,
    }
    for per, count in rows.items():
        for name in storage.arrays(per):
            storage.allocate(name, count)
    on_build.run(storage, arch)
    return storage
