"""Every setting, with its type and limits. docs/settings.md says what each means."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, Struct

from ptxsim.config.cache_policies import CACHE_POLICIES


@dataclass(eq=False)
class OneOf:
    """The words that a setting takes. If there is a `base`, it also takes a subclass of that."""

    words: Collection[str]
    base: type | None = None


# Filled in by timing/sm/scheduling.py, so that a new scheduler touches only that file
SCHEDULERS = OneOf(())
PIPES = ("none", "int", "fp32", "fp64", "sfu", "tensor", "texture", "control", "memory")
_MOST = 1 << 30

Natural = Annotated[int, Meta(ge=0, le=_MOST)]
Positive = Annotated[int, Meta(ge=1, le=_MOST)]
Units = Annotated[int, Meta(ge=1, le=4096)]
Size = Annotated[int, Meta(ge=1, le=3 << 36)]
Rate = Annotated[float, Meta(ge=0.001, le=_MOST)]
LoadPolicy = Annotated[str, OneOf(CACHE_POLICIES)]
StorePolicy = Annotated[str, OneOf(("keep", "evict"))]  # an SM must see its own stores
L2Policy = Annotated[str, OneOf(("keep", "stream"))]  # L2 has the only current value, so it always hits


class Cost(Struct, frozen=True):
    pipe: Annotated[str, OneOf(PIPES)]
    latency: Natural
    interval: Natural


class Compiler(Struct, frozen=True):
    optimise: bool
    hoist_loads: bool
    registers: Annotated[int, Meta(ge=0, le=255)]


class SM(Struct, frozen=True):
    count: Units
    clock_mhz: Positive
    schedulers: Annotated[int, Meta(ge=1, le=64)]
    max_warps: Positive
    max_blocks: Annotated[int, Meta(ge=1, le=1024)]
    registers: Positive
    shared: Positive
    shared_reserved: Natural
    barrier_latency: Natural
    barrier_arrivals_per_cycle: Rate
    register_banks: bool
    guard_latency: Natural
    jump_latency: Natural
    divergence_latency: Natural


class Scheduler(Struct, frozen=True):
    policy: Annotated[Any, SCHEDULERS]
    warp_limit: Positive


class ConstantCache(Struct, frozen=True):
    perfect: bool
    size: Size
    miss_latency: Natural


class InstructionCache(Struct, frozen=True):
    perfect: bool
    size: Size
    miss_latency: Natural
    buffer_size: Size
    bytes_per_cycle: Rate


class Dispatch(Struct, frozen=True):
    blocks_per_cycle: Rate
    warp_interval: Natural
    block_latency: Natural
    launch_latency: Natural
    copy_latency_ns: Natural
    max_grids: Positive


class Shared(Struct, frozen=True):
    splits: tuple[Natural, ...]
    latency: Natural


class L1(Struct, frozen=True):
    size: Size
    includes_shared: bool
    latency: Natural
    queue_cycles: Natural
    wavefronts_per_cycle: Rate
    tags_per_cycle: Rate
    return_bytes_per_cycle: Positive
    loads_in_flight: Positive
    stores_in_flight: Positive
    merges: Positive
    load: LoadPolicy
    readonly_load: LoadPolicy
    streaming_load: LoadPolicy
    no_allocate_load: LoadPolicy
    global_load: LoadPolicy
    strong_load: LoadPolicy
    store: StorePolicy
    streaming_store: StorePolicy


class Group(Struct, frozen=True):
    size: Annotated[int, Meta(ge=0, le=3 << 36)]
    sms: Positive
    latency: Natural
    load: LoadPolicy
    readonly_load: LoadPolicy
    streaming_load: LoadPolicy
    no_allocate_load: LoadPolicy
    global_load: LoadPolicy
    strong_load: LoadPolicy


class Interconnect(Struct, frozen=True):
    latency: Natural
    request_bytes_per_cycle: Positive
    reply_bytes_per_cycle: Positive


class L2(Struct, frozen=True):
    size: Size
    slices: Units
    latency: Natural
    slice_bytes_per_cycle: Rate
    dirty_share: Annotated[float, Meta(ge=0.001, le=1)]
    is_split: bool
    far_latency: Natural
    bridge_bytes_per_cycle: Rate
    load: L2Policy
    readonly_load: L2Policy
    streaming_load: L2Policy
    no_allocate_load: L2Policy
    global_load: L2Policy
    strong_load: L2Policy
    store: L2Policy
    streaming_store: L2Policy


class DRAM(Struct, frozen=True):
    size: Size
    channels: Units
    latency: Natural
    refresh_period: Positive
    refresh_latency: Natural
    gb_per_s: Rate
    write_burst_bytes: Positive
    turnaround_bytes: Natural


class Atomic(Struct, frozen=True):
    integer_sm_cycles: Rate
    integer_l2_cycles: Rate
    other_sm_cycles: Rate
    other_l2_cycles: Rate


class Fence(Struct, frozen=True):
    cluster_latency: Natural
    gpu_latency: Natural
    sys_latency: Natural


class Tensor(Struct, frozen=True):
    exact: bool
    warpgroup_fma_per_cycle: Positive
    warpgroup_latency: Natural


class CopyEngine(Struct, frozen=True):
    latency: Natural
    bytes_per_cycle: Positive


class Cluster(Struct, frozen=True):
    latency: Natural
    bytes_per_cycle: Positive


class ExternalLink(Struct, frozen=True):
    latency_ns: Natural
    gb_per_s: Rate


class Energy(Struct, frozen=True):
    int: Positive
    fp32: Positive
    fp64: Positive
    sfu: Positive
    tensor: Positive
    control: Positive
    memory: Positive
    l1_wavefront: Positive
    l2_sector: Positive
    dram_sector: Positive
    sm_cycle: Positive


class Costs(Struct, frozen=True):
    move: Cost
    int: Cost
    int_multiply: Cost
    int_divide: Cost
    bit_count: Cost
    fp16: Cost
    fp32: Cost
    fp32_divide: Cost
    fp64: Cost
    fp64_divide: Cost
    sfu: Cost
    convert: Cost
    tensor: Cost
    tensor_half: Cost
    texture: Cost
    shuffle: Cost
    memory: Cost
    constant: Cost
    special: Cost
    probe: Cost
    branch: Cost
    barrier: Cost
    fence: Cost


class Settings(Struct, frozen=True):
    architecture: Positive
    fuse_multiply_add: bool
    compiler: Compiler
    sm: SM
    scheduler: Scheduler
    instruction_cache: InstructionCache
    constant_cache: ConstantCache
    dispatch: Dispatch
    shared: Shared
    l1: L1
    group: Group
    interconnect: Interconnect
    l2: L2
    dram: DRAM
    atomic: Atomic
    fence: Fence
    tensor: Tensor
    copy_engine: CopyEngine
    cluster: Cluster
    peer_link: ExternalLink
    host_link: ExternalLink
    energy: Energy
    cost: Costs
