"""Sets of the registers whose values are still needed, some of them only under a predicate.

ptxas often sets a register under a guard and then uses it under the same guard. Whatever the
register held before is then not needed, although the guarded write does not replace it.

A set is an integer. Its lowest `REGISTERS` bits are the registers that are needed in any case.
Above those is the same number of bits for each condition, which is a predicate or its negation.
"""

from collections.abc import Iterable

from gpusim.frontends.sass.expressions import Expression, invert

REGISTERS = 384
"""More than the registers and predicates that there are."""
ALWAYS = 0
_PREDICATES = [f"{kind}P{number}" for kind in ("", "U") for number in range(7)]
_CONDITIONS: dict[Expression, int] = {
    **{name: 2 * at + 2 for at, name in enumerate(_PREDICATES)},
    **{invert(name): 2 * at + 3 for at, name in enumerate(_PREDICATES)},
}
"""The negation of a condition differs from it in the lowest bit."""
_ONE_SET = (1 << REGISTERS) - 1


def condition_of(guard: Expression) -> int:
    """Return a guard's number, or ALWAYS if it is no plain predicate."""
    return _CONDITIONS.get(guard, ALWAYS)


def under(registers: int, condition: int) -> int:
    return registers << (condition * REGISTERS)


def is_needed(live: int, register: int, condition: int) -> bool:
    """Say whether a register that is set under a condition, given as its bit, is used later."""
    if live & register:
        return True
    other = 0
    while live := live >> REGISTERS:
        other += 1
        if live & register and other != condition ^ 1:
            return True
    return False


def before_writing(
    live: int, written: int, condition: int, is_certain: bool, names: Iterable[str | None]
) -> int:
    """Return what is needed before an instruction sets some registers, apart from its operands."""
    for name in names:
        if name in _CONDITIONS:  # Conditions mean something else before their predicate is set.
            for changed in (_CONDITIONS[name], _CONDITIONS[name] ^ 1):
                registers = live >> (changed * REGISTERS) & _ONE_SET
                live = live ^ under(registers, changed) | registers
                condition = ALWAYS if condition == changed else condition
    if is_certain:
        for other in range(live.bit_length() // REGISTERS + 1):
            live &= ~under(written, other)
    elif condition != ALWAYS:
        still_needed = under(live & written, condition ^ 1)
        live = live & ~written & ~under(written, condition) | still_needed
    return live
