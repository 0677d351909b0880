"""Ops that reach beyond the warp's registers, through the port that the running mode supplies."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from mypy_extensions import mypyc_attr

from ptxsim.functional.atomics import AtomicRule
from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import WARP_SIZE, spread
from ptxsim.functional.locator import Locator
from ptxsim.functional.operands import Constant, Source, Target
from ptxsim.functional.ops import WEAK, Op, Ordering, Origin
from ptxsim.functional.spaces import Access
from ptxsim.ptx.types import Array

Unpack = Callable[[Array], Any]  # from the bytes that each lane got to the destination's value
_PRIVATE_SPACES = ("local", "const", "param")


@mypyc_attr(allow_interpreted_subclasses=True)
class Receiver(Op):
    """An op that may be handed `size` bytes for each lane: at once, or when the timing model has them."""

    size: int
    target: Target
    unpack: Unpack

    def receive(self, batch: Batch, raw: Array, only: Array | None) -> None:
        self.target.write(batch, self.unpack(raw), only)


@mypyc_attr(allow_interpreted_subclasses=True)
class MemoryOp(Receiver):
    verb: ClassVar[str] = "reads"
    addressing_lanes = WARP_SIZE  # any others only repeat the addresses of these

    def __init__(
        self,
        origin: Origin,
        space: str,
        address: Source,
        size: int,
        ordering: Ordering = WEAK,
        *,
        data: Sequence[Source] = (),
        targets: Sequence[Target] = (),
    ) -> None:
        super().__init__(origin, [address, *data], targets)
        self.space = space
        self.address = address
        self.size = size
        self.ordering = ordering
        self.data = data
        self._locator = Locator(self, space, size, self.verb)
        self._base, self._displacement = address.as_sum()
        self._is_fixed = space in ("param", "const") and isinstance(address, Constant)

    def locate(self, batch: Batch, only: Array | None) -> list[Access]:
        active = batch.narrowed(only)
        if self._base.registers:
            return self._locator.locate_sum(batch, self._base, self._displacement, active)
        locate = self._locator.locate_fixed if self._is_fixed else self._locator.locate
        return locate(batch, self.address.read(batch), active)

    def announce(self, batch: Batch, access: Access, words: Array | None = None) -> None:
        if access.is_remote:
            batch.port.copy_unit.cross(batch, self, access)
        for observer in batch.observers:
            observer.on_access(batch, self, access, words)


@mypyc_attr(allow_interpreted_subclasses=True)
class Load(MemoryOp):
    is_non_coherent = False

    def __init__(
        self,
        origin: Origin,
        space: str,
        address: Source,
        size: int,
        target: Target,
        unpack: Unpack,
        ordering: Ordering = WEAK,
        route: str = "load",
    ) -> None:
        super().__init__(origin, space, address, size, ordering, targets=[target])
        self.target = target
        self.unpack = unpack
        self.route = route  # the preset's l1 table says what the cache does for each route
        self.is_served = space not in _PRIVATE_SPACES
        self.polls = ordering is not WEAK or route == "global_load"

    def perform(self, batch: Batch, only: Array | None) -> None:
        accesses = self.locate(batch, only)
        for access in accesses:
            raw = batch.port.load(batch, self, access)
            self.announce(batch, access)
            if raw is not None:
                self.receive(batch, raw, only if len(accesses) == 1 else access.active)


@mypyc_attr(allow_interpreted_subclasses=True)
class Store(MemoryOp):
    """`data` is one source, which gives each lane's bytes."""

    verb: ClassVar[str] = "writes"
    route = "store"

    def perform(self, batch: Batch, only: Array | None) -> None:
        data = self.data[0].read(batch)
        for access in self.locate(batch, only):
            words = access.of_active_lanes(data, batch.size)
            batch.port.store(batch, self, access, words)
            self.announce(batch, access, words)


@mypyc_attr(allow_interpreted_subclasses=True)
class Atomic(MemoryOp):
    verb: ClassVar[str] = "updates"
    follows_copies = False  # it happens once the thread's earlier asynchronous copies have landed
    is_served = True
    polls = True

    def __init__(
        self,
        origin: Origin,
        space: str,
        address: Source,
        size: int,
        target: Target,
        unpack: Unpack,
        ordering: Ordering,
        data: Sequence[Source],
        rule_in: Callable[[str], AtomicRule],
    ) -> None:
        super().__init__(origin, space, address, size, ordering, data=data, targets=[target])
        self.target = target
        self.unpack = unpack
        self.rules = {space: rule_in(space) for space in ("global", "shared", "local")}

    def perform(self, batch: Batch, only: Array | None) -> None:
        operands = [source.read(batch) for source in self.data]
        for access in self.locate(batch, only):
            flat = [access.of_active_lanes(operand, batch.size) for operand in operands]
            found = batch.port.atomic(batch, self, access, flat)
            self.announce(batch, access)
            if found is not None:
                self.receive(batch, access.by_lane(found), access.active)


class AsyncCopy(MemoryOp):
    """Copies `length` bytes from global to shared memory, and zeros up to `size`."""

    def __init__(
        self, origin: Origin, destination: Source, source: Source, size: int, length: Source, route: str
    ) -> None:
        super().__init__(origin, "global", source, size, data=[destination, length])
        self.route = route
        self._destination = Locator(self, "shared", size, "writes")

    def perform(self, batch: Batch, only: Array | None) -> None:
        source, destination, length = [item.read(batch) for item in (self.address, *self.data)]
        for whole in self._destination.locate(batch, destination, batch.narrowed(only)):
            active = np.True_ if whole.active is None else whole.active
            if (is_too_long := spread(active & (length > self.size), batch.size)).any():
                problem = f"gives a source size above the copy's {self.size} bytes"
                raise batch.wave.fault_in("trap", self, batch, is_too_long, problem)
            self._copy(batch, self._locator, source, whole, active & (length == self.size))
            self._copy(batch, None, source, whole, active & (length == 0))

            # The rest of the source may not exist, so a short copy goes byte by byte.
            is_short = active & (length > 0) & (length < self.size)
            bytewise = Locator(self, "global", 1, self.verb)
            for byte in range(self.size if is_short.any() else 0):
                part = whole.byte(byte)
                self._copy(batch, bytewise, source + byte, part, is_short & (byte < length))
                self._copy(batch, None, source, part, is_short & (byte >= length))

    def _copy(self, batch: Batch, locator: Locator | None, source: Array, to: Access, chosen: Array) -> None:
        if chosen.any():
            active = batch.narrowed(chosen)
            for access in locator.locate(batch, source, active) if locator else [None]:
                destination = to.in_lanes(access.active if access else active)
                batch.port.copy(batch, self, access, destination)
                for side in filter(None, (access, destination)):
                    self.announce(batch, side)


class Probe(Receiver):
    """Reads something that only the running mode knows, such as the clock or the SM's number."""

    size = 8
    is_served = True

    def __init__(self, origin: Origin, quantity: str, target: Target, unpack: Unpack) -> None:
        super().__init__(origin, targets=[target])
        self.quantity = quantity
        self.target = target
        self.unpack = unpack
        self.polls = quantity in ("clock", "nanoseconds")

    def perform(self, batch: Batch, only: Array | None) -> None:
        raw = batch.port.probe(batch, self, batch.narrowed(only))
        if raw is not None:
            self.receive(batch, raw, only)


@mypyc_attr(allow_interpreted_subclasses=True)
class Wait(Op):
    """Holds a warp back: a fence, a sleep, and the like. It changes no value."""

    def __init__(
        self, origin: Origin, reason: str, ordering: Ordering = WEAK, amount: Source | None = None
    ) -> None:
        super().__init__(origin, [amount] if amount else [])
        self.reason = reason
        self.ordering = ordering
        self.amount = amount
        self.polls = reason in ("fence", "sleep")

    def perform(self, batch: Batch, only: Array | None) -> None:
        active = batch.narrowed(only)
        batch.port.wait(batch, self, active)
        for observer in batch.observers:
            observer.on_wait(batch, self, active)
