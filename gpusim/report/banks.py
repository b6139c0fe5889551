"""Answers about shared-memory bank conflicts."""

from collections.abc import Sequence

from gpusim.arch import Arch
from gpusim.rules.banks import BankCost
from gpusim.rules.swizzles import BankReport
from gpusim.rules.tile_access import Access
from gpusim.support.diagnostics import Finding
from gpusim.support.integers import ranges
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted

_LAYOUT_COLUMNS = (
    "kind",
    "writes: wavefronts",
    "reads: wavefronts",
    "conflicts",
    "bytes",
    "TMA",
    "MMA",
    "layout",
)


def explain_instruction(cost: BankCost, arch: Arch) -> Answer:
    """Say what one warp's access costs, and which lanes collide."""
    verdict = _cost(cost.wavefronts, cost.conflicts)
    facts = {"wavefronts": cost.wavefronts, "conflicts": cost.conflicts}
    answer = Answer(f"{cost.instruction} on {arch.name}: {verdict} (exact).", facts, subject=cost)
    _add_collisions(answer, [cost])
    return answer


def explain_banks(report: BankReport, arch: Arch) -> Answer:
    """Say what writing and reading a tile costs, and list the layouts that cost less."""
    now = report.current
    best = report.best
    conflicts = counted(now.conflicts, "bank conflict") if now.conflicts else "No bank conflicts"
    answer = Answer(
        f"{conflicts} on {arch.name}, in {counted(now.wavefronts, 'wavefront')} (exact).",
        {"wavefronts": now.wavefronts, "conflicts": now.conflicts},
        subject=report,
    )
    fix = f"use {best.layout}: {_cost(best.wavefronts, best.conflicts)}" if report.better else ""
    if not report.expressible:
        units = {"TMA cannot write it": now.tma, "no MMA can read it": now.mma}
        message = " and ".join(complaint for complaint, can in units.items() if not can)
        answer.verdict = f"The hardware cannot use this layout on {arch.name} (exact)."
        answer.findings.append(Finding("error", "shared-layout", message, fix))
    elif now.conflicts:
        worst = max(now.accesses, key=lambda access: access.cost.conflicts)
        ways = max(collision.ways for collision in worst.cost.collisions)
        message = f"{worst.instruction} is {ways}-way"
        fix = fix or "none was found among swizzles and paddings; change the lanes"
        answer.findings.append(Finding("warning", "banks", message, fix))
    rows = [
        (
            option.kind,
            _access(option.writer),
            _access(option.reader),
            option.conflicts,
            option.bytes,
            option.tma or "no",
            option.mma,
            option.layout,
        )
        for option in (now, *report.better)
    ]
    answer.tables.append(Table("Layouts, with swizzles on elements", _LAYOUT_COLUMNS, rows))
    _add_collisions(answer, [access.cost for access in now.accesses])
    return answer


def _cost(wavefronts: int, conflicts: int) -> str:
    return f"{counted(wavefronts, 'wavefront')}, {counted(conflicts, 'conflict')}"


def _access(access: Access | None) -> str | None:
    return f"{access.count} {access.instruction}: {access.cost.wavefronts}" if access else None


def _add_collisions(answer: Answer, costs: Sequence[BankCost]) -> None:
    rows = [
        (cost.instruction, ranges(x.phase), x.ways, x.bank, ranges(x.lanes))
        for cost in costs
        for x in cost.collisions
    ]
    header = ("instruction", "phase of lanes", "ways", "bank", "colliding lanes")
    answer.tables.append(Table("Collisions in the worst instruction", header, rows))
    answer.notes += [
        f"the phases of {cost.instruction} are inferred, with no published measurement"
        for cost in costs
        if not cost.confirmed
    ]
