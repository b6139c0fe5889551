"""The way into the front end: from a cubin, its shapes, parameters and buffers to a Plan."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpusim.arch import Arch
from gpusim.frontends.sass import constants
from gpusim.frontends.sass.constants import RESERVED_SHARED_BYTES, Shapes
from gpusim.frontends.sass.cubin import Kernel, Variable, read_kernels
from gpusim.frontends.sass.flow import Flow
from gpusim.frontends.sass.listing import Listing, disassemble
from gpusim.frontends.sass.translation import translate
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.integers import cdiv, round_up
from gpusim.trace import Trace, ops
from gpusim.trace.lane_arithmetic import LANES
from gpusim.trace.model import Role
from gpusim.trace.resources import LOCAL, Machine, Tensor
from gpusim.trace.workload import MACHINE_CODE, Plan

ARCHITECTURES = (90, 100, 103, 120, 121)
_JUMP_TABLE_BANK = 2
_OWN_MEMORY = 0x10003 << 32
"""Where gpusim puts what the driver would allocate itself. No real allocation lies this high."""
_GRID_BARRIER = "grid barrier"


@dataclass(frozen=True)
class Buffer:
    """An allocation that the kernel can reach."""

    name: str
    address: int
    size_bytes: int
    contents: bytes | None = field(default=None, repr=False)
    """Its first bytes. The rest are zero. None means that no value is known."""
    known: tuple[tuple[int, int], ...] | None = None
    """If given, the only ranges of bytes that hold `contents`."""


@functools.lru_cache(64)
def kernel_in(cubin: bytes, name: str | None = None) -> Kernel:
    """Return a cubin's kernel of that name, or its only one. Raises InputError if there is none."""
    kernels = read_kernels(cubin)
    if name is None and len(kernels) != 1:
        raise InputError(f"the cubin has {len(kernels)} kernels; name one: {', '.join(kernels)}")
    if name is not None and name not in kernels:
        raise unknown("kernel", name, kernels)
    kernel = kernels[name or next(iter(kernels))]
    if kernel.architecture not in ARCHITECTURES:
        raise InputError(
            f"the cubin is for the architecture sm_{kernel.architecture}, and gpusim runs "
            "sm_90, sm_100 and sm_120; compile it for one of those, or give its PTX"
        )
    return kernel


@functools.lru_cache(64)
def program_of(
    cubin: bytes, name: str, ptx: bytes = b"", every_store: bool = False
) -> tuple[ops.Op, ...]:
    """Return a kernel's machine program, which all of its launches share."""
    kernel = kernel_in(cubin, name)
    flow = Flow(_listing(cubin, name, ptx), kernel.banks.get(_JUMP_TABLE_BANK, b""))
    return translate(flow, every_store)


@functools.lru_cache(1)
def _listing(cubin: bytes, name: str, ptx: bytes) -> Listing:
    return disassemble(cubin, kernel_in(cubin, name), ptx)


@functools.lru_cache(64)
def _used_variables(cubin: bytes, name: str, ptx: bytes) -> list[Variable]:
    """Return the variables whose addresses a kernel may read. Headers bring hundreds of others."""
    text = "\n".join(x.text for x in _listing(cubin, name, ptx).instructions)
    reads = set(re.findall(r"c\[0x(\w+)\] ?\[([^]]*)\]", re.sub(r"\[U?RZ\]", "[0x0]", text)))
    indexed = {bank for bank, offset in reads if "R" in offset}
    return [
        variable
        for variable in kernel_in(cubin, name).variables
        if any(
            f"{bank:x}" in indexed or (f"{bank:x}", hex(offset)) in reads
            for bank, offset in variable.references
        )
    ]


@functools.lru_cache(64)
def _triggers(cubin: bytes, name: str, ptx: bytes) -> bool:
    return any(x.opcode == "PREEXIT" for x in _listing(cubin, name, ptx).instructions)


def plan_launch(
    cubin: bytes,
    name: str | None,
    shapes: Shapes,
    parameters: Sequence[bytes],
    buffers: Sequence[Buffer],
    arch: Arch,
    ptx: bytes = b"",
    every_store: bool = False,
) -> Plan:
    """Return one launch of a kernel. `parameters` are the bytes that the driver would be given.

    The `ptx` that the cubin was assembled from only serves to correct its source lines. With
    `every_store`, the program computes all the values that it stores.
    """
    kernel = kernel_in(cubin, name)
    _check_parameters(kernel, parameters)
    _check_shapes(kernel, shapes)
    program = program_of(cubin, kernel.name, ptx, every_store)
    kernel = replace(kernel, variables=_used_variables(cubin, kernel.name, ptx))
    own = _own_buffers(kernel)
    addresses = {buffer.name: buffer.address for buffer in own}
    memory = constants.constant_memory(
        kernel, shapes, parameters, arch.sm.count, addresses, addresses[_GRID_BARRIER]
    )
    own.append(Buffer("parameters", constants.CONSTANTS_ADDRESS, len(memory), memory))
    tensors = {
        x.name: Tensor(
            dtype="uint8",
            elements=x.size_bytes,
            address=x.address,
            contents=x.contents,
            known=x.known,
        )
        for x in (*buffers, *own)
    }
    if kernel.stack_bytes:
        tensors[LOCAL] = Tensor(dtype="uint8", elements=kernel.stack_bytes * LANES, local=True)
    warps = cdiv(math.prod(shapes.block), LANES)
    static_bytes = max(kernel.static_smem_bytes - RESERVED_SHARED_BYTES, 0)
    trace = Trace(
        name=kernel.name,
        grid=shapes.grid,
        cluster=math.prod(shapes.cluster),
        registers=kernel.registers,
        smem_bytes=static_bytes + shapes.dynamic_smem_bytes,
        tensors=tensors,
        roles={"main": Role.model_construct(warps=warps, team=1, program=program)},
        compiler="ptxas",
        triggers=_triggers(cubin, kernel.name, ptx),
        machine=Machine(
            architecture=f"sm_{kernel.architecture}",
            block=shapes.block,
            cluster=shapes.cluster,
            named_barriers=max(kernel.named_barriers, 1),
            constants=memory,
        ),
    )
    return Plan([trace], family=MACHINE_CODE)


def _own_buffers(kernel: Kernel) -> list[Buffer]:
    """Place the module's variables, and the counter with which a cooperative grid synchronises."""
    buffers = [Buffer(_GRID_BARRIER, _OWN_MEMORY, 8, b"")]
    for name, size_bytes, contents, _ in kernel.variables:
        address = round_up(buffers[-1].address + buffers[-1].size_bytes, 512)
        buffers.append(Buffer(name, address, size_bytes, contents))
    return buffers


def _check_parameters(kernel: Kernel, parameters: Sequence[bytes]) -> None:
    sizes = [parameter.size_bytes for parameter in kernel.parameters]
    if len(parameters) != len(sizes):
        problem = f"{len(parameters)} were given"
        if len(parameters) < len(sizes):
            problem += f", so argument {len(parameters) + 1} is missing"
        raise InputError(
            f"{kernel.name} takes {len(sizes)} parameters, of {sizes} B, and {problem}"
        )
    for number, (given, size) in enumerate(zip(parameters, sizes, strict=True), 1):
        if len(given) != size:
            raise InputError(
                f"parameter {number} of {kernel.name} takes {size} B, not {len(given)}"
            )


def _check_shapes(kernel: Kernel, shapes: Shapes) -> None:
    """Refuse what the driver would refuse."""
    if kernel.required_block not in (None, shapes.block):
        raise InputError(
            f"{kernel.name} needs a block of {kernel.required_block}, not {shapes.block}"
        )
    if math.prod(shapes.block) > (kernel.most_threads or math.inf):
        raise InputError(f"{kernel.name} was compiled for at most {kernel.most_threads} threads")
    if kernel.required_cluster not in (None, shapes.cluster):
        needed = kernel.required_cluster
        raise InputError(f"{kernel.name} needs clusters of {needed}, not {shapes.cluster}")
    if any(ctas % size for ctas, size in zip(shapes.grid, shapes.cluster, strict=True)):
        raise InputError(f"a grid of {shapes.grid} does not form clusters of {shapes.cluster}")
