"""Packs Python values into the bytes of a kernel's parameters."""

import ctypes
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpusim.arch import Arch
from gpusim.frontends.buffers import Buffers
from gpusim.frontends.cuda.probe import Form
from gpusim.frontends.cuda.signature import Parameter
from gpusim.frontends.sass.launch import Buffer
from gpusim.frontends.tensor_spec import TensorSpec, is_tensor
from gpusim.rules.tma.encoding import MAP_ALIGNMENT, MAP_BYTES, encode
from gpusim.rules.tma.formats import BITS
from gpusim.rules.tma.tiled import MapOverTensor, TensorMap
from gpusim.support.diagnostics import InputError, KernelError, errors
from gpusim.support.integers import cdiv, round_up

Argument = TensorSpec | MapOverTensor | bytes | Real | np.bool_ | tuple["Argument", ...] | None

_POINTER_BYTES = 8
_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}
_QUALIFIER = re.compile(r"\b(const|volatile|restrict)\b")
_FLOAT = re.compile(r"float|double|__half|__nv_bfloat16|\w+::(half_t|bfloat16_t|Half|BFloat16)")
_INTEGER = re.compile(r"((un)?signed|bool|char|short|int|long|__int128| )+")


def argument_of(given: Any) -> Argument:
    """Return any accepted value in the one form of its kind. Raises InputError for others."""
    if given is None or isinstance(given, Real | np.bool_):
        return given
    if isinstance(given, bytes | bytearray | ctypes.Structure | ctypes.Union | ctypes.Array):
        return bytes(given)
    if isinstance(given, ctypes._SimpleCData):
        return argument_of(np.frombuffer(bytes(given), np.dtype(type(given)))[0])
    if isinstance(given, np.void | np.ndarray) and given.dtype.names:
        records = given.tobytes()
        return _tensor_of_bytes(records) if given.ndim else records
    if isinstance(given, TensorMap):
        return MapOverTensor(given, TensorSpec(given.address + _span_bytes(given), "uint8"))
    if isinstance(given, MapOverTensor):
        if not is_tensor(given.tensor):
            raise InputError(f"a tensor map lies over a tensor, not {given.tensor!r}")
        return MapOverTensor(given.map, TensorSpec.of(given.tensor))
    if isinstance(given, tuple) and given and not _is_shape_and_type(given):
        return tuple(map(argument_of, given))
    if is_tensor(given):
        return TensorSpec.of(given)
    raise InputError(
        f"it must be a tensor, a number, None, a struct or a tensor map, not {type(given).__name__}"
    )


def _tensor_of_bytes(contents: bytes) -> TensorSpec:
    return TensorSpec(len(contents), "uint8", values=np.frombuffer(contents, "uint8"))


def _is_shape_and_type(pair: tuple[Any, ...]) -> bool:
    members = (TensorMap, MapOverTensor, bytes, np.generic, ctypes._SimpleCData)
    return is_tensor(pair) and not isinstance(pair[1], members)


def _span_bytes(tensor_map: TensorMap) -> int:
    """Return the bytes from the start of a map's tensor to its end."""
    row = cdiv(sum(tensor_map.dims[:1]) * BITS[tensor_map.dtype], 8)
    outer = zip(tensor_map.dims[1:], tensor_map.strides, strict=True)
    return max(row + sum((size - 1) * stride for size, stride in outer), 0)


def form_of(argument: Argument) -> Form:
    return tuple(map(form_of, argument)) if isinstance(argument, tuple) else ()


def bind(
    kernel: str, signature: Sequence[Parameter], arguments: tuple[Argument, ...], arch: Arch
) -> tuple[list[bytes], list[Buffer]]:
    """Return the bytes of each parameter, and the buffers that they point into."""
    names = [x.name or f"arg{number}" for number, x in enumerate(signature, 1)]
    if len(arguments) != len(names):
        problem = f"{kernel} takes {len(names)} arguments ({', '.join(names)})"
        problem += f", not {len(arguments)}"
        if missing := names[len(arguments) :]:
            problem += f"; missing: {', '.join(missing)}"
        raise InputError(problem)
    packer = _Packer(Buffers(list(_tensors(arguments))), arch)
    try:
        parameters = list(map(packer.pack, names, arguments, signature))
    except InputError as error:
        raise InputError(f"{kernel}: {error}") from None
    return parameters, packer.buffers.placed()


def _tensors(argument: Argument) -> Iterator[TensorSpec]:
    if isinstance(argument, tuple):
        for member in argument:
            yield from _tensors(member)
    elif isinstance(argument, MapOverTensor):
        yield argument.tensor
    elif isinstance(argument, TensorSpec):
        yield argument


class _Packer:
    def __init__(self, buffers: Buffers, arch: Arch) -> None:
        self.buffers = buffers
        self._arch = arch

    def pack(self, name: str, value: Argument, parameter: Parameter) -> bytes:
        kind = _QUALIFIER.sub("", parameter.type).strip()
        if isinstance(value, bytes):
            packed = value
        elif isinstance(value, tuple):
            packed = self._struct(name, value, parameter)
        elif isinstance(value, MapOverTensor):
            packed = self._map(name, value, by_pointer=parameter.size_bytes == _POINTER_BYTES)
        elif value is None or isinstance(value, TensorSpec):
            packed = self._pointer(name, value, kind)
        else:
            packed = _number(name, value, kind, parameter.size_bytes)
        if len(packed) != parameter.size_bytes:
            of_type = f" ({kind})" if kind else ""
            raise InputError(f"{name}{of_type} takes {parameter.size_bytes} B, not {len(packed)}")
        return packed

    def _pointer(self, name: str, tensor: TensorSpec | None, kind: str) -> bytes:
        if _FLOAT.fullmatch(kind) or (_INTEGER.fullmatch(kind) and "long" not in kind):
            given = "None" if tensor is None else "a tensor"
            raise InputError(f"{name} ({kind}) must be a number, not {given}")
        return struct.pack("<Q", 0 if tensor is None else self.buffers.place(tensor, name))

    def _map(self, name: str, given: MapOverTensor, by_pointer: bool) -> bytes:
        address = self.buffers.place(given.tensor, name) + given.map.address
        if broken := errors(replace(given.map, address=address).check(self._arch)):
            raise KernelError(replace(x, message=f"{name}: {x.message}") for x in broken)
        encoded = encode(given.map, address)
        if not by_pointer:
            return encoded
        return self._pointer(f"{name}'s map", _tensor_of_bytes(encoded), "")

    def _struct(self, name: str, values: tuple[Argument, ...], parameter: Parameter) -> bytes:
        """Lay members out as C does: each at its alignment, and the whole padded to the largest."""
        members = parameter.members or tuple(map(_assumed, values))
        packed = b""
        for at, (value, member) in enumerate(zip(values, members, strict=True)):
            packed = _padded(packed, member.alignment) + self.pack(f"{name}.{at}", value, member)
        packed = _padded(packed, max(x.alignment for x in (parameter, *members)))
        if len(packed) != parameter.size_bytes and not parameter.members:
            raise InputError(
                f"{name} takes {parameter.size_bytes} B, and its tuple fills {len(packed)}; a "
                "number counts as 4 B unless it has a type, as np.int64(5) does"
            )
        if len(packed) != parameter.size_bytes:
            raise InputError(f"{name} has a member with alignas; give the struct in another form")
        return packed


def _assumed(value: Argument) -> Parameter:
    """Return the member that a value stands for, where only compiled code is given."""
    if isinstance(value, tuple):
        members = tuple(map(_assumed, value))
        alignment = max(member.alignment for member in members)
        size = 0
        for member in members:
            size = round_up(size, member.alignment) + member.size_bytes
        return Parameter(round_up(size, alignment), alignment=alignment, members=members)
    if isinstance(value, MapOverTensor):
        return Parameter(MAP_BYTES, alignment=MAP_ALIGNMENT)
    if isinstance(value, bytes):
        return Parameter(len(value))
    if value is None or isinstance(value, TensorSpec):
        return Parameter(_POINTER_BYTES, alignment=_POINTER_BYTES)
    size = np.asarray(value).itemsize if isinstance(value, np.generic | bool) else 4
    return Parameter(size, alignment=size)


def _padded(packed: bytes, alignment: int) -> bytes:
    return packed.ljust(round_up(len(packed), alignment), b"\0")


def _number(name: str, value: Any, kind: str, size: int) -> bytes:
    """Pack a number as the parameter's type, or as its own kind if that type is not a number's."""
    is_whole = isinstance(value, Integral | np.bool_)
    if kind.endswith("*") and not (is_whole and value == 0):
        raise InputError(f"{name} ({kind}) must be a tensor or None, not {value!r}")
    if _INTEGER.fullmatch(kind) and not is_whole:
        raise InputError(f"{name} ({kind}) must be a whole number, not {value!r}")
    try:
        if kind == "bool":
            return struct.pack("?", value)
        if "bfloat16" in kind.lower() and _FLOAT.fullmatch(kind):
            bits = int.from_bytes(struct.pack("<f", value), "little")
            return struct.pack("<H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)  # nearest even
        if _FLOAT.fullmatch(kind) or not is_whole:
            return struct.pack(_FLOAT_FORMATS[size], value)
        if size > _POINTER_BYTES and not _INTEGER.fullmatch(kind):
            raise InputError(f"{name} is a struct of {size} B, and cannot be the number {value!r}")
        return int(value).to_bytes(size, "little", signed=bool(value < 0))
    except (OverflowError, KeyError, struct.error):
        raise InputError(f"{name} takes {size} B, which cannot hold {value!r}") from None
