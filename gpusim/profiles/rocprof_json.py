"""What rocprofv3 writes with `--output-format json`: its kernel trace, and its counters."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AliasPath, BaseModel, Field

from gpusim.profiles import rocprof
from gpusim.profiles.launches import ROCPROF, Launch, Reading, Shape
from gpusim.support.diagnostics import InputError
from gpusim.support.files.validation import validated

KEY = "rocprofiler-sdk-tool"


_Whole = Annotated[int, Field(ge=0, lt=1 << 64)]


def _at(*path: str) -> Any:
    """Declare a field that the file keeps in a nested object."""
    return Field(validation_alias=AliasPath(*path))


class _Extents(BaseModel):
    x: _Whole
    y: _Whole
    z: _Whole

    @property
    def shape(self) -> Shape:
        return self.x, self.y, self.z


class _Dispatch(BaseModel):
    id: _Whole = _at("dispatch_info", "dispatch_id")
    agent: int = _at("dispatch_info", "agent_id", "handle")
    kernel: int = _at("dispatch_info", "kernel_id")
    threads: _Extents = _at("dispatch_info", "grid_size")
    group: _Extents = _at("dispatch_info", "workgroup_size")
    lds_bytes: _Whole = _at("dispatch_info", "group_segment_size")
    scratch_bytes: _Whole = _at("dispatch_info", "private_segment_size")
    start_timestamp: _Whole = 0
    end_timestamp: _Whole = 0


class _Sample(BaseModel):
    counter: int = _at("counter_id", "handle")
    value: float


class _Collection(BaseModel):
    dispatch_data: _Dispatch
    records: list[_Sample]


class _Agent(BaseModel):
    id: int = _at("id", "handle")
    product_name: str = ""


class _Counter(BaseModel):
    id: int = _at("id", "handle")
    name: str


class _Symbol(BaseModel):
    kernel_id: int
    formatted_kernel_name: str


class _Process(BaseModel):
    agents: list[_Agent] = []
    counters: list[_Counter] = []
    kernel_symbols: list[_Symbol] = []
    traced: list[_Dispatch] = Field(
        [], validation_alias=AliasPath("buffer_records", "kernel_dispatch")
    )
    counted: list[_Collection] = Field(
        [], validation_alias=AliasPath("callback_records", "counter_collection")
    )


class _Results(BaseModel):
    processes: list[_Process] = Field(validation_alias=KEY)


def launches(document: Any, path: str) -> Iterator[Launch]:
    """Yield the launches of each process, in the order of their dispatch."""
    for process in validated(_Results, document, path).processes:
        yield from _launches(process, path)


def _launches(process: _Process, path: str) -> Iterator[Launch]:
    devices = {agent.id: agent.product_name for agent in process.agents}
    kernels = {x.kernel_id: x.formatted_kernel_name for x in process.kernel_symbols}
    counters = _counters(process, path)
    # A dispatch may be in both lists. The trace wins, since it always has the timestamps.
    dispatches = [collection.dispatch_data for collection in process.counted] + process.traced
    for _, dispatch in sorted({x.id: x for x in dispatches}.items()):
        yield Launch(
            dispatch.id,
            _name(kernels, dispatch.kernel, "kernel", path),
            ROCPROF,
            *rocprof.shapes(dispatch.threads.shape, dispatch.group.shape),
            devices.get(dispatch.agent) or None,
            readings=[
                *rocprof.duration(dispatch.end_timestamp - dispatch.start_timestamp),
                Reading("Private_Segment_Size", "", float(dispatch.scratch_bytes)),
                Reading("Group_Segment_Size", "", float(dispatch.lds_bytes)),
                *counters[dispatch.id],
            ],
        )


def _counters(process: _Process, path: str) -> defaultdict[int, list[Reading]]:
    """Return each dispatch's counters, summed over their instances as in rocprofv3's CSV."""
    names = {counter.id: counter.name for counter in process.counters}
    readings = defaultdict[int, list[Reading]](list)
    for collection in process.counted:
        totals = defaultdict[str, float](float)
        for sample in collection.records:
            totals[_name(names, sample.counter, "counter", path)] += sample.value
        readings[collection.dispatch_data.id] += (rocprof.reading(*x) for x in totals.items())
    return readings


def _name(names: Mapping[int, str], number: int, what: str, path: str) -> str:
    if number not in names:
        raise InputError(f"{path} refers to {what} {number}, which it does not define")
    return names[number]
