"""The arguments and the results of PyTorch's ops."""

from numbers import Number
from typing import Any

import torch
from torch.utils import _pytree as pytree


def map_leaves(function: Any, value: Any) -> Any:
    """Apply a function to an op's arguments or results. Only lists, tuples and dicts nest."""
    if isinstance(value, dict):
        return {key: map_leaves(function, each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, each) for each in value)
    return function(value)


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def by_name(op: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Return all of an op's arguments by name, with the defaults of those left out."""
    defaults = {x.name: x.default_value for x in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def changed_by(op: Any, named: dict[str, Any]) -> list[Any]:
    """Return the arguments that an op writes. Batch norm's schema does not declare its own."""
    names = [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]
    if op._opname == "native_batch_norm" and named["training"]:
        names += ["running_mean", "running_var"]
    return tensors_in([named[name] for name in names])


def called(op: Any, args: Any, kwargs: Any) -> Any:
    """Call an op again. A number that PyTorch had wrapped as a tensor needs another overload."""
    pairs = zip(op._schema.arguments, args, strict=False)
    numbers = (wanted for wanted, given in pairs if isinstance(given, Number))
    is_unwrapped = any(str(wanted.type) == "Tensor" for wanted in numbers)
    return (op.overloadpacket if is_unwrapped else op)(*args, **kwargs)
