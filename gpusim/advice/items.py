"""What `advise` returns, and how it reads."""

import html
import textwrap
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from gpusim.results import Result
from gpusim.support.text.tables import WIDTH
from gpusim.support.text.words import duration
from gpusim.trace.source_lines import code_at

FORMAT = "gpusim-advice"
FORMAT_VERSION = 1
WORTHWHILE = 1.1
"""A change is advised only if it makes the kernel so many times as fast."""


@dataclass(frozen=True)
class Suggestion:
    """One cause of slowness, its fix, and what that gains."""

    rule: str
    """The kind of cause, such as "spill" or "uncoalesced"."""
    message: str
    """The cause, in the kernel's own numbers."""
    fix: str
    """What to change."""
    line: str
    """The `file:line` at fault. It is empty for a built-in workload, or if no one line is."""
    speedup: float
    """How many times as fast the kernel simulates with the fix."""
    basis: str
    """What was simulated to get `speedup`."""
    is_ideal: bool
    """Whether the cause was simply taken away. A real fix may cost something, and gain less."""
    params: dict[str, Any] = field(default_factory=dict)
    """The parameters to change, as `Workload.varied` takes them. Empty if the fix is none."""

    @property
    def gain(self) -> str:
        """The speed-up in words."""
        return f"{'up to ' if self.is_ideal else ''}{self.speedup:.2f}x as fast"


class Advice(list[Suggestion]):
    """The list that `advise` returns, the best first. It prints as `gpusim advise` does.

    `result` is the run of the kernel as it is, and `roof` the share of its roof that it reaches.
    `notes` says what was tried in vain, and what was assumed.
    """

    def __init__(self, found: Iterable[Suggestion], result: Result, notes: Iterable[str]) -> None:
        super().__init__(sorted(found, key=lambda suggestion: -suggestion.speedup))
        self.result = result
        self.notes = list(notes)
        roof = result._diagnosis.roof
        self.roof = roof.share if roof else 0.0

    @property
    def verdict(self) -> str:
        """A sentence that says how near its roof the kernel is, and whether anything helps."""
        diagnosis = self.result._diagnosis
        if diagnosis.roof is None or diagnosis.is_tiny:
            return f"{self.result.bottleneck} There is nothing to change in the kernel."
        if self:
            return f"It runs at {diagnosis.roof}."
        if diagnosis.roof.is_near:
            return f"It runs at {diagnosis.roof}, which is near enough: there is no advice."
        gain = f"{WORTHWHILE - 1:.0%}"
        return f"It runs at {diagnosis.roof}, but gpusim finds no change that gains {gain}."

    def to_dict(self) -> dict[str, Any]:
        """Return the advice as the plain data that `gpusim advise --json` prints."""
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "workload": self.result.workload,
            "arch": self.result.arch.name,
            "time_us": self.result.time_us,
            "roof": self.roof,
            "verdict": self.verdict,
            "advice": [asdict(suggestion) for suggestion in self],
            "accuracy": self.result.accuracy,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        result = self.result
        head = f"{result.workload} on {result.arch.name}: {duration(result.time_us)} estimated."
        blocks = [_folded(f"{head} {self.verdict}")]
        for number, x in enumerate(self, 1):
            parts = {"cause": x.message, "at": f"{x.line}  {code_at(x.line)}".strip()}
            parts |= {"fix": x.fix, "basis": x.basis}
            lines = [f"{number}. {x.rule}: {x.gain}, {duration(result.time_us / x.speedup)}"]
            lines += [_folded(text, f"   {name:7}") for name, text in parts.items() if text]
            blocks.append("\n".join(lines))
        notes = [*(f"Note: {note}." for note in self.notes), f"Accuracy: {result.accuracy}."]
        return "\n\n".join([*blocks, "\n".join(map(_folded, notes))])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _folded(text: str, lead: str = "") -> str:
    indent = " " * len(lead)
    return textwrap.fill(
        text, WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
    )
