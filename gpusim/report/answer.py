"""The one form of an exact answer: the verdict, what is wrong, then the figures."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from gpusim.diagnostics import Finding, errors


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass
class Answer:
    verdict: str
    facts: dict[str, Any] = field(default_factory=dict)
    tables: list[Table] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Assumptions, and what was not checked."""
    subject: object = None
    """What a picture shows."""
    descriptor: object = None
    """The TMA descriptor that was asked about, legal or not."""

    @property
    def exit_status(self) -> int:
        return int(bool(errors(self.findings)))

    def to_json(self) -> str:
        document = {
            "verdict": self.verdict,
            "findings": [asdict(finding) for finding in self.findings],
            **{name.replace(" ", "_"): value for name, value in self.facts.items()},
            "tables": {
                x.title: [dict(zip(x.header, row, strict=True)) for row in x.rows]
                for x in self.tables
            },
            "notes": self.notes,
        }
        return json.dumps(document, indent=2, default=str)

    def __str__(self) -> str:
        """Lines are never folded, so that a layout can be copied whole."""
        blocks = ["\n".join([self.verdict, *map(str, self.findings)])]
        blocks.append(_aligned([(name, value) for name, value in self.facts.items()]))
        blocks += [f"{x.title}\n{_aligned([x.header, *x.rows])}" for x in self.tables if x.rows]
        blocks.append("\n".join(f"Note: {note}." for note in self.notes))
        return "\n\n".join(block for block in blocks if block)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def by(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _aligned(rows: Sequence[Sequence[object]]) -> str:
    cells = [[_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
