"""Progress on standard error: a bar in a terminal or a notebook, and elsewhere a rare line."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, Task

Advance = Callable[[int, int | None], None]
"""Is called with how many are done, and of how many if that is known."""
BRIEF_SECONDS = 1.0
"""Work that is usually over at once gets its bar only after so long."""
FIRST_LINE_SECONDS = 10.0
"""Where no bar can be drawn, a line is due after so long, and whenever that time has doubled."""
LONG_SECONDS = 30.0
"""The line is left out if less than this is likely to remain."""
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
        line_due = FIRST_LINE_SECONDS
        bar: Progress | None = None

        def advance(done: int, total: int | None) -> None:
            nonlocal bar, due, line_due
            if not (shown and is_outermost) or time.monotonic() < due:
                return
            if bar is None:
                bar = stack.enter_context(_new_bar())
                bar.add_task(label, total=total)
            bar.update(bar.task_ids[0], completed=done, total=total, refresh=True)
            due = time.monotonic() + _REDRAW_SECONDS
            if bar.disable and (elapsed := bar.tasks[0].elapsed or 0.0) >= line_due:
                line_due = 2 * elapsed
                _tell(bar.tasks[0], elapsed, total)

        advance(0, None)
        yield advance


def hide_progress() -> None:
    """Show no progress from this process, which is a worker whose parent shows its own."""
    _screen.acquire(blocking=False)


def _tell(task: "Task", elapsed: float, total: int | None) -> None:
    left = task.time_remaining if total else None
    if (elapsed if left is None else left) < LONG_SECONDS:
        return
    done = f"{task.completed:,.0f} of {total:,}" if total else f"{task.completed:,.0f}"
    ahead = "no estimate yet" if left is None else f"about {timedelta(seconds=left)} to go"
    spent = timedelta(seconds=round(elapsed))
    print(f"gpusim: {task.description}: {done} done in {spent}, {ahead}", file=sys.stderr)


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
