"""Reads the text form of Tile IR, as `tileirdisasm` prints it."""

import itertools
import re
from collections.abc import Iterator

from gpusim.frontends.tileir.program import (
    EXITS,
    LOOPS,
    ORDERED,
    TOKEN,
    TOKEN_CLAUSE,
    VALUE,
    Op,
    Program,
)
from gpusim.support.diagnostics import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 8
MAX_ACCESSES = 1000

_STRING = r'"(?:[^"\\]|\\.)*"'
_NOISE = re.compile(rf"({_STRING})|//.*|!?cuda_tile\.(?=[a-z])|^#loc.*")
_RESULTS = re.compile(r"((?:%[\w.$-]+(?::\d{1,4})?\s*,?\s*)+)=\s*")
_STARTS = re.compile(
    rf"{_RESULTS.pattern}|}}|(?:{'|'.join([*EXITS, *LOOPS])}|if|assert|print\w*|call)\b"
)
_ENTRY = re.compile(r"\s*entry\s+@([^\s(]+)\s*\(")


def parse(text: str, source: str) -> Program:
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is above the limit of {MAX_BYTES >> 20} MiB of Tile IR")
    lines = [_clean(line) for line in text.split("\n")]
    entries = [at for at, line in enumerate(lines) if _ENTRY.match(line)]
    if len(entries) != 1:
        raise InputError(f"{source} must hold one Tile IR `entry @name(...)`, not {len(entries)}")
    start = next((at for at in range(entries[0], len(lines)) if lines[at].endswith("{")), None)
    if start is None:
        raise InputError(f"{source}, line {entries[0] + 1}: the entry has no body")
    signature = " ".join(lines[entries[0] : start + 1])
    inside = signature[signature.index("(") + 1 :].split(")")[0]
    parameters = dict(re.findall(rf"({VALUE.pattern})\s*:\s*([^%]+?)\s*(?:,\s*|$)(?=%|$)", inside))
    reader = _Reader(lines, start + 1, source, set(VALUE.findall(text)))
    body = reader.block({name: name for name in parameters}, "return", 0)
    head, tail = ("\n".join(filter(None, x)) for x in (lines[: start + 1], lines[reader.at - 1 :]))
    program = Program(_ENTRY.findall(signature)[0], parameters, body, head, tail)
    if len(program.accesses()) > MAX_ACCESSES:
        raise InputError(f"{source} is above the limit of {MAX_ACCESSES:,} memory operations")
    return program


def _clean(line: str) -> str:
    """Without comments, locations and the dialect's name."""
    line = _NOISE.sub(lambda found: found[1] or "", line)
    while (start := re.sub(_STRING, lambda x: "_" * len(x[0]), line).find(" loc(")) >= 0:
        depths = itertools.accumulate((x == "(") - (x == ")") for x in line[start + 4 :])
        length = next((at for at, depth in enumerate(depths) if depth == 0), len(line))
        line = line[:start] + line[start + 5 + length :]
    return line.rstrip()


def _split(text: str) -> list[str]:
    """At the commas outside any brackets."""
    parts = [""]
    depth = 0
    for character in text:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


class _Reader:
    def __init__(self, lines: list[str], at: int, source: str, names: set[str]) -> None:
        self._lines = lines
        self.at = at
        self._source = source
        self._written = names
        self._defined = set[str]()
        self._tokens = set[str]()
        self._line = at

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._source}, line {self._line}: {cause}")

    def _statement(self) -> str:
        """The next one, with the lines that it runs on to."""
        while self.at < len(self._lines) and not self._lines[self.at].strip():
            self.at += 1
        if self.at == len(self._lines):
            raise self._error("the text ends inside a block")
        text = self._lines[self.at].strip()
        self._line = self.at + 1
        self.at = self.at + 1
        while self.at < len(self._lines) and not (text.endswith("{") or text == "}"):
            if _STARTS.match(following := self._lines[self.at].strip()):
                break
            text = f"{text} {following}".strip()
            self.at = self.at + 1
        return text

    def block(self, scope: dict[str, str], implied_exit: str, depth: int) -> list[Op]:
        if depth > MAX_DEPTH:
            raise self._error(f"blocks are nested more than {MAX_DEPTH} deep")
        block = []
        while not (text := self._statement()).startswith("}"):
            block.append(self._op(text, scope, depth))
        self._closing = text
        return (
            block if block and block[-1].name in EXITS else [*block, Op(implied_exit, self._line)]
        )

    def _op(self, text: str, scope: dict[str, str], depth: int) -> Op:
        given = _RESULTS.match(text)
        name, _, rest = text[given.end() if given else 0 :].partition(" ")
        op = Op(name, self._line)
        if name in (*LOOPS, "if"):
            inner = dict(scope)
            self._header(op, rest.removesuffix("{").strip(), scope, inner)
            op.regions = [self.block(inner, "yield" if name == "if" else "continue", depth + 1)]
            if name == "if":
                has_else = "else" in self._closing
                op.regions.append(
                    self.block(dict(scope), "yield", depth + 1) if has_else else [Op("yield")]
                )
        else:
            self._plain(op, "\n".join([rest, *self._body()]) if rest.endswith("{") else rest, scope)
        self._line = op.line
        for result in _split(given[1]) if given else ():
            stem, _, count = result.partition(":")
            names = [f"{stem}#{at}" for at in range(int(count))] if count else [stem]
            op.results += [self._define(x, scope) for x in names]
        self._note_tokens(op)
        return op

    def _body(self) -> Iterator[str]:
        """The lines of a reduction's region, which touches no memory."""
        depth = 1
        while depth > 0 and self.at < len(self._lines):
            line = self._lines[self.at]
            self.at = self.at + 1
            depth += line.count("{") - line.count("}")
            yield line

    def _plain(self, op: Op, text: str, scope: dict[str, str]) -> None:
        op.text = self._renamed(text, scope, must_exist="\n" not in text)
        if op.name in ORDERED:
            op.tokens = TOKEN_CLAUSE.findall(op.text)
            op.text = TOKEN_CLAUSE.sub("", op.text)
            least = {"print_tko": 0, "store_view_tko": 2, "store_ptr_tko": 2}.get(op.name, 1)
            if len(op.operands) < least or len(op.tokens) > 1:
                raise self._error(f"{op.name} lacks operands, or has several tokens")
        elif op.name == "join_tokens":
            op.tokens = op.operands
            op.text = ""
        elif op.name in EXITS:
            op.values = op.operands
            op.types = _split(op.text.partition(":")[2])
            op.text = ""
        elif op.name != "make_token" and (
            op.name == "call"
            or re.search(r"_tko\b|\btoken\b", re.sub(_STRING, "", f"{op.name} {text}"))
        ):
            raise self._error(f"gpusim does not know how {op.name} orders memory")

    def _header(self, op: Op, text: str, scope: dict[str, str], inner: dict[str, str]) -> None:
        before, pairs, after = [*re.split(r"iter_values\s*\(([^)]*)\)", text, maxsplit=1), "", ""][
            :3
        ]
        if not pairs:
            before, arrow, after = before.partition("->")
            after = arrow + after
        carried, _, results = (x.strip(" :") for x in after.partition("->"))
        op.result_types = _split(results.removeprefix("(").removesuffix(")"))
        op.types = list(op.result_types) if op.name == "for" else _split(carried)
        for pair in _split(pairs):
            argument, _, value = (x.strip() for x in pair.partition("="))
            op.values.append(self._renamed(value, scope))
            op.arguments.append(self._define(argument, inner))
        if op.name == "for":
            if len(operands := VALUE.findall(before)) != 4:
                raise self._error("expected `for %i in (%first to %end, step %step)`")
            self._define(operands[0], inner)
        op.text = self._renamed(before.strip(), inner)
        if len(op.arguments) != len(op.types):
            raise self._error(f"{len(op.arguments)} carried values have {len(op.types)} types")
        self._tokens.update(
            x for x, kind in zip(op.arguments, op.types, strict=True) if kind == TOKEN
        )

    def _note_tokens(self, op: Op) -> None:
        passed = (x for x, kind in zip(op.values, op.types, strict=False) if kind == TOKEN)
        for name in {*op.tokens, *passed} - self._tokens:
            raise self._error(f"{name} is no token")
        expected = {"yield": op.result_types, "continue": op.types, "break": op.result_types}
        for kind in ("yield",) if op.name == "if" else ("continue", "break") * (op.name in LOOPS):
            for leaving in op.exits(kind):
                if leaving.types != expected[kind] or len(leaving.values) != len(leaving.types):
                    raise self._error(f"a {kind} of this {op.name} does not pass what it declares")
        if op.regions and len(op.results) != len(op.result_types):
            raise self._error(f"{op.name} has {len(op.results)} results, and other types")
        if op.name in (*ORDERED, "make_token", "join_tokens"):
            op.results = op.results or [self._define("%unused", {})]
            self._tokens.add(op.results[-1])
        self._tokens.update(
            x for x, kind in zip(op.results, op.result_types, strict=False) if kind == TOKEN
        )

    def _define(self, name: str, scope: dict[str, str]) -> str:
        """Sibling regions reuse names, and a result of several is `%name#1`."""
        unique = name
        if "#" in name or name in self._defined:
            stem = re.sub(r"^%(?=\d)", "%v", name.replace("#", "_"))
            options = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(1)))
            unique = next(x for x in options if x not in self._written and x not in self._defined)
        self._defined.add(unique)
        scope[name] = unique
        return unique

    def _renamed(self, text: str, scope: dict[str, str], must_exist: bool = True) -> str:
        def rename(found: re.Match[str]) -> str:
            if must_exist and found[0] not in scope and not found[1]:
                raise self._error(f"{found[0]} is not defined here")
            return scope.get(found[0], found[0])

        return re.sub(rf"({_STRING})|{VALUE.pattern}", rename, text)
