"""A launch as a file describes it: the bytes and the addresses that the driver was given."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gpusim.frontends.cuda.code import Compiled
from gpusim.frontends.cuda.launch import SETTINGS, launch_workload
from gpusim.frontends.cuda.names import short_name
from gpusim.frontends.sass.launch import Buffer
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files.text import read_bytes
from gpusim.support.files.validation import invalid
from gpusim.trace.fields import MAX_CONTENTS_BYTES
from gpusim.trace.workload import Workload

_POINTER_BYTES = 8
_ADDRESS_SPACE = 1 << 48


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    offset: Annotated[int, Field(ge=0)]
    hex: str


class _Buffer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    address: Annotated[int, Field(ge=1)]
    bytes: Annotated[int, Field(ge=1)]
    contents: str | None = None
    known: list[_Part] | None = None
    name: str = ""


class _Launch(BaseModel):
    model_config = ConfigDict(strict=True)

    kernel: str | None = None
    grid: Any
    block: Any
    cluster: Any = None
    smem_bytes: Any = 0
    parameters: list[str] = []
    buffers: list[_Buffer] = []


def described_workload(path: Path, code_file: str, document: Mapping[str, Any]) -> Workload:
    """Return the launch that the file at `path` describes. Other files are found beside it."""
    try:
        for key in document:
            if key not in _Launch.model_fields:
                raise unknown("key", key, _Launch.model_fields)
        launch = _Launch.model_validate(document)
        code = Compiled.read(path.parent / code_file, launch.kernel, cubin_beside=True)
        numbered = enumerate(launch.parameters, 1)
        parameters = [_from_hex(f"parameter {number}", x) for number, x in numbered]
        buffers = [_buffer(x, parameters, path.parent) for x in launch.buffers]
        _require_distinct(buffers)
        settings = {key: getattr(launch, key) for key in SETTINGS}
        name = short_name(code.symbol())
        return launch_workload(name, code, lambda *_: (parameters, buffers), settings)
    except ValidationError as error:
        raise invalid(error, str(path)) from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _from_hex(what: str, text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise InputError(
            f"{what} must be bytes in hex, two digits each, not {text[:40]!r}"
        ) from None


def _buffer(given: _Buffer, parameters: Sequence[bytes], folder: Path) -> Buffer:
    name = given.name or f"{_pointed_to_by(given, parameters)}@{given.address:#x}"
    if given.address + given.bytes > _ADDRESS_SPACE:
        raise InputError(f"the buffer {name} ends beyond the 48 bits of an address")
    if given.known is not None:
        return _known_in_part(name, given)
    if given.contents is None:
        return Buffer(name, given.address, given.bytes)
    try:
        contents = read_bytes(folder / given.contents)
    except InputError as error:
        raise InputError(f"the contents of the buffer {name} are missing: {error}") from None
    if len(contents) > (most := min(given.bytes, MAX_CONTENTS_BYTES)):
        raise InputError(
            f"the buffer {name} can take {most:,} B of contents, and {given.contents} has "
            f"{len(contents):,}"
        )
    return Buffer(name, given.address, given.bytes, contents)


def _known_in_part(name: str, given: _Buffer) -> Buffer:
    if given.contents is not None:
        raise InputError(f"the buffer {name} has both contents and known parts; give only one")
    if given.bytes > MAX_CONTENTS_BYTES:
        raise InputError(
            f"the buffer {name} is above {MAX_CONTENTS_BYTES:,} B, and has known parts"
        )
    contents = bytearray()
    ranges = []
    for part in given.known or ():
        data = _from_hex(f"a known part of the buffer {name}", part.hex)
        end = part.offset + len(data)
        if end > given.bytes:
            raise InputError(f"a known part of the buffer {name} ends beyond its {given.bytes:,} B")
        contents = contents.ljust(end, b"\0")
        contents[part.offset : end] = data
        ranges.append((part.offset, end))
    return Buffer(name, given.address, given.bytes, bytes(contents), tuple(ranges))


def _pointed_to_by(buffer: _Buffer, parameters: Sequence[bytes]) -> str:
    """Name the first pointer into a buffer: `arg2`, or `arg2+16` at that byte of a struct."""
    for number, value in enumerate(parameters, 1):
        for at in range(0, len(value), _POINTER_BYTES):
            pointer = int.from_bytes(value[at : at + _POINTER_BYTES], "little")
            if 0 <= pointer - buffer.address < buffer.bytes:
                return f"arg{number}+{at}" if at else f"arg{number}"
    return "buffer"


def _require_distinct(buffers: Sequence[Buffer]) -> None:
    for low, high in itertools.pairwise(sorted(buffers, key=lambda x: x.address)):
        if (shared := low.address + low.size_bytes - high.address) > 0:
            shared = min(shared, high.size_bytes)
            raise InputError(f"the buffers {low.name} and {high.name} overlap by {shared:,} B")
    for first, second in itertools.pairwise(sorted(x.name for x in buffers)):
        if first == second:
            raise InputError(f"two buffers have the name {first}")
