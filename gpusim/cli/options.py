"""Options and notations that the commands share."""

import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import gpusim
from gpusim.support.defaults import DEFAULT_ARCH, Timing
from gpusim.support.diagnostics import InputError

if TYPE_CHECKING:
    import pandas as pd

    from gpusim.arch import Arch
    from gpusim.results import Result

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a GPU parameter; see `gpusim archs`."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Cache = Annotated[Literal["cold", "warm"], typer.Option(help="Warm is the second of two runs.")]
Fast = Annotated[
    bool, typer.Option("--fast", help="Sample cache lines and shorten long loops; says its error.")
]
TimedBy = Annotated[
    Timing, typer.Option(help="What times a Triton kernel. auto is machine code on Hopper.")
]
EveryCta = Annotated[
    bool, typer.Option("--every-cta", help="Leave out no waves, however long that takes.")
]
Report = Annotated[
    Path | None, typer.Option(help="Write a report, as one self-contained .html page.")
]
Timeline = Annotated[Path | None, typer.Option(help="Write a timeline for Perfetto, as .json.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Processes; by default, one a core.")]
Top = Annotated[int, typer.Option(min=1, help="Rows to print.")]
Counters = Annotated[bool, typer.Option("--counters", help="List the counters too.")]
Source = Annotated[
    str, typer.Argument(metavar="WORKLOAD", help="A name or a file, as for `gpusim run`.")
]
Parameters = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="The workload's parameters.")
]


@dataclass(frozen=True)
class GpuChoice:
    """The options that choose the GPU. A command that takes them is marked `@grouped`."""

    arch: Annotated[str, typer.Option("--arch", help="A GPU's name, or an arch file.")] = (
        DEFAULT_ARCH
    )
    settings: Settings = None

    def load(self) -> "Arch":
        """Return the GPU that --arch names, with the changes that --set asks for."""
        return gpusim.load_arch(self.arch, assignments(self.settings))


def assignments(texts: Iterable[str] | None) -> dict[str, Any]:
    """Parse `key=value` arguments, with each value as `value_of` reads it."""
    return {key: value_of(text) for key, text in pairs(texts).items()}


def pairs(texts: Iterable[str] | None) -> dict[str, str]:
    """Split `key=value` arguments, and leave the values as text."""
    found: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"expected key=value, not {text!r} (write lists without spaces)")
        if key in found:
            raise InputError(f"{key} is given twice")
        found[key] = value
    return found


def value_of(text: str) -> Any:
    """Parse a number, true or false, or a list such as 12,1023,7. Anything else stays text."""
    flag = text.lower() if text.lower() in ("true", "false") else text
    for candidate in (flag, f"[{text}]"):
        try:
            return json.loads(candidate)
        except (ValueError, RecursionError):
            continue
    if re.fullmatch(r"[\d,]+", text):
        raise InputError(f"{text!r} is no number or list: leave out separators and leading zeros")
    return text.strip("[]").split(",") if text.startswith("[") else text


def records(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    """Return a frame's rows for JSON, with None for NaN."""
    rows = frame.to_dict("records")
    return [{str(key): x if x == x else None for key, x in row.items()} for row in rows]


def say_written(kind: str, path: object) -> None:
    """Name a written file on standard error, which keeps the output of --json clean."""
    print(f"{kind}: {path}", file=sys.stderr)


def write_views(result: "Result", timeline: Path | None, report: Path | None) -> None:
    if timeline:
        result.save_timeline(timeline)
        say_written("Timeline", timeline)
    if report:
        result.save_report(report)
        say_written("Report", report)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str))
