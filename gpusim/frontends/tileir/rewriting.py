"""Repairs and minimises token graphs, with the fewest edges that a greedy search finds."""

import copy
from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from gpusim.frontends.tileir.accesses import Loop
from gpusim.frontends.tileir.conflicts import Pair
from gpusim.frontends.tileir.edges import single_chain, with_edges, without_order
from gpusim.frontends.tileir.flow import Depth, Order
from gpusim.frontends.tileir.program import MAKES_TOKEN, TOKEN, Op, Program
from gpusim.frontends.tileir.tidying import tidied

MAX_REWRITTEN = 128
"""The most memory operations in a kernel that is rewritten."""

Edge = tuple[int, int]
"""The lines of two ops, of which the second waits for the first."""


class Size(NamedTuple):
    """The measures of a token graph. Sizes compare by critical path first."""

    critical_path: int
    """The memory operations in the longest chain, with loops of up to four trips."""
    edges: int
    """The inputs of memory operations and joins, other than new tokens."""
    joins: int
    """The `join_tokens` ops."""
    tokens: int
    """The tokens that ops make, and that loops and branches carry."""


def size(program: Program, loops: Mapping[int, Loop]) -> Size:
    ops = list(program.ops())
    new = {op.results[0] for op in ops if op.name == "make_token"}
    made = sum(op.name in MAKES_TOKEN for op in ops)
    carried = sum((op.types + op.result_types).count(TOKEN) for op in ops if op.regions)
    edges = sum(x not in new for op in ops for x in op.tokens)
    joins = sum(op.name == "join_tokens" for op in ops)
    return Size(Depth(program, loops).longest, edges, joins, made + carried)


class Rewriter:
    """Rewrites programs so that they order the `required` pairs, with no edge to spare."""

    def __init__(self, required: Set[Pair], loops: Mapping[int, Loop]) -> None:
        self._required = required
        self._loops = loops

    def _missing(self, program: Program) -> set[Pair]:
        return Order(program, self._loops).unordered & self._required

    def repaired(self, program: Program) -> tuple[Program, list[Edge]]:
        """Return the program with the missing order added, and the edges that this took."""
        edges: list[Edge] = []
        while missing := self._missing(with_edges(program, edges)):
            nearest = min(missing, key=lambda x: (x.loop != 0, x.second, x.far, -x.first))
            edges.append((nearest.first, nearest.second))
        for edge in list(edges):
            if not self._missing(with_edges(program, [x for x in edges if x != edge])):
                edges.remove(edge)
        added, _ = self.pruned(with_edges(program, edges), lambda op: op.line == 0)
        return added, edges

    def pruned(
        self, program: Program, may_change: Callable[[Op], bool] = lambda _: True
    ) -> tuple[Program, list[tuple[str, Op]]]:
        """Return the program without the tokens that it can spare, and each with the op it fed."""
        program = copy.deepcopy(program)
        spared = []
        new = {op.results[0] for op in program.ops() if op.name == "make_token"}
        for op in filter(may_change, reversed(list(program.ops()))):
            for token in [x for x in op.tokens if x not in new]:
                before = op.tokens
                op.tokens = [x for x in before if x != token]
                if self._missing(program):
                    op.tokens = before
                else:
                    spared.append((token, op))
        return tidied(program), spared[::-1]

    def minimised(self, program: Program) -> Program:
        """Prune the program, a graph made afresh and a single chain, and return the smallest."""
        afresh, _ = self.repaired(tidied(without_order(program)))
        starts = (program, afresh, tidied(single_chain(program)))
        return min((self.pruned(x)[0] for x in starts), key=lambda x: size(x, self._loops))
