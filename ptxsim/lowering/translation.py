"""Follows values through a program, to find the ops that become instructions and what each waits for."""

from collections import Counter
from collections.abc import Container
from functools import cache
from itertools import chain

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.decoding.special import DYNAMIC_SHARED_START
from ptxsim.ir.control import Block
from ptxsim.ir.memory_ops import Load, MemoryOp, TextureFetch, TextureLoad
from ptxsim.ir.operands import Constant, Register
from ptxsim.ir.ops import WEAK, Compute, Op
from ptxsim.lowering.alignment import alignments
from ptxsim.lowering.expansions import expansion
from ptxsim.lowering.folding import fold, split_address, written_offset
from ptxsim.lowering.graph import (
    LoweredOp,
    Role,
    Value,
    are_immediate,
    are_uniform,
    as_declared,
    immediate,
    registers_of,
)
from ptxsim.lowering.operand_costs import OperandCosts, lone_negations
from ptxsim.lowering.vectors import merge_loads
from ptxsim.ptx.types import PRED, Type

_WORD_BY_WORD = ("add.s", "sub.s", "shl.", "mul.lo", "mul.wide", "mad.lo", "mad.wide")
_MOST_TEMPORARIES = 10
# The other special registers are in the constant bank, like parameters.
_READ_BY_INSTRUCTION = ("%tid", "%ctaid", "%laneid", "%lanemask", "%clusterid", "%cluster_cta")


class Translator:
    """A register with one write holds one value. The others are variables, followed within a run."""

    def __init__(self, program: Program, blocks: list[Block]) -> None:
        self._architecture = program.machine.architecture
        self._has_uniform_registers = program.machine.has(Feature.UNIFORM_REGISTERS)
        self._optimises = not program.module.is_debug
        self._words = list(map(_words_in, program.registers))
        self._next_name = self._first_fresh = len(self._words)
        ops = [op for block in blocks for op in block.ops]
        self._read_counts = Counter(chain.from_iterable([op.reads for op in ops]))
        writes = Counter(chain.from_iterable([op.writes for op in ops]))
        self._variables = {register for register, count in writes.items() if count > 1}
        self._variables.update(*[op.writes for op in ops if op.merges])
        self._fixed: dict[int, Value] = {}
        self._unread_specials: set[int] = set()
        self._per_lane = {r for name, r in program.specials.items() if name.startswith(("%tid", "%lane"))}
        for name, register in program.specials.items():
            if name.startswith(_READ_BY_INSTRUCTION):
                self._unread_specials.add(register)
            self._fixed[register] = Value(-1, self._words[register], parts=())
            if name == DYNAMIC_SHARED_START:
                self._fixed[register].alignment = program.dynamic_shared_alignment
        start = program.specials.get(DYNAMIC_SHARED_START)
        may_merge = any(isinstance(op, Load) and op.space in ("shared", "const") and op.reads for op in ops)
        given = {} if start is None else {start: program.dynamic_shared_alignment}
        self._alignments = alignments(ops, given) if may_merge else {}
        self._lower_half_of = _halves(ops, self._variables)
        self._operand_costs = OperandCosts(self._architecture)
        self._lone_negations = lone_negations(ops)
        self._immediates: dict[int, Value] = {}
        self._shared: set[Value] = set()  # those with more than one use
        self._items: list[LoweredOp] = []
        self._lists: dict[Op, list[LoweredOp]] = {}

        self._run_start = 0
        self._held: dict[int, Value] = {}  # by variable
        self._entering: dict[int, Value] = {}
        self._last_read: dict[int, int] = {}
        self._last_write: dict[int, int] = {}
        self._addresses: dict[Value, tuple[Value, int]] = {}
        self._loads: dict[tuple[str, Value, int], LoweredOp] = {}  # since memory may last have changed
        self._live_after: Container[int] = ()
        self._written_in_loop: set[int] | None = None
        self._invariants: set[int] = set()

    def add(self, run: list[Block], written_in_loop: set[int] | None) -> None:
        """The registers are those of the innermost loop around the run, if there is one."""
        self._operand_costs.begin_run(written_in_loop)
        self._written_in_loop, self._invariants = written_in_loop, set()
        self._run_start, self._live_after = len(self._items), run[-1].live_after
        self._held, self._entering, self._last_read, self._last_write = {}, {}, {}, {}
        self._addresses = {}
        for position, op in enumerate(chain.from_iterable([block.ops for block in run]), self._run_start):
            for register in op.reads:
                self._last_read[register] = position
            for register in op.writes:
                self._last_write[register] = position
        for block in run:
            start = len(self._items)
            for op in block.ops:
                self._items.append(self._compute(op) if type(op) is Compute else self._other(op))
            self._lists[block.terminator] = self._items[start:]
        self._hand_on_variables()

    def finish(self) -> dict[Op, list[LoweredOp]]:
        """Drop what nothing needs, and name the registers of the rest."""
        for items in self._lists.values() if self._optimises else ():
            merge_loads(items)
        for item in reversed(self._items):
            if item.count:
                self._name_registers(item)
            else:
                item.outputs = []
        return self._lists

    def _name_registers(self, item: LoweredOp) -> None:
        """All that comes after it has been named."""
        outputs, writes = [], []
        for value in item.outputs:
            if value.is_needed:
                outputs.append(value)
                writes.append(value.name)
                if value.is_uniform and value.name >= self._first_fresh and self._has_uniform_registers:
                    value.words = 0
        item.outputs = outputs
        if not outputs and item.op.writes and item.op.is_pure and self._optimises:
            item.drop()
            return
        is_narrow = self._narrow(item)
        address = (
            item.base if isinstance(item.op, MemoryOp) and item.op.space in ("shared", "const") else None
        )
        operands, reads = [], []
        for value in item.inputs:
            for part in (value,) if value.parts is None else value.parts:
                part.is_needed = True
                part.is_needed_whole |= not is_narrow and value is not address
                operands.append(part)
                reads.append(part.name)
        item.operands, item.reads, item.writes = operands, reads, writes

    def _narrow(self, item: LoweredOp) -> bool:
        """ptxas computes only the lower word of a 64-bit address in shared or constant memory."""
        if len(item.outputs) != 1 or not item.op.is_pure:
            return False
        result = item.outputs[0]
        if result.words != 2 or result.is_needed_whole or result.name < self._first_fresh:
            return False
        if not item.op.instruction.name.startswith(_WORD_BY_WORD):
            return False
        item.count = item.repeats = result.words = 1
        return True

    def _compute(self, op: Compute) -> LoweredOp:
        if op.cost == "none":
            return self._other(op)
        role, cost, size, repeats, _, delay, branches = expansion(op.instruction.name, self._architecture)
        written = op.written or op
        if not written.is_counted or not written.is_pure:  # a step on the way to the instruction's own work
            role, cost, size, repeats, delay, branches = "other", None, 1, 1, 0, False
        item = LoweredOp(op, cost or op.cost, size, repeats, len(self._items), delay=delay, branches=branches)
        if branches:
            self._loads.clear()
        inputs, item.temporaries = item.inputs, min(size // 3, _MOST_TEMPORARIES) if size > 7 else 0
        for source in op.sources:
            if type(source) is Constant:
                inputs.append(self._immediate(source.bits))
            else:
                for register in source.registers:
                    inputs.append(self._read(register))
        is_regular = len(inputs) == len(op.sources) and len(op.writes) == 1

        if role == "copy" and not self._unread_specials.isdisjoint(op.reads):
            item.cost = "special"
        elif op.merges or not op.writes or not self._optimises:
            pass
        elif role in ("copy", "modifier") and op not in self._lone_negations and self._pass_on(item, role):
            return item
        elif are_immediate(inputs):
            return self._constant(item, is_immediate=True)
        elif is_regular:
            item.role = role
        self._define(item)
        self._hoist_if_invariant(item)
        if item.cost == "special":
            is_uniform = self._per_lane.isdisjoint(op.reads)
        else:
            is_uniform = item.cost.startswith("int") and are_uniform(inputs)
        for value in item.outputs:
            value.is_uniform = is_uniform
        if item.role != "other":
            fold(item, self._maker)
        self._operand_costs.charge(item)
        return item

    def _other(self, op: Op) -> LoweredOp:
        item = as_declared(op, len(self._items))
        is_weak_load = type(op) is Load and op.ordering is WEAK and not op.polls
        if not is_weak_load and not op.is_pure:
            self._loads.clear()
        if not item.count:
            self._keep_books(op)
            return item
        if not isinstance(op, MemoryOp):
            item.inputs = [self._read(register) for register in sorted(op.reads)]
        elif op.space == "param" and not op.address.registers and not op.merges and self._optimises:
            return self._constant(item, is_immediate=False)
        else:
            address = op.address.registers
            item.inputs = [
                self._read(register) for register in (*address, *sorted(op.reads.difference(address)))
            ]
            item.offset = written_offset(op)
            if address and item.offset is not None:
                if self._optimises and not any(address[0] in data.registers for data in op.data):
                    item.inputs[0], added = split_address(item.inputs[0], self._maker, self._addresses)
                    item.offset += added
                item.base = item.inputs[0]
            if op.space == "const" and not op.merges and are_immediate(item.inputs[: len(address)]):
                return self._constant(item, is_immediate=False)
            if is_weak_load and self._optimises and self._reuse_earlier_load(item):
                return item
            # Only shared and local addresses can be constants in the instruction itself.
            given = item.inputs if op.space in ("global", "generic") else item.inputs[len(address) :]
            item.constants = [value for value in given if value.parts == () and value.bits != 0]
        self._define(item)
        if isinstance(op, Load) and op.space in ("const", "param"):
            self._hoist_if_invariant(item)
        return item

    def _reuse_earlier_load(self, item: LoweredOp) -> bool:
        """nvcc leaves a second load of one address where it is inline assembly, as `__ldg` is."""
        op = item.op
        if op.guard or item.base is None or item.offset is None or len(op.writes) != 1:
            return False
        first = self._loads.setdefault((op.instruction.name, item.base, item.offset), item)
        (register,) = op.writes
        if first is item or first.is_hoisted or first.outputs[0].words != self._words[register]:
            return False
        if register in self._variables and register in self._live_after:  # it would need a move of its own
            return False
        item.merge_into(first)
        self._shared.add(first.outputs[0])
        self._hold(register, first.outputs[0])
        return True

    def _keep_books(self, op: Op) -> None:
        """An op that is no instruction leaves the registers that it updates as they were."""
        for register in op.writes - op.reads:
            parts = registers_of([self._read(source) for source in sorted(op.reads)])
            self._hold(register, Value(-1, self._words[register], parts=parts))

    def _read(self, register: int) -> Value:
        value = self._fixed.get(register) or self._held.get(register)
        if value is None:
            if register in self._lower_half_of:
                return self._read(self._lower_half_of[register])
            self._variables.add(register)
            value = Value(register, self._words[register], alignment=self._alignments.get(register, 1))
            self._held[register] = self._entering[register] = value
            if self._read_counts[register] > 1:
                self._shared.add(value)
        value.last_use = len(self._items)
        return value

    def _immediate(self, bits: int) -> Value:
        if bits not in self._immediates:
            self._immediates[bits] = immediate(bits)
        return self._immediates[bits]

    def _hold(self, register: int, value: Value) -> None:
        if register in self._lower_half_of:
            return
        if register in self._variables:
            self._held[register] = value
        else:
            self._fixed[register] = value
            if register in self._live_after:
                for part in registers_of([value]):
                    part.leaves_run = True
        if self._read_counts[register] > 1 or register in self._variables:
            self._shared.add(value)

    def _define(self, item: LoweredOp) -> None:
        op = item.op
        if op.guard and (op.merges or not op.is_pure):  # or else ptxas lets every lane compute it
            guards = [self._read(register) for register in op.guard.registers]
            item.inputs += guards if op.is_pure else []
            for value in registers_of(guards):
                if value.producer and value.producer.op.is_pure:
                    value.producer.is_guard = True
        if op.merges:
            kept = [self._read(r) for r in sorted(op.writes) if r in self._held or r in self._live_after]
            item.inputs += kept
            self._operand_costs.charge_for_merging(item, kept)
        for register in sorted(op.writes):
            is_in_unit = type(op) is TextureFetch or (type(op) is TextureLoad and op.size != 4)
            value = Value(self._next_name, 0 if is_in_unit else self._words[register], item)
            value.alignment = self._alignments.get(register, 1)
            self._next_name += 1
            item.outputs.append(value)
            self._hold(register, value)

    def _hoist_if_invariant(self, item: LoweredOp) -> None:
        """It is still computed in each turn, but takes no time there."""
        op, changing = item.op, self._written_in_loop
        if changing is None or op.guard or not self._optimises or not self._variables.isdisjoint(op.writes):
            return
        if changing.isdisjoint(op.reads - self._invariants):
            self._invariants.update(op.writes)
            item.role, item.is_hoisted = "other", True

    def _constant(self, item: LoweredOp, is_immediate: bool) -> LoweredOp:
        """Immediates and the constant bank are operands of the instructions that use them."""
        item.drop()
        for register in item.op.writes:
            value = Value(-1, self._words[register], parts=(), is_immediate=is_immediate)
            value.alignment = self._alignments.get(register, 1)
            self._hold(register, value)
        return item

    def _pass_on(self, item: LoweredOp, role: Role) -> bool:
        """Let those that read a copy read its source, unless the source will have changed by then."""
        op, inputs = item.op, item.inputs
        assert isinstance(op, Compute)
        registers = registers_of(inputs)
        for value in registers:
            if value.name < self._first_fresh and value.producer is None:
                written = self._last_write.get(value.name, -1)
                if any(
                    (target in self._live_after and target not in self._variables)
                    or item.position < written < self._last_read.get(target, -1)
                    for target in op.writes
                ):
                    return False
        if len(inputs) > 1 and len(op.writes) == 1 and len(registers) > self._words[next(iter(op.writes))]:
            return False  # halves are packed by a permutation
        is_same = role == "copy" and len(inputs) == 1
        is_same = is_same and type(op.sources[0]) in (Register, Constant)
        item.drop()
        for register in op.writes:
            if is_same and inputs[0].words in (0, self._words[register]):
                self._hold(register, inputs[0])
            else:
                value = Value(-1, self._words[register], parts=registers)
                value.is_immediate = are_immediate(inputs)
                if role == "copy" and len(inputs) == 1:
                    value.alignment = inputs[0].alignment
                self._shared.update(registers)
                self._hold(register, value)
        return True

    def _maker(self, value: Value, needs_sole_use: bool) -> LoweredOp | None:
        made = value.producer
        if made is None or made.role == "other" or value.name < self._first_fresh:
            return None
        if made.position < self._run_start:
            carried = any(part.name < self._first_fresh for part in registers_of(made.inputs))
            return None if needs_sole_use or carried else made
        return None if needs_sole_use and value in self._shared else made

    def _hand_on_variables(self) -> None:
        """Each variable's last value is made in the variable's register if it can be, or else moved there."""
        for register, value in self._held.items():
            entering = self._entering.get(register)
            if register not in self._live_after or value is entering:
                continue
            writer = self._items[self._last_write[register]]
            made = value.producer
            is_in_place = made is writer and writer.count > 0
            if not is_in_place and made and made.count and made.position >= self._run_start:
                is_free = value.name >= self._first_fresh and not value.leaves_run
                is_in_place = is_free and (entering is None or entering.last_use <= made.position)
            if is_in_place and value.name >= self._first_fresh:
                value.name, value.is_needed = register, True
                continue
            if not writer.count:
                writer.cost, writer.inputs, writer.outputs = "move", [], []
            writer.inputs.append(value)
            writer.outputs.append(Value(register, self._words[register], writer, is_needed=True))
            if writer.cost == "move":
                writer.count = writer.repeats = sum(output.words or 1 for output in writer.outputs)


@cache
def _words_in(held: Type) -> int:
    return 0 if held is PRED else -(-held.size // 4)


def _halves(ops: list[Op], variables: set[int]) -> dict[int, int]:
    """Variables that only ever hold the upper half of a word. Each shares a register with the lower."""
    unpacking = [op for op in ops if len(op.writes) == 2 and op.instruction.name == "mov.b32"]
    pairs = [op.target.registers for op in unpacking if isinstance(op, Compute) and op.writes <= variables]
    if not pairs:
        return {}
    others = {lower for lower, _ in pairs}
    others.update(*[op.writes for op in ops if not op.instruction.name.startswith("mov.")])
    return {upper: lower for lower, upper in pairs if upper not in others}
