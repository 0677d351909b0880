"""Answers a program's calls, and runs its GPUs between them, until it ends."""

import os
import secrets
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from math import inf
from pathlib import Path
from pkgutil import iter_modules
from selectors import EVENT_READ, DefaultSelector
from subprocess import TimeoutExpired
from time import monotonic
from typing import Protocol

from ptxsim.common.errors import Error
from ptxsim.cuda import blas, functions
from ptxsim.cuda.caller import Caller
from ptxsim.cuda.calls import dispatch
from ptxsim.cuda.guards.pages import GuardedChannel
from ptxsim.cuda.pacing import Pacing
from ptxsim.cuda.process import Listener, Process
from ptxsim.cuda.threads import Threads
from ptxsim.system.system import System

_SECONDS_BETWEEN_LOOKS = 0.02
_SECONDS_WITH_WORK_WAITING = 0.001
_SECONDS_OF_A_TURN = 0.5
_SECONDS_TO_FLUSH = 2
_CREDENTIALS = struct.Struct("3I")  # process, user and group


for _package in (functions, blas):  # importing their modules declares their functions
    for _module in iter_modules(_package.__path__):
        import_module(f"{_package.__name__}.{_module.name}")


class Program(Protocol):
    def poll(self) -> int | None: ...

    def wait(self, timeout: float) -> object: ...


class _Client:
    """A process that has connected. It has ended when all its connections have."""

    def __init__(self, process: Process, number: int) -> None:
        self.process = process
        self.pacing = Pacing(process, Threads(number))
        self.callers: dict[socket.socket, Caller | None] = {}


class Server:
    """Each thread of the program connects for itself, and each process gets GPUs of its own."""

    def __init__(self, name: str, make_system: Callable[[], System], listener: Listener) -> None:
        self._name = name
        self._make_system = make_system
        self._listener = listener
        self._clients: dict[int, _Client] = {}
        self._serving: list[Caller] = []  # those that can be told to exit
        self.has_been_called = False
        self._next_look = 0.0
        self.address = f"ptxsim-{secrets.token_hex(8)}"
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(f"\0{self.address}")  # an abstract name leaves no file behind
        self._door.listen()
        self._selector = DefaultSelector()
        self._selector.register(self._door, EVENT_READ, self._admit)

    def close(self) -> None:
        for client in self._clients.values():
            client.process.services.close()
            for connection in client.callers:
                connection.close()
        self._door.close()
        self._selector.close()

    def serve(self, program: Program) -> None:
        try:
            seconds = 0.0
            while program.poll() is None:
                for key, _ in self._selector.select(seconds):
                    with suppress(ConnectionError):  # its own connection will tell of its end
                        if key.fd in self._selector.get_map():
                            key.data()
                seconds = min(
                    map(self._advance, list(self._clients.values())), default=_SECONDS_BETWEEN_LOOKS
                )
        except Error:
            with suppress(ConnectionError, TimeoutExpired):  # let out what it has printed so far
                for caller in self._serving[:1]:
                    caller.flush_output()
                    caller.channel.exit(2)
                    program.wait(_SECONDS_TO_FLUSH)
            raise
        for client in self._clients.values():
            client.process.note_exit()

    def _admit(self) -> None:
        connection, _ = self._door.accept()
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        number, user, _ = _CREDENTIALS.unpack(credentials)
        if user != os.geteuid():
            connection.close()
            return
        if number not in self._clients:
            process = Process(
                self._name_of(number), number, self._make_system(), self._listener, self._selector
            )
            self._clients[number], self.has_been_called = _Client(process, number), True
        self._clients[number].callers[connection] = None
        self._selector.register(connection, EVENT_READ, partial(self._answer, number, connection))

    def _name_of(self, process: int) -> str:
        """That of its script, if it is Python."""
        try:
            words = Path(f"/proc/{process}/cmdline").read_text(errors="replace").split("\0")
        except OSError:
            return self._name
        return Path(next((word for word in words if word.endswith(".py")), words[0])).name or self._name

    def _answer(self, number: int, connection: socket.socket) -> None:
        client = self._clients[number]
        channel = GuardedChannel(connection, client.process.guards.pages)
        try:
            call = channel.next_call()
        except ConnectionError:
            self._hang_up(number, connection)
            return
        caller = client.callers[connection] or Caller(channel, client.process, call)
        client.callers[connection], self._serving = caller, [caller]
        if not caller.answer(dispatch(caller, call)):
            client.pacing.waiting.append(caller)

    def _hang_up(self, number: int, connection: socket.socket) -> None:
        client = self._clients[number]
        if (caller := client.callers.pop(connection)) in client.pacing.waiting:
            client.pacing.waiting.remove(caller)
        self._selector.unregister(connection)
        connection.close()
        if not client.callers:
            del self._clients[number]
            client.process.services.close()
            client.process.note_exit()

    def _has_news(self) -> bool:
        """Asking costs more than a step of a small launch, so it is not done for each."""
        if monotonic() < self._next_look:
            return False
        if self._selector.select(0):  # each loop that must stop asks for itself, so a yes has to last
            return True
        self._next_look = monotonic() + _SECONDS_WITH_WORK_WAITING
        return False

    def _advance(self, client: _Client) -> float:
        """Return how long it can do without another turn."""
        if not client.process.driver.system.pending and not client.pacing.waiting:
            return _SECONDS_BETWEEN_LOOKS
        seconds = _SECONDS_OF_A_TURN if len(self._clients) > 1 else inf
        end, waiting = monotonic() + seconds, client.pacing.waiting
        self._serving = list(waiting)
        with suppress(ConnectionError):
            is_busy = client.pacing.advance(lambda: self._has_news() or monotonic() > end)
            for caller in [caller for caller in waiting if caller.may_go_on]:
                self._serving, is_busy = [caller], True
                if caller.go_on():
                    waiting.remove(caller)
            return 0 if is_busy else _SECONDS_WITH_WORK_WAITING
        return _SECONDS_BETWEEN_LOOKS
