"""Reads encodings and types as Triton's IR prints them, with their `#name = ...` lines."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpusim.layout.convert import AnyLayout, to_linear
from gpusim.layout.encodings import PADDING, Encoding
from gpusim.layout.linear import OFFSET, LinearLayout
from gpusim.layout.pasted import Hints, Pasted, Unresolved
from gpusim.layout.syntax import MAX_NESTING, parse, present
from gpusim.layout.tiles import as_memory
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import dtype_name

_GRAMMAR = r"""
start: (definition ";"?)+ [subject] | subject
definition: DEFINED attribute
?subject: attribute | type
type: ("tensor" | "!ttg.memdesc") "<" SHAPED "," attribute ("," (attribute | NAME | EXTENTS))* ">"
?attribute: ALIAS -> alias | KIND "<" [pads] [entry ("," entry)*] ">" -> encoding | PLAIN -> plain
?entry: field | list | "{" [field ("," field)*] "}" -> fields
field: NAME "=" value
pads: "[" PAD ("," PAD)* "]"
?value: INTEGER -> integer | NAME -> word | list | attribute
list: "[" [value ("," value)*] "]"
DEFINED.4: /#\w+\s*=/
KIND.3: /(#(ttg|ttng|triton_gpu)\.\w+|linear)(?=\s*<)/
PLAIN.2: /#(ttg|ttng)\.\w+/
ALIAS: /#\w+/
SHAPED: /(\d{1,19}x)+(!tt\.ptr<\w+>|\w+)/
EXTENTS: /\d{1,19}(x\d{1,19})*/
PAD.2: /[1-9]\d{0,8}\s*:\s*\+\d{1,9}/
INTEGER: /-?\d{1,19}/
NAME: /[A-Za-z_]\w*/
%ignore /\s+/
"""


@dataclass(frozen=True)
class _Alias:
    name: str


@dataclass(frozen=True)
class _Tensor:
    shape: Sequence[int] | None
    dtype: str | None
    encoding: Encoding | _Alias
    whole: tuple[int, ...] | None = None
    """For a view, the shape of its allocation."""


class _UndefinedError(Exception):
    """An alias has no definition. The message is its name."""


def is_triton(text: str) -> bool:
    return bool(re.match(r"\s*(#|!ttg|linear|tensor\s*<\s*\d+x)", text))


def _definitions_in(module: str) -> dict[str, str]:
    """Return the text of each encoding that a TTGIR file defines, by alias."""
    return dict(re.findall(r"^\s*(#\w+)\s*=\s*(#tt\w*\..*)$", module, re.MULTILINE))


def read_encoding(text: str) -> Encoding:
    """Read an encoding whose aliases are already written out."""
    encoding: Encoding = present(parse(_GRAMMAR, _Build, text))[0]
    return encoding


def read_triton(text: str, hints: Hints) -> Pasted:
    """Read an encoding or a type. If the text has only definitions, the last one is meant."""
    *definitions, subject = present(parse(_GRAMMAR, _Build, text))
    if isinstance(subject, dict):
        definitions.append(subject)
        (subject,) = subject.values()
    known = _definitions_in(hints.module)
    for definition in definitions:
        known |= definition
    if not isinstance(subject, _Tensor):
        subject = _Tensor(hints.shape, hints.dtype, subject)
    try:
        encoding = _resolved(subject.encoding, known, 0)
    except _UndefinedError as undefined:
        shape = None if subject.shape is None else tuple(subject.shape)
        return Pasted(Unresolved(text.strip(), str(undefined), shape), subject.dtype)
    return _laid_out(subject, encoding)


def _laid_out(tensor: _Tensor, encoding: Encoding) -> Pasted:
    """Return a tensor's layout under its resolved encoding, with a note of each assumption."""
    shape = tensor.shape
    dtype = tensor.dtype
    if encoding.name == "nvmma_shared" and dtype is None:
        dtype = dtype_name(f"uint{encoding.size('elementBitWidth')}")
    layout = _staged(encoding, tensor.whole or shape)
    part = tuple(shape or ())[-len(layout.shape) :]
    if tensor.whole and part != layout.shape:
        note = f"this is part of a buffer of {layout.shape}; assuming the part at its corner"
        return Pasted(_corner(layout, part), dtype, "smem", (note,))
    notes = []
    if shape is None and not encoding.name.endswith("linear"):
        tile = "x".join(map(str, layout.shape))
        notes.append(f"no shape was given; assuming {tile}, the smallest that the encoding fills")
    elif shape is not None and len(shape) > len(layout.shape):
        notes.append(f"the first dimension counts {shape[0]} stages; this is the layout of one")
    return Pasted(layout, dtype, _space(layout), tuple(notes))


def _space(layout: LinearLayout) -> str | None:
    if OFFSET in layout.inputs:
        return "smem"
    return "tmem" if "col" in layout.inputs else None


def _staged(encoding: Encoding, shape: Sequence[int] | None) -> LinearLayout:
    """Lay out one stage. A buffer's type may count its stages in an extra first dimension."""
    if shape is not None and re.search("shared|memory", encoding.name):
        rank = len(encoding.layout().shape)
        shape = shape[1:] if len(shape) == rank + 1 else shape
    return encoding.layout(shape)


def _corner(shared: LinearLayout, shape: Sequence[int]) -> AnyLayout:
    """Return the layout of the part of a shared buffer that starts at its first element."""
    if OFFSET not in shared.inputs or len(shape) != len(shared.shape):
        raise InputError("only parts of shared buffers, of the same rank, are supported")
    memory = to_linear(as_memory(shared))
    for name, size in zip(memory.inputs, shape, strict=True):
        memory = memory.slice(name, 0, size)
    return as_memory(memory)


def _resolved(value: Any, known: Mapping[str, Any], depth: int) -> Any:
    """Replace the aliases in an encoding and its parents. `known` has encodings or their text."""
    if depth > MAX_NESTING:
        raise InputError(f"the encodings refer to themselves, or nest over {MAX_NESTING} deep")
    if isinstance(value, _Alias):
        if value.name not in known:
            raise _UndefinedError(value.name)
        found = known[value.name]
        value = parse(_GRAMMAR, _Build, found)[0] if isinstance(found, str) else found
        return _resolved(value, known, depth + 1)
    if isinstance(value, Encoding) and "parent" in value.fields:
        parent = _resolved(value.fields["parent"], known, depth + 1)
        return Encoding(value.name, {**value.fields, "parent": parent})
    return value


def _encoding(parts: list[Any]) -> Encoding:
    fields: dict[str, Any] = {}
    for entry in present(parts[1:]):
        fields |= {"shape": entry} if isinstance(entry, list) else entry
    return Encoding(parts[0].split(".")[-1], fields)


def _type(parts: list[Any]) -> _Tensor:
    sizes, element = re.findall(r"((?:\d+x)+)(.*)", parts[0])[0]
    dtype = "uint64" if element.startswith("!tt.ptr") else {"i1": "uint8"}.get(element, element)
    last = str(parts[-1])  # a view ends with the shape of its allocation
    whole = tuple(map(int, last.split("x"))) if last[0].isdigit() else None
    return _Tensor(tuple(map(int, sizes.split("x")[:-1])), dtype_name(dtype), parts[1], whole)


def _fields(parts: list[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for field in present(parts):
        (name,) = field
        if name in fields:
            raise InputError(f"the field {name} is given twice")
        fields |= field
    return fields


class _Build:
    """Builds the value of each rule of the grammar from the values of its parts."""

    start = staticmethod(lambda parts: parts)
    definition = staticmethod(lambda parts: {parts[0].rstrip("= \t\n"): parts[1]})
    alias = staticmethod(lambda parts: _Alias(str(parts[0])))
    plain = staticmethod(lambda parts: Encoding(parts[0].split(".")[-1], {}))
    field = staticmethod(lambda parts: {str(parts[0]): parts[1]})
    integer = staticmethod(lambda parts: int(parts[0]))
    word = staticmethod(lambda parts: {"true": True, "false": False}.get(parts[0], str(parts[0])))
    list = staticmethod(lambda parts: [*present(parts)])
    pads = staticmethod(lambda parts: {PADDING: [[*map(int, x.split(":"))] for x in parts]})
    encoding = staticmethod(_encoding)
    type = staticmethod(_type)
    fields = staticmethod(_fields)
