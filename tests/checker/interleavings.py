"""A tiny language of Triton kernels, and a search of all interleavings of their warps.

The search knows nothing of happens-before. A race is a state that can be reached in which two warps
are about to touch one element, and at least one of them to write it. A hang is a state in which no
warp can move. Each store writes a value of its own, so no race is harmless.
"""

import itertools
from typing import NamedTuple

WARPS = 2
LANES = 32 * WARPS
"""With an element for each thread, element i of a tile belongs to warp i // 32."""
SIZE = 8 * LANES


class Step(NamedTuple):
    """A tile's element i lies at `program * pitch + (i + turn) % 64 + shift`, if i < `width`."""

    op: str
    tensor: str = ""
    pitch: int = LANES
    width: int = LANES
    turn: int = 0
    shift: int = 0


def source(steps, programs):
    lines = ["me = tl.program_id(0)", f"i = tl.arange(0, {LANES})", "seen = i * 0.0"]
    for number, step in enumerate(steps):
        at = f"{step.tensor} + me * {step.pitch} + (i + {step.turn}) % {LANES} + {step.shift}"
        value = f"seen + (me * 100 + {number + 1}) * 64 + i"
        mask = f"i < {step.width}"
        lines += {
            "load": [f"seen += tl.load({at}, {mask}, 0.0)"],
            "store": [f"tl.store({at}, {value}, {mask})"],
            "add": [f"tl.atomic_add({at}, {value}, {mask}, sem='relaxed')"],
            "barrier": ["tl.debug_barrier()"],
            "lock": ["while tl.atomic_cas(flags, 0, 1, sem='acquire') == 1:", "    pass"],
            "unlock": ["tl.atomic_xchg(flags, 0, sem='release')"],
            "arrive": ["tl.atomic_add(flags + 1, 1, sem='release')"],
            "await": [
                f"while tl.atomic_add(flags + 1, 0, sem='acquire') < {programs}:",
                "    pass",
            ],
        }[step.op]
    lines.append(f"tl.store(out + me * {LANES} + i, seen)")
    header = (
        "import triton\nimport triton.language as tl\n\n@triton.jit\ndef kernel(a, b, out, flags):"
    )
    return "\n    ".join([header, *lines]) + "\n"


def as_compiled(steps, guards_atomics):
    """One thread makes a scalar atomic, and tells the others through a barrier if they ask."""
    for step in steps:
        if step.op in ("unlock", "arrive") and guards_atomics:
            yield Step("barrier")
        yield step
        if step.op in ("lock", "await"):
            yield Step("barrier")


def touched(step, program, warp):
    lanes = [i for i in range(32 * warp, 32 * warp + 32) if i < step.width]
    places = (program * step.pitch + (i + step.turn) % LANES + step.shift for i in lanes)
    return {(step.tensor, x) for x in places} if step.tensor else set()


def faults(steps, programs, guards_atomics):
    """Return which of "race" and "hang" some interleaving has."""
    steps = list(as_compiled(steps, guards_atomics))
    warps = list(itertools.product(range(programs), range(WARPS)))
    reach = {
        (who, at): touched(step, *warp)
        for who, warp in enumerate(warps)
        for at, step in enumerate(steps)
    }

    def moves(places, held, arrived):
        for who, (_, warp) in enumerate(warps):
            if places[who] == len(steps):
                continue
            op = steps[places[who]].op
            if op == "barrier":
                if warp == 0 and len(set(places[who : who + WARPS])) == 1:
                    moved = [places[who] + 1] * WARPS
                    yield (*places[:who], *moved, *places[who + WARPS :]), held, arrived
                continue
            op = op if warp == 0 else ""
            if not ((op == "lock" and held) or (op == "await" and arrived < programs)):
                moved = (*places[:who], places[who] + 1, *places[who + 1 :])
                yield moved, op == "lock" or (held and op != "unlock"), arrived + (op == "arrive")

    def races(places):
        live = [x for x in enumerate(places) if x[1] < len(steps)]
        for one, other in itertools.combinations(live, 2):
            ops = {steps[one[1]].op, steps[other[1]].op}
            if ops not in ({"load"}, {"add"}) and not reach[one].isdisjoint(reach[other]):
                return True
        return False

    found = set()
    todo = [((0,) * len(warps), False, 0)]
    seen = set(todo)
    while todo:
        state = todo.pop()
        following = list(moves(*state))
        if "race" not in found and races(state[0]):
            found.add("race")
        if not following and min(state[0]) < len(steps):
            found.add("hang")
        todo += [x for x in following if x not in seen]
        seen.update(following)
    return found
