"""Compiles a hot basic block whole, from the same meanings as its handlers.

Its operands are then constants, and values pass from op to op without going through the register file.
When it is compiled depends on the cache, so it must give just what the handlers give.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.codegen.handlers import Emitter, store_in_lanes
from ptxsim.functional.codegen.signatures import Signature
from ptxsim.functional.lanes import ALL_LANES, WARP_SIZE
from ptxsim.functional.native.across import flags_of, mask_of
from ptxsim.functional.native.lanes import Lanes, constant, select
from ptxsim.functional.native.recipes import Recipe
from ptxsim.functional.native.statements import (
    Struct,
    call,
    element,
    finish,
    load_to_blend,
    section,
    store,
    when,
)
from ptxsim.functional.state.layouts import CODE
from ptxsim.functional.state.warp import Facts
from ptxsim.ir.calls import Call, Return
from ptxsim.ir.ops import Op, step_back, touched_by
from ptxsim.ptx.types import PRED, U64, Type

_MOST_UNSAVED = 4  # registers, at an op that may stop; each is saved by code at every place where it does


class _Item(NamedTuple):
    signature: Signature
    fields: tuple[int, ...]
    instructions: int
    dead: tuple[int, ...]  # the offsets of the registers that nothing reads after it
    needs_register_file: bool


@dataclass(frozen=True, eq=False)
class _Listing:
    first_pc: int
    items: tuple[_Item, ...]


def recipe_of(executable: Executable, pc: int) -> Recipe:
    return Recipe(_block, (_listing(executable, pc),), 2)


def _listing(executable: Executable, first_pc: int) -> _Listing:
    block, registers, items = executable.blocks[first_pc], executable.registers, []
    live = block.live_after.among(touched_by(block.ops))
    for pc, op in reversed(list(enumerate(block.ops, first_pc))):
        dead = {registers.offsets[each] for each in (op.reads | op.writes) - live - registers.unshared}
        dead -= {registers.offsets[each] for each in op.writes & live - registers.uniform}
        end = executable.starts[pc + 1] if pc + 1 < len(executable.starts) else None
        fields = tuple(executable.fields[executable.starts[pc] : end])
        items.append(
            _Item(
                executable.signatures[pc],
                fields,
                op.is_counted,
                tuple(sorted(dead)),
                _needs_register_file(op),
            )
        )
        step_back(live, op)
    return _Listing(first_pc, tuple(reversed(items)))


def _needs_register_file(op: Op) -> bool:
    return op.crosses_lanes or bool(op.host) or isinstance(op, Call | Return)


def _block(listing: _Listing, address: Lanes, fields: Lanes) -> None:
    emitter = _BlockEmitter(address, fields, listing.items[-1].instructions)
    for pc, item in enumerate(listing.items, listing.first_pc):
        emitter.emit(pc, item, is_first=pc == listing.first_pc)


class _BlockEmitter(Emitter):
    """Registers are known by their offsets. The values that it holds are right in the active lanes only."""

    _item: _Item
    _code: Struct

    def __init__(self, address: Lanes, fields: Lanes, counted_by_caller: int) -> None:
        super().__init__(address, fields)
        self._values: dict[int, Lanes] = {}
        self._unsaved: dict[int, Lanes] = {}
        self._uniforms: dict[int, Lanes] = {}
        self._facts: dict[str, Any] = {}  # by the name of a value
        self._keeps_result = True  # false while emitting code that may be skipped
        self._uncounted = 0
        self._counted_by_caller = counted_by_caller  # if it does not stop

    def emit(self, pc: int, item: _Item, is_first: bool) -> None:
        signature, self._item = item.signature, item
        self._code = element(self.context.code, pc, CODE)
        if signature.kind == "compute" and not item.needs_register_file:
            self._keeps_result = True
            self.begin(signature)
            self.write(signature.target, signature.meaning(*self.operands(signature)))
        else:
            self._prepare(pc, item)
            if signature.kind == "compute" and not is_first:  # as a rule a matrix product, too long to repeat
                call(self._code.handler, self.address, self._code.fields)
            else:
                self.run(signature)
        self._uncounted += item.instructions
        for offset in item.dead:
            self._values.pop(offset, None)
            self._unsaved.pop(offset, None)

    def _prepare(self, pc: int, item: _Item) -> None:
        """For an op that may stop, or that reads more than its operands."""
        is_last = item.signature.kind not in ("compute", "action")
        self._keeps_result = not (item.signature.guard or item.needs_register_file or is_last)
        self.state.pc = pc
        if self._uncounted:
            self.context.instructions += self._uncounted
        self._uncounted = 0
        if item.needs_register_file or item.signature.guard or is_last or len(self._unsaved) > _MOST_UNSAVED:
            self._save(() if item.needs_register_file or not is_last else item.dead)
        if item.needs_register_file:
            self._values.clear()

    def _save(self, but: tuple[int, ...]) -> None:
        due = {offset: self._unsaved.pop(offset) for offset in list(self._unsaved) if offset not in but}
        if due:
            with section() as leave:
                with when(self.active == ALL_LANES, likely=True):
                    for offset, value in due.items():
                        store(self.address + offset, mask_of(value) if value.type is PRED else value.spread())
                    leave()
                self._blend(due)

    def _blend(self, values: dict[int, Lanes]) -> None:
        for offset, value in values.items():
            place = self.address + offset
            if value.type is PRED:
                store_in_lanes(place, value, self.active)
            else:
                store(
                    place, select(flags_of(self.active), value, load_to_blend(place, value.type, WARP_SIZE))
                )

    def stop(self, status: Lanes | int) -> None:
        self._blend(self._unsaved)
        finish(status)

    def leave_to_host(self) -> None:
        self.context.instructions += constant(self._item.instructions, U64) - self._counted_by_caller
        super().leave_to_host()

    def field(self, position: int) -> Lanes:
        return constant(self._item.fields[position], U64)

    def remaining_fields(self) -> Lanes:
        return self._code.fields + self.position * U64.size

    def load_register(self, position: int, held: Type) -> Lanes:
        offset = self._item.fields[position]
        value = self._values[offset] if offset in self._values else super().load_register(position, held)
        if self._keeps_result:
            self._values[offset] = value
        return value

    def load_uniform(self, position: int) -> Lanes:
        value = self._uniforms.get(self._item.fields[position])
        return super().load_uniform(position) if value is None else value

    def store_uniform(self, position: int, value: Lanes) -> None:
        self._uniforms[self._item.fields[position]] = value
        super().store_uniform(position, value)

    def remembered(self, value: Lanes, analyse: Callable[[], Facts]) -> Facts:
        facts = self._facts.get(value.name) or analyse()
        if self._keeps_result:
            self._facts[value.name] = facts
        return cast(Facts, facts)

    def store_register(self, position: int, value: Lanes, lanes: Lanes) -> None:
        offset = self._item.fields[position]
        if not self._keeps_result:
            self._values.pop(offset, None)
            self._unsaved.pop(offset, None)
            super().store_register(position, value, lanes)
            return
        if self._item.signature.guard:
            value = select(flags_of(lanes), value, self.load_register(position, value.type))
        self._values[offset] = self._unsaved[offset] = value
