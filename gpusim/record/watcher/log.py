"""Writes down the launches of one process, a line of JSON for each event.

Each line is written at once, so a program that crashes leaves all that it had launched.
"""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from .arguments import Launch
from .driver import Driver
from .memory import Memory, without_addresses
from .modules import Modules


class Log:
    def __init__(
        self, driver: Driver, modules: Modules, folder: Path, only: str, limit: int
    ) -> None:
        self._driver = driver
        self._modules = modules
        self._folder = folder
        self._only = re.compile(only)
        self._limit = limit
        self._seen: set[str] = set()
        self._is_marked = False
        self._is_on = True

    def mark(self, is_on: bool) -> None:
        """Follow the program's calls that start and stop a profiler."""
        if is_on and not self._is_marked:
            self._is_marked = True
            self._seen.clear()
            self.write(event="marked")
        self._is_on = is_on or not self._is_marked

    def write(self, **event: Any) -> None:
        write_event(self._folder, event)

    def launched(self, launch: Launch) -> None:
        if not self._is_on:
            return
        function = self._driver.function_of(launch.function)
        symbol = self._driver.symbol(function)
        if not self._only.search(symbol):
            return
        places = self._driver.parameters(function)
        cubin = self._modules.cubin(self._driver.module_of_function(function), symbol)
        if cubin is None:
            self.write(event="missed", kernel=symbol, reason="its cubin could not be found")
            return
        parameters = launch.parameters(places)
        shapes = {x: getattr(launch, x) for x in ("grid", "block", "cluster", "smem_bytes")}
        identity = cubin.digest, symbol, shapes, without_addresses(parameters)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        if key in self._seen:
            self.write(event="repeated", key=key)
        elif len(self._seen) >= self._limit:
            self.write(event="missed", kernel=symbol, reason="--limit was reached")
        else:
            self.write(
                event="launched",
                key=key,
                gpu=self._driver.gpu_name(),
                cubin=self._stored(cubin.data),
                kernel=symbol,
                parameters=[x.hex() for x in parameters],
                **shapes,
                **self._buffers(parameters, launch.stream),
            )
            self._seen.add(key)

    def _buffers(self, parameters: list[bytes], stream: int) -> dict[str, Any]:
        memory = Memory(self._driver, stream)
        buffers = [
            {
                "address": block.address,
                "bytes": block.size_bytes,
                "contents": None if table is None else self._stored(table.rstrip(b"\0")),
                "known": [(offset, data.hex()) for offset, data in sorted(parts.items())],
            }
            for block, (table, parts) in memory.reached(parameters).items()
        ]
        return {"buffers": buffers, "is_in_graph": not memory.is_readable}

    def _stored(self, data: bytes) -> str:
        """Keep some bytes in a file that is named after them, and return that name."""
        path = self._folder / hashlib.sha256(data).hexdigest()[:16]
        if not path.exists():
            path.write_bytes(data)
        return path.name


def write_event(folder: Path, event: dict[str, Any]) -> None:
    with open(folder / f"{os.getpid()}.jsonl", "a") as file:
        file.write(json.dumps(event) + "\n")
