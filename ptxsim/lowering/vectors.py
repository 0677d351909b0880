"""Merges loads of neighbouring words of shared or constant memory, where alignment is provable."""

from ptxsim.ir.memory_ops import Load
from ptxsim.ir.ops import WEAK, Compute
from ptxsim.lowering.graph import LoweredOp, Value

_VECTOR_BYTES = {"shared": (16, 8), "const": (8,)}


def merge_loads(items: list[LoweredOp]) -> None:
    """`items` is one block. Only loads with nothing but straight arithmetic and loads between them merge."""
    # By space, base and size, then by offset
    groups: dict[tuple[str, Value | None, int], dict[int, LoweredOp]] = {}
    for item in items:
        op = item.op
        if type(op) is Load and op.ordering is WEAK:
            if (
                op.space in _VECTOR_BYTES
                and item.count
                and item.offset is not None
                and not (op.guard or item.is_hoisted)
            ):
                groups.setdefault((op.space, item.base, op.size), {}).setdefault(item.offset, item)
        elif groups and (type(op) is not Compute or item.branches):
            for (space, base, size), loads in groups.items():
                aligned = [width for width in _VECTOR_BYTES[space] if not base or width <= base.alignment]
                _merge(loads, size, [width for width in aligned if 4 <= size < width])
            groups = {}


def _merge(loads: dict[int, LoweredOp], size: int, widths: list[int]) -> None:
    for width in widths:
        for start in [offset for offset in loads if offset % width == 0]:
            offsets = range(start, start + width, size)
            if all(offset in loads for offset in offsets):
                first, *others = sorted(map(loads.pop, offsets), key=lambda load: load.position)
                for load in others:
                    first.outputs += load.outputs
                    load.merge_into(first)
