"""Standard output and error that stop a command only if its answer would be lost."""

import io
import sys
from typing import Any

from gpusim.support.diagnostics import InputError


class _Pipe(io.FileIO):
    """Drops output once a write has failed. Only standard output raises that error, and once.

    A reader that leaves, as `head` does, is no error, so that the command still finishes.
    """

    has_failed = False

    def write(self, data: Any, /) -> int:
        if not self.has_failed:
            try:
                return super().write(data)
            except OSError as error:
                self.has_failed = True
                if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                    raise InputError(f"cannot write standard output: {error.strerror}") from None
        return len(data)


def harden_streams() -> None:
    """Keep a closed pipe, or a name that the locale cannot encode, from raising an error."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if stream is getattr(sys, f"__{name}__") and not stream.isatty():
            stream.flush()
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            stream = io.TextIOWrapper(pipe, stream.encoding, line_buffering=True)
            setattr(sys, name, stream)
        stream.reconfigure(errors="backslashreplace")  # users' names, in any locale
