"""Words the finding for a conflict, with the smallest change that would order its accesses."""

import numpy as np

from gpusim.checker.grid.conflicts import Conflict
from gpusim.checker.grid.ordering import Event, History
from gpusim.checker.grid.worlds import element_of
from gpusim.checker.views import View
from gpusim.frontends.triton.concrete.launch import Launch
from gpusim.frontends.triton.concrete.warps import SEVERAL
from gpusim.frontends.triton.ttgir.ir import SPECIALISE, walk
from gpusim.support.diagnostics import Finding

_BARRIER = "tl.debug_barrier()"


def race(conflict: Conflict, history: History, launch: Launch, doubt: str) -> Finding | None:
    """Return a conflict's finding, if it deserves one. A `doubt` makes it only a warning."""
    first, second = conflict.first, conflict.second
    name = launch.module.name
    pointer = first.touch.pointer
    if pointer and not 0 <= conflict.offset < launch.storages[pointer.storage].bytes:
        return None  # it is reported as out of bounds
    element = element_of(first.touch, conflict.offset)
    one, other = (
        f"the {event.touch.site} by {_who(conflict, launch, event, warp)}"
        for event, warp in zip((first, second), conflict.warps, strict=True)
    )
    both_store = first.touch.site.kind == second.touch.site.kind == "store"
    if conflict.is_harmless:
        if not both_store or first.program == second.program:
            return None
        message = f"{name}: {one} and {other} both write {element}, with the same value"
        return Finding("warning", "output.twice", message, "let one program store it")
    if first is second:
        site = first.touch.site
        message = f"the {site} by {launch.named(first.program)} writes {element} more than once"
    else:
        message = f"nothing orders {one} and {other}, on {element}"
    guesses = {first.touch.guess, second.touch.guess}
    if "mask" in guesses or ("path" in guesses and first.program != second.program):
        doubt = "unknown data decides whether both are made"
    elif _is_read_then_flagged(conflict):
        doubt = "it matters only if a warp falls behind by a whole load"
    elif both_store and _may_repeat_a_tile(conflict, launch):
        doubt = "what passes between warp partitions is not followed, so the values may be equal"
    values = ", with different values" if both_store and not doubt else ""
    message = f"{name}: {message}{values}{f'; {doubt}' if doubt else ''}"
    return Finding("warning" if doubt else "error", "race.global", message, _fix(conflict, history))


def _who(conflict: Conflict, launch: Launch, event: Event, warp: int) -> str:
    program = launch.named(event.program)
    if conflict.first.program != conflict.second.program:
        return program
    return f"{'every warp' if warp == SEVERAL else f'warp {warp}'} of {program}"


def _is_read_then_flagged(conflict: Conflict) -> bool:
    """Tell whether all warps load a word, and one of them then makes an atomic on it."""
    first, second = conflict.first, conflict.second
    is_read_by_all = first.program == second.program and conflict.warps[0] == SEVERAL
    return is_read_by_all and second.touch.site.kind == "atomic"


def _may_repeat_a_tile(conflict: Conflict, launch: Launch) -> bool:
    is_specialised = any(op.name == SPECIALISE for op in walk(launch.module.body.ops))
    first, second = conflict.first.touch, conflict.second.touch
    return is_specialised and first is not second and np.array_equal(first.offsets, second.offsets)


def _fix(conflict: Conflict, history: History) -> str:
    first, second = conflict.first, conflict.second
    sites = [first.touch.site, second.touch.site]
    kinds = sorted(site.kind for site in sites)
    if (pointer := first.touch.pointer) and View(pointer.view).is_expanded:
        return (
            f"{pointer.name} is expanded, with a stride of 0: pass a tensor with memory of its own"
        )
    if first is second:
        return "give each element of the tile an address of its own, or combine them with an atomic"
    if first.program == second.program:
        return f"put {_BARRIER} before the {sites[1]}"
    if narrow := [site for site in sites if site.scope == "cta"]:
        return f'give the {narrow[0]} scope="gpu"'
    if first.touch.storage.name in history.signalled:
        plain = next(site for site in sites if not site.scope)
        are_plain = not any(site.scope for site in sites)
        if are_plain and (fix := _link(conflict, history)):
            return fix
        if plain.kind == "load":
            return f'read it with an atomic of sem="acquire", in place of the {plain}'
        return f'use {_BARRIER} and tl.atomic_xchg(..., sem="release") in place of the {plain}'
    if fix := _link(conflict, history):
        return fix
    if kinds == ["atomic", "store"]:
        return "set its initial value before the launch, or use atomics for both"
    if history.signalled:
        return (
            "no wait enforces their order: check the value that is waited for, that both take the "
            "same lock, and that a signal comes before each reuse"
        )
    if _updates(first, conflict, history) and _updates(second, conflict, history):
        return "give it to one program; or, if it is a sum, use tl.atomic_add or a lock"
    if kinds == ["store", "store"]:
        return (
            "give each element one writer: check the stride, and the mask on each axis of the tile"
        )
    return (
        "write to another tensor than is read, read it in a later launch, or wait for a flag with "
        "atomics (the compiler may drop a wait on plain loads)"
    )


def _updates(event: Event, conflict: Conflict, history: History) -> bool:
    """Tell whether an event's program both loads and stores the conflict's element."""
    own = (x.touch for x in history.events[event.touch.storage.name] if x.program == event.program)
    return {"load", "store"} <= {x.site.kind for x in own if conflict.offset in x.offsets}


def _link(conflict: Conflict, history: History) -> str | None:
    """Find the signal that was meant to order two programs' accesses, and say what it lacks."""
    first, second = conflict.first, conflict.second
    signals = [x for name in history.signalled for x in history.events.get(name, ())]
    signals.sort(key=lambda x: x.time)
    between = [x for x in signals if first.time < x.time < second.time]
    sent = [x for x in between if x.program == first.program and np.any(x.touch.writes)]
    seen = [x for x in between if x.program == second.program and x.touch.site.scope]
    for send in sent:
        for receive in reversed(seen):
            is_same_place = send.touch.storage is receive.touch.storage and not set(
                send.touch.offsets.tolist()
            ).isdisjoint(receive.touch.offsets.tolist())
            if is_same_place and send.time < receive.time:
                return _lack(first, send, receive, second)
    return None


def _lack(first: Event, send: Event, receive: Event, second: Event) -> str | None:
    sender, receiver = send.touch.site, receive.touch.site
    changes = [
        f'give the {x} scope="gpu"' for x in dict.fromkeys((sender, receiver)) if x.scope == "cta"
    ]
    if not (sender.access and sender.access.order):
        changes.append(f'use tl.atomic_xchg(..., sem="release") in place of the {sender}')
    elif not sender.access.releases:
        changes.append(f'give the {sender} sem="release" or "acq_rel"')
    if not (receiver.access and receiver.access.order):
        changes.append(f'use tl.atomic_add(..., 0, sem="acquire") in place of the {receiver}')
    elif not receiver.access.acquires:
        changes.append(f'give the {receiver} sem="acquire" or "acq_rel"')
    if send.epoch == first.epoch:
        changes.append(f"put {_BARRIER} before the {sender}, which only one thread makes")
    if receive.epoch == second.epoch and receiver.access and receiver.access.order:
        changes.append(f"put {_BARRIER} after the {receiver}")
    return ", and ".join(changes) or None
