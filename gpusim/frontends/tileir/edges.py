"""Adds token edges to a program, carrying the tokens through its branches and loops."""

import copy
import itertools
from collections.abc import Collection, Iterator, Mapping

from gpusim.frontends.mlir.scanning import VALUE
from gpusim.frontends.tileir.program import EXITS, ORDERED, TOKEN, Op, Program


def new_names(program: Program) -> Iterator[str]:
    """Yield names for tokens that the program does not use yet."""
    taken = set(VALUE.findall(str(program)))
    return (name for n in itertools.count() if (name := f"%order{n}") not in taken)


def without_order(program: Program) -> Program:
    """Return a copy in which no ordered op takes a token."""
    bare = copy.deepcopy(program)
    for op in bare.accesses().values():
        op.tokens = []
    return bare


def with_edges(program: Program, edges: Collection[tuple[int, int]]) -> Program:
    """Return a copy in which each edge's second line also waits for its first, in every trip."""
    firsts = {first: first for first, _ in edges}
    needs = {second: [a for a, b in edges if b == second] for _, second in edges}
    return _Threader(program, firsts, needs).program


def single_chain(program: Program) -> Program:
    """Return a copy in which each ordered op waits for the one that ran before it."""
    feeds = dict.fromkeys(program.accesses(), 0)
    needs = {line: [0] for line in feeds}
    return _Threader(without_order(program), feeds, needs).program


class _Threader:
    """Carries extra tokens, called variables, through a copy of a program.

    `feeds` says which variable comes to follow the op at a line, and `needs` which variables the
    op at a line waits for. An op may then take several tokens, until `tidied` joins them.
    """

    def __init__(
        self, program: Program, feeds: Mapping[int, int], needs: Mapping[int, list[int]]
    ) -> None:
        self.program = copy.deepcopy(program)
        self._feeds = feeds
        self._needs = needs
        self._names = new_names(program)
        self._variables = sorted(set(feeds.values()))
        start = Op("make_token", results=[next(self._names)], text=f": {TOKEN}")
        self._thread(self.program.body, dict.fromkeys(self._variables, start.results[0]))
        self.program.body.insert(0, start)

    def _thread(self, block: list[Op], current: dict[int, str]) -> None:
        """Rewrite a block. `current` has the token that each variable is at its start."""
        for op in list(block):
            if op.name in ORDERED:
                op.tokens += [current[x] for x in self._needs.get(op.line, ())]
                if (variable := self._feeds.get(op.line)) is not None:
                    join = Op("join_tokens", results=[next(self._names)], tokens=[op.results[-1]])
                    if current[variable] not in op.tokens:
                        join.tokens.insert(0, current[variable])
                    block.insert(block.index(op) + 1, join)
                    current[variable] = join.results[0]
            elif op.name in EXITS and op.name != "return":
                self._pass_on(op, current)
            elif op.regions:
                inner = current
                if op.name != "if":
                    self._pass_on(op, current)
                    inner = self._define(op.arguments)
                for region in op.regions:
                    self._thread(region, dict(inner))
                current = self._define(op.results)
                op.result_types += [TOKEN] * len(current)

    def _pass_on(self, op: Op, current: dict[int, str]) -> None:
        """Make a loop or an exit pass on every variable too."""
        op.values += current.values()
        op.types += [TOKEN] * len(current)

    def _define(self, names: list[str]) -> dict[int, str]:
        """Append a new name for each variable to some arguments or results, and return them."""
        defined = {variable: next(self._names) for variable in self._variables}
        names += defined.values()
        return defined
