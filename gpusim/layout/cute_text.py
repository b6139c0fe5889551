"""Layouts and tensors as CuTe's C++ and its Python DSL print them."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from gpusim.layout.coordinates import CoordinateLayout
from gpusim.layout.pasted import Pasted
from gpusim.layout.strided import Layout, flatten, nest_like
from gpusim.layout.swizzle import Swizzle, SwizzledLayout, on_elements
from gpusim.layout.syntax import parse, present
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import dtype_name, element_bits

Unit = Literal["bytes", "elements"]

_GRAMMAR = r"""
?start: chain | "tensor<" chain ">" | WRAPPER chain "\">" -> wrapped
chain: [swizzle _THEN] [source "o"] layout
swizzle: SWIZZLE integer "," integer "," integer ">"
?source: integer | POINTER -> pointer | DSL_POINTER -> dsl_pointer | "ArithTuple" nested -> origin
layout: nested ":" nested
?nested: integer | step ("+" step)* -> steps | "(" nested ("," nested)* ","? ")" -> group
step: integer "@" integer
integer: /_?-?\d{1,19}/
_THEN: /o|_(?=[a-z])/
SWIZZLE: /(Swizzle|Sw|S) ?</
WRAPPER: /!cute\.(composed_)?layout<"/
POINTER.2: /([a-z]+_)?(ptr|tmem_)\[\d{1,3}b\]\([^()]*\)/
DSL_POINTER.2: /ptr<\w+, *\w+(, *\w+<[^<>]*>)*>/
%ignore /\s+/
"""
_MAX_AXES = 16


@dataclass(frozen=True)
class _Pointer:
    dtype: str
    space: str | None
    address: int = 0
    swizzle: Swizzle | None = None


@dataclass(frozen=True)
class _Step:
    along: dict[int, int]


def read_cute(text: str, dtype: str | None, unit: Unit | None) -> Pasted:
    swizzled, source, (shape, stride) = parse(_GRAMMAR, _Build, text)
    strides = flatten(stride)
    if isinstance(source, tuple) or any(isinstance(step, _Step) for step in strides):
        if swizzled or isinstance(source, _Pointer):
            raise InputError("a layout of coordinates takes no swizzle and no pointer")
        return Pasted(_coordinates(shape, stride, source or ()), dtype)
    layout = Layout(shape, stride)
    notes = []
    swizzle, spelling = swizzled or (None, "")
    if isinstance(source, _Pointer):
        if dtype and element_bits(dtype) != element_bits(source.dtype):
            raise InputError(f"the text has {element_bits(source.dtype)}-bit elements, not {dtype}")
        dtype = dtype or source.dtype
        swizzle = swizzle or source.swizzle
        if swizzle is None:
            return Pasted(layout, dtype, source.space, (), source.address)
        offset = source.address % swizzle.period * 8 // element_bits(dtype)
        whole = SwizzledLayout(on_elements(swizzle, element_bits(dtype)), layout, offset)
        note = f"after a pointer {swizzle} acts on bytes; on elements it is {whole.swizzle}"
        return Pasted(whole, dtype, source.space, (note,), source.address)
    if swizzle is None:
        return Pasted(SwizzledLayout(Swizzle(0, 0, 0), layout, source) if source else layout, dtype)
    if unit is None and spelling == "S":
        # The DSL writes TMA's swizzles in bytes, and those are the ones with M=4 and S=3.
        unit = "bytes" if dtype and (swizzle.base, swizzle.shift) == (4, 3) else "elements"
        notes.append(f"S<...> does not say what it acts on; assuming {unit} (see swizzle_unit)")
    if unit == "bytes":
        if dtype is None:
            raise InputError("a swizzle that acts on bytes needs a dtype")
        swizzle = on_elements(swizzle, element_bits(dtype))
    return Pasted(SwizzledLayout(swizzle, layout, source or 0), dtype, None, tuple(notes))


def _coordinates(shape: Any, stride: Any, origin: tuple[int, ...]) -> CoordinateLayout:
    leaves: list[Any] = flatten(stride)
    if any(step and not isinstance(step, _Step) for step in leaves):
        raise InputError("in a layout of coordinates, each stride is 0 or has an axis, as in 64@0")
    steps: list[dict[int, int]] = [step.along if step else {} for step in leaves]
    axes = [axis for along in steps for axis in along]
    rank = max(len(origin), max(axes, default=0) + 1)
    if rank > _MAX_AXES or min(axes, default=0) < 0 or not all(type(at) is int for at in origin):
        raise InputError(f"a layout of coordinates has axes 0 to {_MAX_AXES - 1}, which are flat")
    layouts = [Layout(shape, nest_like(stride, [x.get(a, 0) for x in steps])) for a in range(rank)]
    return CoordinateLayout(tuple(layouts), origin + (0,) * (rank - len(origin)))


def _pointer(text: str) -> _Pointer:
    bits, address = re.findall(r"\[(\d+)b\]\(\s*(.*?)\s*\)", text, re.DOTALL)[0]
    space = text[:4] if text[1:4] == "mem" else None
    known = re.fullmatch(r"0x[0-9a-fA-F]{1,16}", address)
    dtype = dtype_name({"6": "fp6", "128": "b128"}.get(bits, f"uint{bits}"))
    return _Pointer(dtype, space, int(address, 16) if known else 0)


def _dsl_pointer(text: str) -> _Pointer:
    dtype, space = re.findall(r"\w+", text)[1:3]
    swizzle = re.search(r"S<(\d{1,2}), *(\d{1,2}), *(-?\d{1,2})>", text)
    return _Pointer(dtype_name(dtype), space, 0, swizzle and Swizzle(*map(int, swizzle.groups())))


class _Build:
    integer = staticmethod(lambda parts: int(parts[0].lstrip("_")))
    group = staticmethod(present)
    chain = layout = step = staticmethod(tuple)
    steps = staticmethod(lambda parts: _Step({axis: size for size, axis in parts}))
    wrapped = staticmethod(lambda parts: parts[1])
    origin = staticmethod(lambda parts: parts[0] if isinstance(parts[0], tuple) else (parts[0],))
    swizzle = staticmethod(lambda parts: (Swizzle(*parts[1:]), parts[0].strip("< ")))
    pointer = staticmethod(lambda parts: _pointer(parts[0]))
    dsl_pointer = staticmethod(lambda parts: _dsl_pointer(parts[0]))
