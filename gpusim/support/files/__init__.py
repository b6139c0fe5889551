"""Reads files as people really save them, and writes files so that nothing is lost."""

from gpusim.support.files.documents import check_version, parse_json, read_json, read_toml
from gpusim.support.files.text import (
    PathLike,
    bundled,
    cache_folder,
    output_format,
    read_text,
    write_atomically,
)

__all__ = [
    "PathLike",
    "bundled",
    "cache_folder",
    "check_version",
    "output_format",
    "parse_json",
    "read_json",
    "read_text",
    "read_toml",
    "write_atomically",
]
