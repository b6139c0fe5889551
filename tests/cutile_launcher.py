"""Prints what cuTile's own launcher makes of some arguments, with a stand-in for CUDA's driver.

cuTile keeps the first driver that it finds, so this runs as a process of its own.
"""

import ctypes
import dataclasses
import enum
import json
import sys
import types
from typing import Annotated

import cuda.tile as ct
import numpy as np

from gpusim import TensorSpec

ADDRESS = 1 << 40


class Array:
    """A tensor that both launchers take. Every storage starts at ADDRESS."""

    def __init__(self, *layout, offset=0):
        self.spec = spec = TensorSpec(*layout, offset=offset)
        self.shape, self.dtype = spec.shape, spec.dtype
        self.__cuda_array_interface__ = {
            "version": 3,
            "typestr": np.dtype(str(spec.dtype)).str,
            "data": (ADDRESS + spec.data_ptr(), False),
            "shape": spec.shape,
            "strides": tuple(stride * spec.element_size() for stride in spec.strides),
        }


class Mode(enum.IntEnum):
    FAST = 3


@dataclasses.dataclass(frozen=True)
class Settings:
    steps: int
    scale: float


def annotated(**fields):
    return Annotated[ct.Array, ct.ArrayAnnotation(**fields)]


def random_array(random, rank):
    sizes = random.choice([1, 2, 16, 24, 64], rank).tolist()
    strides = random.choice([0, 1, 4, 8, 100, 4096], rank).tolist()
    dtype = random.choice(["bool", "int8", "float16", "float32", "int64"])
    offset = int(random.choice([0, 0, 1, 8]))
    return Array(sizes, dtype, strides if random.integers(2) else None, offset=offset)


def cases():
    """Yield the annotation and the value of a kernel's only argument."""
    random = np.random.default_rng(0)
    matrix = Array((32, 24), "float16")
    yield from ((None, random_array(random, number % 7)) for number in range(300))
    yield from ((None, x) for x in (0, 1, -3, 16, True, 1.5, Mode.FAST, (1, (2.0, matrix))))
    yield from ((ct.Constant, x) for x in (1, 1 << 63, False, 1.5, Mode.FAST, (1, 2)))
    yield tuple[ct.Constant, int], (1, 2)
    yield tuple[ct.ScalarInt64, ...], (1, 1 << 40)
    yield ct.IndexedWithInt64, Array(1 << 32, "int8")
    yield annotated(static_shape_dims=(0, -1)), matrix
    yield annotated(static_stride_dims=(0,)), matrix
    yield annotated(static_shape_dims=(1,)), Array((1, 32), "float32")
    yield None, [matrix, Array((48, 1), "float16", offset=4), Array((16, 64), "float16", (0, 1))]
    yield None, [Array((1, 32), "float32"), Array((1, 64), "float32")]
    yield Annotated[list, ct.ListAnnotation(element=ct.IndexedWithInt64)], [matrix]
    if not ct.__version__.startswith(("1.7", "1.8")):
        yield from ((ct.Constant, x) for x in (None, "text", ct.float16, np.float16))
        yield None, Settings(4, 0.5)


def kernel_of(annotation):
    def kernel(x):
        pass

    kernel.__annotations__ = {"x": annotation} if annotation else {}
    return ct.kernel(kernel)


class Driver:
    """Each function succeeds. It keeps the words of the last launch's parameters and list."""

    Function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 5)

    def __init__(self):
        self.kept = []
        self.count = 0
        self.find = self.Function(self._find)

    def _find(self, name, result, *_):
        name = ctypes.string_at(name).decode()
        self.kept.append(self.Function(lambda *arguments: self._call(name, *arguments) or 0))
        ctypes.c_void_p.from_address(result).value = ctypes.cast(
            self.kept[-1], ctypes.c_void_p
        ).value
        return 0

    def _call(self, name, first, second, third, *_):
        numbers = {"cuDriverGetVersion": 13000, "cuDeviceGetCount": 1, "cuDeviceGetAttribute": 9}
        if name in (*numbers, "cuDeviceGet", "cuCtxGetDevice", "cuPointerGetAttribute"):
            ctypes.c_int.from_address(first).value = numbers.get(name, 0)
        elif name == "cuStreamIsCapturing":
            ctypes.c_int.from_address(second).value = 0
        elif name in ("cuCtxGetCurrent", "cuStreamGetCtx"):
            ctypes.c_uint64.from_address(second if "Stream" in name else first).value = 1
        elif name in ("cuMemAlloc", "cuMemAllocHost"):
            self.kept.append(ctypes.create_string_buffer(second))
            ctypes.c_uint64.from_address(first).value = ctypes.addressof(self.kept[-1])
        elif name == "cuMemcpyHtoDAsync":
            self.table = ctypes.string_at(second, third).hex()
        elif name == "cuLaunchKernelEx":
            pointers = (ctypes.c_uint64 * self.count).from_address(third) if self.count else ()
            self.words = [ctypes.string_at(pointer, 8).hex() for pointer in pointers]


def main(counts):
    """`counts` has the number of parameters to read for each case."""
    driver = Driver()
    loader = sys.modules["cuda.tile._load_libcuda"] = types.ModuleType("loader")
    loader.cuGetProcAddress_v2_ptrptr = ctypes.addressof(driver.find)

    def note_symbol(_kernel, signature, *_):
        driver.symbol = signature.with_mangled_symbol("kernel").symbol
        return b"cubin", driver.symbol, None, ()

    ct.kernel._compile = note_symbol
    for (annotation, value), driver.count in zip(cases(), counts, strict=True):
        driver.table = ""
        ct.launch(0, (1,), kernel_of(annotation), (value,))
        print(json.dumps([driver.symbol, driver.words, driver.table]))


if __name__ == "__main__":
    import cutile_launcher  # The symbol of a dataclass has its module's name.

    cutile_launcher.main(json.loads(sys.argv[1]))
