"""Finds the accesses that leave their argument's view, and names the cause."""

import re

import numpy as np

from gpusim.checker.views import View
from gpusim.frontends.triton.concrete.events import Mark, Misled, Site, Touch
from gpusim.frontends.triton.concrete.kernel import Kernel
from gpusim.frontends.triton.concrete.launch import Pointer
from gpusim.frontends.triton.concrete.values import Overflow
from gpusim.frontends.triton.ttgir.ir import RESHAPES, Op, Value, reached
from gpusim.support.diagnostics import Finding, Severity
from gpusim.support.text.words import by, listed

_CASTS = (*RESHAPES, "arith.extsi", "arith.extui")
_RESULTS = {"arith.muli": "product", "arith.shli": "shift", "arith.trunci": "cast"}
_STRIDE_NAME = re.compile(r"stride|pitch|^ld|^s_?[a-z]{1,3}$", re.IGNORECASE)


class Addresses:
    """An observer that keeps the first wrong access of each site."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._launch = kernel.launch
        self._views = {x.name: View(x.view) for x in self._launch.pointers.values()}
        self.found: dict[tuple[str, str], Finding] = {}
        """The findings, by source line and argument."""
        self._misled: dict[Op, Finding | None] = {}
        """A finding for each op that overflows, unless one of a wrong address names it."""
        self.has_unbounded = False
        """Whether some access lay in none of the arguments."""

    @property
    def findings(self) -> list[Finding]:
        return [*self.found.values(), *(x for x in self._misled.values() if x)]

    def see(self, program: int, event: Touch | Misled | Mark) -> None:
        if isinstance(event, Touch):
            self._touch(program, event)
        elif isinstance(event, Misled) and not event.overflow.is_hashed:
            cause, fix = _overflow(event.overflow.op)
            who = f"{self._launch.module.name}, {self._launch.named(program)}"
            message = f"{who}: {cause}, which changes {event.what}"
            self._misled.setdefault(event.overflow.op, Finding("error", "overflow", message, fix))

    def _touch(self, program: int, touch: Touch) -> None:
        pointer = touch.pointer
        self.has_unbounded |= pointer is None
        if pointer is None or (key := (touch.site.op.source, pointer.name)) in self.found:
            return
        view = self._views[pointer.name]
        size = touch.site.size
        offsets = touch.offsets
        is_plain = not (view.has_holes or touch.overflow)
        if is_plain and view.start <= offsets.min() and offsets.max() + size <= view.end:
            return
        wrong = ~view.holds(offsets, size)
        if (wrap := touch.overflow) and not wrap.is_hashed:
            wrong |= (wrap.meant != offsets) & view.holds(wrap.meant, size)
        if wrong.any():
            self.found[key] = self._finding(program, touch, pointer, wrong)

    def _finding(self, program: int, touch: Touch, pointer: Pointer, wrong: np.ndarray) -> Finding:
        view = self._views[pointer.name]
        at = int(np.argmax(wrong))
        offset = int(touch.offsets[at])
        if touch.overflow and touch.overflow.meant[at] != offset:
            self._misled[touch.overflow.op] = None
            cause, fix = _wrapped_address(touch.overflow, at, view, pointer.name)
        else:
            cause, fix = self._cause(touch, pointer, overhangs=not wrong.all())
        who = f"{self._launch.module.name}, {self._launch.named(program)}, {touch.site}"
        index = (offset - view.start) // touch.site.size
        tensor = f"{pointer.name} ({by(view.tensor.shape) or 1})"
        if view.holds(touch.offsets[at : at + 1], touch.site.size)[0]:
            where = f"is the wrong element of {tensor}"
        elif view.start <= offset < view.end:
            where = f"is inside the storage of {tensor}, but outside the view"
        else:
            where = f"is outside {tensor}"
        severity: Severity = "warning" if touch.guess == "mask" else "error"
        return Finding(severity, "out-of-bounds", f"{who}: offset {index:,} {where}; {cause}", fix)

    def _cause(self, touch: Touch, pointer: Pointer, overhangs: bool) -> tuple[str, str]:
        """Return the likeliest cause of an access outside the view, and its fix."""
        site = touch.site
        name = pointer.name
        tensor = pointer.view
        view = self._views[name]
        strides = f"the strides of {name} are {tensor.strides}"
        as_given = f"index it by its own strides, or pass {name}.contiguous()"
        if site.access is None:
            return "its descriptor is larger than that", "give it the tensor's shape and strides"
        if view.is_expanded:
            return (
                f"it is expanded: {strides}, and the kernel takes a stride of 0 for more",
                as_given,
            )
        within = view.start <= touch.offsets.min() and touch.offsets.max() < view.end
        if view.has_holes and within and not (overhangs and self._knows_strides(site, pointer)):
            return f"{strides}, and the kernel uses another stride", as_given
        if odd := self._odd_strides(site, pointer):
            return f"{strides}, but {listed(odd)}", f"pass the strides of {name} itself"
        if tables := self._tables(site):
            cause = f"the offset comes from the values of {listed(tables)}"
            return (
                cause,
                "check those values and the index that is made of them, and skip any padding",
            )
        if site.access.mask and site.access.mask.literal is None:
            cause = "its mask lets that through"
            return cause, "correct the mask's bound on each axis, or the stride in the offset"
        if overhangs:
            return "the tile overhangs it", "mask the access"
        cause = "so is the whole tile"
        return cause, "correct the grid, the loop's bound or the stride in the offset"

    def _address_of(self, site: Site) -> list[Value]:
        """Return what a site's address is computed from, as far back as the loads among that."""
        assert site.access
        computing = tuple({op.name for op in self._kernel.ops if "load" not in op.name})
        return reached(filter(None, (site.access.pointer, site.access.offsets)), computing)

    def _factors(self, site: Site) -> dict[str, int]:
        """Return the integer arguments by which something is multiplied in a site's address."""
        parameters = self._launch.module.body.arguments
        given = dict(zip(parameters, self._launch.arguments, strict=True))
        products = [x.op for x in self._address_of(site) if x.op and x.op.name == "arith.muli"]
        factors = reached((x for op in products for x in op.operands), _CASTS)
        return {x.name: number for x in factors if isinstance(number := given.get(x), int)}

    def _knows_strides(self, site: Site, pointer: Pointer) -> bool:
        outer = {step for step in pointer.view.strides if step > 1}
        return outer <= set(self._factors(site).values())

    def _odd_strides(self, site: Site, pointer: Pointer) -> list[str]:
        """Word the arguments that serve as strides of a tensor, and are none of its strides."""
        tensor = pointer.view
        return [
            f"{name} is {number:,}"
            for name, number in self._factors(site).items()
            if tensor.dim() > 1 and _STRIDE_NAME.search(name) and number not in tensor.strides
        ]

    def _tables(self, site: Site) -> list[str]:
        loads = [x.op for x in self._address_of(site) if x.op in self._kernel.sites]
        return sorted({x.name for op in loads if op for x in self._kernel.arguments[op]})


def _overflow(op: Op) -> tuple[str, str]:
    """Return the cause and the fix of a wrap at an op."""
    what = _RESULTS.get(op.name, "sum")
    bits = op.result.type.bits
    cause = f"{'an' if bits == 8 else 'a'} {bits}-bit {what} at {op.source} overflows"
    if what == "cast":
        return cause, "keep the offset in int64"
    return (
        cause,
        f"widen an operand with .to(tl.int64) before that {what}, since after it is too late",
    )


def _wrapped_address(wrap: Overflow, at: int, view: View, name: str) -> tuple[str, str]:
    cause, fix = _overflow(wrap.op)
    if wrap.is_hashed:
        return cause, f"{fix}; or, if it is a hash, make it unsigned before its remainder is taken"
    meant = int(wrap.meant[at])
    instead = "masked" if meant < 0 else view.element(name, meant)
    return f"{cause}, and with 64 bits it would be {instead}", fix
