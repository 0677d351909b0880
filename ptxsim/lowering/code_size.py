"""The size of code before it has been translated, by which ptxas decides to predicate or to unroll."""

from ptxsim.ir.memory_ops import Load, TextureLoad
from ptxsim.ir.ops import Compute, Op
from ptxsim.lowering.expansions import expansion

_BRANCHING = 40  # code that branches is neither predicated nor much unrolled


def size_of(ops: list[Op], architecture: int) -> int:
    """Roughly, their machine instructions: before they have been folded, but allowing for that."""
    size = 0
    for op in ops:
        if type(op) is not Compute:
            is_operand = type(op) is Load and op.space in ("param", "const")
            size += op.cost != "none" and not is_operand and type(op) is not TextureLoad
        elif op.cost != "none":
            found = expansion(op.instruction.name, architecture)
            is_free = found.role in ("copy", "modifier", "extend") or ".wide" in op.instruction.name
            size += (
                _BRANCHING if found.branches else 0 if is_free else 1 if found.role != "other" else found.size
            )
    return size
