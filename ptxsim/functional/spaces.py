"""From the addresses of a batch to checked places in global, shared, local or constant memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import LANE, WARP_SIZE, spread
from ptxsim.functional.launch import RANK_SHIFT, Fault
from ptxsim.functional.memory import LOCAL_REGION, REGION_BITS, SHARED_REGION, Buffer, region_base
from ptxsim.functional.operands import raw_dtype
from ptxsim.functional.ops import Op
from ptxsim.ptx.types import Array

_WINDOW_SPACES = {SHARED_REGION: "shared", LOCAL_REGION: "local"}


@dataclass(slots=True)
class Access:
    """The part of one instruction's accesses that falls in one buffer."""

    space: str
    buffer: Buffer
    offsets: Array  # in bytes; in bounds even in lanes that are not active
    active: Array | None
    size: int
    is_remote: bool = False  # some lanes reach the shared memory of another block

    def words(self) -> Array:
        return self.buffer.words(raw_dtype(self.size))

    def indices(self) -> Array:
        return self.offsets >> self.size.bit_length() - 1

    def of_active_lanes(self, value: Array, warps: int) -> Array:
        """A flat list of the active lanes' values, warp by warp."""
        full = spread(value, warps)
        return full.ravel() if self.active is None else full[self.active]

    def by_lane(self, flat: Array) -> Array:
        """The inverse of `of_active_lanes`, with zeros in the other lanes."""
        if self.active is None:
            return flat.reshape(-1, WARP_SIZE)
        full = np.zeros(self.active.shape, flat.dtype)
        full[self.active] = flat
        return full

    def read(self) -> Array:
        return self.words().take(self.indices())


class _Window(NamedTuple):
    """The addresses that a lane may use in a space, and where they lie in its buffer."""

    space: str
    buffer: Buffer
    first_address: int | Array
    limit: int | Array
    origin: Array | None = None
    is_remote: bool = False


class Locator:
    """Finds where one op's accesses go, and faults on those that go astray."""

    def __init__(self, op: Op, space: str, size: int, verb: str) -> None:
        self._op = op
        self._space = space
        self._size = size
        self._verb = verb
        self._may_be_remote = space == "generic" or "shared::cluster" in op.instruction.name

    def locate(self, batch: Batch, address: Array, active: Array | None) -> list[Access]:
        if active is not None and not active.any():
            return []
        if self._space not in ("global", "generic"):
            address = address.astype(np.uint32, copy=False)
            return [self._within(batch, self._window(batch, self._space, 0, address), address, active)]

        first = address.flat[0] if active is None else spread(address, batch.size).flat[active.argmax()]
        likely = self._region_window(batch, int(first) >> REGION_BITS, address)
        if likely and (access := self._attempt(likely, address, active)):
            return [access]

        regions = spread(address >> REGION_BITS, batch.size)
        accesses = []
        for region in np.unique(regions if active is None else regions[active]).tolist():
            chosen = regions == region if active is None else (regions == region) & active
            if (found := self._region_window(batch, region, address)) is None:
                raise self._wild_fault(batch, address, chosen)
            accesses.append(self._within(batch, found, address, chosen))
        return accesses

    def _window(self, batch: Batch, space: str, first_address: int, address: Array) -> _Window:
        """In a cluster, each lane's window is that of the block which its address names."""
        wave, window = batch.wave, _space_window(batch, space, first_address)
        if space != "shared" or not wave.has_remote_addresses:
            return window
        own = wave.rank_in(batch.slots)[:, None]
        named = (address - address.dtype.type(first_address) >> RANK_SHIFT).astype(np.int64)
        is_valid = named < wave.launch.blocks_per_cluster if self._may_be_remote else named == 0
        named = np.where(is_valid, named, own)
        hops = named - own if self._may_be_remote else np.zeros_like(own)
        return window._replace(
            first_address=(first_address + (named << RANK_SHIFT)).astype(address.dtype),
            origin=window.origin + hops * wave.shared_stride,
            is_remote=bool(hops.any()),
        )

    def _region_window(self, batch: Batch, region: int, address: Array) -> _Window | None:
        if region in _WINDOW_SPACES and self._space == "generic":
            return self._window(batch, _WINDOW_SPACES[region], region_base(region), address)
        buffer = batch.wave.launch.memory.find(region)
        if buffer is None:
            return None
        return _Window("const" if buffer.is_constant else "global", buffer, buffer.base, buffer.size)

    def _within(self, batch: Batch, window: _Window, address: Array, active: Array | None) -> Access:
        if access := self._attempt(window, address, active):
            return access
        raise self._stray_fault(batch, window, address, active)

    def _attempt(self, window: _Window, address: Array, active: Array | None) -> Access | None:
        if self._verb != "reads" and window.buffer.is_read_only:
            return None
        first = window.first_address
        offsets = address if isinstance(first, int) and not first else address - first
        if not self._fits(offsets, window.limit):
            if active is None:
                return None
            offsets = np.where(active, offsets, 0)
            limit = window.limit
            if not self._fits(
                offsets, limit if isinstance(limit, int) else np.where(active, limit, self._size)
            ):
                return None
        offsets = offsets.view(np.int64) if offsets.itemsize == 8 else offsets
        offsets = offsets.astype(np.int64, copy=False) if window.origin is None else offsets + window.origin
        return Access(window.space, window.buffer, offsets, active, self._size, window.is_remote)

    def _fits(self, offsets: Array, limit: int | Array) -> bool:
        all_bits = int(np.bitwise_or.reduce(offsets, axis=None))
        if all_bits % self._size:
            return False
        if isinstance(limit, int):
            return all_bits + self._size <= limit or int(offsets.max()) + self._size <= limit
        return bool((offsets | self._size - 1 < limit).all())

    def _wild_fault(self, batch: Batch, address: Array, chosen: Array) -> Fault:
        row, lane = divmod(int(chosen.argmax()), WARP_SIZE)
        where = int(spread(address, batch.size)[row, lane])
        what = "which is in no buffer"
        if where < 1 << 20:
            what += " (a null pointer, or an offset in another state space?)"
        elif space := _WINDOW_SPACES.get(where >> REGION_BITS):
            what = f"which is in {space} memory, not global"
        problem = f"{self._verb} {self._size} bytes at address {where:#x}, {what}"
        return batch.wave.fault("out-of-bounds", self._op, batch.slots[row], lane, problem, address=where)

    def _stray_fault(self, batch: Batch, window: _Window, address: Array, active: Array | None) -> Fault:
        signed = np.dtype(f"i{address.itemsize}")
        offsets = spread(address - window.first_address, batch.size).view(signed)
        limits = np.broadcast_to(window.limit, offsets.shape)
        outside = (offsets < 0) | (offsets > limits.astype(np.int64) - self._size)
        read_only = self._verb != "reads" and window.buffer.is_read_only
        wrong = outside | (offsets % self._size != 0) | read_only
        row, lane = divmod(int((wrong if active is None else wrong & active).argmax()), WARP_SIZE)
        offset, limit, buffer = int(offsets[row, lane]), int(limits[row, lane]), window.buffer

        kind, index = "out-of-bounds", buffer.element_at(offset)
        place, extent = f"byte {offset} of {buffer.name}", f"{limit} bytes"
        if buffer.base and buffer.dtype.itemsize > 1 and offset % buffer.dtype.itemsize == 0:
            place, extent = f"{buffer.name}[{index}]", f"{buffer.element_at(limit)} elements"
        if outside[row, lane]:
            reason = f"but {buffer.name} has {extent}"
            if window.space == "shared" and batch.wave.launch.lacks_dynamic_shared:
                reason += "; the kernel uses dynamic shared memory, and the launch gave it none"
            if window.space == "shared" and abs(offset) >> RANK_SHIFT - 1 and self._may_be_remote:
                reason += (
                    f"; is it meant for a block beyond the cluster's {batch.wave.launch.blocks_per_cluster}?"
                )
            elif (
                window.space == "shared" and abs(offset) >> RANK_SHIFT - 1 and batch.wave.has_remote_addresses
            ):
                reason += "; the address of another block's shared memory needs .shared::cluster"
        elif read_only:
            reason = "which is read-only"
        else:
            kind, reason = "misaligned", f"which is not a multiple of {self._size} bytes from its start"
        problem = f"{self._verb} {self._size} bytes at {place}, {reason}"
        return batch.wave.fault(
            kind, self._op, batch.slots[row], lane, problem, buffer=buffer.name, index=index
        )


def _space_window(batch: Batch, space: str, first_address: int) -> _Window:
    wave = batch.wave
    launch = wave.launch
    if space == "shared":
        origin = wave.shared_origin.take(batch.slots)[:, None]
        return _Window(space, wave.shared, first_address, launch.shared_size, origin)
    if space == "local":
        stack = wave.stack
        origin = (batch.slots[:, None] * WARP_SIZE + LANE) * stack.stride
        return _Window(space, stack.memory, first_address, stack.limit(batch.slots), origin)
    buffer = launch.parameters if space == "param" else launch.program.constants
    return _Window("const", buffer, first_address, buffer.size)
