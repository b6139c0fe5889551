"""A Tile IR kernel: the flow of its tokens in full, and everything else as the text that it was."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gpusim.frontends.mlir.scanning import VALUE

TOKEN = "token"
READS = ("load_ptr_tko", "load_view_tko")
WRITES = (
    "store_ptr_tko",
    "store_view_tko",
    "atomic_cas_tko",
    "atomic_rmw_tko",
    "atomic_red_view_tko",
)
ORDERED = (*READS, *WRITES, "print_tko")
"""The ops that tokens order. Each takes one, and gives one as its last result."""
TOKEN_OPS = ("make_token", "join_tokens")
MAKES_TOKEN = (*ORDERED, *TOKEN_OPS)
LOOPS = ("for", "loop")
EXITS = ("yield", "continue", "break", "return")


@dataclass(eq=False)
class Op:
    """One op. Each value in a program has a unique name, and each op read has a unique line."""

    name: str
    line: int = 0
    """Its line in the text; 0 for an op that a rewrite added."""
    results: list[str] = field(default_factory=list)
    text: str = ""
    """The text after its name, without the parts that the fields below hold."""
    tokens: list[str] = field(default_factory=list)
    """The tokens that an ordered op or a join takes."""
    arguments: list[str] = field(default_factory=list)
    """The names, within a loop, of the values that it carries."""
    values: list[str] = field(default_factory=list)
    """The first values of what a loop carries, or the values that an exit passes on."""
    types: list[str] = field(default_factory=list)
    """The types of `values`."""
    result_types: list[str] = field(default_factory=list)
    regions: list[list["Op"]] = field(default_factory=list)

    @property
    def operands(self) -> list[str]:
        return VALUE.findall(self.text)

    def exits(self, kind: str) -> Iterator["Op"]:
        """Yield the `yield` ops of an `if`, or the `continue` or `break` ops of a loop."""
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
    """A kernel. `str` gives its text, on which a certificate's hash depends."""

    name: str
    parameters: dict[str, str]
    """The type of each parameter."""
    body: list[Op]
    head: str
    tail: str
    """`head` and `tail` are the text before and after the body."""

    @property
    def pointers(self) -> list[str]:
        """The parameters that are pointers."""
        return [name for name, kind in self.parameters.items() if "ptr" in kind]

    def ops(self) -> Iterator[Op]:
        return every_op(self.body)

    def accesses(self) -> dict[int, Op]:
        """Return the ordered ops by line."""
        return {op.line: op for op in self.ops() if op.name in ORDERED}

    def __str__(self) -> str:
        opening = self.head.rpartition("\n")[2]
        depth = len(opening) - len(opening.lstrip())
        return "\n".join([self.head, *_lines(self.body, " " * (depth + 2)), self.tail]) + "\n"


def every_op(block: list[Op]) -> Iterator[Op]:
    """Yield the ops of a block and of all regions within it, in the order of the text."""
    for op in block:
        yield op
        for region in op.regions:
            yield from every_op(region)


def _lines(block: list[Op], indent: str) -> Iterator[str]:
    for op in block:
        if op.name == "yield" and not op.values:
            continue
        results = f"{', '.join(op.results)} = " if op.results else ""
        line = f"{indent}{results}{op.name} {_after_name(op)}".rstrip()
        if not op.regions:
            yield line
            continue
        yield f"{line} {{"
        yield from _lines(op.regions[0], f"{indent}  ")
        for region in op.regions[1:]:
            yield f"{indent}}} else {{"
            yield from _lines(region, f"{indent}  ")
        yield f"{indent}}}"


def _after_name(op: Op) -> str:
    """Return an op's text with its tokens and carried values put back."""
    types = ", ".join(op.types)
    results = ", ".join(op.result_types)
    pairs = ", ".join(f"{name} = {x}" for name, x in zip(op.arguments, op.values, strict=False))
    if op.name in ORDERED and op.tokens:
        at = _place_of_token(op)
        return f"{op.text[:at]} token = {op.tokens[0]}{op.text[at:]}"
    if op.name == "join_tokens":
        return f"{', '.join(op.tokens)} : {TOKEN}"
    if op.name in EXITS and op.values:
        return f"{', '.join(op.values)} : {types}"
    if op.name == "for" and pairs:
        return f"{op.text} iter_values({pairs}) -> ({types})"
    if op.name == "loop":
        carried = f"iter_values({pairs}) : {types}" if pairs else ""
        return f"{carried} -> {results}".strip() if results else carried
    return f"{op.text} -> ({results})" if op.name == "if" and results else op.text


def _place_of_token(op: Op) -> int:
    """Return where `token = ...` goes in an op's text: before its hints and its types."""
    # A print's format string may hold a colon of its own.
    types = op.text.rfind(" : ") if op.name == "print_tko" else op.text.find(" : ")
    places = (types, op.text.find(" optimization_hints"), op.text.find(" ->"), len(op.text))
    return min(at for at in places if at >= 0)
