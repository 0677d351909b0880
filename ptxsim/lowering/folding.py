"""Lets an instruction do the work of those that make its inputs. They vanish if nothing else needs them."""

from collections.abc import Callable

from ptxsim.ir.memory_ops import MemoryOp
from ptxsim.ir.operands import Constant
from ptxsim.lowering.graph import LoweredOp, Role, Value, immediate
from ptxsim.ptx.syntax import Address, Symbol

# Gives the instruction that made a value, if its inputs are still at hand. With True, only if it has one use.
Maker = Callable[[Value, bool], LoweredOp | None]

_MOST_OFFSET = 1 << 23
_LOGIC_INPUTS = 3


def _signed(bits: int, words: int) -> int:
    half = 1 << 32 * words - 1
    return (bits + half) % (2 * half) - half


def written_offset(op: MemoryOp) -> int | None:
    """The constant in `[register + constant]`, or the whole of a constant address."""
    if isinstance(op.address, Constant):
        return op.address.bits
    addresses = [operand for operand in op.instruction.operands if isinstance(operand, Address)]
    if len(addresses) == 1 == len(op.address.registers) and isinstance(base := addresses[0].items[0], Symbol):
        return base.offset
    return None


def split_address(address: Value, maker: Maker, known: dict[Value, tuple[Value, int]]) -> tuple[Value, int]:
    """A register and a constant, which an access adds for nothing. `known` saves retracing a long chain."""
    base, offset = address, 0
    while base not in known and (add := maker(base, False)) and add.role == "add":
        earlier, constant = add.inputs if add.inputs[1].parts == () else reversed(add.inputs)
        if constant.bits is None or abs(step := _signed(constant.bits, base.words)) >= _MOST_OFFSET:
            break
        base, offset = earlier, offset + step
    base, rest = known.get(base, (base, 0))
    known[address] = base, offset + rest
    return known[address]


def fold(item: LoweredOp, maker: Maker) -> None:
    if rule := _RULES.get(item.role):
        rule(item, maker)


def _absorb(item: LoweredOp, index: int, inputs: list[Value]) -> None:
    item.inputs[index : index + 1] = inputs
    item.role = "other"


def _fold_into_sum(add: LoweredOp, maker: Maker) -> None:
    """IMAD, IMAD.WIDE and LEA scale one of two terms, and IADD3 takes three."""
    is_wide = add.outputs[0].words == 2
    for index, term in enumerate(add.inputs):
        made = maker(term, not is_wide)
        if made and made.role == "multiply" and (made.count == 1 or maker(term, True)):
            add.cost, add.count, add.repeats = made.cost, made.count, made.repeats
            return _absorb(add, index, made.inputs)
        made = maker(term, False)
        if made and made.role == "shift_left" and made.inputs[1].is_immediate:
            if (extend := maker(made.inputs[0], False)) and extend.role == "extend":
                add.cost, add.count, add.repeats = "int_multiply", 1, 1
                return _absorb(add, index, extend.inputs)
            return _absorb(add, index, made.inputs[:1])
        if made and made.role == "extend":  # the upper half's sum takes the sign from the lower
            return _absorb(add, index, made.inputs)
    if any(term.is_immediate for term in add.inputs):
        return _add_constants(add, maker)  # it may yet become an access's offset
    for index, term in enumerate(add.inputs):
        if (made := maker(term, True)) and made.role in ("add", "subtract"):
            return _absorb(add, index, made.inputs)
    return None


def _add_constants(add: LoweredOp, maker: Maker) -> None:
    """An unrolled loop's counter takes all its steps at once."""
    made, last = maker(add.inputs[0], False), add.inputs[1].bits
    first = made.inputs[1].bits if made and made.role == add.role == "add" else None
    if made and first is not None and last is not None:
        add.inputs = [made.inputs[0], immediate((first + last) % (1 << 32 * add.outputs[0].words))]


def _fold_into_logic(logic: LoweredOp, maker: Maker) -> None:
    """LOP3 is any function of three inputs, and a comparison can be combined with a predicate."""
    for index, term in enumerate(logic.inputs):
        made = maker(term, True)
        if made and made.role == "compare":
            logic.cost, logic.count, logic.repeats = made.cost, made.count, made.repeats
            return _absorb(logic, index, made.inputs)
    for index, term in enumerate(logic.inputs):
        if (made := maker(term, True)) and made.role == "logic":
            inputs = list(dict.fromkeys([*made.inputs, logic.inputs[1 - index]]))
            if len(inputs) <= _LOGIC_INPUTS and sum(value.parts == () for value in inputs) <= 1:
                logic.inputs = inputs
                return None
    return None


def _fold_into_comparison(compare: LoweredOp, maker: Maker) -> None:
    """LOP3 also says whether its result is zero."""
    made = maker(compare.inputs[0], True)
    tests_zero = compare.inputs[1].bits == 0 and compare.op.instruction.name.startswith(
        ("setp.eq", "setp.ne")
    )
    if tests_zero and made and made.role == "logic" and made.count == 1:
        compare.inputs, compare.role = list(made.inputs), "other"


def _narrow_product(mad: LoweredOp, maker: Maker) -> None:
    """IMAD.WIDE does it all, if one factor was a word and the other is a constant."""
    if mad.inputs[1].is_immediate:
        mad.count = mad.repeats = 2
        if (extend := maker(mad.inputs[0], False)) and extend.role == "extend":
            mad.count = mad.repeats = 1
            _absorb(mad, 0, extend.inputs)


def _reduce_division(divide: LoweredOp, _: Maker) -> None:
    """Other constant divisors take the long sequence: it is nvcc that turns those into products."""
    if (divisor := divide.inputs[1].bits) and divisor.bit_count() == 1:
        divide.cost, divide.count = "int", 1


_RULES: dict[Role, Callable[[LoweredOp, Maker], None]] = {
    "add": _fold_into_sum,
    "subtract": _fold_into_sum,
    "wide_multiply_add": _narrow_product,
    "logic": _fold_into_logic,
    "compare": _fold_into_comparison,
    "unsigned_divide": _reduce_division,
}
