"""Measured launches: JSON Lines, a launch to a line."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from gpusim.arch import arch_names
from gpusim.support.diagnostics import InputError
from gpusim.support.files import PathLike, bundled, parse_json, read_text
from gpusim.support.files.validation import invalid

FILE_NAME = "kernels.jsonl"
TUNED_ON = "h100"
_TUNING_FILES = ("kernels", "development", "pressure")
_SCORED_FILES = ("kernels", "fresh", "pressure")


class Measurement(BaseModel):
    """Other keys of a line are ignored; a counter that is null was not measured."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    id: str
    arch: str = ""
    family: str
    workload: str
    params: dict[str, Any]
    cache: Literal["cold", "warm"] = "cold"
    study: str = ""
    """Rows that share one are a problem under several configurations."""
    counters: dict[str, float | None]

    @property
    def digest(self) -> str:
        """Tells rows apart by content, so that a public one can be named without being copied."""
        content = [self.workload, self.params, self.cache, self.counters]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:10]


def bundled_file(arch: str, name: str) -> Path:
    return bundled("validation") / arch / f"{name}.jsonl"


def tuned_digests() -> set[str]:
    """Of every row that had a part in making the model."""
    files = (read_measurements(bundled_file(TUNED_ON, name)) for name in _TUNING_FILES)
    public = read_text(bundled("validation") / "published_tuned.txt").split()
    return {*public, *(row.digest for file in files for row in file)}


def bundled_files() -> dict[str, Path]:
    """The measurements that are scored by default: "h100", "h100 fresh" and so on."""
    files = {
        f"{arch} {name}".removesuffix(" kernels"): bundled_file(arch, name)
        for arch in arch_names()
        for name in _SCORED_FILES
    }
    return {label: path for label, path in files.items() if path.is_file()}


def read_measurements(path: PathLike) -> list[Measurement]:
    """A file, or a folder that holds `kernels.jsonl`."""
    path = Path(path) / FILE_NAME if Path(path).is_dir() else path
    rows = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            place = f"{path}, line {number}"
            row = parse_json(line, place)
            if not isinstance(row, dict):
                raise InputError(f"{place}: expected an object with workload, params and counters")
            try:
                defaults = {"id": f"line {number}", "family": row.get("workload", "")}
                rows.append(Measurement.model_validate(defaults | row))
            except ValidationError as error:
                raise invalid(error, place) from None
    if not rows:
        raise InputError(f"{path} holds no measurements")
    return rows
