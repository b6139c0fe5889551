"""How each kind of kernel gets its tensors, and which launches are measured.

    kernel, grid, args, kwargs, check = KINDS[family](device, **params)
    kernel[grid](*args, **kwargs)
    assert check() < TOLERANCE

`check()` is the relative error against PyTorch after exactly one launch. `params` is a measured
case's, from CASES, or SMALL[family], which suits Triton's interpreter. That needs NumPy below 2.4,
runs no Gluon, has no bfloat16 arithmetic and rounds fp8 wrongly. Integer tables are the same on
every device.
"""

import first_batch  # noqa: F401  (importing a batch registers its kinds)
import second_batch  # noqa: F401
from kinds import CASES, KINDS, SMALL, TOLERANCE

__all__ = ["CASES", "KINDS", "SMALL", "TOLERANCE"]
