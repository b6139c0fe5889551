"""Answers about matrix descriptors, tensor memory and a kernel's budget of resources."""

from collections.abc import Sequence

from gpusim.arch import Arch
from gpusim.rules.budget import Budget
from gpusim.rules.mma_descriptor import MatrixDescriptor
from gpusim.rules.tmem import TmemAccess, TmemAllocation
from gpusim.support.diagnostics import Finding, errors
from gpusim.support.text.answer import Answer
from gpusim.support.text.tables import Table


def with_source_note(answer: Answer, arch: Arch) -> Answer:
    """On a GPU whose rules were never tried on a card, add a note that says so."""
    if arch.has("tcgen05"):
        answer.notes.append(
            f"{arch.name}'s own rules follow NVIDIA's documents, and are unvalidated"
        )
    return answer


def explain_matrix(
    found: Sequence[MatrixDescriptor], findings: list[Finding], arch: Arch
) -> Answer:
    """Say whether the tensor cores accept an operand, and list its descriptors."""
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
    return with_source_note(answer, arch)


def explain_tmem_access(access: TmemAccess, findings: list[Finding], arch: Arch) -> Answer:
    """Say whether a tcgen05.ld or tcgen05.st is legal, and which cells it touches."""
    verdict = "Illegal" if errors(findings) else "Legal"
    low, first = access.cells.min(axis=(0, 1))
    high, last = access.cells.max(axis=(0, 1))
    facts = {
        "registers": access.registers,
        "lanes": f"{low}..{high}",
        "columns": f"{first}..{last}",
    }
    answer = Answer(f"{verdict} on {arch.name} (exact).", facts, findings=findings, subject=access)
    return with_source_note(answer, arch)


def explain_allocation(allocation: TmemAllocation) -> Answer:
    """Say whether allocations fit in tensor memory, and what each is granted."""
    arch = allocation.arch
    findings = allocation.findings
    size = f"{allocation.columns} of {arch.sm.tmem_columns} columns"
    answer = Answer(f"{'Illegal' if findings else 'Fits'} on {arch.name}: {size} (exact).")
    answer.findings = findings
    answer.tables = [_tmem_table(allocation)]
    answer.subject = allocation
    return with_source_note(answer, arch)


def _tmem_table(allocation: TmemAllocation) -> Table:
    rows = [(name, asked, allocation.granted[name]) for name, asked in allocation.requests.items()]
    return Table("Tensor memory", ("allocation", "columns", "granted"), rows)


def explain_budget(budget: Budget) -> Answer:
    """Say whether a kernel fits on an SM, and else name the nearest settings that do."""
    verdict = "Fits" if budget.fits else "Does not fit"
    answer = Answer(f"{verdict} on {budget.arch.name} (exact).", findings=budget.findings)
    add_budget(answer, budget)
    if budget.nearest:
        answer.facts["nearest that fit"] = "; ".join(budget.nearest)
    answer.subject = budget.tmem if budget.tmem.columns else None
    return answer


def add_budget(answer: Answer, budget: Budget, prefix: str = "") -> None:
    """Add a launch's shared memory, registers and occupancy, with `prefix` before each name."""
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
    other = budget.smem_bytes - sum(row[-1] for row in buffers)
    if other > 0:
        buffers.append(("padding and scratch", other, 1, other))
    elif other < 0:
        answer.notes.append(
            f"{prefix}the buffers add up to {budget.smem_bytes - other:,} B, but those that are "
            "not live together share their memory"
        )
    roles = []
    for role in budget.roles:
        registers = role.registers or budget.registers
        roles.append((role.name, role.warps, registers, registers * role.warps * lanes))
    answer.tables += [
        Table(f"{prefix}Shared memory", ("buffer", "bytes", "stages", "total"), buffers),
        Table(f"{prefix}Registers", ("role", "warps", "each thread", "total"), roles),
    ]
    if budget.tmem.columns:
        answer.tables.append(_tmem_table(budget.tmem))
    answer.notes += budget.notes
