"""Reads and writes whole files, and finds gpusim's own folders."""

import codecs
import contextlib
import gzip
import io
import os
import sys
import uuid
import zlib
from collections.abc import Sequence
from pathlib import Path

from gpusim.support.diagnostics import InputError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 256 << 20


def bundled(folder: str) -> Path:
    """Return a data folder, which is inside the package once installed and beside it in a clone."""
    package = Path(__file__).parents[2]
    installed = package / "data" / folder
    return installed if installed.is_dir() else package.parent / folder


def cache_path(name: str) -> Path:
    """Return where a file or a folder that is safe to delete belongs."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("GPUSIM_CACHE_DIR") or f"{home}/gpusim", name)


def cache_folder(name: str) -> Path | None:
    """Return a folder of the cache that can be written, or warn and return None."""
    folder = cache_path(name)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    _warn_of_cache(folder)
    return None


def write_to_cache(name: str, content: bytes) -> None:
    """Write a file of the cache, or warn."""
    path = cache_path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except (OSError, InputError):
        _warn_of_cache(path)


def _warn_of_cache(path: Path) -> None:
    print(f"gpusim: cannot write {path}; set GPUSIM_CACHE_DIR to keep its work", file=sys.stderr)


def read_bytes(path: PathLike) -> bytes:
    """Return a file's content. Raises InputError if it cannot be read or is too large."""
    try:
        with open(path, "rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            raw = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if too_large or len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return raw


def read_text(path: PathLike) -> str:
    """Return a file's text, as `decoded` makes it."""
    return decoded(read_bytes(path), path)


def read_gzipped_text(path: PathLike) -> str:
    """Return a gzip file's text. The limit on a file's size also holds for what it unpacks to."""
    try:
        raw = gzip.GzipFile(fileobj=io.BytesIO(read_bytes(path))).read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"cannot unpack {path}: {error}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return decoded(raw, path)


def decoded(raw: bytes, path: PathLike) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, and make every line end in a newline alone."""
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def output_format(path: PathLike, formats: Sequence[str], verb: str = "write") -> str:
    """Return which of `formats` the name ends in. Raises InputError for a bad path.

    Call it before the work, so that none is spent on a file that cannot be written.
    """
    target = Path(path)
    if (suffix := target.suffix.lower()[1:]) not in formats:
        raise InputError(f"cannot {verb} {path}: end its name in .{', .'.join(formats)}")
    if not os.path.isdir(target.parent):
        raise InputError(f"cannot write {path}: its folder does not exist")
    if os.path.isdir(target):
        raise InputError(f"cannot write {path}: it is a folder")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")
    return suffix


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Replace the file whole, or leave it as it was."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if Path(path).exists() and not Path(path).is_file():
            Path(path).write_bytes(data)  # a pipe or a device must not be replaced
            return
        target = Path(path).resolve()
        scratch = target.with_name(f".{uuid.uuid4().hex}.part")  # no two writers share it
        try:
            scratch.write_bytes(data)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
