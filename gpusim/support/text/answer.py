"""The one form of an answer: the verdict, what is wrong, then the figures."""

import html
import json
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any

from gpusim.support.diagnostics import Finding, errors
from gpusim.support.text.tables import Table, captured, cell_text, print_table

_UNFOLDED = 1 << 20


@dataclass
class Answer:
    """What a command says, which it prints as text or as JSON."""

    verdict: str
    facts: dict[str, Any] = field(default_factory=dict)
    """Single figures, by name."""
    tables: list[Table] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Assumptions, and what was checked."""
    gaps: list[str] | None = None
    """Of a kernel's check, what was assumed, sampled or left out."""
    subject: object = None
    """The object that --picture draws."""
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
            "notes": [*self.notes, *(self.gaps or ())],
        }
        if self.gaps is not None:
            document |= {"exact": not self.gaps, "gaps": self.gaps}
        return json.dumps(document, indent=2, default=str)

    def __str__(self) -> str:
        """Return the text. No line is folded, so that a layout can be copied whole."""
        blocks = ["\n".join([self.verdict, *map(str, self.findings)])]
        blocks.append(_aligned(self.facts))
        blocks += map(_unfolded, self.tables)
        notes = [f"Note: {note}." for note in self.notes]
        blocks.append("\n".join([*notes, *(f"Gap: {gap}." for gap in self.gaps or ())]))
        return "\n\n".join(block for block in blocks if block)


class Answered(ABC):
    """The base of the results that print, in a terminal or a notebook, as their command does."""

    @abstractmethod
    def _answer(self) -> Answer: ...

    def __repr__(self) -> str:
        return str(self._answer())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _unfolded(table: Table) -> str:
    return captured(lambda out: print_table(out, table), _UNFOLDED).lstrip("\n")


def _aligned(facts: dict[str, Any]) -> str:
    width = max(map(len, facts), default=0)
    return "\n".join(f"  {name:{width}}  {cell_text(x)}".rstrip() for name, x in facts.items())
