"""Hears the program's calls of the driver, through CUPTI's callbacks."""

import atexit
import ctypes
import json
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_uint32, c_void_p
from pathlib import Path

from . import SCRATCH, SETTINGS
from .arguments import launch_of, unpack
from .driver import Driver
from .log import Log, write_event
from .modules import Cubin, Modules

_DRIVER_CALLS = 1
_RESOURCES = 3
_MODULE_LOADED = 6
_ENTERING = 0
_MOST_CALLS = 2048
"""CUPTI numbers the driver's functions from 1, and has fewer than this."""

_LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
_MARKS = {"cuProfilerStart": True, "cuProfilerStop": False}
_MODULE_LOADS = ("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary")
_LIBRARY_LOADS = ("cuLibraryLoadData", "cuLibraryLoadFromFile")
_LIBRARY_USES = ("cuLibraryGetModule", "cuLibraryGetKernel")
_KERNEL_USES = {
    "cuKernelGetFunction": "PP",
    "cuKernelGetAttribute": "PiP",
    "cuKernelSetAttribute": "iiP",
    "cuFuncGetAttribute": "PiP",
    "cuFuncSetAttribute": "P",
}
"""A library is loaded by its first use. These are the arguments of each, up to the kernel."""
_HEARD = {*_LAUNCHES, *_MARKS, *_MODULE_LOADS, *_LIBRARY_LOADS, *_LIBRARY_USES, *_KERNEL_USES}

_CUPTI_PLACES = (
    "nvidia/cu1?/lib",
    "nvidia/cuda_cupti/lib",
    "triton/backends/nvidia/lib/cupti*",
    "extras/CUPTI/lib64",
    "lib64",
)
_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)


class _Thread(threading.local):
    is_within = False
    """Whether the driver's calls are the watcher's own."""
    loaded: Cubin | None = None
    """The cubin that was loaded during the current call."""


class Listener:
    def __init__(self, driver: Driver, folder: Path, only: str, limit: int) -> None:
        self._driver = driver
        self._modules = Modules()
        self._log = Log(driver, self._modules, folder, only, limit)
        self._thread = _Thread()

    def hear(self, _: int, domain: int, __: int, data: int) -> None:
        if domain == _RESOURCES:
            _, size, cubin = unpack("INP", unpack("3P", data)[2])
            self._thread.loaded = self._modules.loaded(ctypes.string_at(cubin, size))
        elif not self._thread.is_within:
            site, name, arguments = unpack("IPP", data)
            call = ctypes.string_at(name).decode()
            self._thread.is_within = True
            try:
                (self._entering if site == _ENTERING else self._leaving)(call, arguments)
            except Exception as error:  # The program must go on.
                self._log.write(event="missed", kernel=call, reason=str(error) or repr(error))
            finally:
                self._thread.is_within = False

    def _entering(self, call: str, arguments: int) -> None:
        self._thread.loaded = None
        if call in _MARKS:
            self._log.mark(_MARKS[call])
        elif call.startswith(_LAUNCHES):
            launch = launch_of(call, arguments)
            self._claim(self._driver.module_of_function(launch.function))
            self._log.launched(launch)

    def _leaving(self, call: str, arguments: int) -> None:
        if not self._thread.loaded:
            return
        if call in _MODULE_LOADS:
            self._claim(unpack("P", *unpack("P", arguments))[0])
        elif call in _LIBRARY_LOADS:
            self._claim(self._driver.module_of_library(*unpack("P", *unpack("P", arguments))))
        elif call in _LIBRARY_USES:
            self._claim(self._driver.module_of_library(unpack("PP", arguments)[1]))
        elif call in _KERNEL_USES:
            self._claim(self._driver.module_of_function(unpack(_KERNEL_USES[call], arguments)[-1]))

    def _claim(self, module: int) -> None:
        if self._thread.loaded:
            self._modules.claim(module, self._thread.loaded)
        self._thread.loaded = None


def start() -> None:
    """Listen for the rest of the process's life, or log why that is impossible."""
    folder = Path(os.environ[SCRATCH])
    if not folder.is_dir():  # The process has outlived the recording.
        return
    settings = json.loads((folder / SETTINGS).read_text())
    try:
        driver = Driver()
    except OSError as error:
        write_event(folder, {"event": "failed", "reason": str(error)})
        return
    callback = _Callback(Listener(driver, folder, settings["only"], settings["limit"]).hear)
    problem = 'CUPTI was not found: pip install "gpusim[cuda]"'
    for path in _cupti_files([*sys.path, *settings["paths"]]):
        cupti = ctypes.CDLL(path)
        subscriber = c_void_p()
        if status := cupti.cuptiSubscribe(byref(subscriber), callback, None):
            problem = f"{path} gave error {status}; is another profiler running?"
            continue
        _enable(cupti, subscriber)
        # The argument keeps the callback alive until then.
        atexit.register(lambda _: cupti.cuptiUnsubscribe(subscriber), callback)  # noqa: B023
        write_event(folder, {"event": "started"})
        return
    write_event(folder, {"event": "failed", "reason": problem})


def _enable(cupti: ctypes.CDLL, subscriber: c_void_p) -> None:
    cupti.cuptiEnableCallback(1, subscriber, _RESOURCES, _MODULE_LOADED)
    for number in range(1, _MOST_CALLS):
        name = c_char_p()
        if cupti.cuptiGetCallbackName(_DRIVER_CALLS, number, byref(name)):
            break
        if (name.value or b"").decode().removesuffix("_ptsz") in _HEARD:
            cupti.cuptiEnableCallback(1, subscriber, _DRIVER_CALLS, number)


def _cupti_files(folders: Sequence[str]) -> Iterator[str]:
    """Yield the program's own copies first, since its libraries may load one of those too."""
    for place in _CUPTI_PLACES:
        for folder in folders:
            yield from map(str, Path(folder).glob(f"{place}/libcupti.so.1?"))
