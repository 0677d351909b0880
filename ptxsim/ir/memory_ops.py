"""Ops that reach beyond the warp's registers."""

from collections.abc import Sequence
from typing import ClassVar

from ptxsim.ir.operands import Meaning, Source, Target
from ptxsim.ir.ops import NOWHERE, WEAK, Action, Op, Ordering, Origin


class MemoryOp(Op):
    """Each lane accesses `size` bytes. The sources are the address, and then `data`.

    Timed mode moves the bytes when they get there, with `transfer`, and `unpack` then makes the target's
    value from the words that were found.
    """

    verb: ClassVar[str] = "reads"
    route = "load"  # the preset says what each cache does for each route
    addressing_lanes = 32  # any others only repeat the addresses of these
    element_size = 0  # of the scalars in a vector or a packed value; 0 if it is not said
    is_volatile = False
    transfer: Meaning
    unpack: Meaning | None = None

    def __init__(
        self,
        origin: Origin,
        meaning: Meaning,
        space: str,
        address: Source,
        size: int,
        ordering: Ordering = WEAK,
        data: Sequence[Source] = (),
        target: Target = NOWHERE,
    ) -> None:
        super().__init__(origin, meaning, [address, *data], target)
        self.space = space
        self.address = address
        self.size = size
        self.ordering = ordering
        self.data = data


class Load(MemoryOp):
    is_non_coherent = False


class TextureFetch(Action):
    """Finds the texels. On a GPU that is one instruction with the loads and the filtering."""


class TextureLoad(Load):
    is_non_coherent = True
    route = "readonly_load"


class Store(MemoryOp):
    verb: ClassVar[str] = "writes"
    route = "store"


class Atomic(MemoryOp):
    verb: ClassVar[str] = "updates"
    route = "store"
    depends_on_others = True
    polls = True
    is_integer_sum = False
    operation = ""  # of atom and red, as PTX spells it


class AsyncCopy(MemoryOp):
    """From global memory to shared. Its data are the destination, and how many of the bytes are not zeros."""

    landing: Meaning  # the transfer to the destination


class Probe(Op):
    """Reads something that depends on the schedule, such as the clock or the SM's number."""

    depends_on_others = True

    def __init__(self, origin: Origin, meaning: Meaning, quantity: str, target: Target) -> None:
        super().__init__(origin, meaning, (), target)
        self.quantity = quantity
        self.polls = quantity in ("clock", "nanoseconds")


class Wait(Op):
    """Holds a warp back: a fence, a sleep, and the like. It changes no value, and only logs a notice."""

    def __init__(
        self,
        origin: Origin,
        meaning: Meaning,
        reason: str,
        ordering: Ordering = WEAK,
        amount: Source | None = None,
    ) -> None:
        super().__init__(origin, meaning, [amount] if amount else [])
        self.reason = reason
        self.ordering = ordering
        self.polls = reason in ("fence", "sleep")


class GridDependency(Wait):
    """griddepcontrol. One that `waits` logs its notice once the grids that it waits for are complete."""

    def __init__(self, origin: Origin, meaning: Meaning, waits: bool) -> None:
        super().__init__(origin, meaning, "grids")
        self.waits = waits


class SharedFence(Wait):
    """A fence of cluster scope for shared memory alone, which no cache holds."""

    def __init__(self, origin: Origin, meaning: Meaning, semantics: str) -> None:
        super().__init__(origin, meaning, "fence", Ordering(semantics, "cta"))


class ProxyFence(Wait):
    """Orders earlier accesses to some spaces before later ones by the "async" or the "tensormap" proxy."""

    def __init__(
        self,
        origin: Origin,
        meaning: Meaning,
        proxy: str,
        spaces: tuple[str, ...],
        address: Source | None = None,
    ) -> None:
        super().__init__(origin, meaning, "fence", amount=address)
        self.proxy = proxy
        self.spaces = spaces
        self.polls = False


class MapRelease(Wait):
    """Hands earlier writes to the tensormap proxy. Copies read maps from L2, so they must get that far."""

    def __init__(self, origin: Origin, meaning: Meaning) -> None:
        super().__init__(origin, meaning, "fence", Ordering("release", "gpu"))


class MapAcquire(ProxyFence):
    """Makes later copies read the tensor map at an address afresh."""

    def __init__(self, origin: Origin, meaning: Meaning, address: Source) -> None:
        super().__init__(origin, meaning, "tensormap", ("global",), address)
