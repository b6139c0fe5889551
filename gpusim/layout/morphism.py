"""Tractable layouts as maps between tuples.

`(4,8):(16,1)` takes its extents from the tuple (8,2,4): 4 is the third entry, whose stride is
8·2, and 8 the first. A layout is tractable when such a tuple exists. The idea is from Colfax
Research's "Categorical Foundations for CuTe Layouts".
"""

from dataclasses import dataclass

from gpusim.layout.strided import Layout, Nested, nest_like, nested_text, places
from gpusim.support.diagnostics import InputError


@dataclass(frozen=True)
class TupleMorphism:
    """A map from the modes of a shape, the `domain`, to entries of a tuple, the `codomain`."""

    domain: Nested
    codomain: tuple[int, ...]
    targets: tuple[int | None, ...]
    """For each innermost mode, its place in the codomain from 0; None where the stride is 0."""

    def layout(self) -> Layout:
        """Return the layout in which each mode's stride is the product before its target."""
        steps = places(self.codomain)
        strides = [0 if target is None else steps[target] for target in self.targets]
        return Layout(self.domain, nest_like(self.domain, strides))

    def __str__(self) -> str:
        arrow = ",".join("*" if target is None else str(target + 1) for target in self.targets)
        return f"{nested_text(self.domain)} --({arrow})--> {nested_text(self.codomain)}"


def tuple_morphism(layout: Layout) -> TupleMorphism:
    """Return a layout's standard morphism. Modes of extent 1 count as having stride 0."""
    leaves = layout.leaves
    codomain: list[int] = []
    targets: list[int | None] = [None] * len(leaves)
    reach = 1
    for step, extent, at in sorted((d, n, at) for at, (n, d) in enumerate(leaves) if d and n > 1):
        if step < 0:
            raise InputError(f"{layout} is not tractable: the stride {step} is negative")
        if step % reach:
            raise InputError(
                f"{layout} is not tractable: the stride {step} is no multiple of {reach}, the "
                "mode below's end"
            )
        codomain += [step // reach, extent] if step > reach else [extent]
        targets[at] = len(codomain) - 1
        reach = step * extent
    return TupleMorphism(layout.shape, tuple(codomain), tuple(targets))


def is_tractable(layout: Layout) -> bool:
    try:
        tuple_morphism(layout)
    except InputError:
        return False
    return True
