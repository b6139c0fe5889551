"""How far a simulated time can be trusted: the error measured for that GPU and kind of kernel."""

import functools
from typing import Any

from gpusim.arch import Arch, arch_names, load_arch
from gpusim.files import bundled, read_json

TIME = "gpu__time_duration.sum"
UNVALIDATED = "unvalidated"


@functools.cache
def _scores() -> dict[str, Any]:
    """The output of `gpusim validate --json`."""
    scores: dict[str, Any] = read_json(bundled("validation") / "accuracy.json")["archs"]
    return scores


def accuracy(arch: Arch, family: str | None, cache: str) -> str:
    if arch.name not in arch_names() or arch.values() != load_arch(arch.name).values():
        return f"{UNVALIDATED}: this GPU description has not been measured"
    if cache != "cold":
        return f"{UNVALIDATED}: only single runs from cold caches were measured"
    score = _scores().get(arch.name, {}).get(family, {}).get(TIME)
    if score is None:
        return f"{UNVALIDATED}: no kernel of this kind was measured on {arch.name}"
    fitted = "the model was tuned on them" if score["tuned"] else "none used for tuning"
    return (
        f"mean error {score['mean']:.1%}, worst {score['worst']:.1%}, over {score['count']} "
        f"measured {family} launch{'es' * (score['count'] > 1)} on {arch.name} ({fitted})"
    )
