"""The answer about a log, in which a library dumped the descriptors that the driver refused."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from gpusim.arch import Arch
from gpusim.rules.tma.dumps import Dump
from gpusim.rules.tma.statuses import Status
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.text.answer import Answer
from gpusim.support.text.words import counted

Judge = Callable[[TensorMap], Answer]

_SHOWN_LINES = 5


@dataclass
class _Several(Answer):
    """A verdict on a whole log, followed by the answer for each of its different dumps."""

    parts: list[tuple[list[int], Answer]] = field(default_factory=list)
    """The lines at which a dump starts, and its answer."""

    def to_json(self) -> str:
        dumps = [{"lines": lines, **json.loads(part.to_json())} for lines, part in self.parts]
        return json.dumps(json.loads(super().to_json()) | {"dumps": dumps}, indent=2)

    def __str__(self) -> str:
        """Return the text, in which what the dumps have in common is said once."""
        shared = [x for x in self.findings if x.rule == "tma.status"]
        blocks = [Answer(self.verdict, findings=shared)]
        for lines, part in self.parts:
            own = [x for x in part.findings if x not in shared]
            verdict = f"{_places(lines)}: {part.verdict}"
            blocks.append(replace(part, verdict=verdict, findings=own, notes=[]))
        blocks[-1].notes = self.notes
        return "\n\n".join(map(str, blocks))


def explain_dumps(dumps: Sequence[Dump], arch: Arch, judge: Judge) -> Answer:
    """Judge each dump of a log, and say where the driver's status points to another cause."""
    places: dict[tuple[TensorMap, Status | None], list[int]] = {}
    for dump in dumps:
        places.setdefault((dump.descriptor, dump.status), []).append(dump.line)
    parts = [(lines, _with_status(judge(x), status)) for (x, status), lines in places.items()]
    if len(dumps) == 1:
        return parts[0][1]
    illegal = sum(len(lines) for lines, part in parts if part.exit_status)
    verdict = f"{illegal:,} illegal" if illegal else "all legal"
    return _Several(
        f"{counted(len(dumps), 'dump')}, {verdict} on {arch.name} (exact).",
        findings=list(dict.fromkeys(x for _, part in parts for x in part.findings)),
        notes=list(dict.fromkeys(x for _, part in parts for x in part.notes)),
        parts=parts,
    )


def _with_status(answer: Answer, status: Status | None) -> Answer:
    if status is None:
        return answer
    answer.facts["driver status"] = str(status)
    if elsewhere := status.findings():
        answer.verdict += " The driver failed for another reason."
        answer.findings += elsewhere
    elif not answer.exit_status:
        answer.notes.append(
            "the driver refused a legal descriptor; check --arch, and that the CUtensorMap itself "
            "is aligned to 64 B"
        )
    return answer


def _places(lines: list[int]) -> str:
    more = f" and {len(lines) - _SHOWN_LINES:,} more" if len(lines) > _SHOWN_LINES else ""
    return f"Line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_SHOWN_LINES]))}{more}"
