"""Errors and findings: how gpusim says that something is wrong."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]
_SHOWN_STEPS = 10


@dataclass(frozen=True)
class Finding:
    """One thing wrong with a kernel, or worth knowing: the rule, the cause and the smallest fix."""

    severity: Severity
    rule: str
    message: str
    fix: str = ""
    schedule: tuple[str, ...] = ()
    """For a hang or a race: steps that lead to it."""

    def __str__(self) -> str:
        lines = [f"{self.severity} [{self.rule}]: {self.message}"]
        if self.schedule:
            cut = f", its last {_SHOWN_STEPS} steps" * (len(self.schedule) > _SHOWN_STEPS)
            lines += [f"  schedule{cut}:", *(f"    {x}" for x in self.schedule[-_SHOWN_STEPS:])]
        return "\n".join([*lines, *[f"  fix: {self.fix}"] * bool(self.fix)])


class GpusimError(Exception):
    """The base of every error that gpusim raises on purpose."""

    exit_status = 2


class InputError(GpusimError):
    """A parameter, a file or a kernel description that gpusim cannot accept."""


class KernelError(GpusimError):
    """A kernel that would hang or fault on the GPU. `findings` says why."""

    exit_status = 1

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class DoesNotFitError(KernelError, InputError):
    """A launch that asks for more than the GPU has, or parameters that it cannot run."""

    exit_status = 2


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest match."""
    known = list(known)
    text = str(name).lower()
    begun = [candidate for candidate in known if len(text) > 3 and candidate.startswith(text)]
    nearest = difflib.get_close_matches(text, begun or known, n=1, cutoff=0.6)
    nearest = nearest or [candidate for candidate in known if text and text in candidate][:1]
    if not nearest and len(known) > 24:
        nearest = difflib.get_close_matches(text, known, n=1, cutoff=0)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return InputError(f"unknown {what} {name!r}; {hint}" if known else f"unknown {what} {name!r}")
