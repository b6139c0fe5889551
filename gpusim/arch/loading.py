"""Arch files: finding, extending, overriding and validating them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpusim.arch.schema import Arch, is_whole, parameters
from gpusim.support.diagnostics import InputError, unknown
from gpusim.support.files import PathLike, bundled, check_version, read_toml
from gpusim.support.files.validation import invalid

FORMAT_VERSION = 2
MULTIPLE = re.compile(r"(\d{1,9}(?:\.\d{1,17})?)[xX]")
_NEW_IN_VERSION_2 = {"l1.merged_stores": 4}

ArchLike = Arch | PathLike
_Entries = dict[str, dict[str, Any]]


def arch_names() -> list[str]:
    return sorted(path.stem for path in bundled("archs").glob("*.toml"))


def as_arch(arch: ArchLike) -> Arch:
    return arch if isinstance(arch, Arch) else load_arch(arch)


def load_arch(name: ArchLike, overrides: Mapping[str, Any] | None = None) -> Arch:
    """A built-in GPU by name, or an arch file by path, with `{"dotted.key": value}` changed.

    A value such as "2x" or "0.5x" is a multiple of the GPU's own.
    """
    if isinstance(name, Arch):
        label = name.name
        title = name.title
        place = name.name
        entries = {
            key: {"value": value, **name.provenance[key].model_dump()}
            for key, value in name.values().items()
        }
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
        entries[key] = {"value": value, "origin": "override"}

    sections: _Entries = {}
    for key, entry in entries.items():
        section, field = key.split(".")
        sections.setdefault(section, {})[field] = value = entry.pop("value")
        if isinstance(value, bool):
            raise InputError(f"{place}: {key} takes no true or false")
    try:
        document = {"name": label, "title": title, "provenance": entries, **sections}
        return Arch.model_validate(document)
    except ValidationError as error:
        raise invalid(error, place) from None


def _multiplied(key: str, value: object, factor: float, place: str) -> float:
    if not isinstance(value, int | float):
        raise InputError(f"{place} has no single number for {key} to multiply")
    return round(value * factor) if is_whole(key) else value * factor


def _locate(name: object, folder: Path) -> Path:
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
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    document = read_toml(path)
    check_version(version := document.pop("version", 1), FORMAT_VERSION, path)
    title = str(document.pop("title", path.stem))
    entries: _Entries = {
        key: {"value": x, "origin": "assumed"}
        for key, x in _NEW_IN_VERSION_2.items()
        if version == 1
    }
    if "extends" in document:
        parent = _locate(document.pop("extends"), path.parent)
        _, entries = _read(parent, (*children, path.resolve()))
        for entry in entries.values():  # what was found on another GPU is only assumed here
            if entry["origin"] != "assumed":
                entry |= {"origin": "assumed", "source": f"as on {parent.stem}"}
    known = parameters()
    for section, table in document.items():
        if not isinstance(table, dict):
            names = ["version", "title", "extends", *known]
            raise InputError(f"{path}: {unknown('arch key', section, names)}")
        for field, written in table.items():
            key = f"{section}.{field}"
            if key not in known:
                raise InputError(f"{path}: {unknown('arch key', key, known)}")
            entry = written if isinstance(written, dict) else {"value": written}
            unit = known[key][0]
            if "value" not in entry:
                raise InputError(f"{path}: {key} has no value")
            if (given := entry.pop("unit", unit)) != unit:
                raise InputError(f"{path}: {key} is in {unit}, not {given}")
            entries[key] = {"origin": "assumed", **entry}
    return title, entries
