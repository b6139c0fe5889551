"""The assertion that a kernel library's own tests make, in pytest or any other framework."""

from gpusim.arch import ArchLike
from gpusim.checker import Findings, check
from gpusim.support.defaults import DEFAULT_ARCH
from gpusim.trace import WorkloadLike


def assert_sound(
    work: WorkloadLike,
    arch: ArchLike = DEFAULT_ARCH,
    *,
    forbid: tuple[str, ...] | list[str] = (),
    exact: bool = False,
    effort: float = 1,
) -> Findings:
    """Fail a test if `check` finds an error, or if it could not check a launch to its end.

    Args:
        work: Whatever `check` takes, such as a Triton launch or a captured program.
        arch: The GPU: a name, the path of an arch file, or an `Arch`.
        forbid: Rules whose warnings fail the test too, such as "race.global" or "banks".
        exact: Also fail if anything was assumed, sampled or left out.
        effort: As for `check`.

    Returns:
        The findings, which are then at most warnings.

    Raises:
        AssertionError: With each finding that fails the test, and what was not checked.
    """
    __tracebackhide__ = True  # pytest then shows the test's own line
    found = check(work, arch, effort=effort)
    rules = {"coverage", *([forbid] if isinstance(forbid, str) else forbid)}
    failures = [
        str(x)
        for x in found
        if x.severity == "error" or (x.severity == "warning" and x.rule in rules)
    ]
    if failures or (exact and not found.exact):
        raise AssertionError("\n".join([*failures, *(f"Gap: {gap}." for gap in found.gaps)]))
    return found
