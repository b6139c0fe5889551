"""Integer expressions as sums of symbols and of what is not linear in them."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "multiply": operator.mul,
    "floor": operator.floordiv,
    "ceiling": lambda a, b: -(-a // b),
    "truncate": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "remainder": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "mini": min,
    "maxi": max,
}


@dataclass(frozen=True, order=True)
class Symbol:
    name: str
    loops: tuple[int, ...] = ()
    """Those in whose every trip it can change."""
    per_element: bool = False
    least: float = -math.inf
    most: float = math.inf
    step: int = 1


@dataclass(frozen=True)
class Applied:
    operation: str
    a: "Sum"
    b: "Sum"


@dataclass(frozen=True)
class Sum:
    constant: int = 0
    terms: frozenset[tuple[Symbol | Applied, int]] = frozenset()

    @staticmethod
    def of(atom: Symbol | Applied) -> "Sum":
        return Sum(0, frozenset({(atom, 1)}))

    def __add__(self, other: "Sum") -> "Sum":
        factors = Counter(dict(self.terms))
        factors.update(dict(other.terms))
        return Sum(self.constant + other.constant, frozenset(x for x in factors.items() if x[1]))

    def __mul__(self, factor: int) -> "Sum":
        terms = frozenset((atom, n * factor) for atom, n in self.terms if factor)
        return Sum(self.constant * factor, terms)

    def __sub__(self, other: "Sum") -> "Sum":
        return self + other * -1

    def symbols(self) -> Iterator[Symbol]:
        for atom, _ in self.terms:
            yield from (
                [atom] if isinstance(atom, Symbol) else (*atom.a.symbols(), *atom.b.symbols())
            )

    def substituted(self, replace: Callable[[Symbol], "Sum"]) -> "Sum":
        total = Sum(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, Symbol):
                total += replace(atom) * factor
            else:
                a = atom.a.substituted(replace)
                b = atom.b.substituted(replace)
                total += applied(atom.operation, a, b) * factor
        return total

    def value(self, values: Mapping[Symbol, int]) -> int:
        return self.constant + sum(
            factor * values[x]
            if isinstance(x, Symbol)
            else factor * OPERATIONS[x.operation](x.a.value(values), x.b.value(values))
            for x, factor in self.terms
        )

    def never_zero(self) -> bool:
        """As far as its bounds, its factors' common divisor, or two remainders can show."""
        least = most = float(self.constant)
        for atom, factor in self.terms:
            ends = (atom.least, atom.most) if isinstance(atom, Symbol) else (-math.inf, math.inf)
            least = least + min(factor * x for x in ends)
            most = most + max(factor * x for x in ends)
        divisor = math.gcd(*(factor for _, factor in self.terms))
        return least > 0 or most < 0 or bool(divisor and self.constant % divisor) or self._apart()

    def _apart(self) -> bool:
        atoms = [x for x, _ in self.terms if isinstance(x, Applied) and x.operation == "remainder"]
        if (
            self.constant
            or len(atoms) != 2
            or len(self.terms) != 2
            or sum(n for _, n in self.terms)
        ):
            return False
        gap = atoms[0].a - atoms[1].a
        modulus = atoms[0].b
        known = modulus == atoms[1].b and not (gap.terms or modulus.terms) and modulus.constant
        return bool(known and gap.constant % modulus.constant)


def applied(operation: str, a: Sum, b: Sum) -> Sum:
    if operation == "multiply" and not (a.terms and b.terms):
        return a * b.constant if a.terms else b * a.constant
    if not (a.terms or b.terms) and b.constant:
        return Sum(OPERATIONS[operation](a.constant, b.constant))
    return Sum.of(Applied(operation, a, b))
