"""A program as the timing core runs it: machine ops, in the order of the model of ptxas."""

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
from ptxsim.timing.core.machine_ops import MachineOp
from ptxsim.timing.op_costs import machine_ops_of
from ptxsim.timing.scoreboard import wire_scoreboard

_SERVED_SPACES = ("global", "generic")


class Schedule:
    def __init__(self, program: Program, trusts_pointers: bool) -> None:
        keeps_dead_registers = program.keeps_dead_registers
        program, listing = lowered(program, trusts_pointers)
        order = {block: [each.op for each in listing[block]] for block in listing}
        self.executable = Executable(program, order, keeps_dead_registers)
        blocks = distinct_blocks(program.blocks)
        self._machine_ops = machine_ops_of([listing[block] for block in blocks], program.machine.settings)
        self.machine_ops = list(self._machine_ops.values())
        self.slots = np.array([machine_op.slots for machine_op in self.machine_ops])
        self.pipes = np.array([machine_op.pipe for machine_op in self.machine_ops])
        self.scoreboard_size = wire_scoreboard([listing[block] for block in blocks], self._machine_ops)

        # Entries of the scoreboard, by the offset of a register that a cache serves
        self._entries: dict[int, int] = {}
        for op in self._machine_ops:
            if op.is_wanted and (op.is_written_late or _may_be_served(op)):
                self._note_served(op)
        self.scoreboard_size += len(self._entries)
        self.op_at: list[MachineOp] = []  # by PC
        for block in program.blocks:
            self._group(block, order[block])
        self._link_transfers()

    def _offsets(self, registers: set[int]) -> list[int]:
        file = self.executable.registers
        return [file.offsets[register] for register in registers if register not in file.uniform]

    def _note_served(self, op: Op) -> None:
        machine_op = self._machine_ops[op]
        for offset in sorted(self._offsets(op.writes)):
            entry = self._entries.setdefault(offset, self.scoreboard_size + len(self._entries))
            machine_op.serves = append(machine_op.serves, entry)

    def entry_of(self, register: int) -> int | None:
        """In the scoreboard. It counts the loads that have yet to serve it."""
        return next((self._entries.get(offset) for offset in self._offsets({register})), None)

    def _group(self, block: Block, ops: list[Op]) -> None:
        """An op that takes no slot is executed with the next machine op, which must await its inputs too."""
        previous: MachineOp | None = None
        touched: set[int] = set()
        for pc, op in enumerate(ops, len(self.op_at)):
            touched.update(op.reads, op.writes)
            machine_op = self._machine_ops[op]
            if not (machine_op.slots or machine_op.pipe or op.host or op is block.terminator):
                continue
            if machine_op.last_pc >= 0:  # the block is the twin of a loop's head
                machine_op = machine_op.copy()
            machine_op.pc = machine_op.last_pc = pc
            entries = {self._entries[at] for at in self._offsets(touched) if at in self._entries}
            for entry in sorted(self._entries.values() if isinstance(op, Call | Return) else entries):
                machine_op.touches = append(machine_op.touches, entry)
            folded = self.executable.lowered[len(self.op_at) : pc]
            machine_op.may_lag = all(each.is_pure for each in (*folded, op))
            if (
                machine_op.drains and op.guard and pc == len(self.op_at)
            ):  # or a folded op may be about to set it
                offset = self.executable.registers.offsets[op.guard.registers[0]]
                machine_op.guard = offset if isinstance(op.guard, Register) else -offset
            if previous:
                previous.next = machine_op
                previous.may_lag &= not machine_op.guard
            self.op_at += [machine_op] * (pc + 1 - len(self.op_at))
            previous, touched = machine_op, set()
        machine_op.ends_block, machine_op.ends_polling_turn = True, bool(block.yield_threshold)

    def _link_transfers(self) -> None:
        executable, routes = self.executable, []
        for pc, op in enumerate(executable.lowered):
            if isinstance(op, MemoryOp) and _may_be_served(op):
                target = executable.signatures[pc].target
                receiver = Recipe(handlers.receiver, (target, op.size, op.unpack), 3) if op.unpack else None
                routes.append((pc, op, transfer_recipe(op.transfer), receiver if op.is_wanted else None))
        addresses_of(recipe for _, _, *recipes in routes for recipe in recipes if recipe)
        for pc, op, transfer, receiver in routes:
            machine_op, fields = self.op_at[pc], executable.code["fields"][pc]
            machine_op.transfer = _route(
                address_of(transfer), address_of(receiver) if receiver else 0, fields
            )
            if isinstance(op, AsyncCopy):
                machine_op.landing = _route(address_of(transfer_recipe(op.landing)), 0, 0)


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
