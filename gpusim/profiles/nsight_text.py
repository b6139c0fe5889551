"""Nsight Compute's details and raw pages, as it prints them to a terminal."""

import re
from collections.abc import Iterator, Sequence

from gpusim.profiles.labels import metric_name
from gpusim.profiles.launches import NSIGHT_COMPUTE, Launch, Reading, kind_of, shape

_CONTEXT = re.compile(r", Context \S+, Stream [^,]+(?:, Device \S+)?(?:, CC (\d+\.\d))?\s*$")
_SHAPES = re.compile(r" (\([^()]{7,80}\))x(\([^()]{7,80}\))$")
_DATE = re.compile(r", \d{4}-\w{3}-\d\d [\d:]{8}$")
_RULER = re.compile(r"\s*(-{3,}) (-{3,}) (-{3,})\s*")
_HEADER = re.compile(r"\s*Metric Name +Metric Unit +Metric Value\s*")

Lines = list[tuple[int, str]]


def launches(lines: Sequence[str]) -> Iterator[Launch]:
    """Yield a launch for each line that names a context and a stream, with the tables below it."""
    starts = [(at, found) for at, line in enumerate(lines) if (found := _CONTEXT.search(line))]
    ends = [at for at, _ in starts[1:]] + [len(lines)]
    for index, ((start, context), end) in enumerate(zip(starts, ends, strict=False)):
        name = _DATE.sub("", lines[start][: context.start()].strip())
        launch = Launch(index, name, NSIGHT_COMPUTE, compute_capability=context[1])
        if shapes := _SHAPES.search(name):
            launch.kernel = name[: shapes.start()]
            launch.grid = shape(shapes[1])
            launch.block = shape(shapes[2])
        launch.kind = kind_of(launch.kernel)
        body = [(at + 1, lines[at].rstrip()) for at in range(start + 1, end) if lines[at].strip()]
        for section, ruler, rows in _tables(body):
            launch.readings += _readings(section, ruler, rows)
        yield launch


def _tables(lines: Lines) -> Iterator[tuple[str, re.Match[str], Lines]]:
    """Yield each table's section, ruler and rows. Versions before 2022 print no header."""
    headed = any(_HEADER.fullmatch(line) for _, line in lines)
    section = ""
    previous = ""
    ruler = None
    rows = Lines()
    for number, line in lines:
        if found := _RULER.fullmatch(line):
            opens = _HEADER.fullmatch(previous) if headed else ruler is None
            if ruler:
                yield section, ruler, rows
            ruler = found if opens else None
            rows = []
        elif ruler:
            rows.append((number, line))
        elif line.lstrip().startswith("Section: "):
            section = line.partition(": ")[2]
        previous = line
    if ruler:
        yield section, ruler, rows


def _readings(section: str, ruler: re.Match[str], rows: Lines) -> list[Reading]:
    """Cut rows into cells where the ruler does, as a name may be one space from its unit."""
    (left, name_end), (_, unit_end), (value_start, right) = map(ruler.span, (1, 2, 3))
    readings: list[Reading] = []
    for number, line in rows:
        gaps = line[:left] + line[name_end : name_end + 1] + line[unit_end:value_start]
        if gaps.strip() or not name_end < len(line.ljust(name_end + 1)) <= right:
            continue  # the program's own output
        label = line[:name_end].strip()
        unit = line[name_end:unit_end].strip()
        value = line[value_start:].strip()
        if label and (unit or value or "__" in label):
            readings.append(Reading(metric_name(label, unit, section), unit, value, number))
        elif value and readings:
            start = str(readings[-1].value)
            readings[-1] = readings[-1]._replace(
                value=_unwrapped(start, value, right - value_start)
            )
    return readings


def _unwrapped(start: str, rest: str, width: int) -> str:
    """Join a value that was wrapped: at a space, or else wherever the column was full."""
    return start + rest if len(start.encode()) >= width else f"{start} {rest}"
