"""The seam between what instructions mean and when they happen."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from mypy_extensions import mypyc_attr

from ptxsim.functional.bulk import CopyUnit
from ptxsim.functional.tensor.unit import TensorUnit
from ptxsim.ptx.types import Array

if TYPE_CHECKING:
    from ptxsim.functional.batch import Batch
    from ptxsim.functional.memory import Buffer
    from ptxsim.functional.memory_ops import AsyncCopy, Atomic, Load, Probe, Store, Wait
    from ptxsim.functional.ops import Op
    from ptxsim.functional.spaces import Access


class Arrivals(NamedTuple):
    """Warps that reach a block-wide barrier. Each array has one entry per warp."""

    op: Op
    rows: Array
    barriers: Array
    warps_expected: Array  # 0 for the whole block
    votes: Array | None  # for bar.red: threads that vote true, plus threads that vote << 32
    waits: bool


@mypyc_attr(allow_interpreted_subclasses=True)
class Port:
    """Everything that an op asks of the world outside its warp.

    The methods with a body act at once. A mode that defers a result returns None instead,
    and calls the op's `receive` when it has the result.
    """

    copy_unit: CopyUnit
    tensor_unit: TensorUnit

    def load(self, batch: Batch, op: Load, access: Access) -> Array | None:
        return access.read()

    def store(self, batch: Batch, op: Store, access: Access, words: Array) -> None:
        if access.space == "global":
            access.buffer.begin_writing()
        access.write(words, batch.size)

    def atomic(self, batch: Batch, op: Atomic, access: Access, operands: list[Array]) -> Array | None:
        if access.space == "global":
            access.buffer.begin_writing()
        indices = access.of_active_lanes(access.indices(), batch.size)
        return op.rules[access.space].apply(access.words(), indices, operands, op.is_wanted)

    def copy(self, batch: Batch, op: AsyncCopy, source: Access | None, destination: Access) -> None:
        """With no source, write zeros."""
        words = source.read() if source else np.zeros(1, destination.words().dtype)
        destination.write(destination.of_active_lanes(words, batch.size), batch.size)

    def peek(self, buffer: Buffer, offset: int, size: int) -> bytes:
        """The current bytes of a buffer, as the host would see them."""
        return buffer.data[offset : offset + size].tobytes()

    def when_issued(self, op: Op | None, lanes: Array, tell: Callable[[int], None], first: int = 0) -> None:
        """Report each row with any `lanes`, counted from `first`, as it issues an op (None: the last one)."""
        for row in np.flatnonzero(lanes).tolist():
            tell(first + row)

    def when_performed(
        self, op: Op, access: Access, lanes: Array, tell: Callable[[int, range | None], None]
    ) -> None:
        """Report each row of a global access as it takes effect, with the addresses that do if not all."""
        for row in np.flatnonzero(lanes).tolist():
            tell(row, None)

    @abstractmethod
    def probe(self, batch: Batch, op: Probe, active: Array | None) -> Array | None: ...

    @abstractmethod
    def wait(self, batch: Batch, op: Wait, active: Array | None) -> None: ...

    @abstractmethod
    def arrive(self, batch: Batch, arrivals: Arrivals) -> None: ...
