"""Finds and reads arch files, and applies what they extend and what a user overrides."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpusim.arch import policies
from gpusim.arch.keys import choices, is_whole, parameters
from gpusim.arch.schema import Arch
from gpusim.arch.ties import tie_findings
from gpusim.support.diagnostics import InputError, unknown, warn_caller
from gpusim.support.files import PathLike, bundled, check_version, read_toml
from gpusim.support.files.validation import validated

FORMAT_VERSION = 6
MULTIPLE = re.compile(r"(\d{1,9}(?:\.\d{1,17})?)[xX]")
_ADDED_KEYS: dict[int, dict[str, float | str]] = {
    2: {"l1.merged_stores": 4},
    3: {
        "hbm.row_miss_ns": 0,
        "issue.tensor_instructions": 4.5,
        "issue.division_instructions": 18.5,
        "issue.signal_instructions": 8,
        "l2.fabric_header_bytes": 0,
        "tensor.flops_fp32": 0,
        "tensor.flops_fp64": 0,
        "tensor.narrow_ratio": 1,
    },
    4: {
        "sm.device_name": "",
        "launch.queued_ns": 700,
        "launch.gap_ns": 50,
        "launch.host_bytes_per_ns": 50,
    },
    5: {
        "l2.prefetch_degree": 1,
        "l2.hints": "ignored",
        "l2.persisting_bytes": 0,
        "l2.partial_ways": 0,
        "hbm.least_line_bytes": 0,
        "hbm.least_pair_bytes": 0,
    },
    6: {"launch.trigger_ns": 0, "sm.code_bytes": 0},
}
"""The keys that each version added, with the values that keep an older file's meaning."""

ArchLike = Arch | PathLike
_Entries = dict[str, dict[str, Any]]
"""For each dotted key: its value, its origin and perhaps its source."""


def arch_names() -> list[str]:
    """Return the names of the built-in GPUs."""
    return sorted(path.stem for path in bundled("archs").glob("*.toml"))


def as_arch(arch: ArchLike) -> Arch:
    """Return `arch` if it is an Arch already, and otherwise load it."""
    return arch if isinstance(arch, Arch) else load_arch(arch)


def load_arch(name: ArchLike, overrides: Mapping[str, Any] | None = None) -> Arch:
    """Load the description of a GPU, optionally with some parameters changed.

    Args:
        name: A built-in GPU such as "h100", the path of an arch file, or an `Arch`.
        overrides: New values by dotted key, as in `{"l2.ways": 8}`. A value such as "2x" or
            "0.5x" is a multiple of the GPU's own. A policy, such as `l2.replacement`, is a built-in
            name, a plain function, or "file.py:function". That file is run.

    Returns:
        The validated description. A change that leaves a tied parameter behind gives a
            `GpusimWarning`.

    Raises:
        InputError: The GPU or a key is unknown, the file cannot be read, or a value is out of
            range or contradicts another.
    """
    if isinstance(name, Arch):
        label = name.name
        place = name.name
        title = name.title
        entries = _entries_of(name)
    else:
        path = _locate(name, Path())
        label = path.stem
        place = str(name)
        title, entries = _read(path, ())
    for key, value in (overrides or {}).items():
        if key not in parameters():
            raise unknown("arch key", key, parameters())
        if isinstance(value, str) and (multiple := MULTIPLE.fullmatch(value)):
            value = _multiplied(key, entries.get(key, {}).get("value"), float(multiple[1]), place)
        entries[key] = {"value": policies.chosen(key, value), "origin": "override"}
    arch = _validated(label, title, entries, place)
    warn_caller(tie_findings(arch))
    return arch


def _entries_of(arch: Arch) -> _Entries:
    return {
        key: {"value": value, **arch.provenance[key].model_dump()}
        for key, value in arch.values().items()
    }


def _validated(name: str, title: str, entries: _Entries, place: str) -> Arch:
    """Make an Arch of the entries. `place` is where an error says that they came from."""
    sections: dict[str, dict[str, Any]] = {}
    provenance = {}
    for key, entry in (_default_policies(entries) | entries).items():
        if isinstance(entry["value"], bool):
            raise InputError(f"{place}: {key} takes no true or false")
        section, field = key.split(".")
        sections.setdefault(section, {})[field] = _chosen(key, entry["value"])
        provenance[key] = {about: text for about, text in entry.items() if about != "value"}
    document = {"name": name, "title": title, "provenance": provenance, **sections}
    return validated(Arch, document, place)


def _default_policies(entries: _Entries) -> _Entries:
    """Return the default of each policy, in those sections that the entries have."""
    sections = {key.partition(".")[0] for key in entries}
    return {
        key: {"value": policies.BUILT_IN[kind][0], "origin": "assumed"}
        for key in parameters()
        if (kind := policies.kind_of(key)) and key.partition(".")[0] in sections
    }


def _chosen(key: str, value: object) -> object:
    """Return the choice that a text spells. Pydantic reads text as any other number by itself."""
    if not isinstance(value, str):
        return value
    return next((choice for choice in choices(key) if str(choice) == value.strip()), value)


def _multiplied(key: str, value: object, factor: float, place: str) -> float:
    if not isinstance(value, int | float):
        raise InputError(f"{place} has no single number for {key} to multiply")
    return round(value * factor) if is_whole(key) else value * factor


def _locate(name: object, folder: Path) -> Path:
    """Return the file of a built-in GPU, or else `name` as a path relative to `folder`."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a GPU is a name, a path or an Arch, not {name!r}")
    if str(name).lower() in arch_names():
        return bundled("archs") / f"{str(name).lower()}.toml"
    path = Path(name)
    if path.suffix or len(path.parts) > 1 or os.path.isfile(folder / path):
        return folder / path
    raise InputError(
        f"unknown GPU {str(name)!r}; choose from {', '.join(arch_names())}, or give an arch file"
    )


def _read(path: Path, children: tuple[Path, ...]) -> tuple[str, _Entries]:
    """Return a file's title and entries. `children` are the files that extend it."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    document = read_toml(path)
    version = document.pop("version", 1)
    check_version(version, FORMAT_VERSION, path)
    title = str(document.pop("title", path.stem))
    entries: _Entries = {}
    stands_alone = "extends" not in document
    if not stands_alone:
        parent = _locate(document.pop("extends"), path.parent)
        entries = _inherited(parent, (*children, path.resolve()))
    for section, table in document.items():
        if not isinstance(table, dict):
            names = ["version", "title", "extends", *parameters()]
            raise InputError(f"{path}: {unknown('arch key', section, names)}")
        for field, written in table.items():
            key = f"{section}.{field}"
            entries[key] = _entry(path, key, written)
    return title, _migrated(entries, version) if stands_alone else entries


def _migrated(entries: _Entries, version: int) -> _Entries:
    """Add the keys that a file of an earlier version could not have."""
    added: dict[str, float | str] = {}
    for since, keys in _ADDED_KEYS.items():
        if version < since:
            added |= keys
    fma = entries.get("pipes.fma", {}).get("value")
    if version < 3 and isinstance(fma, int | float):
        added["pipes.fp64"] = fma / 2
    return {key: {"value": value, "origin": "assumed"} for key, value in added.items()} | entries


def _inherited(parent: Path, children: tuple[Path, ...]) -> _Entries:
    """Return the entries of `parent`. What was found on that GPU is only assumed of a child."""
    _, entries = _read(parent, children)
    for entry in entries.values():
        if entry["origin"] != "assumed":
            entry |= {"origin": "assumed", "source": f"as on {parent.stem}"}
    return entries


def _entry(path: Path, key: str, written: object) -> dict[str, Any]:
    """Check one parameter of a file, which is written as a bare value or as a table."""
    if key not in parameters():
        raise InputError(f"{path}: {unknown('arch key', key, parameters())}")
    entry = written if isinstance(written, dict) else {"value": written}
    if "value" not in entry:
        raise InputError(f"{path}: {key} has no value")
    unit = parameters()[key].unit
    if (given := entry.pop("unit", unit)) != unit:
        raise InputError(f"{path}: {key} is in {unit}, not {given}")
    try:
        return {
            "origin": "assumed",
            **entry,
            "value": policies.chosen(key, entry["value"], path.parent),
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
