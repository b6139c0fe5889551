"""Stores a sweep's finished points as JSON Lines, so that the sweep can be resumed."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any, Self

from gpusim.study.points import Point
from gpusim.study.trials import Outcome, are_figures
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, check_version, parse_json

FORMAT = "gpusim-sweep"
FORMAT_VERSION = 1
_HEADER = (json.dumps({"format": FORMAT, "version": FORMAT_VERSION}) + "\n").encode()
_MAX_LINE_BYTES = 16 << 20


class Journal:
    """An open file of outcomes, to which each new one is appended at once.

    A later line replaces an earlier one for the same point. A damaged line, such as one that a
    crash cut short, is skipped.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._outcomes = dict[str, Outcome]()
        try:
            if os.path.exists(path) and not os.path.isfile(path):
                raise InputError(f"cannot store the sweep in {path}: it is no plain file")
            self._file = Path(path).open("a+b")  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot store the sweep in {path}: {error.strerror}") from None
        try:
            self._read()
        except InputError:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # Closing retries a write that `_append` has reported.
            self._file.close()

    def get(self, point: Point, fast: bool) -> Outcome | None:
        return self._outcomes.get(_key(point, fast))

    def add(self, point: Point, fast: bool, outcome: Outcome) -> None:
        entry = {
            "key": _key(point, fast),
            "arch": point.base.name,
            "point": point.values,
            "digest": outcome.digest,
            "figures": outcome.figures,
            "error": outcome.error,
        }
        self._append(json.dumps(entry, default=str).encode() + b"\n")

    def _append(self, data: bytes) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None

    def _read(self) -> None:
        self._file.seek(0)
        last = self._file.readline(_MAX_LINE_BYTES)
        if last != _HEADER and _HEADER.startswith(last):  # It is new, or a full disk cut it short.
            self._append(_HEADER[len(last) :])
            return
        header = self._entry(last)
        if header.get("format") != FORMAT:
            raise InputError(f"{self._path} holds no sweep, and is left alone; name another file")
        check_version(header.get("version"), FORMAT_VERSION, self._path)
        while line := self._file.readline(_MAX_LINE_BYTES):
            last = line
            match self._entry(line):
                case {"key": str(key), "figures": dict(x), "digest": str(digest)} if are_figures(x):
                    self._outcomes[key] = Outcome(x, None, digest)
                case {"key": str(key), "error": str(error)}:
                    self._outcomes[key] = Outcome(error=error)
        if not last.endswith(b"\n"):
            self._append(b"\n")

    def _entry(self, line: bytes) -> dict[str, Any]:
        """Parse a line, or return an empty entry if it is damaged."""
        try:
            entry = parse_json(line.decode("utf-8-sig", "replace"), str(self._path))
        except InputError:
            return {}
        return entry if isinstance(entry, dict) else {}


def _key(point: Point, fast: bool) -> str:
    named = [point.base.name, point.values, point.cache, fast]
    return hashlib.sha256(json.dumps(named, sort_keys=True, default=str).encode()).hexdigest()[:32]
