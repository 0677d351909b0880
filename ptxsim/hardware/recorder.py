"""Keeps the driver in a process of its own: only a new process recovers from a fault or a hang."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from threading import Thread
from typing import Any, Self

from ptxsim.errors import Error
from ptxsim.hardware import driver
from ptxsim.hardware.capture import Capture, Gpu, Job

_SECONDS_TO_START = 60


class Recorder:
    gpu: Gpu

    def __init__(self) -> None:
        self._process: BaseProcess | None = None

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def record(self, job: Job, runs: int, timeout: float, patience: float | None = None) -> Capture:
        """`timeout` is the seconds that a run may take, and `patience` those for the whole job."""
        if not self._process:
            self._start()
        capture: Capture = self._ask((job, runs, timeout), patience)
        if any(outcome.failure for outcome in capture.outcomes):
            self._stop()
        return capture

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, driver.bindings), daemon=True)
        self._process.start()
        theirs.close()
        self.gpu = self._ask(None, _SECONDS_TO_START)

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None

    def _ask(self, request: object, patience: float | None) -> Any:
        try:
            self._pipe.send(request)
            reply = self._pipe.recv() if self._pipe.poll(patience) else Error("the driver took too long")
        except (EOFError, OSError):
            reply = Error("the process that drives the GPU died")
        if isinstance(reply, Error):
            self._stop()
            raise reply
        return reply


def _serve(pipe: Connection, bindings: Callable[[], Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_die_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        try:
            pipe.recv()
            gpu = driver.Driver(bindings())
            pipe.send(gpu.gpu)
            while True:
                pipe.send(gpu.record(*pipe.recv()))
        except Error as error:
            pipe.send(error)
        except RuntimeError as error:  # the bindings found no such function
            pipe.send(Error(f"the driver is too old for this cuda-bindings: {error}"))


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
