"""A program as the timing core runs it: its ops in the order of the model of ptxas, grouped into steps."""

import numpy as np
from librt.vecs import append

from ptxsim.functional.codegen import handlers
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory.service import ROUTE, transfer_recipe
from ptxsim.functional.native.linker import address_of, addresses_of
from ptxsim.functional.native.recipes import Recipe
from ptxsim.ir.blocks import distinct_blocks
from ptxsim.ir.calls import Call, Return
from ptxsim.ir.control import Block
from ptxsim.ir.memory_ops import AsyncCopy, MemoryOp
from ptxsim.ir.operands import Register
from ptxsim.ir.ops import Op
from ptxsim.ir.phases import PhaseTest, PhaseUpdate
from ptxsim.lowering import lowered
from ptxsim.lowering.pointers import pairs_taken_apart
from ptxsim.timing.core.steps import Step
from ptxsim.timing.scoreboard import wire_scoreboard
from ptxsim.timing.step_costs import steps_of

_SERVED_SPACES = ("global", "generic")


class Schedule:
    def __init__(self, program: Program, trusts_pointers: bool) -> None:
        keeps_dead_registers = program.keeps_dead_registers
        program, listing = lowered(program, trusts_pointers)
        order = {block: [each.op for each in listing[block]] for block in listing}
        self.executable = Executable(program, order, keeps_dead_registers)
        blocks = distinct_blocks(program.blocks)
        self._steps = steps_of([listing[block] for block in blocks], program.machine.settings)
        self.steps = list(self._steps.values())
        self.slots = np.array([step.slots for step in self.steps])
        self.pipes = np.array([step.pipe for step in self.steps])
        self.scoreboard_size = wire_scoreboard([listing[block] for block in blocks], self._steps)

        # Entries of the scoreboard, by the offset of a register that a cache serves
        self._entries: dict[int, int] = {}
        for op in self._steps:
            if op.is_wanted and (op.is_written_late or _may_be_served(op)):
                self._note_served(op)
        self.scoreboard_size += len(self._entries)
        self.step_at: list[Step] = []  # by PC
        for block in program.blocks:
            self._group(block, order[block])
        self._link_transfers()

    def _offsets(self, registers: set[int]) -> list[int]:
        file = self.executable.registers
        return [file.offsets[register] for register in registers if register not in file.uniform]

    def _note_served(self, op: Op) -> None:
        step = self._steps[op]
        for offset in sorted(self._offsets(op.writes)):
            entry = self._entries.setdefault(offset, self.scoreboard_size + len(self._entries))
            step.serves = append(step.serves, entry)

    def entry_of(self, register: int) -> int | None:
        """In the scoreboard. It counts the loads that have yet to serve it."""
        return next((self._entries.get(offset) for offset in self._offsets({register})), None)

    def _group(self, block: Block, ops: list[Op]) -> None:
        """An op that takes no slot is executed by the next step, which must then await its inputs too."""
        previous: Step | None = None
        touched: set[int] = set()
        for pc, op in enumerate(ops, len(self.step_at)):
            touched.update(op.reads, op.writes)
            step = self._steps[op]
            if not (step.slots or step.pipe or op.host or op is block.terminator):
                continue
            if step.last_pc >= 0:  # the block is the twin of a loop's head
                step = step.copy()
            step.pc = step.last_pc = pc
            entries = {self._entries[at] for at in self._offsets(touched) if at in self._entries}
            for entry in sorted(self._entries.values() if isinstance(op, Call | Return) else entries):
                step.touches = append(step.touches, entry)
            folded = self.executable.lowered[len(self.step_at) : pc]
            step.may_lag = all(each.is_pure for each in (*folded, op))
            if step.drains and op.guard and pc == len(self.step_at):  # or a folded op may be about to set it
                offset = self.executable.registers.offsets[op.guard.registers[0]]
                step.guard = offset if isinstance(op.guard, Register) else -offset
            if previous:
                previous.next = step
                previous.may_lag &= not step.guard
            self.step_at += [step] * (pc + 1 - len(self.step_at))
            previous, touched = step, set()
        step.ends_block, step.ends_polling_turn = True, bool(block.yield_threshold)

    def _link_transfers(self) -> None:
        executable, routes = self.executable, []
        for pc, op in enumerate(executable.lowered):
            if isinstance(op, MemoryOp) and _may_be_served(op):
                target = executable.signatures[pc].target
                receiver = Recipe(handlers.receiver, (target, op.size, op.unpack), 3) if op.unpack else None
                routes.append((pc, op, transfer_recipe(op.transfer), receiver if op.is_wanted else None))
        addresses_of(recipe for _, _, *recipes in routes for recipe in recipes if recipe)
        for pc, op, transfer, receiver in routes:
            step, fields = self.step_at[pc], executable.code["fields"][pc]
            step.transfer = _route(address_of(transfer), address_of(receiver) if receiver else 0, fields)
            if isinstance(op, AsyncCopy):
                step.landing = _route(address_of(transfer_recipe(op.landing)), 0, 0)


def _may_be_served(op: Op) -> bool:
    """Whether the timing core may perform its transfer after it has issued."""
    if isinstance(op, PhaseTest | PhaseUpdate):
        return True
    return isinstance(op, MemoryOp) and op.space in _SERVED_SPACES and not op.host


def _route(*addresses: int) -> bytes:
    return np.array(addresses, ROUTE).tobytes()


def schedule_for(launch: Launch) -> Schedule:
    """Hoisting must change no value and hide no race, so it stops at stores to the same buffer."""
    data, near = launch.parameters.data, launch.memory.near
    for offsets in launch.program.analysis(pairs_taken_apart):
        first, second = (near(int.from_bytes(data[at : at + 8].tobytes(), "little")) for at in offsets)
        if first is None or second is None or first is second:
            return launch.program.analysis(_cautious_schedule)
    return launch.program.analysis(usual_schedule)


def usual_schedule(program: Program) -> Schedule:
    return Schedule(program, trusts_pointers=True)


def _cautious_schedule(program: Program) -> Schedule:
    return Schedule(program, trusts_pointers=False)
