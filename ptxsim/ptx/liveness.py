"""Which registers hold a value that may yet be read.

Thousands of them may live across thousands of blocks, so each block's are kept as bits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic

from ptxsim.ptx.flow import Edges, Node, propagate


class LiveSet:
    def __init__(self, bits: int, places: dict[int, int]) -> None:
        self.bits = bits
        self._places = places  # of each register's bit

    def __contains__(self, register: object) -> bool:
        return register in self._places and bool(self.bits >> self._places[register] & 1)

    def __iter__(self) -> Iterator[int]:
        return filter(self.__contains__, self._places)

    def among(self, registers: set[int]) -> set[int]:
        return set(filter(self.__contains__, self._places.keys() & registers))


class Liveness(Generic[Node]):
    """It settles soonest if each node comes after those that it leads to."""

    def __init__(
        self,
        nodes: Sequence[Node],
        successors: Edges[Node],
        reads: Mapping[Node, set[int]],
        kills: Mapping[Node, set[int]],
    ) -> None:
        # Most registers are read only by the node that writes them, and get no bit.
        self._places = {register: place for place, register in enumerate(set[int]().union(*reads.values()))}
        self.before: dict[Node, LiveSet] = {}

        def step_back(node: Node, after: int) -> int:
            bits = after & ~self.bits_of(kills[node]) | self.bits_of(reads[node])
            self.before[node] = LiveSet(bits, self._places)
            return bits

        settled = propagate(nodes, successors, step_back, 0)
        self.after = {node: LiveSet(bits, self._places) for node, bits in settled.items()}

    def bits_of(self, registers: Iterable[int]) -> int:
        return sum(1 << self._places[register] for register in self._places.keys() & registers)
