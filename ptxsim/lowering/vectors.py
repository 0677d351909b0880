"""Merges loads of neighbouring words of shared memory into one vector load, where alignment is provable."""

from ptxsim.ir.memory_ops import Load
from ptxsim.ir.ops import WEAK, Compute
from ptxsim.lowering.graph import Emitted, Value

_VECTOR_BYTES = (16, 8)


def merge_shared_loads(items: list[Emitted]) -> None:
    """`items` is one block. Only loads with nothing but arithmetic and other loads between them merge."""
    groups: dict[tuple[Value | None, int], dict[int, Emitted]] = {}  # by base and size, then by offset
    for item in items:
        op = item.op
        if type(op) is Load and op.ordering is WEAK:
            if op.space == "shared" and item.offset is not None and not op.guard and op.size in (4, 8):
                groups.setdefault((item.base, op.size), {}).setdefault(item.offset, item)
        elif groups and type(op) is not Compute:
            for (base, size), loads in groups.items():
                _merge(loads, size, base.alignment if base else _VECTOR_BYTES[0])
            groups = {}


def _merge(loads: dict[int, Emitted], size: int, base_alignment: int) -> None:
    for width in [width for width in _VECTOR_BYTES if size < width <= base_alignment]:
        for start in [offset for offset in loads if offset % width == 0]:
            offsets = range(start, start + width, size)
            if all(offset in loads for offset in offsets):
                first, *others = sorted(map(loads.pop, offsets), key=lambda load: load.position)
                for load in others:
                    first.outputs += load.outputs
                    load.merged_into, load.count, load.repeats = first, 0, 0
