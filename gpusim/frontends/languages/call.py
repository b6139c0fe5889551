"""A call of a kernel in any of the languages, and the workload of its launches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpusim.arch import Arch
from gpusim.frontends.buffers import Buffers
from gpusim.frontends.cuda.launch import DriverLaunch, require_nvidia
from gpusim.frontends.sass.launch import Buffer
from gpusim.frontends.tensor_spec import TensorSpec
from gpusim.support.diagnostics import InputError
from gpusim.trace.workload import Plan, Workload


@dataclass(frozen=True)
class Call:
    """A kernel with its arguments, before it is compiled for a GPU."""

    name: str
    tensors: Mapping[str, TensorSpec]
    """Every tensor that it is given or allocates, under its parameter's name."""
    launches: Callable[[Arch, Mapping[str, int]], Sequence[DriverLaunch]]
    """Compiles it, and returns what its host code launches if the tensors have these addresses."""

    def placed(self, arch: Arch) -> tuple[Sequence[DriverLaunch], list[Buffer]]:
        """Return the launches on a GPU, and the buffers that they point into."""
        require_nvidia(self.name, arch)
        memory = Buffers(list(self.tensors.values()))
        addresses = {name: memory.place(tensor, name) for name, tensor in self.tensors.items()}
        return self.launches(arch, addresses), memory.placed()

    def workload(self) -> Workload:
        return Workload(self.name, self._plan)

    def _plan(self, arch: Arch) -> Plan:
        launches, buffers = self.placed(arch)
        if not launches:
            raise InputError(f"{self.name} launches no kernel with these arguments")
        plans = [launch.plan(buffers, arch) for launch in launches]
        return replace(
            plans[0],
            traces=[trace for plan in plans for trace in plan.traces],
            parameters=plans[0].parameters if len(plans) == 1 else {},
            caveats=tuple(dict.fromkeys(x for plan in plans for x in plan.caveats)),
        )
