"""An op's source is `file.py:line`, which travels with a saved trace. The code stays here."""

import linecache
import ntpath
from collections import defaultdict

_files: dict[str, set[str]] = defaultdict(set)


def source_of(path: str, line: int) -> str:
    source = f"{ntpath.basename(path)}:{line}"  # it splits at either kind of slash
    _files[source].add(path)
    return source


def code_at(source: str) -> str:
    """Empty unless this process met the line in one Python file, which is still there."""
    paths = [path for path in _files.get(source, ()) if path.endswith(".py")]
    lines = {linecache.getline(path, int(source.rsplit(":", 1)[1])).strip() for path in paths}
    return lines.pop() if len(lines) == 1 else ""
