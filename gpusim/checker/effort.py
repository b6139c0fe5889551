"""The one allowance of work that all parts of a check draw on."""

SECOND = 1e6
"""Work is counted, not timed, so that a verdict is the same on every machine. Its unit is what a
typical one does in a microsecond."""
WHOLE_CHECK = 18 * SECOND
MORE_EFFORT = "check a smaller problem, or raise the effort"


class Effort:
    """An allowance. What is spent of it is also spent of the `whole` that it is a part of.

    With a `scale`, it lasts so many times as long.
    """

    def __init__(
        self, left: float = WHOLE_CHECK, scale: float = 1, whole: "Effort | None" = None
    ) -> None:
        self.left = left
        self.scale = scale
        self._whole = whole

    def spend(self, work: float) -> None:
        self.left -= work / self.scale
        if self._whole:
            self._whole.spend(work)

    @property
    def is_spent(self) -> bool:
        return self.left < 0

    def share(self, fraction: float, most: float = WHOLE_CHECK) -> "Effort":
        """Return a part of what is left."""
        return Effort(min(max(self.left, 0) * fraction, most), self.scale, self)
