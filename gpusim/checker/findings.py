"""The answer of a check: what was found, what was looked at, and what was not."""

from collections.abc import Iterable

from gpusim.support.diagnostics import Finding

_ORDER = ("error", "warning", "note")


class Findings(list[Finding]):
    """The list of findings that `check` returns: errors first, then warnings, then notes.

    `gaps` has a sentence for each thing that was assumed, sampled or left out. `coverage` says how
    much of each launch was checked, and then repeats the gaps. `time_us` is the simulated time of a
    cuTile kernel that ran to its end, and otherwise None.
    """

    time_us: float | None = None

    def __init__(
        self, found: Iterable[Finding] = (), coverage: Iterable[str] = (), gaps: Iterable[str] = ()
    ) -> None:
        super().__init__(sorted(dict.fromkeys(found), key=lambda x: _ORDER.index(x.severity)))
        stopped = (finding.message for finding in self if finding.rule == "coverage")
        self.gaps = list(dict.fromkeys([*stopped, *gaps]))
        self.coverage = list(dict.fromkeys([*coverage, *self.gaps]))

    @property
    def exact(self) -> bool:
        """Whether nothing was assumed, sampled or left out."""
        return not self.gaps


def checked_in(findings: Findings) -> list[str]:
    """Return the sentences of the coverage that are no gaps."""
    return [sentence for sentence in findings.coverage if sentence not in findings.gaps]


def merged(parts: Iterable[Findings]) -> Findings:
    parts = list(parts)
    return Findings(
        (finding for part in parts for finding in part),
        (sentence for part in parts for sentence in checked_in(part)),
        (gap for part in parts for gap in part.gaps),
    )
