"""Puts off one of PyTorch's ops until its results are needed, and then runs it on the CPU."""

import re
from collections.abc import Sequence
from numbers import Number
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gpusim.capturing.virtual import values
from gpusim.capturing.virtual.device import VirtualDevice, is_virtual
from gpusim.capturing.virtual.values import Known, Snapshot, Step

_OVERWRITING = ("copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_")
"""The ops that read nothing of the tensor that they change."""
_PRODUCT = re.compile("(add|b|baddb)?mm|convolution(_backward)?")
_SEEDS = 1 << 62


def map_leaves(function: Any, value: Any) -> Any:
    """Apply a function to an op's arguments or results. Only lists, tuples and dicts nest."""
    if isinstance(value, dict):
        return {key: map_leaves(function, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, each) for each in value)
    return function(value)


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def called(op: Any, args: Any, kwargs: Any) -> Any:
    """Call an op again. A number that PyTorch had wrapped as a tensor needs another overload."""
    pairs = zip(op._schema.arguments, args, strict=False)
    is_unwrapped = any(
        isinstance(x, Number) and str(wanted.type) == "Tensor" for wanted, x in pairs
    )
    return (op.overloadpacket if is_unwrapped else op)(*args, **kwargs)


def put_off(
    device: VirtualDevice,
    op: Any,
    args: Any,
    kwargs: Any,
    changed: Sequence[Any],
    made: Sequence[Any],
) -> None:
    """Give the tensors that an op has `changed` and `made` the contents that it would leave."""
    targets = [device.snapshot(tensor) for tensor in (*changed, *made)]
    if all(target.is_large for target in targets):
        return
    call = _Call(device, op, args, kwargs, changed, targets)
    device.write([*changed, *made], Step(call.compute, call.needs))


class _Call:
    """An op with snapshots of its arguments. Its `targets` are those changed, then those made."""

    def __init__(
        self,
        device: VirtualDevice,
        op: Any,
        args: Any,
        kwargs: Any,
        changed: Sequence[Any],
        targets: Sequence[Snapshot],
    ) -> None:
        self._op = op
        self._targets = targets
        self._changed = len(changed)
        positions = {id(tensor): at for at, tensor in enumerate(changed)}
        self._inputs: list[Snapshot] = []
        self._seed = None
        if torch.Tag.nondeterministic_seeded in op.tags:
            generator = kwargs.get("generator") or device.generator
            self._seed = int(torch.randint(_SEEDS, (), generator=generator, device="cpu"))

        def kept(value: Any) -> Any:
            if id(value) in positions:
                return _Target(positions[id(value)])
            if is_virtual(value):
                self._inputs.append(device.snapshot(value))
                return self._inputs[-1]
            if isinstance(value, torch.device):
                return torch.device("cpu")
            if isinstance(value, torch._C.Generator):
                return None
            return value.clone() if isinstance(value, torch.Tensor) else value

        self._arguments = map_leaves(kept, (args, kwargs))
        only_writes = op._opname in _OVERWRITING or (
            any(x.is_out for x in op._schema.arguments)
            and not any(x is y for x in args for y in changed)
        )
        self._fresh = [
            at >= len(changed) or (only_writes and x.is_whole) for at, x in enumerate(targets)
        ]
        self._doubt = self._hopeless()
        if self._doubt:
            self._arguments = None
            self._inputs = []
        earlier = [x for x, fresh in zip(targets, self._fresh, strict=True) if not fresh]
        self.needs = [x.contents.step for x in (*self._inputs, *earlier)]
        # A tensor that is overwritten must not keep its earlier contents alive.
        self._targets = [
            x._replace(contents=values.zeros(x.storage_bytes)) if fresh and not x.is_large else x
            for x, fresh in zip(targets, self._fresh, strict=True)
        ]

    def _hopeless(self) -> str:
        """Return the doubt about the results, if it is not worth running the op for them.

        Integers, such as those of a top-k, are computed from plausible values of a large input.
        Floats are only if they are as many, as when the input is converted or sliced.
        """
        large = [x for x in (*self._inputs, *self._targets) if x.is_large]
        gives_integers = any(not values.is_float(x.dtype) for x in self._targets)
        most = values.MOST_DRAWN if gives_integers else max(x.elements for x in self._targets)
        is_hopeless = any(x.elements > most for x in large) or any(
            x.is_large for x in self._targets
        )
        return values.TOO_LARGE.known().doubt if is_hopeless else ""

    def compute(self) -> list[Known]:
        earlier = [target.contents.known() for target in self._targets]
        storages = [None if data is None else data.clone() for data, _ in earlier]
        doubts = [x.contents.known().doubt for x in self._inputs] + [x.doubt for x in earlier]
        doubt = self._doubt or next(filter(None, doubts), "")
        if not self._doubt:
            try:
                self._run(storages)
                return [Known(data, doubt) for data in storages]
            except NotImplementedError:
                doubt = doubt or f"it depends on {self._op._opname}, which the CPU cannot run"
            except (RuntimeError, IndexError):
                if not doubt:
                    raise
        for target, data, fresh in zip(self._targets, storages, self._fresh, strict=True):
            if fresh and data is not None:
                target.within(data).copy_(values.plausible(target.shape, target.dtype, True))
        return [Known(data, doubt) for data in storages]

    def _run(self, storages: Sequence[Any]) -> None:
        views = [x.within(data) for x, data in zip(self._targets, storages, strict=True)]

        def real(value: Any) -> Any:
            if isinstance(value, _Target):
                return views[value.position]
            return value.read()[0] if isinstance(value, Snapshot) else value

        args, kwargs = map_leaves(real, self._arguments)
        state = torch.get_rng_state()
        try:
            if self._seed is not None:
                torch.default_generator.manual_seed(self._seed)
            returned = tensors_in(_on_cpu(self._op, args, kwargs))
        finally:
            torch.set_rng_state(state)
        made = [x for x in returned if not any(x is view for view in views)]
        for view, result in zip(views[self._changed :], made, strict=False):
            if view.numel() == result.numel():
                view.copy_(result.reshape(view.shape))


class _Target:
    """Stands for an argument that the op changes."""

    def __init__(self, position: int) -> None:
        self.position = position


def _widened(value: Any) -> Any:
    """Most CPUs multiply 16-bit floats a hundred times as slowly as fp32."""
    is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value


def _on_cpu(op: Any, args: Any, kwargs: Any) -> Any:
    """Run an op, or its equal where only a GPU has that op."""
    name = op._opname
    if _PRODUCT.fullmatch(name) and not op._schema.is_mutable:
        args = map_leaves(_widened, args)
    if name.startswith("_scaled_dot_product") and not name.endswith("backward"):
        named = dict(zip((x.name for x in op._schema.arguments), args, strict=False)) | kwargs
        options = {x: named[x] for x in ("dropout_p", "is_causal", "scale") if x in named}
        attend = torch.ops.aten._scaled_dot_product_attention_math
        return attend(*args[:3], named.get("attn_bias"), enable_gqa=True, **options)[0]
    if name == "histc":
        return op(args[0].double(), *args[1:], **kwargs)
    if name in ("_softmax", "_log_softmax") and args[2]:
        return op(args[0].float(), args[1], False)
    return called(op, args, kwargs)
