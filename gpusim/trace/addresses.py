"""Plain address traces, as CSV, for and from other tools."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, write_atomically
from gpusim.support.files.numbers import whole_number
from gpusim.support.files.tables import inert, read_rows
from gpusim.support.integers import cdiv
from gpusim.trace import ops
from gpusim.trace.builder import Kernel
from gpusim.trace.model import Trace
from gpusim.trace.stepper import Stepper, teams
from gpusim.trace.workload import Allocator

MAX_ROWS = 4_000_000
MAX_ACCESS_BYTES = 1 << 20

_KINDS = {
    **dict.fromkeys(("load", "read", "ld", "r"), "load"),
    **dict.fromkeys(("store", "write", "st", "w"), "store"),
    "atomic": "atomic",
}
_ORDER = ("load", "store", "atomic")
_EXPORTED = {"read": "load", "write": "store", "update": "atomic"}
_INSTRUCTION_BYTES = 512
_BATCH = 32

_Access = tuple[int, int, int]
"""A kind, as an index of `_ORDER`; an address; and a size in bytes."""


def export_addresses(traces: Sequence[Trace], path: PathLike) -> int:
    """Write every global access of the launches to a CSV file, and return the number of rows.

    The columns are launch, cta, role, team, op, tensor, address and bytes. The teams follow one
    another, each in program order. Raises InputError for machine code, and above four million rows
    or ops, and KernelError if an access leaves its tensor.
    """
    if any(trace.machine for trace in traces):
        raise InputError(
            "the addresses of machine code cannot be exported, since only a run computes them; "
            "save the trace as .json"
        )
    bases = Allocator().place(traces)
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["launch", "cta", "role", "team", "op", "tensor", "address", "bytes"])
    rows = 0
    steps = 0
    for launch, trace in enumerate(traces):
        for cta, role, team in teams(trace):
            stepper = Stepper(trace, cta, role, team)
            steps += 1
            for op in stepper:
                steps += 1
                if use := ops.traits(op).tensor:
                    tensor = trace.tensor_of(op) or ""
                    who = [launch, cta, _cell(role), team, _EXPORTED[use.mode], _cell(tensor)]
                    runs = list(stepper.accesses(op))
                    table.writerows([*who, hex(bases[tensor] + at), size] for at, size in runs)
                    rows += len(runs)
                if max(rows, steps) > MAX_ROWS:
                    raise InputError(
                        f"the address trace is above the limit of {MAX_ROWS:,} rows or ops; "
                        "export a smaller problem, or save the trace as .json"
                    )
    write_atomically(path, text.getvalue())
    return rows


def _cell(name: str) -> str:
    """Return a name with what cannot be printed escaped, so that each row stays one line."""
    return inert(name if name.isprintable() else repr(name)[1:-1])


def import_addresses(path: PathLike) -> list[Trace]:
    """Read a CSV file of addresses, and return launches that replay it.

    The columns `address` and `bytes` are required, and `op`, `cta` and `launch` are optional.
    Each CTA issues its rows in order, with no arithmetic between them. Raises InputError, naming
    the line, if the file cannot be read as such.
    """
    launches: dict[int, dict[int, list[_Access]]] = {}
    pieces = 0
    for place, row in read_rows(path, ("address", "bytes")):
        address, size, launch, cta = (
            whole_number(row.get(column, "0"), f"{place}, {column}")
            for column in ("address", "bytes", "launch", "cta")
        )
        kind = _KINDS.get(row.get("op", "load").lower())
        if kind is None:
            raise InputError(f"{place}: op must be load, store or atomic, not {row['op']!r}")
        if address < 0 or not 0 < size <= MAX_ACCESS_BYTES:
            raise InputError(f"{place}: needs an address from 0 and 1..{MAX_ACCESS_BYTES:,} bytes")
        accesses = launches.setdefault(launch, {}).setdefault(cta, [])
        for block in range(address // _INSTRUCTION_BYTES, cdiv(address + size, _INSTRUCTION_BYTES)):
            start = max(address, block * _INSTRUCTION_BYTES)
            end = min(address + size, (block + 1) * _INSTRUCTION_BYTES)
            accesses.append((_ORDER.index(kind), start, end - start))
            pieces += 1
        if pieces > 2 * MAX_ROWS:
            raise InputError(f"{place}: above the limit of {2 * MAX_ROWS:,} warp accesses")
    if not launches:
        raise InputError(f"{path} has a header but no accesses")

    # Virtual addresses lie far apart: map the pages in use, in order, onto one tensor.
    page = Allocator.LARGE_BLOCK
    used = {a // page for ctas in launches.values() for rows in ctas.values() for _, a, _ in rows}
    frames = {number: frame for frame, number in enumerate(sorted(used))}
    return [
        _replay(
            f"{Path(path).stem}[{launch}]",
            [
                [(kind, frames[at // page] * page + at % page, size) for kind, at, size in rows]
                for _, rows in sorted(ctas.items())
            ],
            len(frames) * page,
        )
        for launch, ctas in sorted(launches.items())
    ]


def _replay(name: str, ctas: list[list[_Access]], memory_bytes: int) -> Trace:
    """Build a launch whose CTAs look their accesses up in tables, a batch at a time."""
    batches: list[list[int]] = []  # kind, first access, accesses
    first_batch = [0]
    count = 0
    for accesses in ctas:
        for kind, _, _ in accesses:
            fresh = len(batches) == first_batch[-1]
            if fresh or batches[-1][0] != kind or batches[-1][2] == _BATCH:
                batches.append([kind, count, 0])
            batches[-1][2] += 1
            count += 1
        first_batch.append(len(batches))

    k = Kernel(name, len(ctas))
    memory = k.tensor("memory", (memory_bytes,), "uint8", "accumulated")
    table = k.table("accesses", np.concatenate(ctas)[:, 1:], "int64")
    batch = k.table("batches", batches)
    starts = k.table("starts", first_batch)
    for i in k.range(starts.peek(k.block_id), starts.peek(k.block_id + 1)):
        batch_kind, first, rows = (batch.peek(i, column) for column in range(3))
        tile = memory.gather(
            _BATCH,
            lambda row, first=first: table.peek(first + row, 0),  # type: ignore[misc]
            _INSTRUCTION_BYTES,
            rows,
            lambda row, first=first: table.peek(first + row, 1),  # type: ignore[misc]
        )
        with k.when(batch_kind == 0):
            k.load(tile, cached=False)
        with k.when(batch_kind == 1):
            k.store(tile)
        with k.when(batch_kind == 2):
            k.atomic(tile, tile.lane_bytes)
    return k.trace()
