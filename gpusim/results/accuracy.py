"""How far a simulated time can be trusted: the error measured for that GPU and kind of kernel."""

import functools
from typing import Any

from gpusim.arch import Arch, arch_names, load_arch
from gpusim.files import bundled, read_json

TIME = "gpu__time_duration.sum"
WARM = "warm"
SHORT, SHORT_US = "to 20 us", 20
UNVALIDATED = "unvalidated"


@functools.cache
def _scores() -> dict[str, Any]:
    """The output of `gpusim validate --json`."""
    scores: dict[str, Any] = read_json(bundled("validation") / "accuracy.json")["archs"]
    return scores


def accuracy(arch: Arch, family: str | None, cache: str) -> str:
    if arch.name not in arch_names() or arch.values() != load_arch(arch.name).values():
        return f"{UNVALIDATED}: this GPU description has not been measured"
    kind = family if cache == "cold" or family is None else WARM
    sets = (
        _scores().get(name, {})
        for name in (f"{arch.name} fresh", arch.name, f"{arch.name} pressure")
    )
    found = [x[kind][TIME] for x in sets if kind in x] if cache in ("cold", WARM) else []
    if not found:
        return f"{UNVALIDATED}: no such kernel was measured on {arch.name} with {cache} caches"
    score = found[0]
    fitted = "the model was tuned on them" if score["tuned"] else "none used for tuning"
    return (
        f"mean error {score['mean']:.1%}, worst {score['worst']:.1%}, over {score['count']} "
        f"measured {kind} launch{'es' * (score['count'] > 1)} on {arch.name} ({fitted})"
    )
