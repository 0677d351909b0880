"""Counts the registers that are in use, and works out how many ptxas would allow itself."""

from math import prod

from ptxsim.common.arena import aligned
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ir.blocks import distinct_blocks
from ptxsim.ir.calls import Routine
from ptxsim.ir.control import Block
from ptxsim.ir.liveness import Liveness, LiveSet
from ptxsim.lowering.frugal_order import frugal_order
from ptxsim.lowering.graph import LoweredOp, Value
from ptxsim.lowering.listing import Listing
from ptxsim.lowering.operand_costs import NO_CONSTANT_OPERANDS_SINCE
from ptxsim.lowering.predicates import reloading

_MOST_REGISTERS = 255
_GRANULE = 8
OVERHEAD = 5  # the stack pointer, two that ptxas reserves, and temporaries
_FOR_SCALES = 2  # while a pointer is a constant operand, an index's scale needs a register
_SLACK = 4  # for hoisting, once the first step is out of reach
_CHEAP = ("int", "int_multiply", "special")
_MOST_CONSTANTS = 6  # words of them that are put in registers early
_LINGERING = 8  # words that stay spilled while the pressure dips, since they are needed much later
_LEAST_REGISTERS = 8
_LEAST_WITH_CALLS = 24
# With one register more than each of these, a scheduler holds fewer warps.
_STEPS = (32, 40, 48, 56, 64, 72, 80, 96, 128, 168, _MOST_REGISTERS)


class Pressure:
    """The words in use as a block's instructions issue, in any order."""

    def __init__(self, items: list[LoweredOp], entering: int, live_after: LiveSet) -> None:
        self.words = self.most = entering
        self._uses: dict[Value, int] = {}
        last: dict[int, Value] = {}  # by name
        for item in items:
            for value in item.operands:
                self._uses[value] = self._uses.get(value, 0) + 1
                last.setdefault(value.name, value)
            for value in item.outputs:
                last[value.name] = value
        self.leaving = {last[name] for name in live_after.among(set(last))}
        for value in self.leaving:
            self._uses[value] = self._uses.get(value, 0) + 1

    def growth(self, item: LoweredOp) -> int:
        uses = self._uses
        growth = 0
        for value in item.outputs:
            growth += value.words
        for value in item.operands:
            if uses[value] == 1:
                growth -= value.words
        return growth

    def issue(self, item: LoweredOp) -> None:
        uses = self._uses
        for value in item.operands:
            uses[value] -= 1
            if not uses[value]:
                self.words -= value.words
        for value in item.outputs:
            if value in uses:
                self.words += value.words
        self.most = max(self.most, self.words + item.temporaries)


class RegisterUse:
    def __init__(self, program: Program, listing: Listing) -> None:
        self._program = program
        self._listing = listing
        self.blocks = distinct_blocks(program.blocks)
        self._words: dict[int, int] = {}
        self._cheap: set[int] = set()
        self._constants: dict[Block, int] = {}
        exposed, written = {}, {}
        for block in program.blocks:
            exposed[block], written[block] = self._names(listing[block])
        self._live = Liveness(program.blocks[::-1], Block.successors, exposed, written)
        self._cheap_bits = self._live.bits_of(self._cheap)
        self._bits_by_words = {
            words: self._live.bits_of([name for name in self._words if self._words[name] == words])
            for words in set(self._words.values())
        }
        for block in self.blocks:
            constants = {value for item in listing[block] for value in item.constants}
            self._constants[block] = min(sum([value.words or 1 for value in constants]), _MOST_CONSTANTS)
        self._needs = {block: self._need_of(block, listing[block]) for block in self.blocks}

    def pressure(self, block: Block) -> Pressure:
        return Pressure(
            self._listing[block], self._words_in(self._live.before[block]), self._live.after[block]
        )

    def order_frugally(self) -> None:
        """The blocks that are short of registers as they are written, where that helps."""
        for block in self.blocks:
            items = self._listing[block]
            has_products = any(item.cost.startswith("tensor") for item in items)  # which need their overlap
            if self._needs[block] + OVERHEAD > min(_STEPS[0], self._limit()) and not has_products:
                frugal = frugal_order(items, self.pressure(block).leaving)
                if (need := self._need_of(block, frugal)) < self._needs[block]:
                    items[:], self._needs[block] = frugal, need

    def budget(self) -> int:
        """The registers that ptxas allows itself: all that cost no occupancy, or all that it was given."""
        if given := self._program.machine.settings.compiler.registers:
            return int(given)
        if "minnctapersm" in self._program.kernel.function.tuning:
            return self._limit()
        least = max([self._needs[block] - self._recomputed(block) for block in self.blocks])
        wanted = least + OVERHEAD + _SLACK * (least + OVERHEAD > _STEPS[0] + _SLACK)
        if any(reloading(self._listing[block]) for block in self.blocks):  # it gives up the first step
            wanted = max(wanted, _STEPS[1])
        return min([self._limit(), *[step for step in _STEPS if step >= max(wanted, self._free())]])

    def room(self, block: Block, budget: int) -> int:
        """The words that may be live as its instructions are ordered."""
        return budget - OVERHEAD + self._recomputed(block)

    def _recomputed(self, block: Block) -> int:
        """To keep to a step, ptxas computes about a third of the cheap long-lived values again."""
        return (self._live.after[block].bits & self._cheap_bits).bit_count() // 3

    def spill(self, block: Block, budget: int) -> None:
        """Whenever more words are live than fit, one that is needed later makes way."""
        if self._needs[block] <= budget or budget < self._limit():  # or ptxas would have taken more
            return
        pressure, spilled = self.pressure(block), 0
        room = max(budget, pressure.words)  # what is only passing through has been put aside before
        for item in self._listing[block]:
            pressure.issue(item)
            excess = max(pressure.words - room, 0)
            item.spills = max(excess - spilled, 0) if item.count else 0
            item.count += 2 * item.spills
            spilled = min(max(spilled, excess), excess + _LINGERING)

    def registers(self, peaks: dict[Block, int]) -> int:
        """What a thread needs, given the most words that are live in each block."""
        is_inlined = all(isinstance(call.callee, Routine) and not call.saves for call in self._program.calls)
        most = max([peak + self._constants[block] for block, peak in peaks.items()])
        most += _FOR_SCALES * (self._program.machine.architecture < NO_CONSTANT_OPERANDS_SINCE)
        return max(most + OVERHEAD, _LEAST_REGISTERS if is_inlined else _LEAST_WITH_CALLS)

    def _free(self) -> int:
        """An SM holds too few blocks to be filled by small ones, so those have more registers to spare."""
        tuning, sm = self._program.kernel.function.tuning, self._program.machine.settings.sm
        warps = -(-prod(tuning.get("maxntid") or tuning.get("reqntid") or [sm.registers]) // WARP_SIZE)
        return int(
            min(sm.registers // (min(sm.max_blocks * warps, sm.max_warps) * WARP_SIZE), _MOST_REGISTERS)
        )

    def _words_in(self, live: LiveSet) -> int:
        return sum([words * (live.bits & bits).bit_count() for words, bits in self._bits_by_words.items()])

    def _need_of(self, block: Block, items: list[LoweredOp]) -> int:
        after = self._live.after[block]
        live = after.among({value.name for item in items for value in (*item.operands, *item.outputs)})
        words = most = self._words_in(after)
        for item in reversed(items):
            for value in item.outputs:
                if value.name in live:
                    live.remove(value.name)
                    words -= value.words
            for value in item.operands:
                if value.name not in live:
                    live.add(value.name)
                    words += value.words
            if words > most:
                most = words
        return most + self._constants[block]

    def _names(self, items: list[LoweredOp]) -> tuple[set[int], set[int]]:
        """Those that a block reads before it writes them, and those that it writes."""
        exposed: dict[int, int] = {}
        written: set[int] = set()
        for item in items:
            for value in item.operands:
                if value.name not in written:
                    exposed[value.name] = value.words
                    if value.words and value.producer and value.producer.cost in _CHEAP:
                        self._cheap.add(value.name)
            written.update(item.writes)
        self._words |= exposed
        return set(exposed), written

    def _limit(self) -> int:
        """The most that the kernel's directives allow."""
        tuning, settings = self._program.kernel.function.tuning, self._program.machine.settings
        limits = [_MOST_REGISTERS, *tuning.get("maxnreg", [])]
        if threads := tuning.get("maxntid") or tuning.get("reqntid"):
            warps = aligned(prod(threads), WARP_SIZE) // WARP_SIZE * prod(tuning.get("minnctapersm", []))
            if 0 < warps <= settings.sm.max_warps:
                each = settings.sm.registers // (aligned(warps, settings.sm.schedulers) * WARP_SIZE)
                limits.append(max(each - each % _GRANULE, _GRANULE))
        return max(min(limits), 1)
