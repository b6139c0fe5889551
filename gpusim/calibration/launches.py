"""Reads a folder of measured launches of compiled kernels.

`launches.jsonl` has a row for each launch, with its `id` and its `counters`. The launch itself is
described by `ID/launch.toml`, which lies in the folder or in its `launches.tar.xz`.
"""

import lzma
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from gpusim.calibration.measurements import Measurement, read_rows
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike

WORKLOAD = "described by a file"
ROWS = "launches.jsonl"
ARCHIVE = "launches.tar.xz"
DESCRIPTION = "launch.toml"
MAX_UNPACKED_BYTES = 8 << 30


def holds_launches(path: PathLike) -> bool:
    """Say whether a path is such a folder, or the file of its rows."""
    return Path(path, ROWS).is_file() or (Path(path).name == ROWS and Path(path).is_file())


def read_launches(path: PathLike, scratch: Path) -> list[Measurement]:
    """Read a folder's launches. Its archive is unpacked in `scratch`, which must outlive them."""
    folder = Path(path) if Path(path).is_dir() else Path(path).parent
    places = [folder]
    if (folder / ARCHIVE).is_file():
        places.append(_unpacked(folder / ARCHIVE, scratch))

    def completed(row: dict[str, Any]) -> dict[str, Any]:
        name = str(row["id"])
        described = (place / name / DESCRIPTION for place in places)
        file = next((x for x in described if x.is_file()), folder / name / DESCRIPTION)
        defaults = {"arch": DEFAULT_ARCH, "family": name.split(".")[0]}
        return defaults | row | {"workload": WORKLOAD, "params": {}, "description": file}

    return read_rows(folder / ROWS, completed)


def _unpacked(archive: Path, scratch: Path) -> Path:
    target = Path(tempfile.mkdtemp(dir=scratch))
    room = MAX_UNPACKED_BYTES
    try:
        with tarfile.open(archive) as files:
            for member in files:
                room -= member.size
                if room < 0:
                    raise InputError(f"{archive} holds more than {MAX_UNPACKED_BYTES >> 30} GiB")
                files.extract(member, target, filter="data")
    except (tarfile.TarError, lzma.LZMAError, EOFError, OSError) as error:
        raise InputError(f"cannot unpack {archive}: {str(error).splitlines()[0]}") from None
    return target
