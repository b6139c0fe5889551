"""Encodings and types as Triton's IR prints them, with the `#name = ...` lines that they use."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpusim.layout.convert import AnyLayout, to_linear
from gpusim.layout.encodings import Encoding
from gpusim.layout.linear import OFFSET, LinearLayout
from gpusim.layout.pasted import Pasted, Unresolved
from gpusim.layout.syntax import MAX_NESTING, parse, present
from gpusim.layout.tiles import as_memory
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import dtype_name

_GRAMMAR = r"""
start: (definition ";"?)+ [subject] | subject
definition: DEFINED attribute
?subject: attribute | type
type: ("tensor" | "!ttg.memdesc") "<" SHAPED "," attribute ("," (attribute | NAME | EXTENTS))* ">"
?attribute: ALIAS -> alias | KIND "<" [entry ("," entry)*] ">" -> encoding | PLAIN -> plain
?entry: field | list | "{" [field ("," field)*] "}" -> fields
field: NAME "=" value
?value: INTEGER -> integer | NAME -> word | list | attribute
list: "[" [value ("," value)*] "]"
DEFINED.4: /#\w+\s*=/
KIND.3: /(#(ttg|ttng|triton_gpu)\.\w+|linear)(?=\s*<)/
PLAIN.2: /#(ttg|ttng)\.\w+/
ALIAS: /#\w+/
SHAPED: /(\d{1,19}x)+(!tt\.ptr<\w+>|\w+)/
EXTENTS: /\d{1,19}(x\d{1,19})*/
INTEGER: /-?\d{1,19}/
NAME: /[A-Za-z_]\w*/
%ignore /\s+/
"""


@dataclass(frozen=True)
class _Alias:
    name: str


class _UndefinedError(Exception):
    pass


def is_triton(text: str) -> bool:
    return bool(re.match(r"\s*(#|!ttg|linear|tensor\s*<\s*\d+x)", text))


def definitions_in(module: str) -> dict[str, str]:
    """The encodings that a TTGIR file defines, as text."""
    return dict(re.findall(r"^\s*(#\w+)\s*=\s*(#tt\w*\..*)$", module, re.MULTILINE))


def read_encoding(text: str) -> Encoding:
    """One that names no other by an alias."""
    encoding: Encoding = present(parse(_GRAMMAR, _Build, text))[0]
    return encoding


def read_triton(
    text: str, shape: Sequence[int] | None, dtype: str | None, module: Mapping[str, str]
) -> Pasted:
    *definitions, subject = present(parse(_GRAMMAR, _Build, text))
    if isinstance(subject, dict):
        definitions, subject = [*definitions, subject], *subject.values()
    known = {name: value for definition in definitions for name, value in definition.items()}
    whole = None
    if isinstance(subject, tuple):
        shape, dtype, subject, whole = subject
    try:
        encoding = _resolved(subject, {**module, **known}, 0)
    except _UndefinedError as undefined:
        extents = None if shape is None else tuple(shape)
        return Pasted(Unresolved(text.strip(), str(undefined), extents), dtype)
    notes = []
    if encoding.name == "nvmma_shared" and dtype is None:
        dtype = dtype_name(f"uint{encoding.size('elementBitWidth')}")
    layout = _staged(encoding, whole or shape)
    part = tuple(shape or ())[-len(layout.shape) :]
    if whole and part != layout.shape:
        note = f"this is part of a buffer of {layout.shape}; assuming the part at its corner"
        return Pasted(_corner(layout, part), dtype, "smem", (note,))
    if shape is None and not encoding.name.endswith("linear"):
        tile = "x".join(map(str, layout.shape))
        notes.append(f"no shape was given; assuming {tile}, the smallest that the encoding fills")
    elif shape is not None and len(shape) > len(layout.shape):
        notes.append(f"the first dimension counts {shape[0]} stages; this is the layout of one")
    space = "smem" if OFFSET in layout.inputs else "tmem" if "col" in layout.inputs else None
    return Pasted(layout, dtype, space, tuple(notes))


def _staged(encoding: Encoding, shape: Sequence[int] | None) -> LinearLayout:
    """A buffer's type may have one more dimension than its encoding: the stages."""
    if shape is not None and re.search("shared|memory", encoding.name):
        rank = len(encoding.layout().shape)
        shape = shape[1:] if len(shape) == rank + 1 else shape
    return encoding.layout(shape)


def _corner(shared: LinearLayout, shape: Sequence[int]) -> AnyLayout:
    if OFFSET not in shared.inputs or len(shape) != len(shared.shape):
        raise InputError("only parts of shared buffers, of the same rank, are supported")
    memory = to_linear(as_memory(shared))
    for name, size in zip(memory.inputs, shape, strict=True):
        memory = memory.slice(name, 0, size)
    return as_memory(memory)


def _resolved(value: Any, known: Mapping[str, Any], depth: int) -> Any:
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


def _type(parts: list[Any]) -> tuple[tuple[int, ...], str | None, Any, tuple[int, ...] | None]:
    sizes, element = re.findall(r"((?:\d+x)+)(.*)", parts[0])[0]
    dtype = "uint64" if element.startswith("!") else "uint8" if element == "i1" else element
    last = str(parts[-1])  # a view ends with the shape of its allocation
    whole = tuple(map(int, last.split("x"))) if last[0].isdigit() else None
    return tuple(map(int, sizes.split("x")[:-1])), dtype_name(dtype), parts[1], whole


def _fields(parts: list[Any]) -> dict[str, Any]:
    names = [name for field in present(parts) for name in field]
    for name in {name for name in names if names.count(name) > 1}:
        raise InputError(f"the field {name} is given twice")
    return {name: value for field in present(parts) for name, value in field.items()}


class _Build:
    start = staticmethod(lambda parts: parts)
    definition = staticmethod(lambda parts: {parts[0].rstrip("= \t\n"): parts[1]})
    alias = staticmethod(lambda parts: _Alias(str(parts[0])))
    plain = staticmethod(lambda parts: Encoding(parts[0].split(".")[-1], {}))
    field = staticmethod(lambda parts: {str(parts[0]): parts[1]})
    integer = staticmethod(lambda parts: int(parts[0]))
    word = staticmethod(lambda parts: {"true": True, "false": False}.get(parts[0], str(parts[0])))
    list = staticmethod(lambda parts: [*present(parts)])
    encoding, type, fields = map(staticmethod, (_encoding, _type, _fields))
