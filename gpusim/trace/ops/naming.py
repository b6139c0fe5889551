"""Whether a program is well formed: every register, memory and barrier that it names must exist."""

from collections.abc import Iterable, Iterator, Sequence

from gpusim.trace.fields import Operand
from gpusim.trace.ops import shapes
from gpusim.trace.ops.base import Traits
from gpusim.trace.ops.effects import Lease
from gpusim.trace.ops.scalar import GIVEN_REGISTERS, Arith, Lookup
from gpusim.trace.ops.union import Op, columns, mbarriers, slots
from gpusim.trace.resources import Resources


def program_problems(program: Sequence[Op], resources: Resources) -> Iterator[str]:
    """Yield what is malformed. Stop at the first, since later checks rely on the earlier ones."""
    registers = {*GIVEN_REGISTERS, *_registers_set(program)}
    for at, op in enumerate(program):
        for problem in _op_problems(op, len(program), registers, resources):
            yield f"op {at} ({op.op} at {op.source or '?'}): {problem}"


def _registers_set(program: Sequence[Op]) -> Iterator[str]:
    for op in program:
        if op.op in ("arith", "lookup"):
            yield op.target
        elif op.op != "jump":
            if op.traits.token:
                yield op.traits.token
            yield from (inner.target for inner in _per_row(op.traits))


def _op_problems(op: Op, length: int, registers: set[str], resources: Resources) -> Iterator[str]:
    if op.op == "jump":
        yield from _register_problems(op.operands, registers)
        if op.to > length:
            yield f"it jumps to op {op.to}, beyond the program"
    elif op.op in ("arith", "lookup"):
        yield from _register_problems(op.operands, registers)
        yield from _table_problems([op], resources)
    else:
        yield from _register_problems(_operands(op.traits), registers)
        yield from _place_problems(op, op.traits, resources)
        yield from _tensor_problems(op.traits, resources)
        yield from _table_problems(_per_row(op.traits), resources)
        yield from op.form_problems(resources)


def _per_row(traits: Traits) -> tuple[Arith | Lookup, ...]:
    shape = traits.tensor and traits.tensor.shape
    return shape.region.per_row if isinstance(shape, shapes.Rows | shapes.GatheredRows) else ()


def _operands(traits: Traits) -> list[Operand]:
    operands = list(traits.operands)
    if shape := traits.shape:
        operands += shapes.operands(shape)
    if traits.effect:
        operands += traits.effect.operands
    return operands


def _register_problems(operands: Iterable[Operand], registers: set[str]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, str) and operand not in registers:
            yield f"it uses a value ({operand}) that this role never computes"


def _table_problems(scalar_ops: Iterable[Arith | Lookup], resources: Resources) -> Iterator[str]:
    for op in scalar_ops:
        if op.op == "lookup":
            table = resources.tensors.get(op.table)
            if table is None or table.values is None:
                yield f"{op.table!r} is no table with values"


def _place_problems(op: Op, traits: Traits, resources: Resources) -> Iterator[str]:
    for slot in slots(op):
        if slot.buffer not in resources.buffers:
            yield f"unknown buffer {slot.buffer!r}"
    for user in [traits.effect] if isinstance(traits.effect, Lease) else columns(op):
        if user.allocation not in resources.tmem:
            yield f"unknown tensor memory {user.allocation!r}"
    for barrier in mbarriers(op):
        if barrier.barriers not in resources.barriers:
            yield f"unknown barriers {barrier.barriers!r}"


def _tensor_problems(traits: Traits, resources: Resources) -> Iterator[str]:
    if traits.tensor is None or isinstance(traits.tensor.shape, shapes.Addressed):
        return
    shape = traits.tensor.shape
    descriptors = resources.descriptors
    if isinstance(shape, shapes.Box | shapes.GatheredRows) and shape.descriptor not in descriptors:
        yield f"unknown descriptor {shape.descriptor!r}"
    if isinstance(shape, shapes.Box):
        rank = len(descriptors[shape.descriptor].map.dims)
        if len(shape.start) != rank:
            yield f"{len(shape.start)} coordinates for a descriptor of rank {rank}"
        if shape.window and len(shape.window.dims) != rank:
            yield f"{len(shape.window.dims)} sizes for a descriptor of rank {rank}"
    if (name := shapes.tensor_name(shape, resources)) not in resources.tensors:
        yield f"unknown tensor {name!r}"
