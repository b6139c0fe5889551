"""Answers about TMA descriptors, and about the copies that they make."""

import contextlib
from dataclasses import MISSING, fields, replace
from typing import Any

from gpusim.arch import Arch
from gpusim.report.hardware import with_source_note
from gpusim.rules.tma.agreement import check_agreement
from gpusim.rules.tma.descriptor import smem_findings
from gpusim.rules.tma.formats import GATHERED_ROWS
from gpusim.rules.tma.plan import TmaPlan
from gpusim.support.diagnostics import Finding, InputError, errors
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted

_MOST_COPIES = 16


def explain_descriptor(
    descriptor: Any, arch: Arch, copy: dict[str, Any], smem_offset: int = 0, reader: Any = None
) -> Answer:
    """Say whether a tiled or an im2col descriptor is legal, and else name the nearest that is.

    `copy` holds the arguments of its `check`, which describe one copy. `smem_offset` and `reader`
    are those of `check_agreement`.
    """
    moved = wanted = descriptor
    if copy.get("gather") and len(descriptor.dims) == 2:  # a box of one row moves several
        moved = replace(descriptor, box=(descriptor.box[0], GATHERED_ROWS))
        wanted = replace(descriptor, box=(descriptor.box[0], 1))
    findings = descriptor.check(arch, **copy)
    if errors(findings):
        findings += smem_findings(smem_offset)
    else:
        findings += check_agreement(moved, smem_offset, reader)
        findings += _overrun(smem_offset + moved.smem_bytes, arch)

    facts: dict[str, Any] = {"descriptor": _settings(descriptor)}
    if broken := sum(finding.rule != "tma.agreement" for finding in errors(findings)):
        verdict = f"Illegal on {arch.name}: {counted(broken, 'broken rule')}"
        nearest = wanted.repaired(arch)
        if nearest and _settings(nearest) != facts["descriptor"]:
            facts["nearest legal"] = _settings(nearest)
    else:
        verdict = f"Legal on {arch.name}"
        if errors(findings):
            verdict += ", yet writer and reader disagree"
        facts |= {"tx bytes": moved.tx_bytes, "shared bytes": moved.smem_bytes}
    answer = Answer(
        f"{verdict} (exact).",
        facts,
        findings=findings,
        notes=["dimensions are innermost first; strides are in bytes, without the innermost"],
        subject=_pictured(descriptor, arch, copy, smem_offset),
        descriptor=descriptor,
    )
    return with_source_note(answer, arch)


def explain_plan(plan: TmaPlan, arch: Arch) -> Answer:
    """Say whether TMA can copy a tile, with the descriptor and the copies that it takes."""
    verdict = "TMA can copy this tile" if plan.realisable else "TMA cannot copy this tile"
    answer = Answer(f"{verdict} on {arch.name} (exact).", findings=plan.findings, subject=plan)
    if plan.repair:
        for name in ("tensor", "shared"):
            if getattr(plan.repair, name) != getattr(plan, name):
                answer.facts[f"repaired {name} layout"] = getattr(plan.repair, name)
    legal = plan.repair or plan
    if legal.realisable:
        answer.facts |= {"descriptor": _settings(legal.map), "copies": len(legal.copies)}
        title = "Copies of the first tile"
        if len(legal.copies) > _MOST_COPIES:
            title += f" (the first {_MOST_COPIES})"
        header = ("coordinates", "shared offset")
        answer.tables.append(Table(title, header, legal.copies[:_MOST_COPIES]))
    answer.notes.append("descriptors list dimensions innermost first; align the tile to 1024 B")
    return with_source_note(answer, arch)


def _overrun(end: int, arch: Arch) -> list[Finding]:
    if end <= arch.smem.size_bytes:
        return []
    message = f"the box ends at byte {end:,} of {arch.smem.size_bytes:,}"
    return [Finding("error", "fit.smem", message, "use a smaller box or offset")]


def _pictured(descriptor: Any, arch: Arch, copy: dict[str, Any], smem_offset: int) -> object:
    """Return what to draw: the repair of an illegal descriptor, or the copy, or the descriptor."""
    if errors(descriptor.check(arch)):
        return descriptor.repaired(arch)
    if "start" in copy:
        with contextlib.suppress(InputError):  # a copy that cannot run has no picture of its own
            return descriptor.placement(smem_offset=smem_offset, **copy)
    return descriptor


def _settings(descriptor: Any) -> str:
    """Return the fields that differ from their defaults, as `gpusim check` takes them."""
    words = []
    for field in fields(descriptor):
        value = getattr(descriptor, field.name)
        default = (1,) * len(descriptor.dims) if field.name == "element_strides" else field.default
        if value == () or (default is not MISSING and value == default):
            continue
        if field.name == "address":
            value = f"{value:#x}"
        elif isinstance(value, tuple):
            value = ",".join(map(str, value))
        words.append(f"{field.name}={value}")
    return " ".join(words)
