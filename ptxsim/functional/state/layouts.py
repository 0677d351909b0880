"""How the state of a launch lies in memory. Native code and Python both work from these."""

from typing import Final

import numpy as np

from ptxsim.common.arena import aligned
from ptxsim.common.arrays import DType
from ptxsim.events.records import WORDS

BARRIER_COUNT: Final = 16
VACANT: Final = (1 << 64) - 1  # the number of the block in an empty CTA slot
NO_PC: Final = 0x7FFFFFFF
RANK_SHIFT: Final = 24  # a shared address holds the rank of its block in the cluster from this bit up
EXCHANGE_ROWS: Final = 288

# Why a warp is blocked, as bits
AT_BARRIER: Final = 1
BY_HOST: Final = 2

# Why a warp's turn must end in functional mode, as bits
YIELDS: Final = 1  # it seems to be waiting, perhaps for another cluster
KEEPS_PACE: Final = 2  # with the other warps of its cluster

# What a handler returns. From HOST on, Python must attend to the warp.
NEXT: Final = 0
JUMPED: Final = 1
HOST: Final = 2  # the op has a part in Python, which is still to run
PARKED: Final = 3  # lanes wait at several convergence barriers, which may be one
EXITED: Final = 4  # only if `stops_at_exits`
# With these the op has done nothing, and the PC still points at it.
FAULT: Final = 5
STRAY: Final = 6  # an access is out of bounds, or the first to write its buffer
STACK_FULL: Final = 7
LOG_FULL: Final = 8
AWAITS_GRIDS: Final = 9  # those that its launch depends on
TRIGGERS: Final = 10  # the first of its block to let dependent grids start
FOR_INSPECTOR: Final = 11
# These come between ops.
HOT: Final = 12
DEADLINE: Final = 13
CROWDED: Final = 14  # every admitted block has had a turn, and more could start
WAITING: Final = 15  # likewise, and other grids are running
STUCK: Final = 16
DONE: Final = 17


def _layout(words: str, *others: tuple[str, str, int] | tuple[str, str]) -> DType:
    """`words` are u64, and come first. It takes up whole lines of the host's cache."""
    packed = np.dtype([*((name, "u8") for name in words.split()), *others], align=True)
    assert packed.fields
    offsets = [field[1] for field in packed.fields.values()]
    formats = [field[0] for field in packed.fields.values()]
    size = aligned(packed.itemsize, 64)
    return np.dtype({"names": list(packed.fields), "formats": formats, "offsets": offsets, "itemsize": size})


# One op. Its PC is its index, and of the PCs at which a warp's lanes wait, the lowest runs first.
CODE: Final = np.dtype(
    [
        ("handler", "u8"),  # takes the warp and `fields`
        ("fields", "u8"),  # the address of its operands
        ("count", "u4"),  # of PTX instructions
        ("yield_threshold", "u4"),  # these three at the start of a basic block
        ("turns", "u4"),  # where a warp counts its turns of this loop
        ("heat", "u4"),  # entries until it is worth compiling whole
    ]
)

# A warp's registers follow it.
WARP: Final = _layout(
    "context cta",
    ("pc", "u4"),
    ("active", "u4"),  # the lanes at `pc`; 0 if none can run
    ("rival", "u4"),  # the lowest PC of a ready lane; 0 if each jump must choose
    ("ready", "u4"),  # lanes on other paths
    ("yielded", "u4"),  # lanes that wait until no other is ready
    ("parked", "u4"),  # lanes that wait at a convergence barrier
    ("live", "u4"),  # lanes that have not exited
    ("blocked", "u4"),
    ("id", "u8"),  # numbered across the grid
    ("number", "u4"),  # in its block
    ("slot", "u4"),
    ("threads", "u4"),  # the lanes that it starts with
    ("hardware_number", "u4"),  # on its SM
    ("votes", "u8"),  # of its last barrier: the threads that voted true, plus those that voted << 32
    ("ballot", "u8"),  # its own part of those, when it last voted
    ("awaited", "u8"),  # the address of the mbarrier that it last tested
    ("barrier_pc", "u4"),  # of the op that last blocked it
    ("padding", "u4", 7),
    ("lane_pcs", "u4", 32),  # of the lanes that are not active
    ("frame", "u4", 32),  # these are local addresses
    ("top", "u4", 32),
    ("link", "u4", 32),  # the bytes in use on each lane's link stack
    ("depth", "u4", 32),
)

BARRIER: Final = np.dtype(
    [("arrived", "u4"), ("expected", "u4"), ("waiting", "u4"), ("unused", "u4"), ("votes", "u8")]
)

# The special registers that differ between blocks. Those that do not follow the record.
CTA_SPECIALS: Final = [
    *(f"%{name}.{axis}" for name in ("ctaid", "clusterid", "cluster_ctaid") for axis in "xyz"),
    "%cluster_ctarank",
    "shared start",
    "dynamic shared start",
]
CTA: Final = _layout(
    "shared number warps",
    ("running", "u4"),  # warps that have not exited
    ("rank", "u4"),
    ("sm", "u4"),
    ("pending", "u4"),  # a bit for each barrier that is part way
    ("has_triggered", "u4"),  # dependent grids
    ("specials", "u8", len(CTA_SPECIALS)),
    ("barriers", "u8", BARRIER_COUNT * BARRIER.itemsize // 8),
)

CONTEXT: Final = _layout(
    # Counters, and switches
    "instructions deadline clock clock_mhz is_timed is_recording is_logging logs_paths stops_at_exits "
    "awaits_grids has_dependents has_neighbours "
    # The program, and native functions that all handlers share
    "code entry_pc linkage staging access choose log watch "
    # 0, or the address of a mask for each PC: the lanes that go ahead of the others there
    "leaders "
    # If only some of the blocks run, their numbers
    "chosen_blocks "
    # Memory
    "regions region_count aliases parameters parameters_size parameters_base "
    "constants constants_size constants_base shared_size dynamic_shared_offset rank_stride remote_ranks "
    "local local_stride local_capacity links link_stride kernel_frame "
    # The launch, and the slots of its blocks and warps
    "blocks blocks_per_cluster warps_per_block sm_count ctas cta_bytes warp_bytes unset_start unset_bytes "
    # The untimed scheduler
    "started finished admitted may_admit warps turn turn_end must_switch has_run has_yielded anyone_has_run "
    # An inspector's record, or 0, and the native functions that tell it of new blocks, frames and arguments
    "inspector on_cta on_frame on_pack on_unpack "
    # About the last stop
    "stop_pc stop_lanes own_lanes other_pc released message guilty_lane",
    ("numbers", "i8", 4),  # that `message` formats
    ("clusters", "u8", 3),
    ("cluster", "u8", 3),
    # One access
    ("addresses", "u8", 32),
    ("data", "u4", 2 * WORDS * 32),
    ("found", "u4", WORDS * 32),
    # Operands on their way to Python, and results on their way back
    ("exchange", "u8", EXCHANGE_ROWS * 32),
)
