"""The timing model from when a grid starts on idle GPUs until all are idle again."""

from collections import defaultdict
from functools import partial

from ptxsim.config.settings import Settings
from ptxsim.timing.core.event_loop import EventLoop
from ptxsim.timing.dispatcher import Dispatcher
from ptxsim.timing.global_memory import GlobalMemory
from ptxsim.timing.gpu import GPU


class BusyPeriod:
    """Its grids share one event queue, whose cycles count from the system's cycle `origin`."""

    def __init__(self, settings: Settings, memory: GlobalMemory, origin: int) -> None:
        self.settings = settings
        self.memory = memory
        self.origin = origin
        self.loop = EventLoop()
        self.gpus: defaultdict[int, GPU] = defaultdict(partial(GPU, settings, self.loop))
        self.grids = 0  # that have started
        self._in_windows: Dispatcher | None = None

    def use_windows(self, dispatcher: Dispatcher) -> None:
        """For its first grid, until a second comes."""
        settings = dispatcher.grid.settings
        window = min(settings.interconnect.latency, settings.dispatch.block_latency // 2)
        self.loop.window = dispatcher.memory.lookahead = window
        self._in_windows = dispatcher

    def leave_windows(self) -> None:
        if self._in_windows:
            self.loop.leave_windows()
            self._in_windows.leave_windows()
            for gpu in self.gpus.values():
                gpu.leave_windows()
            self._in_windows = None

    def close(self) -> None:
        self.loop.close()
        self.memory.close()
