"""cp.async (PTX ISA 9.7.9.25.3)."""

from ptxsim.config.features import Feature
from ptxsim.events.records import DEFERRED, PARTIAL, WRITES
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.isa.load_store import PREFETCH_SIZES
from ptxsim.functional.isa.synchronisation import NOTICE
from ptxsim.functional.memory import transfers
from ptxsim.functional.memory.requests import Access, read, write
from ptxsim.functional.native.across import mask_of
from ptxsim.functional.native.lanes import Lanes, constant, select
from ptxsim.functional.native.statements import Variable, when
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.memory_ops import AsyncCopy, Wait
from ptxsim.ir.operands import Constant, Derived, Source, meaning
from ptxsim.ir.ops import Op
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import BadStatement, Operand, Symbol
from ptxsim.ptx.syntax import Variable as Declared
from ptxsim.ptx.types import B32, B64, PRED, U32

_SIZES = {"ca": (4, 8, 16), "cg": (16,)}


@lowering(
    "cp.async.cop.space.global{.hint}{.prefetch} [to], [from], size, length?, policy?",
    cop="ca cg",
    space="shared shared::cta",
    hint="L2::cache_hint",
    prefetch=PREFETCH_SIZES,
    cost="memory",
    needs=Feature.ASYNC_COPY,
)
def copy(decoder: Decoder, to: Operand, from_: Operand, size_operand: Operand, *rest: Operand) -> Op:
    form, size = decoder.form, integer(size_operand)
    if size not in _SIZES[form.cop]:
        raise BadStatement(f"cp.async.{form.cop} cannot copy {size} bytes")
    if form.hint:
        decoder.source(rest[-1], B64)  # ignored, but a length must not be taken for it
        rest = rest[:-1]
    length = _length(decoder, rest[0], size) if rest else Constant(size, U32)
    (_, destination), (_, source) = decoder.address(to, form.space), decoder.address(from_, "global")
    whole = Access.of(decoder.origin, "global", size, 0, meaning(transfers.gather, size))
    partial = whole._replace(flags=PARTIAL, transfer=meaning(transfers.gather_partly, size))
    landing = Access.of(decoder.origin, "shared", size, WRITES | DEFERRED, meaning(transfers.scatter, size))
    op = AsyncCopy(
        decoder.origin,
        meaning(_copy, whole, partial, landing),
        "global",
        source,
        size,
        data=[destination, length],
    )
    op.route, op.transfer, op.landing = (
        "load" if form.cop == "ca" else "global_load",
        partial.transfer,
        landing.transfer,
    )
    return op


def _copy(
    whole: Access,
    partial: Access,
    landing: Access,
    warp: Warp,
    source: Lanes,
    destination: Lanes,
    length: Lanes,
) -> None:
    """Zeros follow the `length` bytes. The rest of the source may not exist."""
    size, copying = whole.size, warp.lanes
    warp.make_room_in_log()
    warp.refuse(length > size, "trap", f"gives a source size above the copy's {size} bytes")
    words = [Variable(constant(0, B32).spread()) for _ in range(transfers.word_count(size))]
    warp.lanes = copying & mask_of(length != 0)
    is_whole = warp.lanes & mask_of(length != size) == 0
    for condition, access, used in (
        (is_whole, whole, []),
        (~is_whole, partial, [(constant(1, U32) << length) - 1]),
    ):
        with when(condition & (warp.lanes != 0)):
            for variable, word in zip(words, read(warp, access, source, used, has_room=True), strict=True):
                variable.value = select(length != 0, word, 0)
    warp.lanes = copying
    write(landing, warp, destination, [variable.value for variable in words], has_room=True)


def _length_unless(size: int, is_ignored: Lanes) -> Lanes:
    return select(is_ignored, 0, constant(size, U32))


def _length(decoder: Decoder, operand: Operand, size: int) -> Source:
    """Given in bytes, or as a predicate that says to ignore the source."""
    register = decoder.names.find(operand.name) if isinstance(operand, Symbol) else None
    if isinstance(register, Declared) and register.type is PRED:
        return Derived(meaning(_length_unless, size), decoder.source(operand, PRED))
    return decoder.source(operand, U32)


@lowering("cp.async.commit_group", needs=Feature.ASYNC_COPY)
def commit_group(decoder: Decoder) -> Op:
    return Wait(decoder.origin, NOTICE, "commit")


def groups_spared(operand: Operand) -> int:
    if not 0 <= (count := integer(operand)) < 1 << 31:
        raise BadStatement("the number of groups must be from 0 to 2**31 - 1")
    return count


@lowering("cp.async.wait_group spared", needs=Feature.ASYNC_COPY)
def wait_group(decoder: Decoder, spared: Operand) -> Op:
    return Wait(decoder.origin, NOTICE, "copies", amount=decoder.source(groups_spared(spared), U32))


@lowering("cp.async.wait_all", needs=Feature.ASYNC_COPY)
def wait_all(decoder: Decoder) -> list[Op]:
    return [commit_group(decoder), wait_group(decoder, 0)]
