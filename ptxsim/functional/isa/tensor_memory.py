"""tcgen05: tensor memory, and the tensor cores that use it (PTX ISA 9.7.16)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.executor import Executor
from ptxsim.functional.isa.matrix_movement import aligned
from ptxsim.functional.lanes import ALL_LANES, first_lane, lanes_in
from ptxsim.functional.memory.requests import store_op
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.state.warp import Warp, notice, to_host
from ptxsim.functional.units.tensor.in_flight import served_by
from ptxsim.functional.units.tensor_memory import layouts, operations
from ptxsim.functional.units.tensor_memory.descriptors import blocks_of
from ptxsim.functional.units.tensor_memory.operations import Arguments, Operation, Side
from ptxsim.functional.units.tensor_memory.storage import COLUMNS, Pattern
from ptxsim.functional.units.tensor_memory.unit import TensorMemories
from ptxsim.ir.memory_ops import Store
from ptxsim.ir.operands import Constant, Source, Sources, meaning
from ptxsim.ir.ops import Action, Op
from ptxsim.ir.tensor_memory import (
    ReserveColumns,
    TensorCommit,
    TensorFence,
    TensorLoad,
    TensorStore,
    TensorWait,
    TensorWork,
)
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import Address, BadStatement, Operand, Vector
from ptxsim.ptx.types import B32, B64, PRED, TYPES, U32

_NEEDS: dict[str, Any] = {"needs": Feature.TENSOR_MEMORY}
_OPTIONS: dict[str, Any] = _NEEDS | {"group": "cta_group::1 cta_group::2", "cost": "barrier"}
_MOST_REGISTERS = 128
_ZERO = Constant(0, U32)


def _address(decoder: Decoder, operand: Operand) -> Source:
    if not isinstance(operand, Address) or len(operand.items) != 1:
        raise BadStatement("an address of tensor memory in [brackets] is needed here")
    return decoder.source(operand.items[0], U32)


def _by_whole_warp(warp: Warp, agreed: list[Lanes], *others: list[Lanes]) -> None:
    warp.refuse(warp.lanes != ALL_LANES, "trap", "runs {op.instruction.name} without the whole of its warp")
    to_host(warp, [warp.agreed(each, "gives {:#x}") for each in agreed], others)


# Allocation


def _reserve(
    blocks: int, executor: Executor, warp: ResidentWarp, pc: int, lanes: int, operands: Array
) -> None:
    executor.unit(TensorMemories).reserve(warp, pc, operands.item(0, first_lane(lanes)), blocks)


def _hand_over_count(warp: Warp, _group: Lanes, count: Lanes) -> None:
    _by_whole_warp(warp, [count])


@lowering("tcgen05.alloc.group.sync.aligned{.space}.b32 [dst], count", space="shared::cta", **_OPTIONS)
def allocate(decoder: Decoder, dst: Operand, count: Operand) -> list[Op]:
    origin, first = decoder.origin, decoder.temporary(B32)
    wait = ReserveColumns(
        origin, origin.instruction, meaning(_hand_over_count), sources=[decoder.source(count, U32)]
    )
    take = Action(origin, meaning(to_host), target=first)
    take.host = lambda executor, warp, *_: [executor.unit(TensorMemories).address_granted(warp)]
    store = store_op(
        Store, decoder.costing("memory"), decoder.address(dst, decoder.form.space), B32.size, Sources([first])
    )
    return [served_by(partial(_reserve, blocks_of(decoder.form)), wait), take, store]


def _free(executor: Executor, warp: ResidentWarp, pc: int, _lanes: int, operands: Array) -> None:
    executor.unit(TensorMemories).free(warp, pc, *operands[:2, 0].tolist())


@lowering("tcgen05.dealloc.group.sync.aligned.b32 address, count", **_OPTIONS)
def free(decoder: Decoder, address: Operand, count: Operand) -> list[Op]:
    sources = Sources([decoder.source(address, B32), decoder.source(count, U32)])
    return aligned(decoder, served_by(_free, Action(decoder.origin, meaning(_by_whole_warp), [sources])))


@lowering("tcgen05.relinquish_alloc_permit.group.sync.aligned", **_OPTIONS)
def relinquish(decoder: Decoder) -> list[Op]:
    op = Action(decoder.origin, meaning(to_host))
    op.host = lambda executor, warp, *_: executor.unit(TensorMemories).relinquish(warp)
    return aligned(decoder, op)


# Loads and stores


def _registers_of(form: Form) -> int:
    return layouts.REGISTERS[form.shape] * int(form.num[1:])


_TRANSFERS: dict[str, Any] = _NEEDS | {
    "shape": " ".join(layouts.REGISTERS),
    "num": " ".join(f"x{1 << power}" for power in range(8)),
    "legal": lambda form: _registers_of(form) <= _MOST_REGISTERS,
    "cost": "memory",
}


def _pattern(form: Form, offsets: Sequence[Operand]) -> Pattern:
    if len(offsets) != (form.shape == "16x32bx2"):
        raise BadStatement("the offset of the second half goes with .16x32bx2, and no other shape")
    if not 0 <= (offset := integer(offsets[0]) if offsets else 0) < COLUMNS:
        raise BadStatement(f"the offset of the second half must be below {COLUMNS}")
    return layouts.of_registers(form.shape, _registers_of(form), bool(form.pack), offset)


def _load(
    pattern: Pattern, executor: Executor, warp: ResidentWarp, pc: int, _lanes: int, operands: Array
) -> Array:
    words = executor.unit(TensorMemories).registers(warp, pc, pattern, operands.item(0), writes=False).read()
    return words if words.ndim == 2 else words[0] & 0xFFFF | words[1] << 16


@lowering(
    "tcgen05.ld.sync.aligned.shape.num{.pack}.b32 r, [address], offset?", pack="pack::16b", **_TRANSFERS
)
def load(decoder: Decoder, r: Operand, address: Operand, *offsets: Operand) -> list[Op]:
    targets = decoder.targets(r, B32, _registers_of(decoder.form))
    op = TensorLoad(decoder.origin, meaning(_by_whole_warp), [Sources([_address(decoder, address)])], targets)
    op.host = partial(_load, _pattern(decoder.form, offsets))
    return aligned(decoder, op)


def _store(
    pattern: Pattern, executor: Executor, warp: ResidentWarp, pc: int, _lanes: int, operands: Array
) -> None:
    words = operands[1:][: pattern.places.shape[-2]]
    target = executor.unit(TensorMemories).registers(warp, pc, pattern, operands.item(0), writes=True)
    target.write(words if pattern.places.ndim == 2 else np.stack([words & 0xFFFF, words >> 16]))


@lowering(
    "tcgen05.st.sync.aligned.shape.num{.pack}.b32 [address], offset?, r", pack="unpack::16b", **_TRANSFERS
)
def store(decoder: Decoder, address: Operand, *rest: Operand) -> list[Op]:
    sources = [
        Sources([_address(decoder, address)]),
        decoder.sources(rest[-1], B32, _registers_of(decoder.form)),
    ]
    op = TensorStore(decoder.origin, meaning(_by_whole_warp), sources)
    return aligned(decoder, served_by(partial(_store, _pattern(decoder.form, rest[:-1])), op))


@lowering("tcgen05.which.sync.aligned", which="wait::ld wait::st", **_NEEDS)
def wait(decoder: Decoder) -> list[Op]:
    op = TensorWait(decoder.origin, meaning(notice))
    op.is_for_loads = decoder.form.which == "wait::ld"
    return aligned(decoder, op)


@lowering("tcgen05.which", which="fence::before_thread_sync fence::after_thread_sync", **_NEEDS)
def fence(decoder: Decoder) -> Op:
    op = TensorFence(decoder.origin, meaning(notice))
    op.is_after_sync = decoder.form.which == "fence::after_thread_sync"
    return op


# Asynchronous operations


def _work(decoder: Decoder, sources: list[Source], plan: Callable[[list[int], list[Side]], Operation]) -> Op:
    form, count = decoder.form, len(sources)

    def start(executor: Executor, warp: ResidentWarp, pc: int, lanes: int, operands: Array) -> None:
        for lane in lanes_in(lanes):
            executor.unit(TensorMemories).start(
                warp, pc, lane, form, partial(plan, operands[:count, lane].tolist())
            )

    return served_by(start, TensorWork(decoder.costing("int"), meaning(to_host), sources))


def _is_legal_copy(form: Form) -> bool:
    needed = {"64x128b": "warpx2", "32x128b": "warpx4"}.get(form.shape, "")
    return (form.multicast or "").partition("::")[0] == needed and bool(form.b8x16) == bool(form.packed)


@lowering(
    "tcgen05.cp.group.shape{.multicast}{.b8x16}{.packed} [address], descriptor",
    shape="128x256b 4x256b 128x128b 64x128b 32x128b",
    multicast="warpx2::02_13 warpx2::01_23 warpx4",
    packed="b6x16_p32 b4x16_p64",
    legal=_is_legal_copy,
    **_OPTIONS,
)
def copy(decoder: Decoder, address: Operand, descriptor: Operand) -> Op:
    form, sources = decoder.form, [_address(decoder, address), decoder.source(descriptor, B64)]
    return _work(decoder, sources, lambda values, sides: operations.copy(form, sides, *values))


@lowering("tcgen05.shift.group.down [address]", **_OPTIONS)
def shift(decoder: Decoder, address: Operand) -> Op:
    return _work(
        decoder, [_address(decoder, address)], lambda values, sides: operations.shift(sides, *values)
    )


_PLAIN_KINDS = "kind::f16 kind::tf32 kind::f8f6f4 kind::i8"
_SCALES = {
    "kind::mxf8f6f4": (None, "scale_vec::1X", "block32"),
    "kind::mxf4": (None, "scale_vec::2X", "block32"),
    "kind::mxf4nvf4": ("scale_vec::2X", "scale_vec::4X", "block16", "block32"),
}


def _collectors(*buffers: str) -> str:
    """They let a GPU keep a factor, which it is free to read again."""
    return " ".join(
        f"collector::{each}::{use}" for each in buffers for use in ("fill", "use", "lastuse", "discard")
    )


@lowering(
    "tcgen05.mma{.sp}.group.kind{.collector} [d], a, b, [metadata]?, idesc, disabled?, adds, halvings?",
    kind=_PLAIN_KINDS,
    collector=_collectors("a"),
    **_OPTIONS,
)
@lowering(
    "tcgen05.mma{.sp}.group.kind.block_scale{.scales}{.collector} "
    "[d], a, b, [metadata]?, idesc, [a_scales], [b_scales], adds",
    kind=" ".join(_SCALES),
    scales="scale_vec::1X scale_vec::2X scale_vec::4X block16 block32",
    collector=_collectors("a"),
    legal=lambda form: form.scales in _SCALES[form.kind],
    **_OPTIONS,
)
@lowering(
    "tcgen05.mma.ws{.sp}.group.kind{.collector} [d], a, b, [metadata]?, idesc, adds, zero_columns?",
    kind=_PLAIN_KINDS,
    collector=_collectors("b0", "b1", "b2", "b3"),
    group="cta_group::1",
    cost="barrier",
    **_NEEDS,
)
def multiply(decoder: Decoder, d: Operand, a: Operand, b: Operand, *others: Operand) -> Op:
    form, machine, rest, has_a_in_memory = (
        decoder.form,
        decoder.program.machine,
        list(others),
        isinstance(a, Address),
    )

    def take() -> Operand:
        if not rest:
            raise BadStatement("an operand is missing")
        return rest.pop(0)

    given = {
        "d": _address(decoder, d),
        "a": _address(decoder, a) if has_a_in_memory else decoder.source(a, B64),
    }
    given |= {"b": decoder.source(b, B64), "metadata": _address(decoder, take()) if form.sp else _ZERO}
    given["descriptor"] = decoder.source(take(), B32)
    if form.block_scale:
        given |= {"a_scales": _address(decoder, take()), "b_scales": _address(decoder, take())}
    has_mask = rest and isinstance(rest[0], Vector) and not (form.ws or form.block_scale)
    masks = decoder.sources(take(), B32, 4 * blocks_of(form)).items if has_mask else []
    given["adds"] = decoder.source(take(), PRED)
    if rest and form.ws:
        given["zero_columns"] = decoder.source(take(), B64)
    elif rest and form.kind in ("kind::f16", "kind::tf32") and integer(rest[0]) in range(16):
        given["halvings"] = decoder.source(take(), U32)
    if rest:
        raise BadStatement(
            "there is an operand too many; scale-input-d is from 0 to 15, and for f16 and tf32"
        )
    sources = [given.get(name, _ZERO) for name in Arguments._fields[:-1]]

    def plan(values: list[int], sides: list[Side]) -> Operation:
        disabled = sum(word << 32 * place for place, word in enumerate(values[len(sources) :]))
        arguments = Arguments._make([*values[: len(sources)], disabled])
        return operations.multiplication(form, machine, has_a_in_memory, sides, arguments)

    return _work(decoder, [*sources, *masks], plan)


def _commit(
    is_multicast: bool, executor: Executor, warp: ResidentWarp, pc: int, lanes: int, operands: Array
) -> None:
    for lane in lanes_in(lanes):
        address, mask = operands[:2, lane].tolist()
        executor.unit(TensorMemories).commit(
            warp, pc, lane, address, lanes_in(mask) if is_multicast else None
        )


@lowering(
    "tcgen05.commit.group.signal{.space}{.multicast}.b64 [mbar], mask?",
    signal="mbarrier::arrive::one",
    space="shared::cluster",
    multicast="multicast::cluster",
    **_OPTIONS,
)
def commit(decoder: Decoder, mbarrier: Operand, *mask: Operand) -> Op:
    if bool(mask) != bool(decoder.form.multicast):
        raise BadStatement("a mask goes with .multicast::cluster")
    sources = [
        decoder.address(mbarrier, decoder.form.space)[1],
        *(decoder.source(each, TYPES["b16"]) for each in mask),
    ]
    return served_by(
        partial(_commit, bool(mask)), TensorCommit(decoder.costing("int"), meaning(to_host), sources)
    )
