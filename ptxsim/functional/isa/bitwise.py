"""Logic, shifts and bit fields (PTX ISA 9.7.8, and the bit instructions of 9.7.1).

`Lanes`, like PTX, shift everything out when the count reaches the width.
"""

from ptxsim.functional.decoding.declaring import bind, instruction, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.integer import INTEGERS
from ptxsim.functional.native.lanes import (
    Lanes,
    constant,
    count_ones,
    leading_zeros,
    maximum,
    minimum,
    regroup,
    reversed_bits,
    select,
)
from ptxsim.ir.operands import Constant, meaning
from ptxsim.ir.ops import Compute, Op
from ptxsim.ptx.syntax import BadStatement, Operand
from ptxsim.ptx.types import B32, TYPES, U32, Type

BITS = "b16 b32 b64"
_LONG_BITS = "b32 b64"
_LONG_INTEGERS = "u32 u64 s32 s64"
_MODES = "clamp wrap"
_NOT_FOUND = 0xFFFFFFFF

# For each mode of prmt, the selector that each value of c's low two bits stands for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _low_bits(count: Lanes, type_: Type) -> Lanes:
    return ~(constant(-1, type_) << count)


def _limited(form: Form, count: Lanes) -> Lanes:
    return minimum(count, 32) if form.mode == "clamp" else count & 31


@instruction("and.type d, a, b", type=f"pred {BITS}")
def and_(form: Form, a: Lanes, b: Lanes) -> Lanes:
    return a & b


@instruction("or.type d, a, b", type=f"pred {BITS}")
def or_(form: Form, a: Lanes, b: Lanes) -> Lanes:
    return a | b


@instruction("xor.type d, a, b", type=f"pred {BITS}")
def xor(form: Form, a: Lanes, b: Lanes) -> Lanes:
    return a ^ b


@instruction("not.type d, a", type=f"pred {BITS}")
def not_(form: Form, a: Lanes) -> Lanes:
    return ~a


@instruction("cnot.type d, a", type=BITS)
def cnot(form: Form, a: Lanes) -> Lanes:
    return a == 0


@lowering("lop3.type d, a, b, c, table", type="b32")
@lowering("lop3.op.type d|p, a, b, c, table, q:pred", op="and or", type="b32")
def lop3(decoder: Decoder, *operands: Operand) -> Op:
    target, sources = bind(decoder, operands)
    if not isinstance(sources[3], Constant):
        raise BadStatement("the table of lop3 must be a constant")
    return Compute(decoder.origin, meaning(_look_up, decoder.form), sources, target)


def _look_up(
    form: Form, a: Lanes, b: Lanes, c: Lanes, table: Lanes, q: Lanes | None = None
) -> Lanes | tuple[Lanes, Lanes]:
    rows = [-(table >> row & 1) for row in range(8)]
    for chooser in (c, b, a):
        rows = [clear ^ (clear ^ set_) & chooser for clear, set_ in zip(rows[::2], rows[1::2], strict=True)]
    (result,) = rows
    if q is None:
        return result
    return result, (result != 0) & q if form.op == "and" else (result != 0) | q


@instruction("shl.type d, a, b:u32", type=BITS)
def shl(form: Form, a: Lanes, b: Lanes) -> Lanes:
    return a << b


@instruction("shr.type d, a, b:u32", type=f"{BITS} {INTEGERS}")
def shr(form: Form, a: Lanes, b: Lanes) -> Lanes:
    return a >> b


@instruction("shf.way.mode.type d, a, b, c:u32", way="l r", mode=_MODES, type="b32")
def shf(form: Form, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    n = _limited(form, c)
    return b << n | a >> 32 - n if form.way == "l" else b << 32 - n | a >> n


@instruction("popc.type d:u32, a", type=_LONG_BITS, cost="bit_count")
def popc(form: Form, a: Lanes) -> Lanes:
    return count_ones(a)


@instruction("clz.type d:u32, a", type=_LONG_BITS, cost="bit_count")
def clz(form: Form, a: Lanes) -> Lanes:
    return leading_zeros(a)


@instruction("bfind{.shiftamt}.type d:u32, a", type=_LONG_INTEGERS, cost="bit_count")
def bfind(form: Form, a: Lanes) -> Lanes:
    zeros = leading_zeros(select(a < 0, ~a, a)).to(U32)
    found = zeros if form.shiftamt else form.type.bits - 1 - zeros
    return select(zeros == form.type.bits, _NOT_FOUND, found)


@instruction("fns.type d, mask, base, offset:s32", type="b32", cost="int_divide")
def fns(form: Form, mask: Lanes, base: Lanes, offset: Lanes) -> Lanes:
    """A search downward is one upward in the reversed mask."""
    is_downward = offset < 0
    start = select(is_downward, 31 - base, base)
    candidates = select(is_downward, reversed_bits(mask), mask) & ~_low_bits(start, B32)
    candidates = select(offset == 0, candidates & constant(1, B32) << start, candidates)
    nth, place = maximum(abs(offset).bits, 1), constant(0, B32)
    for step in (16, 8, 4, 2, 1):
        place = select(count_ones(candidates & _low_bits(place + step, B32)) < nth, place + step, place)
    return select(count_ones(candidates) < nth, _NOT_FOUND, select(is_downward, 31 - place, place))


@instruction("brev.type d, a", type=_LONG_BITS, cost="bit_count")
def brev(form: Form, a: Lanes) -> Lanes:
    return reversed_bits(a)


def _field(form: Form, position: Lanes, length: Lanes) -> tuple[Lanes, Lanes]:
    """The manual says that both are taken modulo 256; on hardware that holds for 32 bits only."""
    return (position & 0xFF, length & 0xFF) if form.type.bits == 32 else (position, length)


@instruction("bfe.type d, a, position:u32, length:u32", type=_LONG_INTEGERS)
def bfe(form: Form, a: Lanes, position: Lanes, length: Lanes) -> Lanes:
    position, length = _field(form, position, length)
    spare = a.type.bits - minimum(length, a.type.bits)
    return a >> position << spare >> spare


@instruction("bfi.type d, a, b, position:u32, length:u32", type=_LONG_BITS)
def bfi(form: Form, a: Lanes, b: Lanes, position: Lanes, length: Lanes) -> Lanes:
    position, length = _field(form, position, length)
    field = _low_bits(length, a.type) << position
    return b & ~field | a << position & field


@instruction("szext.mode.type d, a, b:u32", mode=_MODES, type="u32 s32")
def szext(form: Form, a: Lanes, b: Lanes) -> Lanes:
    spare = 32 - _limited(form, b)
    return a << spare >> spare


@instruction("bmsk.mode.type d, a, b", mode=_MODES, type="b32")
def bmsk(form: Form, a: Lanes, b: Lanes) -> Lanes:
    return _low_bits(_limited(form, b), B32) << _limited(form, a)


@instruction("prmt.type{.mode} d, a, b, c", type="b32", mode=" ".join(_PERMUTATIONS))
def prmt(form: Form, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    if form.mode:
        first, second, third, fourth = (constant(selector, B32) for selector in _PERMUTATIONS[form.mode])
        is_odd = c & 1 != 0
        c = select(c & 2 != 0, select(is_odd, fourth, third), select(is_odd, second, first))
    return regroup([_picked_byte(a, b, c >> 4 * place) for place in range(4)], B32)[0]


def _picked_byte(a: Lanes, b: Lanes, selector: Lanes) -> Lanes:
    """Bit 3 of the selector asks for the byte's sign in all its bits."""
    at_top = (select(selector & 4 != 0, b, a) << 8 * (~selector & 3)).signed
    return (at_top >> select(selector & 8 != 0, constant(31, U32), 24)).to(TYPES["b8"])
