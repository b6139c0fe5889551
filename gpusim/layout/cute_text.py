"""Reads layouts and tensors as CuTe's C++ and its Python DSL print them."""

import re
from dataclasses import dataclass, replace
from typing import Any

from gpusim.layout.coordinates import CoordinateLayout
from gpusim.layout.pasted import Hints, Pasted
from gpusim.layout.strided import Layout, flatten, nest_like
from gpusim.layout.swizzle import Swizzle, SwizzledLayout, on_elements
from gpusim.layout.syntax import parse, present
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import dtype_name, element_bits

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
    """A stride of a coordinate tensor: its step along each axis."""

    along: dict[int, int]


def read_cute(text: str, hints: Hints) -> Pasted:
    """Read `[swizzle o] [offset, pointer or origin o] shape:stride`."""
    swizzled, source, (shape, stride) = parse(_GRAMMAR, _Build, text)
    if isinstance(source, tuple) or any(isinstance(step, _Step) for step in flatten(stride)):
        if swizzled or isinstance(source, _Pointer):
            raise InputError("a layout of coordinates takes no swizzle and no pointer")
        return Pasted(_coordinates(shape, stride, source or ()), hints.dtype)
    layout = Layout(shape, stride)
    swizzle, spelling = swizzled or (None, "")
    if isinstance(source, _Pointer):
        return _after_pointer(layout, source, swizzle or source.swizzle, hints.dtype)
    if swizzle:
        return _after_offset(SwizzledLayout(swizzle, layout, source or 0), spelling, hints)
    if source:
        return Pasted(SwizzledLayout(Swizzle(0, 0, 0), layout, source), hints.dtype)
    return Pasted(layout, hints.dtype)


def _after_pointer(
    layout: Layout, pointer: _Pointer, swizzle: Swizzle | None, dtype: str | None
) -> Pasted:
    """Interpret a tensor, whose swizzle acts on the bytes of its addresses."""
    bits = element_bits(pointer.dtype)
    if dtype and element_bits(dtype) != bits:
        raise InputError(f"the text has {bits}-bit elements, not {dtype}")
    dtype = dtype or pointer.dtype
    if swizzle is None:
        return Pasted(layout, dtype, pointer.space, (), pointer.address)
    offset = pointer.address % swizzle.period * 8 // bits
    whole = SwizzledLayout(on_elements(swizzle, bits), layout, offset)
    note = f"after a pointer {swizzle} acts on bytes; on elements it is {whole.swizzle}"
    return Pasted(whole, dtype, pointer.space, (note,), pointer.address)


def _after_offset(layout: SwizzledLayout, spelling: str, hints: Hints) -> Pasted:
    """Interpret a swizzle without a pointer, which may act on elements or on bytes."""
    swizzle = layout.swizzle
    unit = hints.swizzle_unit
    notes = []
    if unit is None and spelling == "S":
        # The DSL writes TMA's swizzles in bytes, and those are the ones with M=4 and S=3.
        unit = "bytes" if hints.dtype and (swizzle.base, swizzle.shift) == (4, 3) else "elements"
        notes.append(f"S<...> does not say what it acts on; assuming {unit} (see swizzle_unit)")
    if unit == "bytes":
        if hints.dtype is None:
            raise InputError("a swizzle that acts on bytes needs a dtype")
        layout = replace(layout, swizzle=on_elements(swizzle, element_bits(hints.dtype)))
    return Pasted(layout, hints.dtype, None, tuple(notes))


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
    """Read C++'s pointer, such as `smem_ptr[16b](0x400)`. Any text may stand for the address."""
    bits, address = re.findall(r"\[(\d+)b\]\(\s*(.*?)\s*\)", text, re.DOTALL)[0]
    space = text[:4] if text[1:4] == "mem" else None
    known = re.fullmatch(r"0x[0-9a-fA-F]{1,16}", address)
    dtype = dtype_name({"6": "fp6", "128": "b128"}.get(bits, f"uint{bits}"))
    return _Pointer(dtype, space, int(address, 16) if known else 0)


def _dsl_pointer(text: str) -> _Pointer:
    """Read the DSL's pointer, such as `ptr<f16, smem, S<3,4,3>>`."""
    dtype, space = re.findall(r"\w+", text)[1:3]
    swizzle = re.search(r"S<(\d{1,2}), *(\d{1,2}), *(-?\d{1,2})>", text)
    return _Pointer(dtype_name(dtype), space, 0, swizzle and Swizzle(*map(int, swizzle.groups())))


class _Build:
    """Builds the value of each rule of the grammar from the values of its parts."""

    integer = staticmethod(lambda parts: int(parts[0].lstrip("_")))
    group = staticmethod(present)
    chain = layout = step = staticmethod(tuple)
    steps = staticmethod(lambda parts: _Step({axis: size for size, axis in parts}))
    wrapped = staticmethod(lambda parts: parts[1])
    origin = staticmethod(lambda parts: parts[0] if isinstance(parts[0], tuple) else (parts[0],))
    swizzle = staticmethod(lambda parts: (Swizzle(*parts[1:]), parts[0].strip("< ")))
    pointer = staticmethod(lambda parts: _pointer(parts[0]))
    dsl_pointer = staticmethod(lambda parts: _dsl_pointer(parts[0]))
