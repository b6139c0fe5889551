"""Writes arch files."""

import json
from collections.abc import Collection

from gpusim.arch.loading import FORMAT_VERSION, arch_names, load_arch
from gpusim.arch.schema import Arch
from gpusim.support.files import PathLike, write_atomically


def save_arch(arch: Arch, path: PathLike, base: Arch, keys: Collection[str]) -> None:
    """Where `base` is a built-in GPU the file extends it with those keys. Otherwise it has all."""
    built_in = base.name in arch_names() and load_arch(base.name) == base
    lines = [f"version = {FORMAT_VERSION}", f"title = {_toml(f'{base.title}, calibrated')}"]
    lines += [f"extends = {_toml(base.name)}"] * built_in
    for key, entry in arch.describe().items():
        section, name = key.split(".")
        if key in keys or not built_in:
            lines += ["", f"[{section}]"] * (f"[{section}]" not in lines)
            fields = (f"{x} = {_toml(entry[x])}" for x in ("value", "unit", "origin", "source"))
            lines.append(f"{name} = {{ {', '.join(fields)} }}")
    write_atomically(path, "\n".join(lines) + "\n")


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
