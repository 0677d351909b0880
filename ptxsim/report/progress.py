"""The progress of a long run, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_SECONDS_BEFORE_SHOWING = 1.0
_SECONDS_BETWEEN_LOG_LINES = 5.0


@contextmanager
def progress_bar(blocks: int) -> Iterator[Callable[[int, int], None]]:
    """Yield a kernel's `progress` callback. Where stderr is not a terminal it writes plain lines."""
    console = Console(stderr=True)
    counts = TextColumn("blocks, {task.fields[instructions]:,} warp instructions")
    bar = Progress(
        BarColumn(), MofNCompleteColumn(), counts, TimeElapsedColumn(), console=console, transient=True
    )
    task = bar.add_task("", total=blocks, instructions=0)
    due = monotonic() + _SECONDS_BEFORE_SHOWING

    def update(done: int, instructions: int) -> None:
        nonlocal due
        bar.update(task, completed=done, instructions=instructions)
        if monotonic() < due:
            return
        if console.is_terminal:
            bar.start()
        else:
            console.out(f"running: {done:,} of {blocks:,} blocks, {instructions:,} warp instructions")
            due = monotonic() + _SECONDS_BETWEEN_LOG_LINES

    try:
        yield update
    finally:
        if console.is_terminal:
            bar.stop()
