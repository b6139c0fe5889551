"""Reads the text form of Tile IR, as `tileirdisasm` prints it."""

import itertools
import re
from collections.abc import Iterator

from gpusim.frontends.mlir.scanning import (
    STRING,
    VALUE,
    has_results,
    items,
    line_error,
    replace_values,
    take_locations,
    take_results,
    without_strings,
)
from gpusim.frontends.tileir.program import EXITS, LOOPS, MAKES_TOKEN, ORDERED, TOKEN, Op, Program
from gpusim.support.diagnostics import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 8
MAX_ACCESSES = 1000

Scope = dict[str, str]
"""The values that can be used at some point: from the name in the text to the unique name."""

_NOISE = re.compile(rf"({STRING})|!?cuda_tile\.(?=[a-z])|^#loc.*")
_STARTS_WITHOUT_RESULTS = re.compile(
    rf"}}|(?:{'|'.join([*EXITS, *LOOPS])}|if|assert|print\w*|call)\b"
)
_ENTRY = re.compile(r"\s*entry\s+@([^\s(]+)\s*\(")
_PARAMETER = re.compile(rf"({VALUE.pattern})\s*:\s*([^%]+?)\s*(?:,\s*|$)(?=%|$)")
_TOKEN_CLAUSE = re.compile(rf"\s*\btoken\s*=\s*({VALUE.pattern})")
_ITER_VALUES = re.compile(r"iter_values\s*\(([^)]*)\)")
_LEAST_OPERANDS = {"print_tko": 0, "store_view_tko": 2, "store_ptr_tko": 2}


def parse(text: str, place: str) -> Program:
    """Read a text with one `entry`. An InputError names `place`, and the line at fault."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{place} is above the limit of {MAX_BYTES >> 20} MiB of Tile IR")
    lines = [_cleaned(line) for line in text.split("\n")]
    entries = [at for at, line in enumerate(lines) if _ENTRY.match(line)]
    if len(entries) != 1:
        raise InputError(f"{place} must hold one Tile IR `entry @name(...)`, not {len(entries)}")
    entry = entries[0]
    start = next((at + 1 for at in range(entry, len(lines)) if lines[at].endswith("{")), None)
    if start is None:
        raise line_error(place, entry + 1, "the entry has no body")
    signature = " ".join(lines[entry:start])
    parameters = dict(_PARAMETER.findall(signature.partition("(")[2].partition(")")[0]))
    reader = _Reader(lines, start, place, set(VALUE.findall(text)))
    body = reader.block({name: name for name in parameters}, "return", 0)
    head = "\n".join(filter(None, lines[:start]))
    tail = "\n".join(filter(None, lines[reader.at - 1 :]))
    program = Program(_ENTRY.findall(signature)[0], parameters, body, head, tail)
    if len(program.accesses()) > MAX_ACCESSES:
        raise InputError(f"{place} is above the limit of {MAX_ACCESSES:,} memory operations")
    return program


def _cleaned(line: str) -> str:
    """Return a line without its comment, its locations and the dialect's name."""
    text, _ = take_locations(line)
    return _NOISE.sub(lambda found: found[1] or "", text)


def _exit_types(op: Op) -> dict[str, list[str]]:
    """Return the types that each kind of exit from an op's regions must pass."""
    if op.name == "if":
        return {"yield": op.result_types}
    return {"continue": op.types, "break": op.result_types} if op.name in LOOPS else {}


def _tokens_among(names: list[str], types: list[str]) -> list[str]:
    return [name for name, kind in zip(names, types, strict=False) if kind == TOKEN]


class _Reader:
    """Reads blocks from cleaned lines, gives each value a unique name, and checks the tokens."""

    def __init__(self, lines: list[str], at: int, place: str, written: set[str]) -> None:
        self._lines = lines
        self._place = place
        self._written = written
        """Every name in the text. A made-up name avoids them."""
        self._defined = set[str]()
        self._tokens = set[str]()
        self.at = at
        """The index of the next line."""
        self._line = at
        """The number of the line that an error names."""
        self._closing = ""
        """The line that ended the latest block, such as `} else {`."""

    def block(self, scope: Scope, implied_exit: str, depth: int) -> list[Op]:
        """Read up to a closing brace. The block ends with an exit, even where none is written."""
        if depth > MAX_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_DEPTH} deep")
        block = []
        while not (text := self._statement()).startswith("}"):
            block.append(self._op(text, scope, depth))
        self._closing = text
        if not block or block[-1].name not in EXITS:
            block.append(Op(implied_exit, self._line))
        return block

    def _error(self, cause: str) -> InputError:
        return line_error(self._place, self._line, cause)

    def _statement(self) -> str:
        """Read the next statement, which may run on over several lines."""
        while self.at < len(self._lines) and not self._lines[self.at].strip():
            self.at += 1
        if self.at == len(self._lines):
            raise self._error("the text ends inside a block")
        text = self._lines[self.at].strip()
        self.at += 1
        self._line = self.at
        while self.at < len(self._lines) and not (text.endswith("{") or text == "}"):
            following = self._lines[self.at].strip()
            if has_results(following) or _STARTS_WITHOUT_RESULTS.match(following):
                break
            text = f"{text} {following}".strip()
            self.at += 1
        return text

    def _opaque_region(self) -> Iterator[str]:
        """Read the lines of a reduction's region, which touches no memory and is kept as text."""
        depth = 1
        while depth > 0 and self.at < len(self._lines):
            line = self._lines[self.at]
            self.at += 1
            depth += line.count("{") - line.count("}")
            yield line

    def _op(self, text: str, scope: Scope, depth: int) -> Op:
        results, text = take_results(text)
        name, _, rest = text.partition(" ")
        op = Op(name, self._line)
        if name in (*LOOPS, "if"):
            self._control(op, rest.removesuffix("{").strip(), scope, depth)
        elif rest.endswith("{"):
            self._plain(op, "\n".join([rest, *self._opaque_region()]), scope)
        else:
            self._plain(op, rest, scope)
        self._line = op.line
        op.results = [self._define(result, scope) for result in results]
        self._check(op)
        if op.name in MAKES_TOKEN:
            op.results = op.results or [self._define("%unused", {})]
            self._tokens.add(op.results[-1])
        self._tokens.update(_tokens_among(op.results, op.result_types))
        return op

    def _plain(self, op: Op, text: str, scope: Scope) -> None:
        """Fill in an op that is no loop or branch, from the text after its name."""
        op.text = self._renamed(text, scope, must_exist="\n" not in text)
        if op.name in ORDERED:
            op.tokens = _TOKEN_CLAUSE.findall(op.text)
            op.text = _TOKEN_CLAUSE.sub("", op.text)
            if len(op.operands) < _LEAST_OPERANDS.get(op.name, 1) or len(op.tokens) > 1:
                raise self._error(f"{op.name} lacks operands, or has several tokens")
        elif op.name == "join_tokens":
            op.tokens = op.operands
            op.text = ""
        elif op.name in EXITS:
            op.values = op.operands
            op.types = items(op.text.partition(":")[2])
            op.text = ""
        elif op.name != "make_token":
            words = without_strings(f"{op.name} {text}")
            if op.name == "call" or re.search(r"_tko\b|\btoken\b", words):
                raise self._error(f"gpusim does not know how {op.name} orders memory")

    def _control(self, op: Op, header: str, scope: Scope, depth: int) -> None:
        """Fill in a loop or a branch, with its regions. A branch always gets two."""
        inner = dict(scope)
        self._header(op, header, scope, inner)
        op.regions = [self.block(inner, "continue" if op.name in LOOPS else "yield", depth + 1)]
        if op.name == "if" and "else" in self._closing:
            op.regions.append(self.block(dict(scope), "yield", depth + 1))
        elif op.name == "if":
            op.regions.append([Op("yield")])

    def _header(self, op: Op, text: str, scope: Scope, inner: Scope) -> None:
        """Read `... iter_values(%a = %first) : types -> result types`, and define `%a` inside."""
        clause = _ITER_VALUES.search(text)
        pairs = clause[1] if clause else ""
        before = text[: clause.start()] if clause else text
        if clause and pairs:
            carried, _, results = text[clause.end() :].partition("->")
        else:
            carried = ""
            before, _, results = before.partition("->")
        op.result_types = items(results.strip(" :").removeprefix("(").removesuffix(")"))
        op.types = list(op.result_types) if op.name == "for" else items(carried.strip(" :"))
        for pair in items(pairs):
            argument, _, value = pair.partition("=")
            op.values.append(self._renamed(value.strip(), scope))
            op.arguments.append(self._define(argument.strip(), inner))
        if op.name == "for":
            if len(operands := VALUE.findall(before)) != 4:
                raise self._error("expected `for %i in (%first to %end, step %step)`")
            self._define(operands[0], inner)
        op.text = self._renamed(before.strip(), inner)
        if len(op.arguments) != len(op.types):
            raise self._error(f"{len(op.arguments)} carried values have {len(op.types)} types")
        self._tokens.update(_tokens_among(op.arguments, op.types))

    def _check(self, op: Op) -> None:
        """Check that an op's tokens are tokens, and that its exits and results fit its types."""
        for name in (*op.tokens, *_tokens_among(op.values, op.types)):
            if name not in self._tokens:
                raise self._error(f"{name} is no token")
        for kind, types in _exit_types(op).items():
            if any(x.types != types or len(x.values) != len(types) for x in op.exits(kind)):
                raise self._error(f"a {kind} of this {op.name} does not pass what it declares")
        if op.regions and len(op.results) != len(op.result_types):
            raise self._error(f"{op.name} has {len(op.results)} results, and other types")

    def _define(self, name: str, scope: Scope) -> str:
        """Bring a value into scope, and return its unique name.

        Sibling regions reuse names, and `%name#1` cannot stand alone before an `=`.
        """
        unique = name
        if "#" in name or name in self._defined:
            stem = re.sub(r"^%(?=\d)", "%v", name.replace("#", "_"))
            options = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
            unique = next(x for x in options if x not in self._written and x not in self._defined)
        self._defined.add(unique)
        scope[name] = unique
        return unique

    def _renamed(self, text: str, scope: Scope, must_exist: bool = True) -> str:
        """Return the text with each value under its unique name."""

        def unique(name: str) -> str:
            if must_exist and name not in scope:
                raise self._error(f"{name} is not defined here")
            return scope.get(name, name)

        return replace_values(text, unique)
