"""What the check needs to know of a program: the places of its registers, and how to follow each op."""

from collections.abc import Iterable
from typing import Final

import numpy as np

from ptxsim.checks.memcheck.native import layouts, trackers
from ptxsim.checks.memcheck.native.dispatch import dispatch
from ptxsim.checks.memcheck.native.layouts import ALWAYS, BOUNDS, DETAIL_SHIFT, IN_REGISTER, KIND_SHIFT, PLAN
from ptxsim.checks.memcheck.provenance import Extent, trace_addresses
from ptxsim.common.arrays import Array
from ptxsim.events.records import LOCAL
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.codegen.signatures import Signature
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.native.linker import address_of
from ptxsim.functional.native.recipes import Recipe
from ptxsim.ir.bulk_copies import AsyncStore, BulkCopy
from ptxsim.ir.control import Predication, Terminator
from ptxsim.ir.convergence import Collective
from ptxsim.ir.memory_ops import AsyncCopy, Atomic, MemoryOp, Store
from ptxsim.ir.operands import Constant
from ptxsim.ir.ops import Op
from ptxsim.ir.phases import PhaseInit, PhaseUpdate
from ptxsim.ir.tensor_memory import TensorStore
from ptxsim.ir.warpgroup import Multiply, Settle
from ptxsim.ptx.types import TYPES

_WIDEST_ALIGNMENT: Final = 16
_ATOMIC_EFFECTS: Final = {
    "exch": layouts.EXCHANGES,
    "and": layouts.CLEARS_BITS,
    "or": layouts.SETS_BITS,
    "cas": layouts.COMPARES,
}


class Plans:
    """Of one executable. Registers that share a place in the register file share a shadow."""

    def __init__(self, executable: Executable, written: Program) -> None:
        program, file, self._ops = executable.program, executable.registers, executable.lowered
        self._signatures = executable.signatures
        offsets = {register: at for register, at in file.offsets.items() if register not in file.uniform}
        distinct = sorted(set(offsets.values()))
        self.place_at = np.zeros(file.warp_bytes // 4, np.uint32)
        self.place_at[np.array(distinct, np.intp) // 4] = np.arange(len(distinct)) + ALWAYS + 1
        self.places = {register: self.place_at.item(at // 4) for register, at in offsets.items()}
        self.place_count = len(distinct) + ALWAYS + 1
        self.set_words = -(-self.place_count // 64)

        sets = [self._set_of(op) for op in self._ops]
        self.op_sets = self._packed(sets)
        for block, first in executable.pcs.items():
            for pc in range(first + 1, first + len(block.ops)):
                sets[first] |= sets[pc]
        self.block_sets = self._packed(sets)

        unset = sorted(
            register
            for routine in program.routines.values()
            for register in set(routine.entry.live_before) - routine.parameter_registers
            if register in offsets and register not in program.specials.values()
        )
        self.entry_places = np.array([self.places[register] for register in unset], np.uint64)
        self.entry_origins = np.array(unset, np.uint64) << DETAIL_SHIFT | IN_REGISTER << KIND_SHIFT

        self.extents = written.analysis(trace_addresses)
        self.table = np.zeros(len(self._ops), PLAN)
        self.table["handler"] = executable.handlers
        self._bounds: dict[frozenset[Extent], Array] = {}
        for pc, op in enumerate(self._ops):
            if isinstance(op, MemoryOp):
                self._plan_access(pc, op)

        self.code = executable.code.copy()
        self.code["handler"], self.code["heat"] = address_of(Recipe(dispatch, (), 2)), 0
        self.code["count"] = [op.is_counted for op in self._ops]

    def _set_of(self, op: Op) -> int:
        """The places that must have no unset bits for it to run without its tracker."""
        if isinstance(op, Settle):
            return 0  # the sums got their shadows when their multiplication issued
        registers = op.reads - op.writes if isinstance(op, Multiply) else op.reads | op.writes
        places = {self.places[register] for register in registers if register in self.places}
        return sum(1 << place for place in places) | _is_shuffle(op) << ALWAYS

    def _packed(self, sets: Iterable[int]) -> Array:
        return np.frombuffer(b"".join(each.to_bytes(8 * self.set_words, "little") for each in sets), "u8")

    def _plan_access(self, pc: int, op: MemoryOp) -> None:
        plan, extents = self.table[pc], self.extents.get(op.written or op)
        plan["effect"] = _effect_of(op)
        # Other threads may ignore a value that comes with a tag, as with the last tile's sum in CUB.
        plan["is_message"] = isinstance(op, Store) and op.ordering.scope == "gpu"
        if op.cost == "memory":  # and not a call's parameter
            alignments = [extent.variable.alignment for extent in extents or ()]
            plan["padding"] = min(max(alignments, default=_WIDEST_ALIGNMENT), _WIDEST_ALIGNMENT)
        if extents:
            if extents not in self._bounds:
                rows = [(each.space, each.start, each.end, each.space == LOCAL) for each in extents]
                self._bounds[extents] = np.array(rows, BOUNDS)
            plan["bounds"], plan["bound_count"] = self._bounds[extents].ctypes.data, len(extents)

    def link_tracker(self, pc: int) -> None:
        """Most ops never meet an unset value, so theirs is never compiled."""
        self.table["tracker"][pc] = address_of(_tracker_of(self._ops[pc], self._signatures[pc]))


def _opcode(op: Op) -> str:
    return op.instruction.name.partition(".")[0]


def _is_shuffle(op: Op) -> bool:
    return isinstance(op, Collective) and _opcode(op) == "shfl"


def _effect_of(op: MemoryOp) -> int:
    if isinstance(op, Atomic):
        return _ATOMIC_EFFECTS.get(op.operation, layouts.COMBINES)
    if isinstance(op, AsyncCopy):
        return layouts.COPIES
    return layouts.STORES if isinstance(op, Store) else layouts.LOADS


def _manner_of(op: Op) -> int:
    """Compilers copy a struct's padding, and set a bit field, with these as well as with moves."""
    opcode, *modifiers = op.instruction.name.split(".")
    has_mask = opcode in ("and", "or") and any(isinstance(source, Constant) for source in op.sources)
    is_resize = opcode == "cvt" and all(each in TYPES and not TYPES[each].is_float for each in modifiers)
    if has_mask or is_resize or opcode in ("mov", "movmatrix", "wmma", "cvta", "prmt", "bfi", "bfe"):
        return trackers.DERIVES if op.crosses_lanes else trackers.MOVES
    if opcode in ("add", "sub") and len(modifiers) == 1 and not TYPES[modifiers[0]].is_float:
        return trackers.ADDS if opcode == "add" else trackers.SUBTRACTS
    others = {"selp": trackers.SELECTS, "or": trackers.MERGES, "shl": trackers.SHIFTS, "shr": trackers.SHIFTS}
    return others.get(opcode, trackers.DERIVES)


def _tracker_of(op: Op, signature: Signature) -> Recipe:
    if op.is_pure:
        crosses_lanes = op.crosses_lanes or _opcode(op) == "movmatrix"
        return Recipe(trackers.track_compute, (signature, _manner_of(op), crosses_lanes), 2)
    if isinstance(op, Collective):
        return Recipe(trackers.track_collective, (signature, _is_shuffle(op)), 2)
    if isinstance(op, MemoryOp) and not isinstance(op, AsyncStore):
        written = 0
        if isinstance(op, Store | Atomic) and not isinstance(op, PhaseInit | PhaseUpdate):
            written = 2 if isinstance(op, Atomic) and op.operation == "cas" else 1
        return Recipe(
            trackers.track_access, (signature, written, op.size, op.unpack if op.writes else None), 2
        )
    # Of these, the first few operands say where the data is, and the data may be unset.
    if isinstance(op, AsyncStore | Multiply | TensorStore):
        return Recipe(trackers.track_other, (signature, layouts.AS_ADDRESS, 1), 2)
    use = layouts.AS_ADDRESS if isinstance(op, BulkCopy) else layouts.AS_OPERAND
    count = 0 if _opcode(op) in ("shfl", "vote") else len(op.sources)
    use = layouts.AS_CONDITION if isinstance(op, Terminator | Predication) else use
    return Recipe(trackers.track_other, (signature, use, count), 2)
