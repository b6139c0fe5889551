"""How far a simulated time can be trusted: the error measured for that GPU and kind of kernel."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpusim.arch import Arch, arch_names, load_arch
from gpusim.arch.counters import TIME
from gpusim.support.files import bundled, read_json

DEFAULT_TIME = "time of the default kernel"
"""The name of the figure that stands beside a time which is the best of a few tiles."""
ALL = "all"
WARM = "warm"
HELD_OUT = "held out"
MACHINE_CODE = "machine-code"
"""The family of all launches that run from their machine code."""
UNVALIDATED = "unvalidated"
_SHORT_US = 20


class Accuracy(NamedTuple):
    """A sentence about the error of a time, and the mean error that it quotes, if any."""

    text: str
    mean: float | None = None


@dataclass(frozen=True)
class Shortcuts:
    """What fast mode left out: all but one cache line in `one_in`, and a share of the main loop."""

    one_in: int
    skipped: float

    @property
    def taken(self) -> bool:
        return self.one_in > 1 or self.skipped > 0


def by_length(family: str, time_us: float) -> str:
    """Return the name under which a public table's kernel of this length is scored.

    Short kernels are scored apart, since their time is mostly that of the launch.
    """
    return family if time_us > _SHORT_US else f"{family} to {_SHORT_US} us"


@functools.cache
def _validation(name: str) -> dict[str, Any]:
    """Return a bundled file of scores, as `gpusim validate --json` writes them."""
    document: dict[str, Any] = read_json(bundled("validation") / f"{name}.json")
    return document


def measured_by(arch: Arch) -> list[str]:
    """Return the sources of the measurements that this very GPU description was scored on."""
    if arch.name not in arch_names() or arch.values() != load_arch(arch.name).values():
        return []
    if arch.name in _validation("accuracy")["archs"]:
        return ["gpusim"]
    sets = _validation("published")["sources"]
    return sorted({who for name in _published_sets(arch) for who in sets.get(name, {}).values()})


def accuracy(arch: Arch, family: str | None, cache: str, time_us: float) -> Accuracy:
    """Return the error that was measured for this GPU, kind of kernel and state of the caches."""
    if not measured_by(arch):
        return Accuracy(f"{UNVALIDATED}: this GPU description has not been measured")
    found = family and (_own(arch, family, cache) or _published(arch, family, cache, time_us))
    unmeasured = f"{UNVALIDATED}: no such kernel was measured on {arch.name} with {cache} caches"
    text, mean = found or Accuracy(unmeasured)
    assumed = arch.tmem and arch.provenance["tmem.read_bytes"].origin == "assumed"
    aside = "; the rates of tensor-memory loads and stores are assumed" if assumed else ""
    return Accuracy(text + aside, mean)


def fast_accuracy(arch: Arch, shortcuts: Shortcuts, compiled: bool) -> Accuracy:
    """Return how far fast mode was from exact mode, on this GPU or else where it was tuned."""
    if not shortcuts.taken:
        return Accuracy("fast mode found nothing to leave out", 0.0)
    scores = _validation("fast_mode")["archs"]
    names = (f"{arch.name} Triton" if compiled else arch.name, arch.name, *scores)
    name = next(x for x in names if x in scores)
    taken = []
    if shortcuts.one_in > 1:
        taken.append(f"1 line in {shortcuts.one_in}")
    if shortcuts.skipped > 0:
        taken.append(f"{shortcuts.skipped:.0%} of the main loop left out")
    score = scores[name]["shortened" if shortcuts.skipped else "sampled"]
    return Accuracy(
        f"fast mode ({', '.join(taken)}) differs from exact mode by {score['mean']:.1%} on "
        f"average, worst {score['worst']:.1%}, over {score['count']} such launches on {name}",
        score["mean"],
    )


def ranking_margin(expected_error: float | None) -> float:
    """Return the relative difference below which two times cannot be told apart.

    A family's few launches do not vouch for all its configurations, so it is at least the error
    over all fresh launches. For an unvalidated time, it is the error on unseen kernels.
    """
    scores = _validation("accuracy")["archs"]
    if expected_error is None or math.isnan(expected_error):
        return float(scores["h100 Triton second"][ALL][TIME]["mean"])
    return float(max(expected_error, scores["h100 fresh"][ALL][TIME]["mean"]))


def _own(arch: Arch, family: str, cache: str) -> Accuracy | None:
    if family == MACHINE_CODE:
        found = cache == "cold" and _validation("machine_code")["archs"].get(arch.name)
        return _quoted(found[TIME], family, arch) if found else None
    kind = family if cache == "cold" else WARM
    scores = _validation("accuracy")["archs"]
    if compiled := cache == "cold" and scores.get(f"{arch.name} {family} second"):
        return _quoted(compiled[ALL][TIME], family, arch)
    for name in (f"{arch.name} fresh", arch.name, f"{arch.name} pressure"):
        if cache in ("cold", WARM) and kind in scores.get(name, {}):
            return _quoted(scores[name][kind][TIME], kind, arch)
    return None


def _published_sets(arch: Arch) -> tuple[str, ...]:
    return f"{arch.name} {HELD_OUT}", arch.name


def _published(arch: Arch, family: str, cache: str, time_us: float) -> Accuracy | None:
    document = _validation("published")
    kind = by_length(family, time_us)
    for name in _published_sets(arch):
        if cache == "cold" and (scores := document["archs"].get(name, {}).get(kind)):
            quoted, mean = _quoted(scores.get(DEFAULT_TIME, scores[TIME]), family, arch)
            length = "above" if kind == family else "up to"
            source = document["sources"][name][kind]
            return Accuracy(f"{quoted}, {length} {_SHORT_US} us, by {source}", mean)
    return None


def _quoted(score: dict[str, Any], kind: str, arch: Arch) -> Accuracy:
    fitted = "the model was tuned on them" if score["tuned"] else "none used for tuning"
    launches = "launches" if score["count"] > 1 else "launch"
    return Accuracy(
        f"mean error {score['mean']:.1%}, worst {score['worst']:.1%}, over {score['count']} "
        f"measured {kind} {launches} on {arch.name} ({fitted})",
        score["mean"],
    )
