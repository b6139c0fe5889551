"""Descriptors as CUTLASS and Triton print them when the driver refuses one."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from gpusim.arch import Arch
from gpusim.layout.syntax import pointing
from gpusim.rules.tma import formats
from gpusim.rules.tma.descriptor import error
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.integers import cdiv

MAX_LENGTH = 1 << 20

_CUTLASS = {
    "format": "dtype",
    "dim": "rank",
    "gmem_address": "address",
    "globalDim": "dims",
    "globalStrides": "strides",
    "boxDim": "box",
    "elementStrides": "element_strides",
    "interleave": "interleave",
    "swizzle": "swizzle",
    "l2Promotion": "l2_promotion",
    "oobFill": "oob_fill",
}
_TRITON = {
    "elemType": "dtype",
    "rank": "rank",
    "global_address": "address",
    "elemSize": "size",
    "swizzle": "swizzle",
    "shape": "dims",
    "strides": "strides",
    "blockSize": "box",
    "elementStrides": "element_strides",
    "fill": "oob_fill",
}
_ENUMS: dict[str, Collection[str]] = {
    "dtype": formats.BITS,
    "interleave": formats.INTERLEAVES,
    "swizzle": formats.SWIZZLES,
    "l2_promotion": formats.PROMOTIONS,
    "oob_fill": formats.FILLS,
}
_LISTS = ("dims", "strides", "box", "element_strides")
_NUMBER = r"(?:0x[0-9a-fA-F]{1,16}|_?-?\d{1,20}|\(nil\))"
_LIST = rf"[(\[]\s*(?:{_NUMBER}\s*(?:,\s*{_NUMBER}\s*)*)?[)\]]"


@dataclass(frozen=True)
class DumpedMap(TensorMap):
    """A descriptor read from a dump. Its address is a real pointer, so 0 is a fault."""

    def _findings(self, arch: Arch) -> Iterator[Finding]:
        if self.address == 0:
            fix = "pass an allocated tensor; an empty one often has no address"
            yield error("address", "the tensor's address is null", fix)
        yield from super()._findings(arch)


def is_dump(text: str) -> bool:
    return bool(re.search(r"TMA Desc Addr|globalDim|elemType\s*=", text))


def parse_tensor_map(text: str) -> TensorMap:
    """Return the descriptor that CUTLASS or Triton printed when the driver refused it.

    `text` may have other lines of a log around the dump. Raises InputError, pointing at the place,
    if it holds no dump, an incomplete one or several.
    """
    if not isinstance(text, str) or len(text) > MAX_LENGTH or not is_dump(text):
        raise InputError("expected CUTLASS's or Triton's dump of a TMA descriptor, under 1 MB")
    triton = "elemType" in text
    if len(re.findall("TMA Desc Addr|elemType", text)) > 1:
        raise _several(text, [*re.finditer("TMA Desc Addr|elemType", text)][1].start())
    keys = _TRITON if triton else _CUTLASS
    fields = {}
    places = {}
    for key, name in keys.items():
        lead = rf"\b{key}\s*=\s*" if triton else rf"(?:^|(?<=[\]:)]))[ \t]*{key}[ \t]+"
        matches = list(re.finditer(lead, text, re.MULTILINE))
        if len(matches) > 1:
            raise _several(text, matches[1].start())
        if not matches:
            raise InputError(f"the dump lacks its {key}; paste all of it")
        places[name] = matches[0].end()
        fields[name] = _value(text, places[name], name, r"(?=\s|,|$)" if triton else r"(?=\s*$)")
    rank = fields.pop("rank")
    size = cdiv(formats.BITS[fields["dtype"]], 8)
    if fields.pop("size", size) != size:
        raise pointing(text, places["size"], f"{fields['dtype']} has elements of {size} B")
    if not triton and fields["strides"][:1] not in ([size], [0]):
        raise pointing(text, places["strides"], f"the innermost stride must be {size} B")
    if not triton:
        del fields["strides"][0]
    for name in _LISTS:
        count = max(rank - 1 if name == "strides" else rank, 0)
        if len(fields[name]) < count or rank < 0:
            raise pointing(text, places[name], f"rank {rank} needs more entries")
        fields[name] = fields[name][:count]
    return DumpedMap(**fields)


def _value(text: str, at: int, name: str, end: str) -> Any:
    match = re.compile((_LIST if name in _LISTS else _NUMBER) + end, re.MULTILINE).match(text, at)
    if match is None:
        raise pointing(text, at, "cannot read this value, or another process wrote into the line,")
    words = re.findall(_NUMBER, match[0].replace("(nil)", "0"))
    numbers = [int(word.lstrip("_"), 16 if "x" in word else 10) for word in words]
    if name not in _ENUMS:
        return numbers if name in _LISTS else numbers[0]
    if not 0 <= numbers[0] < len(_ENUMS[name]):
        raise pointing(text, at, f"the driver has no {name} {numbers[0]}")
    return list(_ENUMS[name])[numbers[0]]


def _several(text: str, at: int) -> InputError:
    return pointing(text, at, "several dumps, perhaps interleaved; paste one alone. The second is")
