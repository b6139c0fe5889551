"""The launch that a kernel would have if its sizes, pitches and pointers were all aligned."""

import math
from collections.abc import Mapping
from typing import Any

from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.frontends.triton.ttgir.accesses import access_of
from gpusim.frontends.triton.ttgir.ir import Module, reached, walk
from gpusim.support.integers import round_up
from gpusim.trace.workload import ALIGNED, padded_sizes


def aligned(
    module: Module, arguments: Mapping[str, Any], constants: set[str]
) -> tuple[list[str], dict[str, Any]]:
    """Return each change in words, and the arguments with those changes."""
    accesses = filter(None, map(access_of, walk(module.body.ops)))
    steering = reached(value for access in accesses for value in access.steering)
    names = constants | {value.name for value in steering if value.op is None}
    sizes = padded_sizes({name: x for name, x in arguments.items() if name in names})
    words = [f"pad {name} from {arguments[name]:,} to {size:,}" for name, size in sizes.items()]
    growth = math.prod(size / arguments[name] for name, size in sizes.items())
    tensors = {}
    for name, tensor in arguments.items():
        if isinstance(tensor, TensorSpec) and tensor.values is None:
            tensors[name] = _grown(tensor, growth)
            if tensor.data_ptr() % ALIGNED:
                words.append(f"start {name} at a multiple of {ALIGNED} B")
    return words, {**arguments, **sizes, **tensors}


def _grown(tensor: TensorSpec, growth: float) -> TensorSpec:
    """Return an aligned tensor with room for the padding. A kernel sees only its address."""
    size = tensor.element_size()
    elements = math.ceil((tensor.end // size - tensor.offset) * growth) + ALIGNED
    offset = round_up(tensor.data_ptr(), ALIGNED) // size
    return TensorSpec(elements, tensor.dtype, storage=tensor.storage, offset=offset)
