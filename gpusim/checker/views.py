"""The bytes of a storage that belong to one view of it."""

from typing import Any

import numpy as np

from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.trace.lockstep import Values


class View:
    """A tensor as nested runs of bytes. Dimensions that touch or overlap are merged."""

    def __init__(self, tensor: TensorSpec) -> None:
        self.tensor = tensor
        self.start = tensor.data_ptr()
        self.end = tensor.end
        size = tensor.element_size()
        self._dims = sorted(
            (stride * size, extent, dim)
            for dim, (extent, stride) in enumerate(zip(tensor.shape, tensor.strides, strict=True))
            if extent > 1 and stride
        )
        levels = [(1, size if tensor.numel() else 0)]
        for stride, extent, _ in self._dims if tensor.numel() else ():
            reach = sum(step * (count - 1) for step, count in levels) + 1
            step, count = levels[-1]
            if stride % step == 0 and stride <= step * count:
                levels[-1] = (step, count + (extent - 1) * stride // step)
            elif stride >= reach:
                levels.append((stride, extent))
            else:  # dimensions that interleave are taken to fill all that they span
                levels = [(1, reach + (extent - 1) * stride)]
        (_, self._run), *self._levels = levels

    @property
    def has_holes(self) -> bool:
        return bool(self._levels)

    @property
    def is_expanded(self) -> bool:
        pairs = zip(self.tensor.shape, self.tensor.strides, strict=True)
        return any(size > 1 and not stride for size, stride in pairs)

    def holds(self, starts: Values, sizes: Values | int) -> Any:
        """Tell, for runs of bytes in the storage, whether each lies wholly within the view."""
        rest = starts - self.start
        inside = rest >= 0
        for step, count in reversed(self._levels):
            index, rest = np.divmod(rest, step)
            inside &= index < count
        return inside & (rest + sizes <= self._run)

    def element(self, name: str, offset: int) -> str:
        """Return the name of the element at a byte of the storage, such as `out[3, 17]`."""
        rest = offset - self.start
        index = [0] * self.tensor.dim()
        for stride, extent, dim in reversed(self._dims):
            index[dim] = min(rest // stride, extent - 1)
            rest -= index[dim] * stride
        if offset < self.start or rest >= self.tensor.element_size():
            return f"element {(offset - self.start) // self.tensor.element_size():,} from {name}"
        return f"{name}[{', '.join(map(str, index or [0]))}]"
