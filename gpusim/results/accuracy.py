"""How far a simulated time can be trusted: the error measured for that GPU and kind of kernel."""

import functools
from typing import Any

from gpusim.arch import Arch, arch_names, load_arch
from gpusim.files import bundled, read_json

TIME = "gpu__time_duration.sum"
DEFAULT_TIME = "time of the default kernel"
"""Beside a time that is the best of a few tiles."""
ALL, WARM, HELD_OUT = "all", "warm", "held out"
UNVALIDATED = "unvalidated"
_SHORT_US = 20


def by_length(family: str, time_us: float) -> str:
    """Public tables' short kernels are scored apart: their time is mostly that of the launch."""
    return family if time_us > _SHORT_US else f"{family} to {_SHORT_US} us"


@functools.cache
def _validation(name: str) -> dict[str, Any]:
    """The output of `gpusim validate --json`."""
    document: dict[str, Any] = read_json(bundled("validation") / f"{name}.json")
    return document


def measured_by(arch: Arch) -> list[str]:
    """Whose measurements the GPU's description was scored on, if anyone's."""
    if arch.name not in arch_names() or arch.values() != load_arch(arch.name).values():
        return []
    if arch.name in _validation("accuracy")["archs"]:
        return ["gpusim"]
    sets = _validation("published")["sources"]
    return sorted({who for name in _published_sets(arch) for who in sets.get(name, {}).values()})


def accuracy(arch: Arch, family: str | None, cache: str, time_us: float) -> str:
    if not measured_by(arch):
        return f"{UNVALIDATED}: this GPU description has not been measured"
    found = family and (_own(arch, family, cache) or _published(arch, family, cache, time_us))
    text = found or f"{UNVALIDATED}: no such kernel was measured on {arch.name} with {cache} caches"
    assumed = arch.tmem and arch.provenance["tmem.read_bytes"].origin == "assumed"
    return f"{text}; the rates of tensor-memory loads and stores are assumed" if assumed else text


def _own(arch: Arch, family: str, cache: str) -> str | None:
    kind, scores = family if cache == "cold" else WARM, _validation("accuracy")["archs"]
    if compiled := cache == "cold" and scores.get(f"{arch.name} {family} second"):
        return _quoted(compiled[ALL][TIME], family, arch)
    for name in (f"{arch.name} fresh", arch.name, f"{arch.name} pressure"):
        if cache in ("cold", WARM) and kind in scores.get(name, {}):
            return _quoted(scores[name][kind][TIME], kind, arch)
    return None


def _published_sets(arch: Arch) -> tuple[str, ...]:
    return f"{arch.name} {HELD_OUT}", arch.name


def _published(arch: Arch, family: str, cache: str, time_us: float) -> str | None:
    document, kind = _validation("published"), by_length(family, time_us)
    for name in _published_sets(arch):
        if cache == "cold" and (scores := document["archs"].get(name, {}).get(kind)):
            quoted = _quoted(scores.get(DEFAULT_TIME, scores[TIME]), family, arch)
            length = "above" if kind == family else "up to"
            return f"{quoted}, {length} {_SHORT_US} us, by {document['sources'][name][kind]}"
    return None


def _quoted(score: dict[str, Any], kind: str, arch: Arch) -> str:
    fitted = "the model was tuned on them" if score["tuned"] else "none used for tuning"
    return (
        f"mean error {score['mean']:.1%}, worst {score['worst']:.1%}, over {score['count']} "
        f"measured {kind} launch{'es' * (score['count'] > 1)} on {arch.name} ({fitted})"
    )
