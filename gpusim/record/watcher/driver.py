"""What the recorder asks of CUDA's driver. Handles and addresses are plain integers."""

import ctypes
import itertools
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

_RELAXED_CAPTURE = 2


class DriverError(Exception):
    """A call of the driver failed."""


class Driver:
    def __init__(self) -> None:
        """Raises OSError if no driver is installed."""
        self._library = ctypes.CDLL("libcuda.so.1")

    def _call(self, name: str, *arguments: object) -> None:
        passed = (c_void_p(x) if isinstance(x, int) else x for x in arguments)
        if status := getattr(self._library, name)(*passed):
            text = c_char_p()
            self._library.cuGetErrorString(status, byref(text))
            raise DriverError(f"{name}: {(text.value or b'error %d' % status).decode()}")

    def _number(self, name: str, *arguments: object) -> int:
        """Call a function that puts a handle or a small number in its first argument."""
        found = c_void_p()
        self._call(name, byref(found), *arguments)
        return found.value or 0

    def start(self) -> None:
        """Raises DriverError if there is no GPU."""
        self._call("cuInit", 0)

    def gpu_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._number("cuCtxGetDevice"))
        return name.value.decode()

    def function_of(self, handle: int) -> int:
        """Return the function that a launch names, either as it is or as a library's kernel."""
        try:
            return self._number("cuKernelGetFunction", handle)
        except DriverError:
            return handle

    def module_of_function(self, handle: int) -> int:
        return self._number("cuFuncGetModule", self.function_of(handle))

    def module_of_library(self, library: int) -> int:
        return self._number("cuLibraryGetModule", library)

    def symbol(self, function: int) -> str:
        return ctypes.string_at(self._number("cuFuncGetName", function)).decode()

    def parameters(self, function: int) -> list[tuple[int, int]]:
        """Return the offset and the size of each parameter."""
        found = []
        for index in itertools.count():
            offset, size = c_size_t(), c_size_t()
            try:
                self._call("cuFuncGetParamInfo", function, index, byref(offset), byref(size))
            except DriverError:
                break
            found.append((offset.value, size.value))
        return found

    def allocation(self, address: int) -> tuple[int, int] | None:
        """Return the start and the size of the allocation around an address, if there is one."""
        start, size = c_size_t(), c_size_t()
        try:
            self._call("cuMemGetAddressRange_v2", byref(start), byref(size), address)
        except DriverError:
            return None
        return start.value, size.value

    def is_capturing(self, stream: int) -> bool:
        """Tell whether a stream's launches go into a CUDA graph, and so do not run now."""
        status = c_int()
        self._call("cuStreamIsCapturing", stream, byref(status))
        return bool(status.value)

    def read(self, address: int, size_bytes: int, stream: int) -> bytes:
        """Return some memory as the stream's next launch will find it."""
        data = ctypes.create_string_buffer(size_bytes)
        # Otherwise, waiting would spoil a graph that another stream is capturing.
        mode = c_int(_RELAXED_CAPTURE)
        self._call("cuThreadExchangeStreamCaptureMode", byref(mode))
        try:
            self._call("cuMemcpyDtoHAsync_v2", data, address, size_bytes, stream)
            self._call("cuStreamSynchronize", stream)
        finally:
            self._call("cuThreadExchangeStreamCaptureMode", byref(mode))
        return data.raw
