"""The shapes of the data that ops move: which bytes they cover, and which unit moves them."""

from dataclasses import dataclass
from typing import ClassVar, Literal, assert_never

from gpusim.layout import AnyLayout
from gpusim.rules.banks import shared_instruction
from gpusim.rules.tma.formats import CHUNK_BYTES, SMEM_ALIGNMENT
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.trace.fields import Operand
from gpusim.trace.ops.places import Region, Window
from gpusim.trace.resources import Resources

Mover = Literal["threads", "lsu", "tma", "tensor cores"]
"""Threads move data between their registers and shared memory, and the load-store unit moves it
to and from global memory. TMA and the tensor cores work through the async proxy."""


@dataclass(slots=True)
class Rows:
    """A region in which consecutive lanes take consecutive `lane_bytes`, row after row."""

    mover: ClassVar[Mover] = "lsu"
    region: Region
    lane_bytes: int
    cached: bool
    """Whether L1 may keep the data."""


@dataclass(slots=True)
class GatheredRows:
    """The one-row box of a TMA descriptor, at each row of a region."""

    mover: ClassVar[Mover] = "tma"
    region: Region
    descriptor: str


@dataclass(slots=True)
class Box:
    """The box of a TMA descriptor, at the coordinates `start`, innermost first."""

    mover: ClassVar[Mover] = "tma"
    descriptor: str
    start: tuple[Operand, ...]
    window: Window | None

    def window_in(self, resources: Resources) -> Window:
        """Return the kernel's window if it wrote one, and otherwise the descriptor's values."""
        if self.window:
            return self.window
        tensor_map = resources.descriptors[self.descriptor].map
        pitch = tensor_map.strides[0] if tensor_map.strides else 0
        return Window.model_construct(address=tensor_map.address, dims=tensor_map.dims, pitch=pitch)


@dataclass(slots=True)
class Span:
    """Contiguous bytes from element `offset` of a tensor. A copy between CTAs has no tensor."""

    mover: ClassVar[Mover] = "tma"
    tensor: str | None
    offset: Operand
    bytes: Operand


@dataclass(slots=True)
class Lanes:
    """The elements of a buffer at which the lanes of a shared-memory instruction start."""

    mover: ClassVar[Mover] = "threads"
    instruction: str
    layout: AnyLayout


@dataclass(slots=True)
class Matrix:
    """The rows of an MMA's operand that one CTA holds. Each row runs along k."""

    mover: ClassVar[Mover] = "tensor cores"
    rows: int
    row_bits: int

    @property
    def bytes(self) -> int:
        return self.rows * self.row_bits // 8


@dataclass(slots=True)
class RestOfStage:
    """Everything from a place in shared memory to the end of its stage."""

    mover: ClassVar[Mover] = "tensor cores"


@dataclass(slots=True)
class Addressed:
    """Bytes that a machine program names by address. Only a run tells which tensor they are in."""

    mover: Mover
    cached: bool


GlobalShape = Rows | GatheredRows | Box | Span | Addressed
Shape = GlobalShape | Lanes | Matrix | RestOfStage


def only_known_by_running() -> InputError:
    """Return the error for a pass that needs a machine program's addresses without the engine."""
    return InputError("this needs tile ops, and the launch runs machine code")


def operands(shape: Shape) -> list[Operand]:
    """Return every operand that is needed to tell which bytes the shape covers."""
    match shape:
        case Rows(region) | GatheredRows(region):
            inner = (operand for op in region.per_row for operand in op.operands)
            return [region.offset, region.valid_rows, region.valid_columns, *inner]
        case Box(_, start, window):
            return [*start, window.address, *window.dims, window.pitch] if window else [*start]
        case Span():
            return [shape.offset, shape.bytes]
        case Lanes() | Matrix() | RestOfStage() | Addressed():
            return []
        case _:
            assert_never(shape)


def tensor_name(shape: GlobalShape, resources: Resources) -> str | None:
    """Return the name of the tensor that the shape lies in."""
    match shape:
        case Rows(region) | GatheredRows(region):
            return region.tensor
        case Box():
            return resources.descriptors[shape.descriptor].tensor
        case Span():
            return shape.tensor
        case Addressed():
            return None
        case _:
            assert_never(shape)


def tile_bytes(shape: Shape, resources: Resources) -> int:
    """Return the size of a tile of a tensor, masked parts included. Other shapes give 0."""
    match shape:
        case Rows(region) | GatheredRows(region):
            size = element_bytes(resources.tensors[region.tensor].dtype)
            return region.rows * region.columns * size
        case Box():
            tensor_map = resources.descriptors[shape.descriptor].map
            has_size = tensor_map.dims and all(tensor_map.element_strides)
            return tensor_map.smem_bytes if has_size else 0
        case Span() | Lanes() | Matrix() | RestOfStage() | Addressed():
            return 0
        case _:
            assert_never(shape)


def alignment(shape: Shape) -> int:
    """Return the number that the shape's address in shared memory must be a multiple of."""
    match shape:
        case Rows():
            return shape.lane_bytes
        case Lanes():
            return shared_instruction(shape.instruction).lane_bytes
        case Box() | GatheredRows():
            return SMEM_ALIGNMENT
        case Span() | Matrix() | RestOfStage() | Addressed():
            return CHUNK_BYTES
        case _:
            assert_never(shape)
