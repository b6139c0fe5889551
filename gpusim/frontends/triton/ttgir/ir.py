"""TTGIR in memory: ops, their values and their types."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from gpusim.support.diagnostics import InputError, KernelError

POINTER_BITS = 64


@dataclass(frozen=True)
class Type:
    kind: Literal["scalar", "tensor", "shared", "tmem", "descriptor", "token"]
    element: str = ""
    """As MLIR spells it; `*f16` is a pointer."""
    shape: tuple[int, ...] = ()
    encoding: str = ""
    whole: tuple[int, ...] = ()
    """Of a view: the shape that its encoding lays out."""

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
    name: str
    type: Type
    op: Op | None = field(default=None, repr=False)
    """Its result or block argument; None for the kernel's arguments."""
    attributes: dict[str, str] = field(default_factory=dict)
    sources: list[Value] = field(default_factory=list, repr=False)
    """The values that control flow hands on as this one."""
    users: list[Op] = field(default_factory=list, repr=False)
    dims: frozenset[int] = frozenset()
    """Those along which a tensor is not merely a broadcast."""


@dataclass(eq=False)
class Block:
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    label: str = ""
    """As printed: `^bb1`, or all that opens a partition."""

    @property
    def yielded(self) -> list[Value]:
        return self.ops[-1].operands if self.ops and self.ops[-1].name in TERMINATORS else []


@dataclass(eq=False)
class Op:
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

    def picked(self, pattern: str) -> list[Value]:
        """The operands within the pattern's first group, wherever it matches the form."""
        text = " ".join(re.findall(pattern, self.form))
        return [self.operands[int(at)] for at in re.findall(r"%(\d+)", text)]

    def of_kind(self, *kinds: str) -> list[Value]:
        return [operand for operand in self.operands if operand.type.kind in kinds]

    def numbers(self, attribute: str) -> list[int]:
        text = re.sub(r"^array<i\d+:?|\s*:\s*[\w<].*$", "", self.attributes.get(attribute, ""))
        return [int(x) for x in re.findall(r"-?\d+", text)]

    def number(self, attribute: str, default: int | None = None) -> int:
        found = self.numbers(attribute) or ([] if default is None else [default])
        if not found:
            raise self.refusal(f"it lacks the attribute {attribute}")
        return found[0]

    def flag(self, attribute: str) -> bool:
        return self.attributes.get(attribute, "false") != "false"

    def refusal(self, cause: str) -> InputError:
        return Refusal(f"{self.source}: cannot simulate {self.name}: {cause}")


class Refusal(InputError):
    """An error that already names its op and source line."""


@dataclass
class Module:
    name: str
    body: Block
    """The kernel, with its calls inlined, and branches and early exits as `scf.if`."""
    target: str
    warps: int
    ctas: int
    """In a cluster, which together run one program."""
    warp_size: int
    early: bool
    """Whether it is from Triton 3.6 or before, whose barriers and reductions differ."""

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
LOOPS = ("scf.for", "scf.while")
SPECIALISE = "ttg.warp_specialize"
CONTROL = (*LOOPS, "scf.if", SPECIALISE)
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
ALLOCATIONS = ("ttg.local_alloc", "ttng.tmem_alloc")
CONVERT = "ttg.convert_layout"
FOLDS = ("tt.reduce", "tt.scan")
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
"""The starts of the names of ops that need no operand's value to be simulated."""


def computes_only(op: Op) -> bool:
    """Whether it leaves memory alone, and is no loop."""
    return op.name.startswith((*PURE, *FOLDS, *BARRIERS, CONVERT, "tt.make_range", "scf.if"))


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """In program order, into control flow but not into a reduction's combiner."""
    for op in ops:
        yield op
        for block in op.blocks if op.name in CONTROL else ():
            yield from walk(block.ops)


def reached(values: Iterable[Value], through: tuple[str, ...] | None = None) -> list[Value]:
    """These values and all that they come from, by control flow and the ops named (or any)."""
    found = dict[Value, None]()
    todo = list(values)
    while todo:
        if (value := todo.pop()) not in found:
            found[value] = None
            op = value.op
            follows = op and op.name not in CONTROL and (through is None or op.name in through)
            todo += value.sources or (op.operands if op and follows else [])
    return list(found)


def allocations_of(view: Value) -> list[Value]:
    """Those that a view of shared or tensor memory can be of."""
    values = reached([view], (*VIEWS, "arith.select"))
    return [x for x in values if x.op and x.op.name in ALLOCATIONS]


@contextlib.contextmanager
def blaming(op: Op) -> Iterator[None]:
    """Errors name the op and its line. One that is not as expected is refused, never guessed."""
    try:
        yield
    except (Refusal, KernelError):
        raise
    except InputError as error:
        raise op.refusal(str(error)) from None
    except (LookupError, ValueError, TypeError, ZeroDivisionError, RecursionError) as error:
        raise op.refusal("gpusim does not know this form of it") from error
