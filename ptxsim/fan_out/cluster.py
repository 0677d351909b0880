"""Workers of a Dask cluster. Its scheduler hands on the tasks of a worker that is lost."""

import logging
import pickle
import sys
import warnings
from collections.abc import Generator, Iterable
from concurrent.futures import CancelledError
from functools import cache, lru_cache
from itertools import islice
from queue import Empty, SimpleQueue
from threading import Lock
from time import monotonic
from typing import Any

from distributed import Client, KilledWorker
from distributed.comm.addressing import get_address_host_port

import ptxsim
from ptxsim.errors import Error
from ptxsim.fan_out.tasks import KILLS_ITS_WORKER, Finished, Prepare, Result, Task, attempt

_TASKS_FOR_A_THREAD = 4  # in flight, to hide the round trip
_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_COUNTS = 2.0
_ONE_AT_A_TIME = Lock()  # a worker's threads share what it has prepared


def on_cluster(
    prepare: Prepare[Task, Result], tasks: Iterable[Task], address: str
) -> Generator[Finished[Result], None, None]:
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # it logs what it also raises
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        get_address_host_port(address)  # a client with a malformed one hangs as it closes
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError, NotImplementedError) as error:
        raise Error(f"--scheduler {address}: cannot reach a Dask scheduler there ({error})") from None
    try:
        yield from _results(client, prepare, tasks)
    except (OSError, CancelledError):
        raise Error(f"--scheduler {address}: the connection was lost") from None
    finally:
        client.close()


def _results(
    client: Client, prepare: Prepare[Task, Result], tasks: Iterable[Task]
) -> Generator[Finished[Result], None, None]:
    # Scattered data would die with its worker. The result of a task can be made again.
    plan = client.submit(bytes, pickle.dumps(prepare), pure=False)
    waiting, done = enumerate(tasks), SimpleQueue[Any]()
    numbers: dict[Any, int] = {}  # by future
    threads, counted_at = -1, -_SECONDS_BETWEEN_COUNTS
    while True:
        if monotonic() > counted_at + _SECONDS_BETWEEN_COUNTS:
            threads, before, counted_at = sum(client.nthreads().values()), threads, monotonic()
            if before and not threads:
                print("waiting for a worker to join the cluster", file=sys.stderr)
        for number, task in islice(waiting, max(max(threads, 1) * _TASKS_FOR_A_THREAD - len(numbers), 0)):
            future = client.submit(_entry(), ptxsim.__version__, plan, pickle.dumps(task), pure=False)
            future.add_done_callback(done.put)
            numbers[future] = number
        if not numbers:
            return
        try:
            future = done.get(timeout=_SECONDS_BETWEEN_COUNTS)
        except Empty:
            continue
        yield numbers.pop(future), _result_of(future)


def _result_of(future: Any) -> Any:
    try:
        reply = future.result()
    except KilledWorker:
        return Error(KILLS_ITS_WORKER)
    if isinstance(reply, str):
        raise Error(f"each Dask worker needs ptxsim {ptxsim.__version__}, and one has {reply}")
    return pickle.loads(reply)


def _entry() -> Any:
    """A local function travels as code, so a worker or a scheduler without ptxsim can load it."""

    def ptxsim_task(version: str, plan: bytes, task: bytes) -> bytes | str:
        from importlib import import_module
        from importlib.util import find_spec

        found: str = import_module("ptxsim").__version__ if find_spec("ptxsim") else "none"
        return import_module("ptxsim.fan_out.cluster").work(plan, task) if found == version else found

    return ptxsim_task


def work(plan: bytes, task: bytes) -> bytes:
    with _ONE_AT_A_TIME:
        return pickle.dumps(attempt(_prepared(plan), pickle.loads(task)))


@lru_cache(1)
def _prepared(plan: bytes) -> Prepare[Any, Any]:
    return cache(pickle.loads(plan))
