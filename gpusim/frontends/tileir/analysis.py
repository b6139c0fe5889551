"""The public answers about one kernel's tokens: races, rewrites and certificates."""

import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gpusim.frontends.tileir import certificate as certificates
from gpusim.frontends.tileir.conflicts import (
    PRIME,
    Assumptions,
    Conflicts,
    Pair,
    nearest,
    overlapping_stores,
)
from gpusim.frontends.tileir.edges import single_chain
from gpusim.frontends.tileir.flow import NOMINAL_TRIPS, Order
from gpusim.frontends.tileir.indices import Symbol
from gpusim.frontends.tileir.parsing import parse
from gpusim.frontends.tileir.program import Program
from gpusim.frontends.tileir.rewriting import MAX_REWRITTEN, Edge, Rewriter, Size, size
from gpusim.frontends.tileir.tidying import tidied
from gpusim.support.diagnostics import Finding, InputError, KernelError, errors
from gpusim.support.files import PathLike, check_version, read_json, read_text, write_atomically
from gpusim.support.files.validation import validated
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted

_NOT_MOVED_PAST = ("acquire", "release", "acq_rel")


def _program(source: PathLike) -> Program:
    """Parse a file, or a string that is itself Tile IR."""
    if isinstance(source, str) and re.search(r"entry\s+@", source) and not os.path.isfile(source):
        return parse(source.replace("\r", ""), "the text")
    return parse(read_text(source), str(source))


class Tokens:
    """Checks that a Tile IR kernel's tokens order every two accesses that may conflict.

    Printing it gives the report of `gpusim check`.

    Args:
        source: The path of a file as `tileirdisasm` prints it, or that text itself.
        aliases: Groups of pointer parameters that may overlap, each a list of names or a string
            such as `"arg0,arg3"`; or `"all"`. No other parameters are taken to overlap.
        **given: Values of scalar parameters, by name.

    Raises:
        InputError: The text cannot be read, is above a limit, or lacks a named parameter.
    """

    def __init__(
        self, source: PathLike, /, aliases: Sequence[Sequence[str]] | str = (), **given: int
    ) -> None:
        groups = [aliases] if isinstance(aliases, str) else aliases
        names = (x.split(",") if isinstance(x, str) else x for x in groups)
        self._assumed = Assumptions(
            tuple(tuple(x.strip(" %") for x in group) for group in names), given
        )
        self._program = _program(source)
        self._conflicts = Conflicts(self._program, self._assumed)
        self._order = Order(self._program, self._conflicts.loops)
        self._excuses = {pair: self._conflicts.excuse(pair) for pair in self._order.possible}
        self._required = {pair for pair, excuse in self._excuses.items() if excuse is None}
        self.name = self._program.name
        """The name of the kernel's entry."""

    @property
    def required(self) -> list[Pair]:
        """The pairs of executions that may conflict, and so must be ordered.

        Each has the lines `first` and `second`. Its `loop` is the line of the outermost loop that
        goes round between them, or 0, and `far` says whether that goes round more than once.
        """
        return sorted(self._required)

    @property
    def assumptions(self) -> list[str]:
        """What the verdict takes for granted, in words."""
        return self._assumed.in_words()

    @functools.cached_property
    def findings(self) -> list[Finding]:
        """An error for each store that overlaps itself, and for each two ops that may race.

        If no two ops race, a note lists the edges that can go.
        """
        found = [
            Finding(
                "error",
                "tokens.self-overlap",
                f"the {store} writes one element several times",
                "give the array a stride, or store a tile of one element along that axis",
            )
            for store in overlapping_stores(self._conflicts.accesses.values())
        ]
        races = nearest(self._order.unordered & self._required)
        found.extend(map(self._race, races) if races else self._spare())
        return found

    def rewritten(self) -> str:
        """Return the kernel's text with a repair if it races, and else with its tokens minimised.

        Raises:
            InputError: The kernel has more than 128 memory operations.
        """
        return str(self._rewritten)

    @property
    def sizes(self) -> dict[str, Size]:
        """The `critical_path`, `edges`, `joins` and `tokens` of some versions of the token graph.

        The keys are "as written", "single chain", and "repaired" or "minimised" unless the kernel
        is too large to rewrite.
        """
        programs = {"as written": self._program}
        if self._rewritable:
            programs["repaired" if self._races else "minimised"] = self._rewritten
        programs["single chain"] = tidied(single_chain(self._program))
        return {name: size(x, self._conflicts.loops) for name, x in programs.items()}

    def certificate(self) -> dict[str, Any]:
        """Return a proof that the kernel has no race, as JSON data that `verify_tokens` checks.

        Raises:
            KernelError: The kernel has an error finding.
        """
        if wrong := errors(self.findings):
            raise KernelError(wrong)
        return certificates.Certificate(
            format="gpusim-token-certificate",
            version=certificates.VERSION,
            sha256=certificates.digest(self._program, self._assumed),
            aliases=self._assumed.aliases,
            given=dict(self._assumed.given),
            invariants={
                line: {token: sorted(missed) for token, missed in head.items()}
                for line, head in self._order.heads.items()
            },
            unordered=[(*x, self._excuses[x] or "") for x in sorted(self._order.unordered)],
        ).model_dump(mode="json")

    def save_certificate(self, path: PathLike) -> None:
        """Write the `certificate` to a JSON file."""
        write_atomically(path, json.dumps(self.certificate()) + "\n")

    def __repr__(self) -> str:
        return str(explain_tokens(self))

    @property
    def _races(self) -> bool:
        return not self._order.unordered.isdisjoint(self._required)

    @property
    def _rewritable(self) -> bool:
        return len(self._conflicts.accesses) <= MAX_REWRITTEN

    @functools.cached_property
    def _rewriter(self) -> Rewriter:
        if not self._rewritable:
            raise InputError(
                f"only kernels of up to {MAX_REWRITTEN} memory operations are rewritten"
            )
        kept = filter(self._has_meaning, self._order.possible - self._order.unordered)
        return Rewriter({*self._required, *kept}, self._conflicts.loops)

    def _has_meaning(self, pair: Pair) -> bool:
        """Return whether an order that no race calls for matters to other blocks or to output."""
        both = self._conflicts.both(pair)
        if any(x.ordering in _NOT_MOVED_PAST for x in both):
            return True
        if all(x.op.name == "print_tko" for x in both):
            return True
        return all(x.ordering != "weak" for x in both) and self._conflicts.may_alias(*both)

    @functools.cached_property
    def _repair(self) -> tuple[Program, list[Edge]]:
        return self._rewriter.repaired(self._program)

    @functools.cached_property
    def _rewritten(self) -> Program:
        return self._repair[0] if self._races else self._rewriter.minimised(self._program)

    def _spare(self) -> Iterator[Finding]:
        spared = self._rewriter.pruned(self._program)[1] if self._rewritable else []
        if spared:
            edges = ", ".join(f"{token} into {op.name} at line {op.line}" for token, op in spared)
            yield Finding("note", "tokens.needless", f"these edges can all go: {edges}")

    def _race(self, pair: Pair) -> Finding:
        """Describe a race, with values at which the two meet if there are any, and its fix."""
        first, second = self._conflicts.both(pair)
        arrays = " and ".join(sorted(first.bases | second.bases))
        trips = "2 or more trips" if pair.far else "one trip"
        when = f", {trips} of the loop at line {pair.loop} later" if pair.loop else ""
        message = f"no token orders the {first} before the {second}{when}. "
        example = self._conflicts.example(pair) if self._conflicts.comparable(pair) else None
        if example is None:
            message += f"They cannot be shown to touch different elements of {arrays}"
        else:
            message += f"They touch the same elements of {arrays}{_when(example)}"
        edges = self._repair[1] if self._rewritable else [(pair.first, pair.second)]
        steps = (f"line {b} also take the latest token of line {a}" for a, b in edges)
        fix = f"let {', and '.join(steps)}"
        if pair.loop:
            fix += ", carried round the loop"
        return Finding("error", "tokens.race", message, fix)


def _when(example: dict[Symbol, int]) -> str:
    """Put an example's scalars into words, such as " when %i is 1 and then 2"."""
    values = {symbol.name: value for symbol, value in example.items() if not symbol.per_element}
    words = []
    for name, value in values.items():
        if name + PRIME in values:
            words.append(f"{name} is {values[name + PRIME]} and then {value}")
        elif not (name.endswith(PRIME) and name.removesuffix(PRIME) in values):
            words.append(f"{name} is {value}")
    return f" when {', '.join(words)}" if words else ""


def verify_tokens(source: PathLike, certificate: PathLike | dict[str, Any]) -> list[Finding]:
    """Check that a certificate proves a Tile IR kernel free of races.

    Args:
        source: The kernel's file, or its text.
        certificate: What `Tokens.certificate` returned, or the path of a saved one.

    Returns:
        No findings if the proof holds, and else one that says why it does not.

    Raises:
        InputError: The kernel or the certificate cannot be read.
    """
    place = "the certificate" if isinstance(certificate, dict) else str(certificate)
    document = certificate if isinstance(certificate, dict) else read_json(certificate)
    proof = validated(certificates.Certificate, document, place)
    check_version(proof.version, certificates.VERSION, place)
    try:
        certificates.verify(_program(source), proof)
    except certificates.Rejected as reason:
        return [Finding("error", "tokens.certificate", f"{place}: {reason}", "make a new one")]
    return []


def explain_tokens(tokens: Tokens) -> Answer:
    """Say whether the kernel can race, and how large its token graph is."""
    races = len(errors(tokens.findings))
    pairs = {(x.first, x.second) for x in tokens.required}
    verdict = counted(races, "possible race") if races else "no race, in any schedule"
    rows = [(name, x.tokens, x.joins, x.edges, x.critical_path) for name, x in tokens.sizes.items()]
    return Answer(
        f"{tokens.name}: {verdict}.",
        {"lines that must be ordered": ", ".join(f"{a}->{b}" for a, b in sorted(pairs)) or "none"},
        [Table("Token graph", ("graph", "tokens", "joins", "edges", "critical path"), rows)],
        tokens.findings,
        [
            f"the critical path counts accesses, with loops of up to {NOMINAL_TRIPS} trips",
            *(f"assumed: {assumption}" for assumption in tokens.assumptions),
        ],
    )
