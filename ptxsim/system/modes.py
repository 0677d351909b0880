"""How time passes, and how the running grids take turns, in each mode."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count
from random import Random

from ptxsim.config.settings import Settings
from ptxsim.functional.engine import Engine, Monitor
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory.address_space import AddressSpace
from ptxsim.functional.untimed import FunctionalEngine
from ptxsim.system.work import Copy, Route
from ptxsim.timing.busy_period import BusyPeriod
from ptxsim.timing.core.event_queue import NEVER
from ptxsim.timing.engine import TimedEngine
from ptxsim.timing.global_memory import GlobalMemory, WarmL2
from ptxsim.timing.memory.cache_events import StaleHit
from ptxsim.timing.variation import Variation

_MOST_TURNS_OF_DELAY = 3


class OutOfTime(Exception):
    def __init__(self, launch: Launch) -> None:
        self.launch = launch


class Mode(ABC):
    gpus_of_blocks: int  # how many GPUs' worth of blocks may have started, or be ready to

    def __init__(self, variation: Variation) -> None:
        self.now = 0
        self.vary(variation)

    def vary(self, variation: Variation) -> None:
        self.variation = variation
        self._random = Random(f"streams {variation.seed}")
        self._launches = count()

    def _next_variation(self) -> Variation:
        """Each launch gets a seed of its own, so a loop tries many schedules."""
        seed = self.variation.seed
        return self.variation._replace(seed=seed and seed + (next(self._launches) << 64))

    @abstractmethod
    def engine_for(
        self, launch: Launch, monitors: list[Monitor], on_stale_hit: Callable[[StaleHit], None]
    ) -> Engine:
        """It starts now."""

    @abstractmethod
    def remove(self, engine: Engine) -> None:
        """It has been closed."""

    @abstractmethod
    def run(self, until: int) -> bool:
        """The engines, for a little while. Return False if none of them can ever go on."""

    @abstractmethod
    def delay(self) -> int:
        """What a seed adds to the start of work that competes with other streams'."""

    def book(self, copy: Copy) -> tuple[int, int]:
        """When it starts and ends."""
        return self.now, self.now

    def note_copy(self, copy: Copy) -> None:  # noqa: B027
        """It is about to write."""

    def nanoseconds(self, time: int) -> float:
        return 0.0


class Untimed(Mode):
    """Time counts turns."""

    gpus_of_blocks = 1

    def __init__(self, variation: Variation) -> None:
        super().__init__(variation)
        self._engines: list[FunctionalEngine] = []  # the one that has waited longest is first
        self._latest: Engine | None = None

    def engine_for(
        self, launch: Launch, monitors: list[Monitor], on_stale_hit: Callable[[StaleHit], None]
    ) -> Engine:
        self._engines.append(FunctionalEngine(launch, monitors))
        return self._engines[-1]

    @property
    def is_idle(self) -> bool:
        return not self._engines

    @property
    def has_one_done(self) -> bool:
        return any(engine.is_done for engine in self._engines)

    def remove(self, engine: Engine) -> None:
        self._engines = [other for other in self._engines if other is not engine]
        self._latest = None if self._latest is engine else self._latest

    def run(self, until: int) -> bool:
        self.now += 1
        engines = self._engines
        if self.variation.seed:
            self._random.shuffle(engines)
        for engine in list(engines):
            engines.append(engines.pop(0))
            if self._latest and self._latest is not engine:
                self._latest.executor.log.flush()  # so that checks hear of all grids in their true order
            self._latest = engine
            if engine.take_turn(has_neighbours=len(engines) > 1 or until < NEVER) or engine.is_done:
                return True
        return False

    def delay(self) -> int:
        return self._random.randint(0, _MOST_TURNS_OF_DELAY)


class Timed(Mode):
    """Time counts the SMs' cycles."""

    gpus_of_blocks = 2  # so that the next grid's blocks fill the room that the last one's leave

    def __init__(self, variation: Variation, settings: Settings, space: AddressSpace) -> None:
        super().__init__(variation)
        self._settings = settings
        self._space = space
        self._l2s: defaultdict[int, WarmL2] = defaultdict(partial(WarmL2, settings))
        self._period: BusyPeriod | None = None
        self._engines: list[TimedEngine] = []
        self._untimed = Untimed(variation)  # for the grids that are not selected
        self._copy_engines: Counter[tuple[int, Route]] = Counter()  # when each is free

    def engine_for(
        self, launch: Launch, monitors: list[Monitor], on_stale_hit: Callable[[StaleHit], None]
    ) -> Engine:
        if not launch.is_timed:
            return self._untimed.engine_for(launch, monitors, on_stale_hit)
        period = self._period or self._new_period()
        period.leave_windows()
        period.loop.events.now = max(period.loop.events.now, self.now - period.origin)
        self._engines.append(TimedEngine(launch, monitors, self._next_variation(), period, on_stale_hit))
        self._period = period
        return self._engines[-1]

    def _new_period(self) -> BusyPeriod:
        freed = self._space.freed_addresses()
        for l2 in self._l2s.values():
            l2.forget(freed)
        return BusyPeriod(self._settings, GlobalMemory(self._space, self._l2s, self.now), self.now)

    def remove(self, engine: Engine) -> None:
        self._engines = [other for other in self._engines if other is not engine]
        self._untimed.remove(engine)
        if self._period and not self._engines:
            self._period.close()
            self._period = None

    def run(self, until: int) -> bool:
        """Untimed grids take no cycles, but they may wait for work that does."""
        if self._untimed.is_idle:
            return self._run_timed(until)
        has_run = self._untimed.run(self.now if self._engines else until)
        if self._untimed.has_one_done:
            return True
        if self._engines:
            return self._run_timed(until) or has_run
        self.now = until if until < NEVER else self.now
        return has_run or until < NEVER

    def _run_timed(self, until: int) -> bool:
        period = self._period
        assert period
        loop, origin = period.loop, period.origin
        first_due = min(self._engines, key=lambda engine: engine.last_cycle)
        if loop.run(min(until - origin, first_due.last_cycle)):
            ends = [engine.dispatcher.ended_at for engine in self._engines if engine.is_done]
            self.now = max(self.now, origin + max(ends, default=loop.events.now - loop.window))
        elif until < min(origin + first_due.last_cycle, NEVER):
            self.now = until
        elif loop.pending() or first_due.dispatcher.ended_at < NEVER:
            loop.events.now = max(loop.events.now, first_due.last_cycle)
            raise OutOfTime(first_due.launch)
        else:
            return False
        return True

    def delay(self) -> int:
        return self._random.randint(0, 2 * self._settings.dispatch.launch_latency)

    def book(self, copy: Copy) -> tuple[int, int]:
        """Its latency overlaps the copies before it. It takes no bandwidth from the grids."""
        if copy.route is Route.HOST_ARITHMETIC:
            return self.now, self.now
        settings, engine = self._settings, (copy.gpu, copy.route)
        gb_per_s = {
            Route.FROM_HOST: settings.host_link.gb_per_s,
            Route.TO_HOST: settings.host_link.gb_per_s,
            Route.TO_PEER: settings.peer_link.gb_per_s,
            Route.WITHIN: settings.dram.gb_per_s / 2,
            Route.FILL: settings.dram.gb_per_s,
        }[copy.route]
        latency = self._cycles(settings.dispatch.copy_latency_ns)
        start = max(self.now, self._copy_engines[engine] - latency)
        self._copy_engines[engine] = start + latency + self._cycles(copy.size / gb_per_s)
        return start, self._copy_engines[engine]

    def note_copy(self, copy: Copy) -> None:
        if self._period and copy.operation.writes:
            self._period.memory.note_copy(copy.operation.writes)

    def _cycles(self, nanoseconds: float) -> int:
        return round(nanoseconds * self._settings.sm.clock_mhz / 1000)

    def nanoseconds(self, time: int) -> float:
        return time * 1000 / self._settings.sm.clock_mhz
