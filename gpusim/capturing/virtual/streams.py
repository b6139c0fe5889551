"""Streams, events and graphs. All work runs in the order in which it is submitted."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from gpusim.capturing import timing
from gpusim.capturing.recorder import Recorder, Take
from gpusim.capturing.virtual import backend
from gpusim.capturing.virtual.cuda_api import nothing
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches

_SERIAL = "it uses several streams, whose launches are run one after another"


def install(patches: Patches, device: VirtualDevice) -> None:
    recorder = device.recorder
    current = [0]
    numbers = itertools.count(1)
    timed: list[Take] = []

    def select(stream_id: int, **_: Any) -> None:
        current[0] = stream_id
        if stream_id and recorder.graph is None:
            recorder.caution(_SERIAL)

    def timeline() -> Take:
        """Return the take of all launches since the first event that measures time."""
        if not timed:
            timed.append(patches.enter_context(recorder.recording()))
        return timed[0]

    stream = _stream_class(lambda: next(numbers))
    event = _event_class(recorder, timeline)
    for module in (torch.cuda, torch.cuda.streams):
        patches.set(module, Stream=stream, Event=event)
    graph = _graph_class(recorder)
    for module in (torch.cuda, torch.cuda.graphs):
        patches.set(module, CUDAGraph=graph)
    patches.set(
        torch.cuda.graphs,
        _graph_pool_handle=lambda: (0, 1),
        _cuda_isCurrentStreamCapturing=lambda: recorder.graph is not None,
    )
    patches.set(torch.cuda.graph, default_capture_stream=None)
    patches.set(
        torch._C,
        _cuda_getCurrentStream=lambda _: (current[0], 0, 1),
        _cuda_getDefaultStream=lambda _: (0, 0, 1),
        _cuda_getCurrentRawStream=lambda _=0: 0,
        _cuda_setStream=select,
        _host_emptyCache=nothing,
    )


def _stream_class(next_number: Callable[[], int]) -> type:
    class Stream(torch.Stream):  # type: ignore[misc]
        priority = 0
        wait_stream = wait_event = nothing

        def __new__(cls, device: Any = None, priority: int = 0, **given: Any) -> Any:
            number = given["stream_id"] if "stream_id" in given else next_number()
            return super().__new__(cls, stream_id=number, device_index=0, device_type=1)

        def __enter__(self) -> Any:
            self._context = torch.cuda.stream(self)
            self._context.__enter__()
            return self

        def __exit__(self, *error: Any) -> None:
            self._context.__exit__(*error)

        @property
        def cuda_stream(self) -> int:
            return int(self.stream_id)

        def record_event(self, event: Any = None) -> Any:
            event = event or torch.cuda.Event()
            event.record(self)
            return event

    return Stream


def _event_class(recorder: Recorder, timeline: Callable[[], Take]) -> type:
    class Event:
        device = backend.CUDA
        wait = synchronize = nothing

        def __init__(self, enable_timing: bool = False, *_: Any, **__: Any) -> None:
            self._is_timed = enable_timing
            self._position: int | None = None

        def record(self, stream: Any = None) -> None:
            if self._is_timed:
                self._position = len(timeline().calls)

        def query(self) -> bool:
            return True

        def elapsed_time(self, end: "Event") -> float:
            """Return the simulated milliseconds of the launches between two events."""
            if self._position is None or end._position is None:
                raise RuntimeError("Both events must be recorded, with enable_timing=True")
            between = timeline().finished("events", self._position, end._position)
            return timing.elapsed_ms(recorder, between)

    return Event


def _graph_class(recorder: Recorder) -> type:
    class CUDAGraph:
        instantiate = enable_debug_mode = register_generator_state = nothing

        def __init__(self, *_: Any, **__: Any) -> None:
            self._work: list[Callable[[], None]] = []

        def capture_begin(self, *_: Any, **__: Any) -> None:
            recorder.graph = self._work

        def capture_end(self) -> None:
            recorder.graph = None

        def replay(self) -> None:
            for work in self._work:
                recorder.perform(work)

        def reset(self) -> None:
            self._work = []

        def pool(self) -> tuple[int, int]:
            return (0, 1)

    return CUDAGraph
