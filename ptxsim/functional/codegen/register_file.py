"""Where a program's registers lie. Those whose lives do not overlap share a place, for the host's caches."""

from collections import defaultdict
from collections.abc import Mapping

from ptxsim.common.arena import aligned
from ptxsim.common.arrays import offset_of
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.decoding.special import PER_THREAD
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.state.layouts import CTA, CTA_SPECIALS, WARP
from ptxsim.ir.control import Block
from ptxsim.ir.invariants import invariant_registers
from ptxsim.ir.ops import Op

_VECTOR_BYTES = 32
_COUNTER_BYTES = 8


class RegisterFile:
    """`offsets` count from the warp's record, or the block's for a `uniform` register that threads share.

    A register has an element for each lane, and a predicate a bit.
    """

    def __init__(self, program: Program, order: Mapping[Block, list[Op]], keeps_dead_registers: bool) -> None:
        self.sizes = [WARP_SIZE * held.bits // 8 for held in program.registers]
        self.offsets: dict[int, int] = {}
        self.uniform: set[int] = set()
        self._end, cta_end = WARP.itemsize, CTA.itemsize
        for name, register in program.specials.items():
            if name in PER_THREAD:
                self._place(register)
                continue
            self.uniform.add(register)
            if name in CTA_SPECIALS:
                self.offsets[register] = offset_of(CTA, "specials") + 8 * CTA_SPECIALS.index(name)
            else:
                self.offsets[register], cta_end = cta_end, cta_end + 8
        for register in invariant_registers(program.routines.values(), self.uniform):
            self.uniform.add(register)
            self.offsets[register], cta_end = cta_end, cta_end + 8

        # What may be read before it is written starts as zero, and has its place to itself.
        start = self._end
        for routine in program.routines.values():
            for register in sorted(
                {*routine.entry.live_before, *routine.parameter_registers} - self.offsets.keys()
            ):
                self._place(register)
        for register in range(len(self.sizes) * keeps_dead_registers):
            if register not in self.offsets:
                self._place(register)
        self.turn_counters = {block: self._take(_COUNTER_BYTES) for block in order if block.yield_threshold}
        self.turn_counter_bytes = range(min(self.turn_counters.values(), default=self._end), self._end)
        self.unset = range(start, self._end)
        self.unshared = set(self.offsets)
        for routine in program.routines.values():
            self._share_places(routine.blocks, order)
        self.warp_bytes, self.cta_bytes = aligned(self._end, 64), aligned(cta_end, 64)

    def _take(self, size: int) -> int:
        offset = aligned(self._end, min(size, _VECTOR_BYTES))
        self._end = offset + size
        return offset

    def _place(self, register: int) -> None:
        self.offsets[register] = self._take(self.sizes[register])

    def _share_places(self, blocks: list[Block], order: Mapping[Block, list[Op]]) -> None:
        """A linear scan. An op reads before it writes, so its result may replace an operand."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        ends, position, seen = [], 0, 0
        for block in blocks:
            for register in block.live_before.beyond(seen):
                first.setdefault(register, position)
            seen |= block.live_before.bits
            for op in order[block]:
                for register in op.reads:
                    last[register] = position + 1
                position += 2
                for register in op.writes:
                    first.setdefault(register, position)
                    last[register] = position
            position += 1
            ends.append(position - 1)
        seen = 0
        for block, end in zip(reversed(blocks), reversed(ends), strict=True):
            for register in block.live_after.beyond(seen):
                last[register] = max(last.get(register, 0), end)
            seen |= block.live_after.bits

        lives = [(at, 0, r) for r, at in first.items() if r not in self.offsets]
        lives += [(last[r], 1, r) for _, _, r in lives]
        free: defaultdict[int, list[int]] = defaultdict(list)  # by size
        for _, dies, register in sorted(lives):
            places = free[self.sizes[register]]
            if dies:
                places.append(self.offsets[register])
            elif places:
                self.offsets[register] = places.pop()
            else:
                self._place(register)
