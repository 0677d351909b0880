"""Spreads runs over processes."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import click

from ptxsim.errors import Error

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_JOBS_BY_DEFAULT = 8
_TASKS_AHEAD_PER_JOB = 32
_worker: Callable[[Any], Any] | None = None  # of this process, if it is one of a pool

runs_option = click.option(
    "--runs",
    type=click.IntRange(1, 10**9),
    default=200,
    show_default=True,
    metavar="N",
    help="Try seeds 0 to N-1.",
)
jobs_option = click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    default=min(os.cpu_count() or 1, _MOST_JOBS_BY_DEFAULT),
    metavar="N",
    help=f"Processes to use. By default, one for each core, up to {_MOST_JOBS_BY_DEFAULT}.",
)


@contextmanager
def fan_out(
    prepare: Callable[[], Callable[[Task], Result]], tasks: Iterable[Task], jobs: int
) -> Iterator[Iterator[Result]]:
    """Yield the results, in the order of the tasks. Each process calls `prepare` once, to get its worker."""
    if jobs <= 1:
        yield map(prepare(), tasks)
        return
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"))
    try:
        yield _results(pool, partial(_work, prepare), iter(tasks), jobs)
    except BrokenExecutor:
        raise Error("a worker process was killed, perhaps for want of memory; try fewer --jobs") from None
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()  # or Ctrl-C would wait for the runs in progress
        pool.shutdown()


def _results(
    pool: ProcessPoolExecutor, work: Callable[[Task], Result], tasks: Iterator[Task], jobs: int
) -> Iterator[Result]:
    # The first tasks start the processes. They inherit this, so only the parent hears Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        pending = deque(pool.submit(work, task) for task in islice(tasks, jobs * _TASKS_AHEAD_PER_JOB))
    finally:
        signal.signal(signal.SIGINT, handler)
    while pending:
        yield pending.popleft().result()
        pending.extend(pool.submit(work, task) for task in islice(tasks, 1))


def _work(prepare: Callable[[], Callable[[Task], Result]], task: Task) -> Result:
    global _worker
    _worker = _worker or prepare()
    result: Result = _worker(task)
    return result
