"""A call of an op as a rule sees it, the launches that a rule gives, and the register of rules."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpusim.arch import Arch
from gpusim.frontends.tensor_spec import row_major
from gpusim.kernels.library import StandIn


class NoRuleError(Exception):
    """A rule does not cover this form of its op. The message says which form that is."""


@dataclass(frozen=True)
class View:
    """A tensor on the GPU. `dtype` is PyTorch's name for its type."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    element_bytes: int
    values: Callable[[], NDArray[Any]] | None = field(default=None, repr=False, compare=False)
    """Evaluates it."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """The size of its distinct elements."""
        sizes = (size for size, stride in zip(self.shape, self.strides, strict=True) if stride)
        return math.prod(sizes) * self.element_bytes if self.elements else 0

    @property
    def is_contiguous(self) -> bool:
        pairs = zip(self.shape, self.strides, row_major(self.shape), strict=True)
        return all(size == 1 or stride == packed for size, stride, packed in pairs)

    @property
    def is_channels_last(self) -> bool:
        return len(self.shape) > 2 and self.strides[1] == 1 and not self.is_contiguous

    def packed(self, *shape: int) -> "View":
        """Return a contiguous tensor of some shape at the same address."""
        return replace(self, shape=shape, strides=row_major(shape))

    def flat(self) -> "View":
        return self.packed(self.elements)

    def expanded(self, shape: Sequence[int]) -> "View":
        """Broadcast it to a shape."""
        own = [0 if size == 1 else x for size, x in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=tuple(shape), strides=(0,) * (len(shape) - len(own)) + (*own,))


class Launch(NamedTuple):
    kernel: StandIn
    addresses: dict[str, int]


@dataclass(frozen=True)
class OpCall:
    """One call of an op. `call["dim"]` is an argument, by its name in the op's schema."""

    name: str
    """The op's name without its overload, and without the underscore of an op in place."""
    arguments: Mapping[str, Any]
    outputs: Sequence[View]
    """The tensors that it writes: those that it makes, and then the arguments that it changes."""
    workspace: Callable[[int, object], int]
    """Gives the address of so many bytes of its own. Equal keys give the same memory."""
    arch: Arch
    is_pointwise: bool = False
    is_random: bool = False
    allows_tf32: bool = False
    caution: Callable[[str], None] = lambda _: None
    """Puts an assumption of a rule's into the result."""

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def inputs(self) -> list[View]:
        """The tensors among its arguments, except those that are only written."""
        return [view for value in self.arguments.values() for view in views_in(value)]

    @property
    def out(self) -> View:
        return self.outputs[0]

    def scratch(self, like: View, key: object = 0, element_bytes: int = 0) -> View:
        """Return a contiguous tensor in a workspace, with the shape of another."""
        size = element_bytes or like.element_bytes
        dtype = like.dtype if size == like.element_bytes else f"float{8 * size}"
        address = self.workspace(like.elements * size, key)
        return View(address, like.shape, row_major(like.shape), dtype, size)


def views_in(value: object) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, list | tuple):
        yield from (x for x in value if isinstance(x, View))


def addresses(**views: View | None) -> dict[str, int]:
    """Return each tensor's address. A stand-in's vectors and boxes need it aligned."""
    return {name: view.address // 16 * 16 for name, view in views.items() if view}


Rule = Callable[[OpCall], Iterable[Launch]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register the function that gives the launches of these ops."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
