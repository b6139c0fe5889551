"""Reads TTGIR as Triton prints it, without Triton. Each op stands on a line of its own."""

import functools
import os
import re
from dataclasses import replace

from gpusim.frontends.triton.ttgir.ir import SPECIALISE, TOKEN, Block, Module, Op, Type, Value
from gpusim.frontends.triton.ttgir.structure import structured
from gpusim.support.diagnostics import InputError
from gpusim.trace.source_lines import source_of

MAX_LINES = 200_000
MAX_LINE = 100_000
MAX_NESTING = 32

_NAME = r"%[\w.$-]+(?:#\d+)?"
_STRING = r'"(?:[^"\\]|\\.)*"'
_LOCATION = re.compile(rf" ?\bloc\((?:{_STRING}|[^()\"]|\((?:{_STRING}|[^()\"]|\([^()]*\))*\))*\)")
_PIECES = re.compile(rf"{_STRING}|->|[(\[{{<>}}\])]|[^\"(\[{{<>}}\])-]+|.")
_ATTRIBUTES = re.compile(rf'{_STRING}|<?\{{((?:{_STRING}|[^{{}}"]|\{{[^{{}}]*\}})*)\}}>?')
_OPERANDS = re.compile(rf"{_STRING}|({_NAME})")
"""Both match strings too, so as to skip the braces and per cent signs of assembly and messages."""
_STATEMENT = re.compile(r'(?:(%[^=("]*?) = )?"?([a-z_]\w*(?:\.\w+)+)"?(.*)')
_EARLY = re.compile(r'^#loc = loc\(".*":\d+:0\)$|tensordesc<tensor<|gpu\.barrier', re.MULTILINE)
"""A function's place had column 0, and these were spelt otherwise."""
_LIBRARY = re.compile(r"triton/(language|tools|experimental|backends)/|triton_helpers\.py")


def parse_module(text: str, place: str) -> Module:
    lines = text.split("\n")
    if len(lines) > MAX_LINES or max(map(len, lines)) > MAX_LINE:
        raise InputError(f"{place} has over {MAX_LINES:,} lines, or one over {MAX_LINE:,} long")
    header = next((line for line in lines if line.lstrip().startswith("module")), "")
    if not (target := re.search(r'ttg\.target = "([^"]+)"', header)):
        raise InputError(f"{place} is no TTGIR: it has no `module` with a ttg.target")
    reader = _Reader(lines, os.path.basename(place))
    for number, line in enumerate(lines, 1):
        try:
            reader.read(line.strip(), number)
        except (InputError, LookupError, ValueError) as error:
            cause = error if isinstance(error, InputError) else "this is no TTGIR that gpusim knows"
            raise InputError(f"{place}, line {number}: {cause}") from None
    if reader.open or not reader.kernel:
        raise InputError(f"{place} ends early, or has no public function")

    def setting(name: str, default: int) -> int:
        return int(found[1]) if (found := re.search(rf'ttg\.{name}" = (\d+)', header)) else default

    return Module(
        reader.kernel,
        structured(reader.functions, reader.kernel),
        target[1],
        setting("num-warps", 4),
        setting("num-ctas", 1),
        setting("threads-per-warp", 32),
        bool(_EARLY.search(text)),
    )


def _split(text: str, separator: str) -> list[str]:
    """At separators outside brackets and strings."""
    if separator not in text:
        return [text.strip()]
    marked = []
    depth = 0
    for piece in _PIECES.findall(text):
        depth += (piece in "([{<") - (piece in ")]}>")
        marked.append(piece if depth or piece[0] == '"' else piece.replace(separator, "\0"))
    return [part.strip() for part in "".join(marked).split("\0")]


def _without_attributes(text: str) -> tuple[str, dict[str, str]]:
    if not (found := next((x for x in _ATTRIBUTES.finditer(text) if x[1] is not None), None)):
        return text, {}
    entries = (entry.partition(" = ") for entry in _split(found[1], ","))
    rest = text[: found.start()].rstrip() + text[found.end() :]
    return rest, {key.strip('"'): value for key, _, value in entries}


@functools.lru_cache(maxsize=4096)
def _type(text: str) -> Type:
    name, _, inside = text.removesuffix(">").partition("<")
    if name == "!tt.tensordesc":
        inside = inside if inside.startswith("tensor<") else f"tensor<{inside}>"
        return replace(_type(inside), kind="descriptor")
    if name == "!tt.ptr":
        return Type("scalar", "*" + _type(_split(inside, ",")[0]).element)
    if name not in ("tensor", "!ttg.memdesc"):
        return TOKEN if name[:1] in "!" else Type("scalar", name)
    first, *rest = _split(inside, ",")
    sizes, element = re.findall(r"((?:\d{1,9}x)*)(.*)", first)[0]
    shape = whole = tuple(map(int, sizes.split("x")[:-1]))
    if rest and rest[-1][0].isdigit():
        whole = tuple(map(int, rest[-1].split("x")))[-len(shape) :]
    found = Type("tensor", _type(element).element, shape, rest[0] if rest else "", whole)
    if name == "tensor":
        return found
    return replace(found, kind="tmem" if "tensor_memory" in rest[1] else "shared")


class _Reader:
    def __init__(self, lines: list[str], file: str) -> None:
        pairs = (line.strip().partition(" = ") for line in lines if line.lstrip().startswith("#"))
        self._aliases = {name: text for name, _, text in pairs}
        self._file = file
        self._values: dict[str, Value] = {}
        self._type = functools.cache(lambda text: _type(self._expanded(text, 0)))
        self._places = functools.cache(self._places_in)
        self.functions: dict[str, list[Block]] = {}
        self.kernel = ""
        self.open: list[tuple[Op, str]] = []
        """The ops whose regions are being read, and the names of their results."""

    def read(self, line: str, number: int) -> None:
        if not line or line.startswith(("#", "//", "module")):
            return
        locations = _LOCATION.findall(line)
        text = re.sub(r"\s+// [^\"]*$", "", _LOCATION.sub("", line))
        if text.startswith("tt.func"):
            self._function(line, text)
        elif not self.open:
            return
        elif text.startswith("}"):
            self._close(text, locations)
        elif text.startswith(("^", "default {", "partition")):
            self._block(text)
        else:
            self._statement(text, self._source(locations) or f"{self._file}:{number}")

    def _function(self, line: str, text: str) -> None:
        name = re.findall(r'@("[^"]*"|[\w.$]+)', text)[0]
        self.kernel = self.kernel or name * ("tt.func private" not in text)
        self._values = {}
        function = Op("tt.func")
        self.open = [(function, "")]
        self._block(text[text.index(name) + len(name) :])
        self.functions[name] = function.blocks
        names = re.findall(r'(%[\w.$-]+): (?:[^%]*? loc\("([^"]*)"\()?', line)
        for value, (_, written) in zip(function.blocks[0].arguments, names, strict=True):
            value.name = written or value.name

    def _block(self, text: str) -> None:
        op = self.open[-1][0]
        block = Block(label=text)
        listed = _split(text[text.index("(") :], " ")[0].rstrip(":")[1:-1] if "(" in text else ""
        for argument in filter(None, _split(listed, ",")):
            name, _, rest = argument.partition(": ")
            kind, *more = _split(rest, " ")
            block.arguments.append(self._define(name, self._type(kind)))
            block.arguments[-1].attributes = _without_attributes(" ".join(more))[1]
        if op.name != "tt.func" and op.blocks and not (op.blocks[-1].ops or op.blocks[-1].label):
            op.blocks.pop()  # the region opened on the line before
        op.blocks.append(block)

    def _statement(self, text: str, source: str) -> None:
        results, name, rest = _STATEMENT.findall(text)[0]
        opens = rest.endswith("{")
        head, *tail = _split(rest.removesuffix("{").removesuffix("("), " : ")
        head, attributes = _without_attributes(head)
        op = Op(name, attributes=attributes, source=source)
        bound = re.findall(rf"({_NAME}) = ", head) if opens else []
        head = re.sub(rf"{_NAME} = ", "", head) if opens else head
        head, *arrow = _split(head, "->")
        op.form = _OPERANDS.sub(lambda x: self._use(op, x[1]) if x[1] else x[0], head)
        self.open[-1][0].blocks[-1].ops.append(op)
        if not opens and name != SPECIALISE:
            self._set_results(op, results, " : ".join(tail or arrow))
            return
        if len(self.open) > MAX_NESTING:
            raise InputError(f"regions nest over {MAX_NESTING} deep")
        starts = [op.operands[0], *op.operands[3:]] if name == "scf.for" else op.operands
        arguments = [self._define(x, start.type) for x, start in zip(bound, starts, strict=False)]
        op.blocks.append(Block(arguments))
        op.attributes["signature"] = f"-> {arrow[0]}" if arrow else " : ".join(tail)
        self.open.append((op, results))

    def _close(self, text: str, locations: list[str]) -> None:
        op, results = self.open[-1]
        if text.endswith("{"):
            op.blocks.append(Block())
        elif op.name != SPECIALISE or " : " in text:
            self.open.pop()
            op.source = self._source(locations) or op.source
            written = _split(text.lstrip("})"), " : ")[1:]
            self._set_results(op, results, "".join(written) or op.attributes.get("signature", ""))

    def _use(self, op: Op, name: str) -> str:
        if name not in self._values:
            raise InputError(f"{name} is used, and not defined")
        op.operands.append(self._values[name])
        return f"%{len(op.operands) - 1}"

    def _define(self, name: str, kind: Type) -> Value:
        self._values[name] = Value(re.sub(r"(_\d+)*(#\d+)?$", "", name[1:]), kind)
        return self._values[name]

    def _set_results(self, op: Op, results: str, signature: str) -> None:
        names = [
            f"{name}#{at}" if count else name
            for name, count in re.findall(r"(%[\w.$-]+)(?::(\d{1,4}))?", results)
            for at in range(int(count or 1))
        ]
        types = self._result_types(op, signature) if names else []
        types += types * (op.name == "tt.split") + [TOKEN] * len(names)
        op.results = [self._define(name, kind) for name, kind in zip(names, types, strict=False)]

    def _result_types(self, op: Op, signature: str) -> list[Type]:
        """Most ops print only the types that the others do not imply."""
        if op.name in ("ttg.async_copy_global_to_local", "amdg.buffer_load_to_local"):
            return []
        if not signature:
            return [Type("scalar", "i1")] * (op.name == "arith.constant")
        last = _split(_split(signature, "->")[-1], " to ")[-1]
        types = [*map(self._type, _split(last[1:-1] if last[0] == "(" else last, ","))]
        if op.name == "tt.load":
            return [replace(types[0], element=types[0].element[1:])]
        if op.name in ("arith.cmpi", "arith.cmpf"):
            return [replace(types[0], element="i1")]
        return types[-1:] if op.name == "arith.select" else types

    def _expanded(self, text: str, depth: int) -> str:
        if depth > MAX_NESTING or len(text) > MAX_LINE:
            raise InputError("the encodings refer to themselves")
        return re.sub(
            r"#\w+\b(?!\.)", lambda x: self._expanded(self._aliases[x[0]], depth + 1), text
        )

    def _source(self, locations: list[str]) -> str:
        """The innermost line that is the user's own, and not Triton's library."""
        places = self._places(locations[-1], 0) if locations else []
        own = [place for place in places if not _LIBRARY.search(place[0])] or places
        return source_of(*own[0]) if own else ""

    def _places_in(self, location: str, depth: int) -> list[tuple[str, int]]:
        found = []
        for path, line, alias in re.findall(r'"([^"]*)":(\d{1,9})|(#loc\d*)', location):
            known = alias in self._aliases and depth < 4 * MAX_NESTING
            found += self._places(self._aliases[alias], depth + 1) if known else []
            found += [(path, int(line))] if path else []
        return found[:MAX_NESTING]
