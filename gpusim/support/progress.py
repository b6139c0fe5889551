"""A progress bar on standard error, where that is a terminal or a notebook."""

import contextlib
import time
from collections.abc import Callable, Iterator

Advance = Callable[[int, int | None], None]
"""Is called with how many are done, and of how many if that is known."""
_REDRAW_SECONDS = 0.1


@contextlib.contextmanager
def progress_bar(label: str, shown: bool = True) -> Iterator[Advance]:
    """Show a bar for the length of the block, and yield the function that moves it.

    The bar has no thread of its own, because workers are forked while it is up.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    out = Console(stderr=True)
    drawn = 0.0
    hidden = not (shown and (out.is_terminal or out.is_jupyter))
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=out,
        transient=True,
        auto_refresh=False,
        disable=hidden,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(label, total=None)

        def advance(done: int, total: int | None) -> None:
            nonlocal drawn
            is_due = time.monotonic() - drawn > _REDRAW_SECONDS
            bar.update(task, completed=done, total=total, refresh=is_due)
            if is_due:
                drawn = time.monotonic()

        yield advance
