"""A Tile IR kernel: the flow of its tokens in full, and everything else as the text that it was."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

TOKEN = "token"
VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
TOKEN_CLAUSE = re.compile(rf"\s*\btoken\s*=\s*({VALUE.pattern})")
READS = ("load_ptr_tko", "load_view_tko")
WRITES = (
    "store_ptr_tko",
    "store_view_tko",
    "atomic_cas_tko",
    "atomic_rmw_tko",
    "atomic_red_view_tko",
)
ORDERED = (*READS, *WRITES, "print_tko")
LOOPS = ("for", "loop")
EXITS = ("yield", "continue", "break", "return")


@dataclass(eq=False)
class Op:
    """Every value has a name of its own. An ordered op is known by its line."""

    name: str
    line: int = 0
    results: list[str] = field(default_factory=list)
    text: str = ""
    """What follows the name, without what the fields below hold."""
    tokens: list[str] = field(default_factory=list)
    """Those that an ordered op or a join takes."""
    arguments: list[str] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    """What a loop carries, its first values and their types; or what an exit passes on."""
    result_types: list[str] = field(default_factory=list)
    regions: list[list["Op"]] = field(default_factory=list)

    @property
    def operands(self) -> list[str]:
        return VALUE.findall(self.text)

    def exits(self, kind: str) -> Iterator["Op"]:
        """The yields of an `if`, or the continues or breaks of a loop."""
        for op in (op for region in self.regions for op in region):
            if op.name == kind:
                yield op
            elif op.name == "if" and kind != "yield":
                yield from op.exits(kind)

    @property
    def carriers(self) -> list["Op"]:
        """The ops whose values become a loop's arguments."""
        return [self, *self.exits("continue")]

    @property
    def finishers(self) -> list["Op"]:
        """The ops whose values become the results of a loop or an `if`."""
        if self.name == "for":
            return self.carriers
        return [*self.exits("yield" if self.name == "if" else "break")]


@dataclass
class Program:
    name: str
    parameters: dict[str, str]
    """With their types."""
    body: list[Op]
    head: str
    tail: str
    """The text around the body."""

    def ops(self) -> Iterator[Op]:
        return every_op(self.body)

    def accesses(self) -> dict[int, Op]:
        return {op.line: op for op in self.ops() if op.name in ORDERED}

    def __str__(self) -> str:
        depth = self.head.rsplit("\n", 1)[-1].index(self.head.rsplit("\n", 1)[-1].lstrip())
        return "\n".join([self.head, *_lines(self.body, " " * (depth + 2)), self.tail]) + "\n"


def every_op(block: list[Op]) -> Iterator[Op]:
    for op in block:
        yield op
        for region in op.regions:
            yield from every_op(region)


def _lines(block: list[Op], indent: str) -> Iterator[str]:
    for op in block:
        if op.name == "yield" and not op.values:
            continue
        start = f"{indent}{', '.join(op.results)}{' = ' * bool(op.results)}{op.name} {_rest(op)}"
        yield start.rstrip() + " {" * bool(op.regions)
        for number, region in enumerate(op.regions):
            yield from [f"{indent}}} else {{"] * number
            yield from _lines(region, f"{indent}  ")
        yield from [f"{indent}}}"] * bool(op.regions)


def _rest(op: Op) -> str:
    types = ", ".join(op.types)
    results = ", ".join(op.result_types)
    pairs = ", ".join(f"{name} = {x}" for name, x in zip(op.arguments, op.values, strict=False))
    if op.name in ORDERED and op.tokens:
        at = (
            op.text.rindex(" : ")
            if op.name == "print_tko" and " : " in op.text
            else op.text.find(" : ")
        )
        hints = re.search(r" optimization_hints| ->", op.text)
        at = min(x for x in (at, hints.start() if hints else -1, len(op.text)) if x >= 0)
        return f"{op.text[:at]} token = {op.tokens[0]}{op.text[at:]}"
    if op.name == "join_tokens":
        return f"{', '.join(op.tokens)} : {TOKEN}"
    if op.name in EXITS and op.values:
        return f"{', '.join(op.values)} : {types}"
    if op.name == "for" and pairs:
        return f"{op.text} iter_values({pairs}) -> ({types})"
    if op.name == "loop":
        carried = f"iter_values({pairs}) : {types}" * bool(pairs)
        return f"{carried} -> {results}".strip() if results else carried
    return f"{op.text} -> ({results})" if op.name == "if" and results else op.text
