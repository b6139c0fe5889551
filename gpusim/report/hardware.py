"""Answers about banks, descriptors, tensor memory and budgets."""

from collections.abc import Sequence
from dataclasses import MISSING, fields
from typing import Any

from gpusim.arch import Arch
from gpusim.rules.banks import BankCost
from gpusim.rules.budget import Budget
from gpusim.rules.mma_descriptor import MatrixDescriptor
from gpusim.rules.swizzles import BankReport
from gpusim.rules.tile_access import Access
from gpusim.rules.tma.descriptor import Descriptor
from gpusim.rules.tma.plan import TmaPlan
from gpusim.rules.tmem import TmemAccess, TmemAllocation
from gpusim.support.diagnostics import Finding, errors
from gpusim.support.integers import ranges
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table
from gpusim.support.text.words import counted

_MOST_ROWS = 16


def explain_instruction(cost: BankCost, arch: Arch) -> Answer:
    verdict = _cost(cost.wavefronts, cost.conflicts)
    facts = {"wavefronts": cost.wavefronts, "conflicts": cost.conflicts}
    answer = Answer(f"{cost.instruction} on {arch.name}: {verdict} (exact).", facts, subject=cost)
    _add_collisions(answer, [cost])
    return answer


def explain_banks(report: BankReport, arch: Arch) -> Answer:
    now = report.current
    best = report.best
    verdict = "No bank conflicts" if not now.conflicts else counted(now.conflicts, "bank conflict")
    answer = Answer(f"{verdict} on {arch.name}, in {counted(now.wavefronts, 'wavefront')} (exact).")
    answer.subject = report
    answer.facts = {"wavefronts": now.wavefronts, "conflicts": now.conflicts}
    fix = f"use {best.layout}: {_cost(best.wavefronts, best.conflicts)}"
    if not report.expressible:
        cannot = ["TMA cannot write it"] * (not now.tma) + ["no MMA can read it"] * (not now.mma)
        message = " and ".join(cannot)
        answer.verdict = f"The hardware cannot use this layout on {arch.name} (exact)."
        answer.findings.append(
            Finding("error", "shared-layout", message, fix if report.better else "")
        )
    elif now.conflicts:
        worst = max(now.accesses, key=lambda access: access.cost.conflicts)
        ways = max(collision.ways for collision in worst.cost.collisions)
        fix = (
            fix if report.better else "none was found among swizzles and paddings; change the lanes"
        )
        answer.findings.append(
            Finding("warning", "banks", f"{worst.instruction} is {ways}-way", fix)
        )
    rows: list[Sequence[object]] = [
        (
            x.kind,
            _access(x.writer),
            _access(x.reader),
            x.conflicts,
            x.bytes,
            x.tma or "no",
            x.mma,
            x.layout,
        )
        for x in (now, *report.better)
    ]
    header = (
        "kind",
        "writes: wavefronts",
        "reads: wavefronts",
        "conflicts",
        "bytes",
        "TMA",
        "MMA",
        "layout",
    )
    answer.tables.append(Table("Layouts, with swizzles on elements", header, rows))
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


def explain_descriptor(
    it: Descriptor, findings: list[Finding], arch: Arch, moved: Descriptor, fixed: Descriptor | None
) -> Answer:
    """`moved` has the box that one copy moves, and `fixed` is the nearest legal descriptor."""
    broken = sum(finding.rule != "tma.agreement" for finding in errors(findings))
    verdict = f"Legal on {arch.name}" + ", yet writer and reader disagree" * bool(errors(findings))
    if broken:
        verdict = f"Illegal on {arch.name}: {counted(broken, 'broken rule')}"
    answer = Answer(
        f"{verdict} (exact).",
        {"descriptor": _settings(it)},
        findings=findings,
        subject=it,
        descriptor=it,
    )
    if broken and fixed and _settings(fixed) != _settings(it):
        answer.facts["nearest legal"] = _settings(fixed)
    elif not broken:
        answer.facts |= {"tx bytes": moved.tx_bytes, "shared bytes": moved.smem_bytes}
    answer.notes.append(
        "dimensions are innermost first; strides are in bytes, without the innermost"
    )
    return _with_source(answer, arch)


def _settings(it: Any) -> str:
    """As `gpusim check` takes them."""
    words = []
    for field in fields(it):
        value = getattr(it, field.name)
        default = (1,) * len(it.dims) if field.name == "element_strides" else field.default
        if value != () and (default is MISSING or value != default):
            text = ",".join(map(str, value)) if isinstance(value, tuple) else value
            words.append(
                f"{field.name}={value:#x}" if field.name == "address" else f"{field.name}={text}"
            )
    return " ".join(words)


def _with_source(answer: Answer, arch: Arch) -> Answer:
    if arch.has("tcgen05"):
        answer.notes.append(
            f"{arch.name}'s own rules follow NVIDIA's documents, and are unvalidated"
        )
    return answer


def explain_plan(plan: TmaPlan, arch: Arch) -> Answer:
    verdict = "TMA can copy this tile" if plan.realisable else "TMA cannot copy this tile"
    answer = Answer(f"{verdict} on {arch.name} (exact).", findings=plan.findings, subject=plan)
    if plan.repair:
        for name in ("tensor", "shared"):
            if getattr(plan.repair, name) != getattr(plan, name):
                answer.facts[f"repaired {name} layout"] = getattr(plan.repair, name)
    if (legal := plan.repair or plan).realisable:
        answer.facts |= {"descriptor": _settings(legal.map), "copies": len(legal.copies)}
        title = "Copies of the first tile" + f" (the first {_MOST_ROWS})" * (
            len(legal.copies) > _MOST_ROWS
        )
        answer.tables.append(
            Table(title, ("coordinates", "shared offset"), legal.copies[:_MOST_ROWS])
        )
    answer.notes.append("descriptors list dimensions innermost first; align the tile to 1024 B")
    return _with_source(answer, arch)


def explain_matrix(
    found: Sequence[MatrixDescriptor], findings: list[Finding], arch: Arch
) -> Answer:
    verdict = "refuse it" if errors(findings) else "accept it"
    answer = Answer(f"The tensor cores of {arch.name} {verdict} (exact).", findings=findings)
    rows = [
        (
            x.start,
            x.leading_bytes,
            x.stride_bytes,
            x.swizzle,
            x.base_offset,
            x.major,
            f"{x.encode():#018x}",
        )
        for x in found
    ]
    header = (
        "start",
        "leading bytes",
        "stride bytes",
        "swizzle",
        "base offset",
        "major",
        "encoded",
    )
    answer.tables.append(Table("Descriptors, one for each 32 B of K", header, rows))
    return _with_source(answer, arch)


def explain_tmem_access(access: TmemAccess, findings: list[Finding], arch: Arch) -> Answer:
    verdict = "Illegal" if errors(findings) else "Legal"
    (low, first) = access.cells.min(axis=(0, 1))
    (high, last) = access.cells.max(axis=(0, 1))
    facts = {
        "registers": access.registers,
        "lanes": f"{low}..{high}",
        "columns": f"{first}..{last}",
    }
    answer = Answer(f"{verdict} on {arch.name} (exact).", facts, findings=findings, subject=access)
    return _with_source(answer, arch)


def explain_allocation(allocation: TmemAllocation) -> Answer:
    arch = allocation.arch
    findings = allocation.findings
    size = f"{allocation.columns} of {arch.sm.tmem_columns} columns"
    answer = Answer(f"{'Illegal' if findings else 'Fits'} on {arch.name}: {size} (exact).")
    answer.findings = findings
    answer.tables = [_tmem_table(allocation)]
    answer.subject = allocation
    return _with_source(answer, arch)


def _tmem_table(allocation: TmemAllocation) -> Table:
    rows = [(name, asked, allocation.granted[name]) for name, asked in allocation.requests.items()]
    return Table("Tensor memory", ("allocation", "columns", "granted"), rows)


def explain_budget(budget: Budget) -> Answer:
    verdict = "Fits" if budget.fits else "Does not fit"
    answer = Answer(f"{verdict} on {budget.arch.name} (exact).", findings=budget.findings)
    _add_budget(answer, budget, "")
    if budget.nearest:
        answer.facts["nearest that fit"] = "; ".join(budget.nearest)
    answer.subject = budget.tmem if budget.tmem.columns else None
    return answer


def explain_kernel(
    name: str,
    budgets: Sequence[Budget],
    findings: list[Finding],
    arch: Arch,
    coverage: Sequence[str] = (),
) -> Answer:
    counts = [sum(x.severity == severity for x in findings) for severity in ("error", "warning")]
    found = f"{counted(counts[0], 'error')}, {counted(counts[1], 'warning')}"
    answer = Answer(f"{name} on {arch.name}: {found} (exact).", findings=findings)
    for number, budget in enumerate(budgets, 1):
        _add_budget(answer, budget, f"{number}. {budget.name}: " * (len(budgets) > 1))
    answer.notes += coverage
    answer.notes.append(
        "hazards on registers, and between reads and writes of global memory, are not checked"
    )
    return answer


def _add_budget(answer: Answer, budget: Budget, prefix: str) -> None:
    occupancy = budget.occupancy
    lanes = budget.arch.sm.warp_size
    limits = ", ".join(f"{name} {ctas}" for name, ctas in occupancy.limits.items())
    answer.facts |= {
        f"{prefix}shared memory": f"{budget.smem_bytes:,} of {budget.limit:,} B",
        f"{prefix}CTAs per SM": f"{occupancy.ctas}, limited by {occupancy.limiter} ({limits})",
    }
    if budget.accumulators:
        answer.facts[f"{prefix}accumulators"] = f"{budget.accumulators} registers a thread"
    buffers = [(x.name, x.bytes, x.stages, x.bytes * x.stages) for x in budget.buffers]
    if other := budget.smem_bytes - sum(row[-1] for row in buffers):
        buffers.append(("padding and scratch" if other > 0 else "reused", other, 1, other))
    roles = [
        (x.name, x.warps, each := x.registers or budget.registers, each * x.warps * lanes)
        for x in budget.roles
    ]
    answer.tables += [
        Table(f"{prefix}Shared memory", ("buffer", "bytes", "stages", "total"), buffers),
        Table(f"{prefix}Registers", ("role", "warps", "each thread", "total"), roles),
    ]
    answer.tables += [_tmem_table(budget.tmem)] if budget.tmem.columns else []
    answer.notes += budget.notes
