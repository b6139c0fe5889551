"""Reads TTGIR as Triton prints it, without Triton. Each op stands on a line of its own."""

import functools
import os
import re
from dataclasses import replace

from gpusim.frontends.mlir.aliases import Aliases
from gpusim.frontends.mlir.scanning import (
    NAME,
    VALUE,
    items,
    line_error,
    replace_values,
    split,
    take_attributes,
    take_locations,
    take_results,
)
from gpusim.frontends.triton.ttgir.ir import (
    IM2COL,
    SPECIALISE,
    TOKEN,
    Block,
    Module,
    Op,
    Type,
    Value,
)
from gpusim.frontends.triton.ttgir.structure import structured
from gpusim.support.diagnostics import InputError
from gpusim.trace.source_lines import source_of

MAX_LINES = 200_000
MAX_LINE = 100_000
MAX_NESTING = 32

_OP = re.compile(r'^"?([a-z_]\w*(?:\.\w+)+)"?(.*)')
_BINDING = re.compile(rf"({VALUE.pattern}) = ")
"""How a loop names an argument of its region: `%i = %first`."""
_NAMED_ARGUMENT = re.compile(rf'{NAME}: (?:[^%]*? loc\("([^"]*)"\()?')
_EARLY = re.compile(r'^#loc = loc\(".*":\d+:0\)$|tensordesc<tensor<|gpu\.barrier', re.MULTILINE)
"""Signs of Triton 3.6 or before: a function's location has column 0, or an old spelling is used."""
_LIBRARY = re.compile(r"triton/(language|tools|experimental|backends)/|triton_helpers\.py")


def parse_module(text: str, place: str) -> Module:
    """Read the text of a .ttgir file, and return its first public function with calls inlined.

    An InputError names `place`, and the line if one is at fault.
    """
    lines = text.split("\n")
    if len(lines) > MAX_LINES or max(map(len, lines)) > MAX_LINE:
        raise InputError(f"{place} has over {MAX_LINES:,} lines, or one over {MAX_LINE:,} long")
    header = next((line for line in lines if line.lstrip().startswith("module")), "")
    if not (target := re.search(r'ttg\.target = "([^"]+)"', header)):
        raise InputError(f"{place} is no TTGIR: it has no `module` with a ttg.target")
    reader = _Reader(Aliases(lines, MAX_NESTING, MAX_LINE), os.path.basename(place))
    for number, line in enumerate(lines, 1):
        try:
            reader.read(line.strip(), number)
        except InputError as error:
            raise line_error(place, number, error) from None
        except (LookupError, ValueError):
            raise line_error(place, number, "this is no TTGIR that gpusim knows") from None
    if reader.open or not reader.kernel:
        raise InputError(f"{place} ends early, or has no public function")
    return Module(
        reader.kernel,
        structured(reader.functions, reader.kernel),
        target[1],
        _setting(header, "num-warps", 4),
        _setting(header, "num-ctas", 1),
        _setting(header, "threads-per-warp", 32),
        bool(_EARLY.search(text)),
    )


def _setting(header: str, name: str, default: int) -> int:
    found = re.search(rf'ttg\.{name}" = (\d+)', header)
    return int(found[1]) if found else default


@functools.lru_cache(maxsize=4096)
def _type(text: str, depth: int = 0) -> Type:
    """Read a type that has no aliases left in it, and lies within `depth` others."""
    if depth > MAX_NESTING:
        raise InputError(f"types nest over {MAX_NESTING} deep")
    name, _, inside = text.removesuffix(">").partition("<")
    if name in ("!tt.tensordesc", "!ttng.tensordesc_im2col"):
        inside = inside if inside.startswith("tensor<") else f"tensor<{inside}>"
        return replace(_type(inside, depth + 1), kind="descriptor")
    if name == "!tt.ptr":
        return Type("scalar", "*" + _type(split(inside, ",")[0], depth + 1).element)
    if name not in ("tensor", "!ttg.memdesc"):
        return Type("scalar", name) if name and not name.startswith("!") else TOKEN
    first, *rest = split(inside, ",")
    sizes, element = re.findall(r"((?:\d{1,9}x)*)(.*)", first)[0]
    shape = whole = tuple(map(int, sizes.split("x")[:-1]))
    if rest and rest[-1][0].isdigit():  # a view ends with the shape of its allocation
        whole = tuple(map(int, rest[-1].split("x")))[-len(shape) :]
    found = Type("tensor", _type(element, depth + 1).element, shape, rest[0] if rest else "", whole)
    if name == "tensor":
        return found
    return replace(found, kind="tmem" if "tensor_memory" in rest[1] else "shared")


class _Reader:
    """Builds the functions of a module from its lines, which `read` takes one at a time."""

    def __init__(self, aliases: Aliases, file: str) -> None:
        self._aliases = aliases
        self._file = file
        self._values: dict[str, Value] = {}
        self._type = functools.cache(lambda text: _type(aliases.expanded(text)))
        self.functions: dict[str, list[Block]] = {}
        self.kernel = ""
        self.open: list[tuple[Op, list[str]]] = []
        """The ops whose regions are being read, outermost first, with their results' names."""

    def read(self, line: str, number: int) -> None:
        if not line or line.startswith(("#", "//", "module")):
            return
        text, locations = take_locations(line)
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
        """Open a function. Its parameters take the names that their locations give, if any."""
        name = re.findall(r'@("[^"]*"|[\w.$]+)', text)[0]
        if not self.kernel and "tt.func private" not in text:
            self.kernel = name
        self._values = {}
        function = Op("tt.func")
        self.open = [(function, [])]
        self._block(text.partition(name)[2])
        self.functions[name] = function.blocks
        names = _NAMED_ARGUMENT.findall(line)
        for value, written in zip(function.blocks[0].arguments, names, strict=True):
            value.name = written or value.name

    def _block(self, label: str) -> None:
        """Start a block of the innermost open op, with the arguments that its label lists."""
        op, _ = self.open[-1]
        block = Block(label=label)
        listed = split(label[label.index("(") :], " ")[0].rstrip(":")[1:-1] if "(" in label else ""
        for argument in items(listed):
            name, _, rest = argument.partition(": ")
            kind, *more = split(rest, " ")
            value = self._define(name, self._type(kind))
            _, value.attributes = take_attributes(" ".join(more))
            block.arguments.append(value)
        if op.name != "tt.func" and op.blocks and not (op.blocks[-1].ops or op.blocks[-1].label):
            op.blocks.pop()  # the region opened on the line before
        op.blocks.append(block)

    def _statement(self, text: str, source: str) -> None:
        """Add an op to the current block. One that opens a region gets its results at the end."""
        results, text = take_results(text)
        name, rest = _OP.findall(text)[0]
        opens = rest.endswith("{")
        head, *types = split(rest.removesuffix("{").removesuffix("("), " : ")
        head, *arrow = split(head, "->")  # first, since the types after it may have braces too
        head, attributes = take_attributes(head)
        bound = []
        if opens:
            bound = _BINDING.findall(head)
            head = _BINDING.sub("", head)
        if name.startswith("ttng.async_tma") and " offsets = " in head:
            name = IM2COL
        op = Op(name, attributes=attributes, source=source)
        op.form = replace_values(head, functools.partial(self._use, op))
        parent, _ = self.open[-1]
        parent.blocks[-1].ops.append(op)
        if opens or name == SPECIALISE:
            op.attributes["signature"] = f"-> {arrow[0]}" if arrow else " : ".join(types)
            self._open(op, results, bound)
        else:
            self._set_results(op, results, " : ".join(types or arrow))

    def _open(self, op: Op, results: list[str], bound: list[str]) -> None:
        """Start an op's first region. `bound` names the arguments that its operands start."""
        if len(self.open) > MAX_NESTING:
            raise InputError(f"regions nest over {MAX_NESTING} deep")
        starts = [op.operands[0], *op.operands[3:]] if op.name == "scf.for" else op.operands
        arguments = [self._define(x, start.type) for x, start in zip(bound, starts, strict=False)]
        op.blocks.append(Block(arguments))
        self.open.append((op, results))

    def _close(self, text: str, locations: list[str]) -> None:
        """End a region, and its op too unless another region follows."""
        op, results = self.open[-1]
        if text.endswith("{"):
            op.blocks.append(Block())
        elif op.name != SPECIALISE or " : " in text:
            self.open.pop()
            op.source = self._source(locations) or op.source
            written = split(text.lstrip("})"), " : ")[1:]
            self._set_results(op, results, "".join(written) or op.attributes.get("signature", ""))

    def _use(self, op: Op, name: str) -> str:
        """Make a value the op's next operand, and return what stands for it in the op's form."""
        if name not in self._values:
            raise InputError(f"{name} is used, and not defined")
        op.operands.append(self._values[name])
        return f"%{len(op.operands) - 1}"

    def _define(self, name: str, kind: Type) -> Value:
        """Make a value, named as in the user's source: `%acc_12#1` is `acc`."""
        self._values[name] = Value(re.sub(r"(_\d+)*(#\d+)?$", "", name[1:]), kind)
        return self._values[name]

    def _set_results(self, op: Op, names: list[str], signature: str) -> None:
        types = self._result_types(op, signature) if names else []
        types += [TOKEN] * len(names)  # a token's type is often not printed
        op.results = [self._define(name, kind) for name, kind in zip(names, types, strict=False)]

    def _result_types(self, op: Op, signature: str) -> list[Type]:
        """Work out the types of an op's results, since most ops print only some of their types."""
        if op.name in ("ttg.async_copy_global_to_local", "amdg.buffer_load_to_local"):
            return []
        if not signature:
            return [Type("scalar", "i1")] if op.name == "arith.constant" else []
        last = split(split(signature, "->")[-1], " to ")[-1]
        types = [self._type(x) for x in split(last[1:-1] if last[0] == "(" else last, ",")]
        match op.name:
            case "tt.load":
                return [replace(types[0], element=types[0].element[1:])]
            case "arith.cmpi" | "arith.cmpf":
                return [replace(types[0], element="i1")]
            case "arith.select":
                return types[-1:]
            case "tt.split":
                return types * 2
        return types

    def _source(self, locations: list[str]) -> str:
        """Return the innermost source line that is the user's own, and not in Triton's library."""
        places = self._aliases.places(locations[-1]) if locations else []
        own = [(path, line) for path, line in places if not _LIBRARY.search(path)] or places
        return source_of(*own[0]) if own else ""
