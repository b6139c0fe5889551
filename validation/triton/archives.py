"""How a compiled launch is written down: its arguments by name, and its files in an archive."""

import numpy as np
import torch


def described(kernel, values, inputs, folder):
    """Return a launch's arguments by name. Its 32- and 64-bit integer inputs go to `folder`."""
    tables = {
        x.data_ptr() for x in inputs if getattr(x, "dtype", None) in (torch.int32, torch.int64)
    }
    arguments = {}
    owners = {}
    for parameter, value in zip(kernel.src.fn.params, values, strict=True):
        name = parameter.name
        is_descriptor = hasattr(value, "block_shape")
        tensor = value.base if is_descriptor else value
        if parameter.is_constexpr:
            continue
        if not torch.is_tensor(tensor):
            arguments[name] = value
            continue
        arguments[name] = {
            "shape": list(value.shape),
            "strides": list(value.strides if is_descriptor else value.stride()),
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "storage": owners.setdefault(tensor.untyped_storage().data_ptr(), name),
            "offset": tensor.storage_offset(),
        }
        if is_descriptor:
            arguments[name]["block_shape"] = list(value.block_shape)
        if tensor.data_ptr() in tables:
            arguments[name]["values"] = f"{name}.npy"
            np.save(folder / f"{name}.npy", tensor.cpu().numpy())
    return arguments


def anonymous(member):
    """Return an archive's member without its owner and date, so that archives are reproducible."""
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
