"""Runs TileLang's host code, which checks the arguments, makes tensor maps and launches kernels.

The code is TIR in TVM's packed calling convention: it reads each argument's kind, and each tensor's
`DLTensor`, with `tvm_struct_get`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpusim.frontends.languages.tilelang import arguments
from gpusim.frontends.languages.tilelang.compiling import Compiled
from gpusim.frontends.languages.tilelang.expressions import Scope, unsupported
from gpusim.frontends.sass.constants import Shapes
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.rules.tma.formats import BITS, FILLS, INTERLEAVES, PROMOTIONS, SWIZZLES
from gpusim.rules.tma.tiled import TensorMap
from gpusim.support.diagnostics import InputError

_KIND_FIELD = 13
_VALUE_FIELD = 15
_KINDS = {type(None): 0, int: 1, bool: 2, float: 3}
_TENSOR_KIND = 7
_CUDA_DEVICE = 2
_WITHOUT_EFFECT = ("__tvm_set_device", "__tvm_cuda_stream_reset_access_policy_window")
_FLAGS = ("tirx.use_programtic_dependent_launch", "tirx.use_cooperative_launch")
"""The tags of a launch that come without a value."""
_NO_WINDOW = "T.annotate_l2_hit_ratio is ignored; Workload.persisting keeps a tensor in L2"


@dataclass(frozen=True)
class Pointer:
    """An address within a tensor, which has no place in memory yet."""

    tensor: str
    offset_bytes: int = 0


@dataclass(frozen=True)
class MapAt:
    """A tensor map, and the start of its tensor."""

    map: TensorMap
    start: Pointer


@dataclass
class _Slot:
    """Room on the stack, which holds the last tensor map that was made in it."""

    holds: MapAt | None = None


class HostLaunch(NamedTuple):
    symbol: str
    shapes: Shapes
    values: list[Any]
    """The kernel's arguments."""


class Host(Scope):
    """One run of a program's host code. Raises InputError if that refuses the arguments."""

    def __init__(self, code: Compiled, given: Mapping[str, Any]) -> None:
        super().__init__()
        self.tensors = {name: x for name, x in given.items() if isinstance(x, TensorSpec)}
        """Those that it was given, and those that it allocated."""
        self.launches: list[HostLaunch] = []
        self.caveats: list[str] = []
        self._kernels = code.kernels
        self.functions |= {
            "tvm_struct_get": self._field,
            "tvm_call_packed": self._call,
            "tvm_stack_alloca": lambda *_: _Slot(),
            "handle_add_byte_offset": lambda at, by: Pointer(at.tensor, at.offset_bytes + by),
            "ret": lambda _: None,
        }
        packed = [Pointer(name) if name in self.tensors else x for name, x in given.items()]
        self.values |= zip(code.host.params, (None, packed, len(packed), None), strict=True)
        self._run(code.host.body)

    def _run(self, node: Any) -> None:
        match type(node).__name__:
            case "SeqStmt":
                for statement in node.seq:
                    self._run(statement)
            case "AttrStmt":
                self._run(node.body)
            case "Bind":
                self.values[node.var] = self.value(node.value)
            case "Evaluate":
                self.value(node.value)
            case "AssertStmt":
                if not self.value(node.condition):
                    raise Refused("".join(part.value for part in node.message_parts))
            case "IfThenElse":
                branch = node.then_case if self.value(node.condition) else node.else_case
                if branch is not None:
                    self._run(branch)
            case "For":
                start = self.value(node.min)
                step = 1 if node.step is None else self.value(node.step)
                for index in range(start, start + self.value(node.extent), step):
                    self.values[node.loop_var] = index
                    self._run(node.body)
            case "AllocBuffer":
                self._allocate(node.buffer)
            case "DeclBuffer":
                pass
            case kind:
                raise unsupported(kind)

    def _allocate(self, buffer: Any) -> None:
        name = str(buffer.name)
        while name in self.tensors:
            name += "'"
        self.tensors[name] = arguments.allocated(buffer, self)
        self.values[buffer.data] = Pointer(name)

    def _field(self, struct: Any, index: int, field: int) -> Any:
        if field == _KIND_FIELD:
            return _KINDS.get(type(struct[index]), _TENSOR_KIND)
        if field == _VALUE_FIELD:
            return struct[index]
        tensor = self.tensors[struct.tensor]
        dtype = arguments.data_type(tensor)
        layout = (struct, tensor.shape, tensor.strides, tensor.dim())
        fields = (*layout, dtype.type_code, dtype.bits, dtype.lanes, 0, 0, _CUDA_DEVICE)
        return fields[field - 1]  # The offset in bytes, and the device's number, are 0.

    def _call(self, name: str, *values: Any) -> int:
        if name in self._kernels:
            self._launch(name, [x.holds if isinstance(x, _Slot) else x for x in values])
        elif name == "__tvm_tensormap_create_tiled":
            values[0].holds = _tiled_map(*values[1:])
        elif name == "__tvm_tensormap_create_im2col":
            raise InputError("it uses an im2col tensor map, and machine code takes only tiled ones")
        elif name == "__tvm_cuda_stream_set_access_policy_window":
            self.caveats.append(_NO_WINDOW)
        elif name not in _WITHOUT_EFFECT:
            raise unsupported(name)
        return 0

    def _launch(self, symbol: str, values: list[Any]) -> None:
        """Note a launch. Its values are the kernel's arguments, and then a size for each tag."""
        kernel = self._kernels[symbol]
        count = len(kernel.params)
        tags = [str(x) for x in kernel.attrs["tirx.kernel_launch_params"] if x not in _FLAGS]
        shapes = _shapes(dict(zip(tags, values[count:], strict=True)))
        if min(shapes.grid) < 1:
            raise InputError(f"{symbol} has the empty grid {shapes.grid}")
        self.launches.append(HostLaunch(symbol, shapes, values[:count]))


class Refused(InputError):
    """One of the host code's assertions failed."""


def _shapes(sizes: Mapping[str, int]) -> Shapes:
    def along_axes(prefix: str) -> tuple[int, int, int]:
        x, y, z = (sizes.get(prefix + axis, 1) for axis in "xyz")
        return x, y, z

    grid, block, cluster = map(along_axes, ("blockIdx.", "threadIdx.", "tir.cluster_dim_"))
    return Shapes(grid, block, cluster, sizes.get("tirx.use_dyn_shared_memory", 0))


def _tiled_map(dtype: int, rank: int, start: Pointer, *numbers: int) -> MapAt:
    """Read what TileLang passes on to `cuTensorMapEncodeTiled`."""
    dims, strides, box, steps = (numbers[at * rank : (at + 1) * rank] for at in range(4))
    interleave, swizzle, promotion, fill = numbers[4 * rank :]
    tensor_map = TensorMap(
        list(BITS)[dtype],
        dims,
        strides[1:],
        box,
        element_strides=steps,
        interleave=INTERLEAVES[interleave],
        swizzle=list(SWIZZLES)[swizzle],
        l2_promotion=list(PROMOTIONS)[promotion],
        oob_fill=FILLS[fill],
    )
    return MapAt(tensor_map, start)
