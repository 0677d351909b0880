"""The copy engine in timed mode: the timing core says when the bytes of each transfer move."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.events.records import GLOBAL
from ptxsim.functional.executor import Executor
from ptxsim.functional.lanes import first_lane
from ptxsim.functional.units.copy_engine import CopyEngine
from ptxsim.functional.units.transfers import WORD_TYPES, Span, Transfer
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, SECTOR_BITS, SECTOR_BYTES, SECTORS
from ptxsim.timing.dispatcher import Dispatcher
from ptxsim.timing.sm.bulk_copies import BulkLoad, BulkStore, ClusterCopy
from ptxsim.timing.sm.tiles import Tile


class _Lines:
    """How the words of a span lie in cache lines, which are counted from that of its first."""

    def __init__(self, indices: bytes, size: int, start_in_line: int) -> None:
        offsets = np.frombuffer(indices, np.int64) * size + start_in_line
        numbers, line_of = np.unique(offsets >> LINE_BITS, return_inverse=True)
        sectors = np.zeros(len(numbers), np.int64)
        np.bitwise_or.at(sectors, line_of, 1 << (offsets >> SECTOR_BITS & SECTORS - 1))
        self.numbers: list[int] = numbers.tolist()
        self.sectors: list[int] = sectors.tolist()
        self.places: Array = (line_of * LINE_BYTES + offsets % LINE_BYTES) // size  # in the lines, joined
        self.order: Array = line_of.argsort(kind="stable")  # of the words, line by line
        ends = np.bincount(line_of).cumsum().tolist()
        self.runs = dict(zip(self.numbers, map(slice, [0, *ends], ends), strict=True))  # of that order


_lines_of = lru_cache(maxsize=256)(_Lines)


class TimedCopyEngine(CopyEngine):
    def __init__(self, executor: Executor, dispatcher: Dispatcher) -> None:
        super().__init__(executor)
        self._dispatcher = dispatcher
        self._shared_address = executor.residents.shared_arena.address
        self._latency: int = dispatcher.grid.settings.copy_engine.latency

    def perform(self, pc: int, transfer: Transfer) -> None:
        dispatcher, source = self._dispatcher, transfer.source
        flight = InFlight(
            dispatcher.warp_in(transfer.warp.slot), dispatcher.grid.op_at[pc], dispatcher.grid.issuing_at
        )
        if transfer.mbarrier is None:
            self._store(flight, transfer)
        elif isinstance(source, Span) and source.space == GLOBAL:
            self._load(flight, transfer, source)
        else:
            taken: list[Array] = []
            copy = ClusterCopy(lambda: taken.append(transfer.read()), lambda: self.land(transfer, taken[0]))
            ready_at = flight.issued_at + (self._latency if isinstance(source, Span) else 1)
            copy.start(flight.warp, -(-transfer.byte_count // SECTOR_BYTES), ready_at)

    def signal(self, offset: int, change: int) -> None:
        super().signal(offset, change)
        self._dispatcher.mbarriers.note_update(
            self._shared_address + offset, self._dispatcher.grid.events.now
        )

    def _tile(self, transfer: Transfer, span: Span) -> tuple[Tile, _Lines]:
        lines = _lines_of(span.indices.tobytes(), span.size, span.start % LINE_BYTES)
        region, first_line = self._dispatcher.memory.region_at(span.base), span.base + span.start >> LINE_BITS
        return Tile(
            self._dispatcher.sm_of(transfer.warp.slot).l1,
            region,
            first_lane(transfer.lanes),
            first_line,
            lines.numbers,
            lines.sectors,
        ), lines

    def _load(self, flight: InFlight, transfer: Transfer, source: Span) -> None:
        tile, lines = self._tile(transfer, source)

        def land(served: bytes | None) -> None:
            if served is None:
                self.land(transfer, transfer.read())
            else:
                self.land(transfer, np.frombuffer(served, WORD_TYPES[source.size]).take(lines.places))

        is_remote = [span.base for span in transfer.destinations] != [transfer.warp.block]
        BulkLoad(flight, tile, self._latency + flight.warp.sm.cluster_latency * is_remote, land).start()

    def _store(self, flight: InFlight, transfer: Transfer) -> None:
        tile, lines = self._tile(transfer, transfer.destinations[0])
        read = partial(_line_writer, transfer, lines)
        BulkStore(flight, tile, self._latency, read, transfer.reduction is not None).start()


def _line_writer(transfer: Transfer, lines: _Lines) -> Callable[[int], None]:
    (span,) = transfer.destinations
    memory, indices, words = span.memory(), span.indices[lines.order], transfer.read()[lines.order]
    return lambda line: transfer.put(memory, indices[lines.runs[line]], words[lines.runs[line]])
