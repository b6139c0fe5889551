"""Puts off one of PyTorch's ops until its results are needed, and then runs it on the CPU."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gpusim.capturing.virtual import values
from gpusim.capturing.virtual.arguments import by_name, called, map_leaves, tensors_in
from gpusim.capturing.virtual.device import VirtualDevice, is_virtual
from gpusim.capturing.virtual.values import Known, Snapshot, Step

_OVERWRITING = ("copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_")
"""The ops that read nothing of the tensor that they change."""
_PRODUCT = re.compile("(add|b|baddb)?mm|convolution(_backward)?")
_ATTENTION = "_scaled_dot_product"
_BAD_INDEX = re.compile("out of (range|bounds)")
"""Such an error is the program's own, and would stop a GPU too."""
_SEEDS = 1 << 62


def put_off(
    device: VirtualDevice,
    op: Any,
    args: Any,
    kwargs: Any,
    changed: Sequence[Any],
    made: Sequence[Any],
) -> None:
    """Give the tensors that an op has `changed` and `made` the contents that it would leave."""
    tensors = [*changed, *made]
    if all(device.memory_of(tensor).is_large for tensor in tensors):
        return
    is_read = any(given is tensor for given in args for tensor in changed)
    only_writes = op._opname in _OVERWRITING or (not is_read and _has_out(op))
    targets = [_Target(device, tensor, only_writes) for tensor in changed]
    targets += [_Target(device, tensor, only_writes=True) for tensor in made]
    places = dict(zip(map(id, changed), targets, strict=False))
    inputs: list[Snapshot] = []

    def kept(value: Any) -> Any:
        if id(value) in places:
            return places[id(value)]
        if is_virtual(value):
            inputs.append(device.snapshot(value))
            return inputs[-1]
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if isinstance(value, torch._C.Generator):
            return None
        return value.clone() if isinstance(value, torch.Tensor) else value

    call = _Call(op, map_leaves(kept, (args, kwargs)), inputs, targets, len(changed))
    if torch.Tag.nondeterministic_seeded in op.tags:
        generator = kwargs.get("generator") or device.generator
        call.seed = int(torch.randint(_SEEDS, (), generator=generator, device="cpu"))
    if not _is_worth_running(op, inputs, [target.snapshot for target in targets]):
        call.arguments = None
        call.inputs = []
    needs = [x.contents.step for x in (*call.inputs, *(target.snapshot for target in targets))]
    device.write(tensors, Step(call.compute, needs))


def _has_out(op: Any) -> bool:
    return any(argument.is_out for argument in op._schema.arguments)


def _is_worth_running(op: Any, inputs: Sequence[Snapshot], targets: Sequence[Snapshot]) -> bool:
    """Say whether to draw plausible values for the large tensors, and not for the results.

    Integers, such as those of a top-k, are worth that. Floats are only if they are as many as the
    input, as when it is converted or sliced. Attention's integers are only its seeds.
    """
    small = [target for target in targets if not target.is_large]
    gives_integers = any(not values.is_float(target.dtype) for target in small)
    most = max(target.elements for target in small)
    if gives_integers and not op._opname.startswith(_ATTENTION):
        most = values.MOST_DRAWN
    return all(x.elements <= most for x in (*inputs, *targets) if x.is_large)


class _Target:
    """A tensor that an op writes. One that it overwrites is cut off from its earlier contents."""

    def __init__(self, device: VirtualDevice, tensor: Any, only_writes: bool) -> None:
        self.storage = id(device.memory_of(tensor))
        self.snapshot = device.snapshot(tensor)
        self.is_fresh = only_writes and self.snapshot.is_whole and not self.snapshot.is_large
        if self.is_fresh:
            empty = values.zeros(self.snapshot.storage_bytes)
            self.snapshot = self.snapshot._replace(contents=empty)

    def view(self, data: Any) -> Any:
        """Return the tensor within its storage's bytes, or a scratch one if there are none."""
        return self.snapshot.read()[0] if data is None else self.snapshot.within(data)


@dataclass
class _Call:
    """An op with snapshots of its arguments, or with None if it is not to be run."""

    op: Any
    arguments: Any
    inputs: Sequence[Snapshot]
    targets: Sequence[_Target]
    changed: int
    """So many of the targets are arguments. The op makes the others."""
    seed: int | None = None

    def compute(self) -> list[Known]:
        earlier = {target.storage: target.snapshot.contents.known() for target in self.targets}
        storages = {key: x.data if x.data is None else x.data.clone() for key, x in earlier.items()}
        read = [*(x.contents.known() for x in self.inputs), *earlier.values()]
        doubt = next((x.doubt for x in read if x.doubt), "")
        if self.arguments is None:
            doubt = values.TOO_LARGE.known().doubt
            self._draw(storages)
        else:
            try:
                self._run(storages)
            except (RuntimeError, IndexError) as error:
                if not doubt and _BAD_INDEX.search(str(error)):
                    raise
                doubt = doubt or f"it depends on {self.op._opname}, which the CPU cannot run"
                self._draw(storages)
        return [Known(storages[target.storage], doubt) for target in self.targets]

    def _draw(self, storages: Mapping[int, Any]) -> None:
        """Give new tensors plausible values. One that is only updated keeps those that it had."""
        for target in self.targets:
            if target.is_fresh:
                view = target.snapshot.within(storages[target.storage])
                view.copy_(values.plausible(view.shape, view.dtype, positive=True))

    def _run(self, storages: Mapping[int, Any]) -> None:
        views = {target: target.view(storages[target.storage]) for target in self.targets}

        def real(value: Any) -> Any:
            if isinstance(value, _Target):
                return views[value]
            return value.read()[0] if isinstance(value, Snapshot) else value

        args, kwargs = map_leaves(real, self.arguments)
        with torch.random.fork_rng(devices=[], enabled=self.seed is not None):
            if self.seed is not None:
                torch.default_generator.manual_seed(self.seed)
            returned = tensors_in(_on_cpu(self.op, args, kwargs))
        made = [x for x in returned if not any(x is view for view in views.values())]
        for target, result in zip(self.targets[self.changed :], made, strict=False):
            # The two devices differ only in what they save for their own backward kernels.
            if views[target].numel() == result.numel():
                views[target].copy_(result.reshape(views[target].shape))


def _widened(value: Any) -> Any:
    """Most CPUs multiply 16-bit floats a hundred times as slowly as fp32."""
    is_half = isinstance(value, torch.Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_half else value


def _on_cpu(op: Any, args: Any, kwargs: Any) -> Any:
    """Run an op, or its equal where only a GPU has that op."""
    name = op._opname
    if _PRODUCT.fullmatch(name) and not op._schema.is_mutable:
        args = map_leaves(_widened, args)
    if name.startswith(_ATTENTION) and not name.endswith("backward"):
        named = by_name(op, args, kwargs)
        options = {x: named[x] for x in ("dropout_p", "is_causal", "scale")}
        attend = torch.ops.aten._scaled_dot_product_attention_math
        return attend(*args[:3], named.get("attn_bias"), enable_gqa=True, **options)[0]
    if name == "histc":
        return op(args[0].double(), *args[1:], **kwargs)
    if name in ("_softmax", "_log_softmax") and args[2]:
        return op(args[0].float(), args[1], False)
    return called(op, args, kwargs)
