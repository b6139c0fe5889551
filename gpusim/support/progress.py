"""A progress bar on standard error, where that is a terminal or a notebook."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

Advance = Callable[[int, int | None], None]
"""Is called with how many are done, and of how many if that is known."""
BRIEF_SECONDS = 1.0
"""Work that is usually over at once gets its bar only after so long."""
_REDRAW_SECONDS = 0.1

_screen = threading.Lock()
"""The outermost piece of work holds this, and so do the workers that it forks."""


@contextlib.contextmanager
def progress_bar(label: str, shown: bool = True, delay: float = 0.0) -> Iterator[Advance]:
    """Show a bar within the block, from `delay` seconds on. Yields the function that moves it.

    Bars within the block stay hidden. The bar has no thread of its own, because workers are forked
    while it is up.
    """
    with contextlib.ExitStack() as stack:
        if is_outermost := _screen.acquire(blocking=False):
            stack.callback(_screen.release)
        due = time.monotonic() + delay
        bar: Progress | None = None

        def advance(done: int, total: int | None) -> None:
            nonlocal bar, due
            if not (shown and is_outermost) or time.monotonic() < due:
                return
            if bar is None:
                bar = stack.enter_context(_new_bar())
                bar.add_task(label, total=total)
            bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)
            due = time.monotonic() + _REDRAW_SECONDS

        advance(0, None)
        yield advance


def _new_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    out = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=out,
        transient=True,
        auto_refresh=False,
        disable=not (out.is_terminal or out.is_jupyter),
        redirect_stdout=False,
        redirect_stderr=False,
    )
