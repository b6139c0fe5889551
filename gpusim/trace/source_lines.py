"""Names source lines for ops, and finds their code again for reports.

An op keeps only `file.py:line`, which travels with a saved trace. The whole paths stay in this
process, so the code of a line can be shown only where the trace was made.
"""

import functools
import linecache
import ntpath
import os
from collections import defaultdict

_CODE = (".py", ".cu", ".cuh", ".h", ".hpp", ".cpp", ".ptx")
_files: dict[str, set[str]] = defaultdict(set)
_moved: dict[str, str] = {}


@functools.lru_cache(1 << 14)
def source_of(path: str, line: int) -> str:
    """Return `file.py:line`, and remember the path behind it."""
    source = f"{ntpath.basename(path)}:{line}"  # it splits at either kind of slash
    _files[source].add(path)
    return source


def is_line(source: str) -> bool:
    """Tell a `file:line` or an instruction's address from the description of a built-in op."""
    return source.startswith("0x") or source.rpartition(":")[2].isdigit()


def found_at(path: str) -> None:
    """Note where a kernel's file is now. A compiler's cache may name a place that it once had."""
    _moved[ntpath.basename(path)] = path


def keep_text(path: str, text: str) -> None:
    """Let the lines of code that was given as text be shown, as if it were the file at `path`."""
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)


def code_at(source: str) -> str:
    """Return the code at `file.py:line`, or "" if its file is unknown, gone or ambiguous."""
    paths = [path for path in _files.get(source, ()) if path.endswith(_CODE)]
    name, _, line = source.rpartition(":")
    paths = [path if os.path.isfile(path) else _moved.get(name, path) for path in paths]
    lines = {linecache.getline(path, int(line)).strip() for path in paths}
    return lines.pop() if len(lines) == 1 else ""
