"""A kernel as the timing model sees it."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.config import settings
from ptxsim.timing.core.coalescer import NOTHING, AccessPattern
from ptxsim.timing.core.policies import POLICIES, Policy
from ptxsim.timing.core.stalls import WAIT

PIPES: Final[list[str]] = [*settings.PIPES, "global"]
NO_PIPE: Final = 0
CONTROL_PIPE: Final = 7
MEMORY_PIPE: Final = 8
GLOBAL_PIPE: Final = 9  # the memory pipe's queue for accesses that may leave the SM
NO_BANK: Final = -1

# What the LSU makes of its events
OTHER: Final = 0
LOAD: Final = 1
STORE: Final = 2
ATOMIC: Final = 3
COPY: Final = 4
FENCE: Final = 5
SLEEP: Final = 6
COMMIT_COPIES: Final = 7
WAIT_FOR_COPIES: Final = 8
COMMIT_BULK: Final = 9
WAIT_FOR_BULK: Final = 10
WAIT_FOR_BULK_READS: Final = 11
# These are on an mbarrier.
PHASE_UPDATE: Final = 12
ARRIVAL_AFTER_COPIES: Final = 13
TEST_WAIT: Final = 14
TRY_WAIT: Final = 15


@final
class MachineOp:
    """One op that issues. It also executes the ops just before it that were folded away."""

    def __init__(self, ir_op: object, pipe: i64, latency: i64, interval: i64) -> None:
        self.is_plain = True  # it has no effects, and takes a fixed time
        self.may_lag = False  # nothing but registers shows its work, so the next one's step can do that
        self.ends_block = False
        self.ends_polling_turn = False  # of a loop that may be waiting for other warps
        self.drains = False  # waits first for all of the SM's accesses
        self.is_system_wide = False  # and then also for the GPU's writes to peers and to the host
        self.awaits_grids = False
        self.invalidates = False  # empties the L1 afterwards, and holds the warp until then
        self.writes_global = False
        self.reads_clock = False
        self.synchronises = False  # so it may explain a stale read
        self.is_strong = False
        self.pipe = pipe
        self.latency = latency
        self.interval = interval
        self.slots: i64 = 0  # the cycles for which it keeps its scheduler
        self.stall: i64 = 0  # before the warp's next instruction
        self.stall_reason: i64 = WAIT
        self.result_reason: i64 = WAIT  # what waiting for its result is called
        self.bank: i64 = NO_BANK  # of its result
        self.chunk: i64 = 0  # of the code, as the instruction cache fetches it
        self.counters_at: i64 = 0
        self.next: MachineOp | None = None  # within the basic block
        self.last_pc: i64 = -1
        self.pc: object = None  # the same, boxed once for the calls of native code

        # Entries of the scoreboard: of cycles, and of registers whose bytes have yet to be served
        self.waits_for = vec[i64]()
        self.writes = vec[i64]()
        self.touches = vec[i64]()
        self.serves = vec[i64]()

        self.kind: i64 = OTHER
        self.ir_op = ir_op
        self.width: i64 = 1  # the loads that ptxas merges into this one; the others take no slot
        self.guard: i64 = 0  # of one that drains: the predicate's offset in the warp, negative if negated
        self.fence_latency: i64 = 0
        self.policy: Policy = POLICIES["keep"]
        self.pattern: AccessPattern = NOTHING  # of its last access, which the next is likely to share
        self.is_in_memory = True  # or else it passes a call's parameter, which goes in a register
        self.data_bytes: i64 = 0  # of the words that it writes
        self.transfer = b""  # these two are for `Mover.move`
        self.landing = b""
        self.atomic_in_sm: i64 = 0  # the ticks for which one turn keeps the SM's link, and a slice of L2
        self.atomic_in_l2: i64 = 0
        self.is_integer_sum = False

    def copy(self) -> MachineOp:
        """For the same op at another PC."""
        twin = MachineOp(self.ir_op, self.pipe, self.latency, self.interval)
        for name in _SHARED_WITH_TWINS:
            setattr(twin, name, getattr(self, name))
        twin.waits_for, twin.writes, twin.serves = self.waits_for, self.writes, self.serves
        return twin


_SHARED_WITH_TWINS: Final = """
    is_system_wide awaits_grids
    is_plain drains invalidates writes_global reads_clock synchronises is_strong slots stall stall_reason
    result_reason bank chunk counters_at kind width fence_latency policy is_in_memory data_bytes atomic_in_sm
    atomic_in_l2 is_integer_sum
""".split()  # noqa: SIM905
