"""The ops, values and types of TTGIR, the groups that ops fall in, and walks over them."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from gpusim.support.diagnostics import InputError, KernelError

POINTER_BITS = 64


@dataclass(frozen=True)
class Type:
    """The type of a value. `shared` and `tmem` are views of buffers in those memories."""

    kind: Literal["scalar", "tensor", "shared", "tmem", "descriptor", "token"]
    element: str = ""
    """The element type as MLIR spells it, except that a pointer is written `*f16`."""
    shape: tuple[int, ...] = ()
    encoding: str = ""
    """The text of its layout, with aliases expanded."""
    whole: tuple[int, ...] = ()
    """The shape that the encoding lays out. It is larger than `shape` for a slice of a buffer."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_pointer(self) -> bool:
        return self.element.startswith("*")

    @property
    def is_integer(self) -> bool:
        return re.fullmatch(r"[su]?i\d+", self.element) is not None

    @property
    def bits(self) -> int:
        return POINTER_BITS if self.is_pointer else _bits(self.element)

    @property
    def element_bytes(self) -> int:
        return max(self.bits // 8, 1)

    @property
    def pointee_bytes(self) -> int:
        return Type("scalar", self.element[1:]).element_bytes


TOKEN = Type("token")


def _bits(element: str) -> int:
    if not (digits := re.search(r"\d+", element)):
        raise InputError(f"the type {element!r} is unsupported")
    return int(digits[0])


@dataclass(eq=False)
class Value:
    """An SSA value. Values are equal only if they are the same object."""

    name: str
    type: Type
    op: Op | None = field(default=None, repr=False)
    """The op whose result or block argument this is. The kernel's arguments have none."""
    attributes: dict[str, str] = field(default_factory=dict)
    sources: list[Value] = field(default_factory=list, repr=False)
    """The values that a branch or a loop passes on as this one."""
    users: list[Op] = field(default_factory=list, repr=False)
    dims: frozenset[int] = frozenset()
    """The dimensions along which a tensor may vary. Along the others it is a broadcast."""

    @property
    def literal(self) -> str | None:
        """The number as it is written, if the value is a constant."""
        return self.op.literal if self.op and self.op.name == CONSTANT else None


@dataclass(eq=False)
class Block:
    """A function's body, or one region of an op."""

    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    label: str = ""
    """The text that opens the block: `^bb1`, or the header of a warp partition."""

    @property
    def yielded(self) -> list[Value]:
        """The operands of its terminator."""
        return self.ops[-1].operands if self.ops and self.ops[-1].name in TERMINATORS else []


@dataclass(eq=False)
class Op:
    """One operation. `source` is the `file.py:line` of the user's code that it came from."""

    name: str
    operands: list[Value] = field(default_factory=list)
    form: str = ""
    """The text between the name and the types, with `%n` for operand n."""
    attributes: dict[str, str] = field(default_factory=dict)
    source: str = ""
    results: list[Value] = field(default_factory=list, repr=False)
    blocks: list[Block] = field(default_factory=list, repr=False)

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def defined(self) -> list[Value]:
        """Its results, and the arguments of its blocks."""
        return [*self.results, *(value for block in self.blocks for value in block.arguments)]

    @property
    def keyword(self) -> str:
        """The word before its operands: a comparison's relation, or an atomic's function."""
        return self.form.split(",")[0].strip()

    @property
    def literal(self) -> str:
        """A constant's number as it is written, without the `dense<...>` of a tensor."""
        return re.sub(r"dense<(.*)>", r"\1", self.form.strip())

    @property
    def bounds(self) -> list[Value]:
        """The start, stop and step of an `scf.for`."""
        return self.operands[:3]

    @property
    def initial(self) -> list[Value]:
        """The values that a loop carries into its first trip."""
        return self.operands[3:] if self.name == FOR else self.operands

    @property
    def indices(self) -> list[Value]:
        """The operands in square brackets, such as the coordinates of a TMA copy."""
        return self.picked(r"\[(.*?)\]")

    def picked(self, pattern: str) -> list[Value]:
        """Return the operands within the pattern's first group, wherever it matches the form."""
        text = " ".join(re.findall(pattern, self.form))
        return [self.operands[int(at)] for at in re.findall(r"%(\d+)", text)]

    def of_kind(self, *kinds: str) -> list[Value]:
        """Return the operands whose types are of these kinds."""
        return [operand for operand in self.operands if operand.type.kind in kinds]

    def numbers(self, attribute: str) -> list[int]:
        """Return the integers in an attribute, or none if it is absent."""
        text = re.sub(r"^array<i\d+:?|\s*:\s*[\w<].*$", "", self.attributes.get(attribute, ""))
        return [int(x) for x in re.findall(r"-?\d+", text)]

    def number(self, attribute: str, default: int | None = None) -> int:
        """Return an integer attribute. If it is absent and has no default, refuse the op."""
        if found := self.numbers(attribute):
            return found[0]
        if default is None:
            raise self.refusal(f"it lacks the attribute {attribute}")
        return default

    def flag(self, attribute: str) -> bool:
        """Tell whether an attribute is present and not `false`."""
        return self.attributes.get(attribute, "false") != "false"

    def refusal(self, cause: str, missing_values: bool = False) -> InputError:
        """Return the error that says why this op cannot be simulated."""
        kind = MissingValues if missing_values else Refusal
        return kind(f"{self.source}: cannot simulate {self.name}: {cause}")


class Refusal(InputError):
    """An error that already names its op and source line."""


class MissingValues(Refusal):
    """A refusal that the user can mend, by giving the values of a table."""


@dataclass
class Module:
    """A compiled kernel. `target` names its GPU, as in `cuda:90` or `hip:gfx942`."""

    name: str
    body: Block
    """The kernel, with its calls inlined, and branches and early exits as `scf.if`."""
    target: str
    warps: int
    ctas: int
    """The CTAs in a cluster, which together run one Triton program."""
    warp_size: int
    early: bool
    """Whether it is from Triton 3.6 or before, whose barriers and reductions differ."""
    guards_atomics: bool = False
    """Whether its compiler puts a barrier before a release and after an acquire, as 3.9 does."""

    @functools.cached_property
    def has_halves(self) -> bool:
        """Whether the warps run as two halves that are a phase apart."""
        return any(op.name == HALF_BARRIER for op in walk(self.body.ops))

    @property
    def is_amd(self) -> bool:
        return self.target.startswith("hip")


TERMINATORS = (
    "scf.yield",
    "scf.condition",
    "tt.return",
    "ttg.warp_yield",
    "ttg.warp_return",
    "tt.reduce.return",
    "tt.scan.return",
    "tt.map_elementwise.return",
)
CONSTANT = "arith.constant"
IF = "scf.if"
FOR = "scf.for"
WHILE = "scf.while"
LOOPS = (FOR, WHILE)
SPECIALISE = "ttg.warp_specialize"
CONTROL = (*LOOPS, IF, SPECIALISE)
RESHAPES = (
    "tt.splat",
    "tt.unsplat",
    "tt.broadcast",
    "tt.expand_dims",
    "tt.trans",
    "tt.reshape",
    "tt.split",
    "tt.join",
    "tt.cat",
    "amdg.in_thread_transpose",
    "amdg.extract_slice",
    "amdg.concat",
)
"""These only rename registers."""
VIEWS = (
    "ttg.memdesc_index",
    "ttg.memdesc_trans",
    "ttg.memdesc_reshape",
    "ttg.memdesc_subslice",
    "ttg.memdesc_reinterpret",
    "ttng.tmem_subslice",
)
"""These name a part of a buffer, or the same buffer in another shape."""
ALLOCATIONS = ("ttg.local_alloc", "ttng.tmem_alloc")
CONVERT = "ttg.convert_layout"
FOLDS = ("tt.reduce", "tt.scan")
IM2COL = "ttng.async_tma_im2col_to_local"
"""gpusim's own name for a TMA load with offsets, which Triton prints like any other."""
HALF_BARRIER = "amdg.cond_barrier"
"""A barrier that one half of the warps reach, which puts the halves a phase apart."""
BARRIERS = (
    "gpu.barrier",
    "ttg.barrier",
    "ttg.local_barrier",
    "rocdl.s.barrier",
    "rocdl.barrier",
    "ttng.cluster_barrier",
)
PURE = (
    "arith.",
    "math.",
    "tt.addptr",
    "tt.bitcast",
    "tt.mulhiui",
    "tt.int_to_ptr",
    "tt.assert",
    "tt.ptr_to_int",
    "tt.print",
    "llvm.intr.assume",
    "tt.extern_elementwise",
    "tt.clampf",
    "tt.precise_",
    "tt.map_elementwise",
    "tt.fp_to_fp",
    "tt.elementwise_inline_asm",
    *RESHAPES,
    *TERMINATORS,
)
"""The prefixes of the ops whose cost is the same whatever values their operands have."""


def described_sizes(op: Op) -> tuple[list[Value], list[Value]]:
    """Return the dims and strides of a `tensormap_create`. They follow its address and its box."""
    rank = (len(op.operands) - 1) // 4
    return op.operands[2 + rank : 2 + 2 * rank], op.operands[2 + 2 * rank : 1 + 3 * rank]


def computes_only(op: Op) -> bool:
    """Tell whether an op leaves memory alone and is not a loop."""
    return op.name.startswith((*PURE, *FOLDS, *BARRIERS, CONVERT, "tt.make_range", IF))


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """Yield ops in program order, entering control flow but not a reduction's combiner."""
    for op in ops:
        yield op
        if op.name in CONTROL:
            for block in op.blocks:
                yield from walk(block.ops)


def inside(op: Op) -> list[Op]:
    """Return the ops within a branch or a loop, at every depth."""
    return list(walk([op]))[1:]


def reached(values: Iterable[Value], through: tuple[str, ...] | None = None) -> list[Value]:
    """Return these values and all that they are computed from.

    The search goes back through control flow and the ops named in `through`, by default all ops.
    """
    found = dict[Value, None]()
    todo = list(values)
    while todo:
        value = todo.pop()
        if value in found:
            continue
        found[value] = None
        op = value.op
        if value.sources:
            todo += value.sources
        elif op and op.name not in CONTROL and (through is None or op.name in through):
            todo += op.operands
    return list(found)


def allocations_of(view: Value) -> list[Value]:
    """Return the allocations that a view of shared or tensor memory may point into."""
    values = reached([view], (*VIEWS, "arith.select"))
    return [x for x in values if x.op and x.op.name in ALLOCATIONS]


@contextlib.contextmanager
def blaming(op: Op) -> Iterator[None]:
    """Turn errors in the enclosed code into refusals that name the op and its line.

    The front end reads an op's text in the forms that it knows. Any other form ends in a failed
    look-up or conversion, which is caught here, so that the op is refused and never guessed at.
    """
    try:
        yield
    except (Refusal, KernelError):
        raise
    except InputError as error:
        raise op.refusal(str(error)) from None
    except (LookupError, ValueError, TypeError, ZeroDivisionError, RecursionError) as error:
        raise op.refusal("gpusim does not know this form of it") from error
