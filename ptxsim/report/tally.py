"""The progress of many runs, on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

_SECONDS_BETWEEN_LOG_LINES = 5.0


@contextmanager
def tally(total: int, noun: str = "runs") -> Iterator[Callable[[], None]]:
    """Yield a function to call after each run. On Ctrl-C, say how many were done."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(noun, total=total)
    done, due = 0, monotonic() + _SECONDS_BETWEEN_LOG_LINES

    def count() -> None:
        nonlocal done, due
        done += 1
        bar.advance(task)
        if bar.disable and monotonic() >= due:
            console.out(f"running: {done:,} of {total:,} {noun}")
            due = monotonic() + _SECONDS_BETWEEN_LOG_LINES

    try:
        with bar:
            yield count
    except KeyboardInterrupt as interrupt:
        interrupt.__notes__ = [f"stopped after {done:,} of {total:,} {noun}"]
        raise
