"""From the addresses of a batch to checked places in global, shared, local or constant memory."""

from __future__ import annotations

from typing import Final

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import ALL_LANES, LANE, WARP_SIZE, any_of, spread
from ptxsim.functional.launch import RANK_SHIFT, Fault
from ptxsim.functional.lone.rows import Row
from ptxsim.functional.memory import LOCAL_REGION, REGION_BITS, SHARED_REGION, region_base
from ptxsim.functional.operands import Source
from ptxsim.functional.ops import Op
from ptxsim.functional.reach import Reach, RowReach, Window, reach_of
from ptxsim.functional.spaces import Access
from ptxsim.ptx.types import Array

_WINDOW_SPACES: Final = {SHARED_REGION: "shared", LOCAL_REGION: "local"}


# The value of an address register, the lanes and the kind of locator that used it, and where it pointed.
Located = tuple[Array, Array | None, tuple[str, bool], Reach]


class Locator:
    """Finds where one op's accesses go, and faults on those that go astray."""

    def __init__(self, op: Op, space: str, size: int, verb: str) -> None:
        self._op = op
        self._space = space
        self._size = size
        self._verb = verb
        self._may_be_remote = space == "generic" or "shared::cluster" in op.instruction.name
        self._kind = space, self._may_be_remote
        self._is_by_region = space in ("global", "generic")
        self._only_reads = verb == "reads"

    def locate_sum(self, batch: Batch, base: Source, displacement: int, active: Array | None) -> list[Access]:
        """The same as `locate`, but a register that many ops add constants to is examined once."""
        if active is not None and not any_of(active):
            return []
        if active is batch.active and (row := base.row(batch)):
            found = self._in_one_window_alone(batch, row)
            if found and found.fits(self._size, displacement):
                return [Access(found, active, self._size, displacement)]
        address, known = base.read(batch), batch.located.get(base.registers[0])
        reach: Reach | None
        if known and known[0] is address and known[1] is active and known[2] == self._kind:
            reach = known[3]
            is_right = reach.fits(self._size, displacement) and self._may_use(reach.window)
        elif reach := self._in_one_window(batch, address, active):
            is_right = not displacement or reach.fits(self._size, displacement)
            if reach.window.space != "local":  # the stack may grow, shrink or move
                batch.located[base.registers[0]] = address, active, self._kind, reach
        if reach and is_right:
            return [Access(reach, active, self._size, displacement)]
        return self.locate(batch, address + np.array(displacement).astype(address.dtype), active)

    def locate_fixed(self, batch: Batch, address: Array, active: Array | None) -> list[Access]:
        """The same, for a parameter or constant at a constant address, which is examined once a launch."""
        known = batch.wave.launch.fixed_places
        if self not in known:
            known[self] = self._in_one_window(batch, address, None)
        if (reach := known[self]) and (active is None or any_of(active)):
            return [Access(reach, active, self._size)]
        return self.locate(batch, address, active)

    def locate(self, batch: Batch, address: Array, active: Array | None) -> list[Access]:
        if active is not None and not any_of(active):
            return []
        if reach := self._in_one_window(batch, address, active):
            return [Access(reach, active, self._size)]
        if not self._is_by_region:
            address = address.astype(np.uint32, copy=False)
            raise self._stray_fault(batch, self._window(batch, self._space, 0, address), address, active)

        regions = spread(address >> REGION_BITS, batch.size)
        accesses = []
        for region in np.unique(regions if active is None else regions[active]).tolist():
            chosen = regions == region if active is None else (regions == region) & active
            if (window := self._region_window(batch, region, address)) is None:
                raise self._wild_fault(batch, address, chosen)
            if (reach := self._attempt(window, address, chosen)) is None:
                raise self._stray_fault(batch, window, address, chosen)
            accesses.append(Access(reach, chosen, self._size))
        return accesses

    def _in_one_window(self, batch: Batch, address: Array, active: Array | None) -> Reach | None:
        if not self._is_by_region:
            address = address.astype(np.uint32, copy=False)
            return self._attempt(self._window(batch, self._space, 0, address), address, active)
        first = address.item(0) if active is None else spread(address, batch.size).item(active.argmax())
        window = self._region_window(batch, first >> REGION_BITS, address)
        return self._attempt(window, address, active) if window else None

    def _in_one_window_alone(self, batch: Batch, address: Row) -> Reach | None:
        """The same for a lone warp, though only in the usual windows."""
        if self._is_by_region:
            window = _buffer_window(batch, address.of_first_lane(batch.lone_lanes) >> REGION_BITS)
        else:
            is_usual = self._space != "local" and not batch.wave.has_remote_addresses
            window = _space_window(batch, self._space, 0) if is_usual else None
        if window is None or not self._may_use(window):
            return None
        if (reach := RowReach(window, address, ALL_LANES)).fits(self._size):
            return reach
        return RowReach(window, address, batch.lone_lanes)

    def _window(self, batch: Batch, space: str, first_address: int, address: Array) -> Window:
        """In a cluster, each lane's window is that of the block which its address names."""
        wave, window = batch.wave, _space_window(batch, space, first_address)
        if space != "shared" or not wave.has_remote_addresses:
            return window
        own = wave.rank_in(batch.slots)[:, None]
        named = (address - address.dtype.type(first_address) >> RANK_SHIFT).astype(np.int64)
        is_valid = named < wave.launch.blocks_per_cluster if self._may_be_remote else named == 0
        named = np.where(is_valid, named, own)
        hops = named - own if self._may_be_remote else np.zeros_like(own)
        window.first_address = (first_address + (named << RANK_SHIFT)).astype(address.dtype)
        window.origin = window.origin + hops * wave.shared_stride
        window.is_remote = bool(hops.any())
        return window

    def _region_window(self, batch: Batch, region: int, address: Array) -> Window | None:
        if region in _WINDOW_SPACES and self._space == "generic":
            return self._window(batch, _WINDOW_SPACES[region], region_base(region), address)
        return _buffer_window(batch, region)

    def _may_use(self, window: Window) -> bool:
        return self._only_reads or not window.buffer.is_read_only

    def _attempt(self, window: Window, address: Array, active: Array | None) -> Reach | None:
        """None if an active lane goes astray. The others are sent to the window's start if they do."""
        if not self._may_use(window):
            return None
        if (reach := reach_of(window, address, self._size)).fits(self._size):
            return reach
        if active is None:
            return None
        if not isinstance(window.limit, int):
            limit = np.where(active, window.limit, self._size)
            window = Window(window.space, window.buffer, window.first_address, limit, window.origin)
        reach = Reach(window, window.relative(address) * active)
        return reach if reach.fits(self._size) else None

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

    def _stray_fault(self, batch: Batch, window: Window, address: Array, active: Array | None) -> Fault:
        signed = np.dtype(f"i{address.itemsize}")
        offsets = spread(address - window.first_address, batch.size).view(signed)
        limits = np.broadcast_to(window.limit, offsets.shape)
        outside = (offsets < 0) | (offsets > limits.astype(np.int64) - self._size)
        read_only = not self._may_use(window)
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


def _buffer_window(batch: Batch, region: int) -> Window | None:
    window = batch.windows.get(region)
    if window is None and (buffer := batch.wave.launch.memory.find(region)):
        space = "const" if buffer.is_constant else "global"
        window = batch.windows[region] = Window(space, buffer, buffer.base, buffer.size)
    return window


def _space_window(batch: Batch, space: str, first_address: int) -> Window:
    wave = batch.wave
    launch = wave.launch
    if space == "shared":
        origin = wave.shared_origin.take(batch.slots)[:, None]
        return Window(space, wave.shared, first_address, launch.shared_size, origin)
    if space == "local":
        stack = wave.stack
        origin = (batch.slots[:, None] * WARP_SIZE + LANE) * stack.stride
        return Window(space, stack.memory, first_address, stack.limit(batch.slots), origin)
    buffer = launch.parameters if space == "param" else launch.program.constants
    return Window("const", buffer, first_address, buffer.size)
