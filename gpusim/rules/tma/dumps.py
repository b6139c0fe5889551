"""Finds and reads the dumps of refused descriptors in a log."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpusim.arch import Arch
from gpusim.layout.syntax import pointing
from gpusim.rules.tma import formats
from gpusim.rules.tma.descriptor import error
from gpusim.rules.tma.dump_forms import CUTLASS, FORMS, NUMBER, STATUS, Form
from gpusim.rules.tma.statuses import Status, status_of
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import Finding, InputError
from gpusim.support.integers import cdiv

MAX_LENGTH = 1 << 20

_ENUMS: dict[str, Collection[str]] = {
    "dtype": formats.BITS,
    "interleave": formats.INTERLEAVES,
    "swizzle": formats.SWIZZLES,
    "l2_promotion": formats.PROMOTIONS,
    "oob_fill": formats.FILLS,
}
_LISTS = ("dims", "strides", "box", "element_strides")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class DumpedMap(TensorMap):
    """A descriptor read from a dump. Its address is a real pointer, so 0 is a fault."""

    def _findings(self, arch: Arch) -> Iterator[Finding]:
        if self.address == 0:
            fix = "pass an allocated tensor; an empty one often has no address"
            yield error("address", "the tensor's address is null", fix)
        yield from super()._findings(arch)


class Dump(NamedTuple):
    """A descriptor in a log, with its first line's number and the driver's status, if printed."""

    line: int
    descriptor: TensorMap
    status: Status | None


def is_dump(text: str) -> bool:
    return any(re.search(x.start, text) or x.lead(*x.own_keys).search(text) for x in FORMS)


def parse_tensor_map(text: str) -> TensorMap:
    """Return the descriptor that CUTLASS, FlashInfer or Triton printed when the driver refused it.

    `text` may have other lines of a log around the dump. Raises InputError, pointing at the place,
    if it holds no dump, an incomplete one or several.
    """
    first, *others = read_dumps(text)
    if others:
        raise InputError(f"several dumps; paste one alone. The second is at line {others[0].line}")
    return first.descriptor


def read_dumps(text: str) -> list[Dump]:
    """Return the dumps in a log. Raises InputError unless there are some, and all are whole."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH or not is_dump(text):
        raise InputError(
            "expected CUTLASS's, FlashInfer's or Triton's dump of a TMA descriptor, under 1 MB"
        )
    text = _COLOUR.sub("", text).replace("\u00a0", " ")
    starts = _starts(text)
    bounds = [at for at, _ in starts] + [len(text)]
    if stray := _stray_key(text, 0, bounds[0]):
        raise pointing(text, stray.start(), "a dump lacks its start; paste all of it or none. See")
    dumps = []
    line = 1
    counted = taken = 0
    for (start, form), stop in zip(starts, bounds[1:], strict=True):
        places = _places(text, form, start, stop)
        end = max(places.values())
        if form.status_follows:
            printed = STATUS.search(text, end, stop)
        else:
            printed = next(reversed([*STATUS.finditer(text, taken, start)]), None)
        taken = max(end, printed.end() if printed else 0)
        line += text.count("\n", counted, start)
        counted = start
        status = status_of(printed[1]) if printed else None
        dumps.append(Dump(line, _descriptor(text, form, places), status))
    return dumps


def _starts(text: str) -> list[tuple[int, Form]]:
    """Return where each dump starts, in order. A paste may lack CUTLASS's first line."""
    starts = {x.start(): form for form in FORMS for x in re.finditer(form.start, text)}
    starts = starts or {x.start(): CUTLASS for x in CUTLASS.lead("format").finditer(text)}
    return sorted(starts.items())


def _stray_key(text: str, start: int, stop: int) -> re.Match[str] | None:
    found = (form.lead(*form.own_keys).search(text, start, stop) for form in FORMS)
    return next(filter(None, found), None)


def _places(text: str, form: Form, start: int, stop: int) -> dict[str, int]:
    """Return where each field's value is, in a dump that must end before the next one starts."""
    if "pixelsPerColumn" in text[start:stop]:
        raise pointing(text, start, "give the fields of an im2col dump to `check im2col`. It is")
    places = {}
    for key, name in form.keys.items():
        if found := form.lead(key).search(text, start, stop):
            places[name] = found.end()
        elif stop < len(text):
            raise _interleaved(text, stop)
        else:
            raise pointing(text, start, f"the dump lacks its {key}; paste all of it. It starts")
    end = max(places.values())
    again = (form.lead(key).search(text, places[name], end) for key, name in form.keys.items())
    if found := next(filter(None, again), None) or _stray_key(text, end, stop):
        raise _interleaved(text, found.start())
    return places


def _descriptor(text: str, form: Form, places: dict[str, int]) -> TensorMap:
    fields = {name: _value(text, at, name, form) for name, at in places.items()}
    fields.update(form.constants)
    rank = fields.pop("rank")
    size = cdiv(formats.BITS[fields["dtype"]], 8)
    if fields.pop("size", size) != size:
        raise pointing(text, places["size"], f"{fields['dtype']} has elements of {size} B")
    if form.has_innermost_stride:
        if fields["strides"][:1] not in ([size], [0]):
            raise pointing(text, places["strides"], f"the innermost stride must be {size} B")
        del fields["strides"][0]
    for name in _LISTS:
        count = max(rank - 1 if name == "strides" else rank, 0)
        if len(fields[name]) < count or rank < 0:
            raise pointing(text, places[name], f"rank {rank} needs more entries")
        fields[name] = fields[name][:count]
    return DumpedMap(**fields)


def _value(text: str, at: int, name: str, form: Form) -> Any:
    match = form.value(name in _LISTS).match(text, at)
    if match is None:
        raise pointing(text, at, "cannot read this value, or another process wrote into the line,")
    words = re.findall(NUMBER, match[0].replace("(nil)", "0"))
    numbers = [int(word.lstrip("_"), 16 if "x" in word else 10) for word in words]
    if name not in _ENUMS:
        return numbers if name in _LISTS else numbers[0]
    if not 0 <= numbers[0] < len(_ENUMS[name]):
        raise pointing(text, at, f"the driver has no {name} {numbers[0]}")
    return list(_ENUMS[name])[numbers[0]]


def _interleaved(text: str, at: int) -> InputError:
    return pointing(text, at, "several dumps are interleaved or cut short; paste whole ones. See")
