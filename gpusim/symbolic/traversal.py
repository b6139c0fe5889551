"""Walks over a term: what it contains, the term after a substitution, and its value."""

import functools
from collections.abc import Callable, Iterable, Mapping

from gpusim.symbolic import operators
from gpusim.symbolic.terms import ONE, Atom, Term, as_term, maximum, operator, summed

_CONSTRUCTORS: dict[str, Callable[..., Term]] = {
    "*": Term.__mul__,
    "//": Term.__floordiv__,
    "%": Term.__mod__,
    ">=0": operators.at_least_zero,
    "==0": lambda gap: operators.equal(gap, 0),
    "min": operators.minimum,
    "max": maximum,
    "select": operators.select,
    "1<<": operators.power_of_two,
    **{symbol: functools.partial(operators.bitwise, symbol) for symbol in "&|^"},
}


def atoms(term: Term) -> list[Atom]:
    """Return the atoms at every depth of a term, each after those in its arguments."""
    found = set[Atom]()
    todo = [term]
    while todo:
        fresh = [atom for atom, _ in todo.pop().parts if atom not in found]
        found.update(fresh)
        todo += [x for atom in fresh for x in atom.arguments]
    return sorted(found, key=lambda atom: atom.serial)


def leaves(term: Term) -> list[Term]:
    """Return the unknowns that a term depends on, oldest first."""
    return [atom.term for atom in atoms(term) if not atom.arguments]


def factors(flag: Term) -> list[Term]:
    """Split a flag into the conditions that must all hold for it to be set."""
    if flag.is_atom and flag.atom.kind == "*" and all(x.is_flag for x in flag.atom.arguments):
        return [factor for side in flag.atom.arguments for factor in factors(side)]
    return [] if flag is ONE else [flag]


def rebuilt(atom: Atom, arguments: Iterable[Term]) -> Term:
    """Apply an atom's operator to other arguments, and simplify the result."""
    if atom.kind == "lookup":
        return operator("lookup", tuple(arguments), atom.low, atom.high, atom.name)
    if atom.kind == "function":
        return operators.applied(atom.name, *arguments)
    return _CONSTRUCTORS[atom.kind](*arguments)


def substituted(term: Term, changes: Mapping[Term, Term]) -> Term:
    """Replace leaves by other terms, all at once, and simplify. A constant key is ignored."""
    done = {old.atom: new for old, new in changes.items() if old.parts and old is not new}
    touched = frozenset(atom.serial for atom in done)

    def changed(term: Term) -> Term:
        if touched.isdisjoint(term.leaves):
            return term
        constant = term.constant
        parts = list[tuple[Atom, int]]()
        for atom, times in term.parts:
            if touched.isdisjoint(atom.leaves):
                parts.append((atom, times))
                continue
            if atom not in done:
                arguments = [*map(changed, atom.arguments)]  # so that a level takes one stack frame
                done[atom] = rebuilt(atom, arguments)
            constant += done[atom].constant * times
            parts += [(inner, n * times) for inner, n in done[atom].parts]
        return summed(constant, parts)

    return changed(term)


def evaluated(term: Term, values: Mapping[Atom, int]) -> int:
    """Return a term's value, given the values of all its leaves, and of its lookups if any."""
    total = term.constant
    for atom, times in term.parts:
        if not atom.arguments or atom.kind == "lookup":
            value = values[atom]
        elif atom.kind == "function":
            a, b = atom.arguments
            value = atom.name(evaluated(a, values), evaluated(b, values))
        else:
            value = rebuilt(atom, [as_term(evaluated(x, values)) for x in atom.arguments]).constant
        total += value * times
    return total
