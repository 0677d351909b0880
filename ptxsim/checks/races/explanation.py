"""Puts races and reads of uninitialised memory into words."""

from dataclasses import dataclass
from typing import NamedTuple

from ptxsim.checks.races.judge import is_non_coherent
from ptxsim.checks.races.synchronisation import BLOCK, reach_of
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory import Buffer
from ptxsim.functional.memory_ops import AsyncCopy, MemoryOp
from ptxsim.functional.ops import WEAK
from ptxsim.results import Finding


class Party(NamedTuple):
    op: MemoryOp
    block: int
    thread: int


@dataclass(frozen=True)
class Place:
    space: str
    name: str
    index: int

    @classmethod
    def of(cls, launch: Launch, memory: Buffer | str, offset: int) -> "Place":
        if isinstance(memory, Buffer):
            return cls("global", memory.name, memory.element_at(offset))
        if memory == "shared":
            for variable, start in launch.program.static_shared.offsets.items():
                if start <= offset < start + variable.size:
                    return cls(memory, variable.name, (offset - start) // variable.type.size)
            return cls(memory, "dynamic shared memory", offset - launch.shared_size + launch.dynamic_shared)
        return cls(memory, "local memory", offset)

    def __str__(self) -> str:
        return f"{self.name}[{self.index}]"


def _verb(party: Party, place: Place) -> str:
    return "writes" if isinstance(party.op, AsyncCopy) and place.space == "shared" else party.op.verb


def race(launch: Launch, place: Place, first: Party, second: Party) -> Finding:
    one, other = (launch.name_thread(party.block, party.thread) for party in (first, second))
    message = (
        f"{one} {_verb(first, place)} {place} and {other} {_verb(second, place)} it, in no order"
        f"\n  {one}:{launch.cite(first.op)}\n  {other}:{launch.cite(second.op)}"
        f"\n  help: {_advice(launch, place, first, second)}"
    )
    details = {"buffer": place.name, "index": place.index, "other": launch.identify(*first)}
    return Finding("race", message, launch.identify(*second) | details, count=0)


def uninitialised(launch: Launch, place: Place, reader: Party) -> Finding:
    who = launch.name_thread(reader.block, reader.thread)
    message = f"{who} reads {place}, which nothing has written{launch.cite(reader.op)}"
    details = launch.identify(*reader) | {"buffer": place.name, "index": place.index}
    return Finding("uninitialised", message, details, count=0)


def _advice(launch: Launch, place: Place, first: Party, second: Party) -> str:
    orderings = first.op.ordering, second.op.ordering
    if is_non_coherent(second.op):
        return "nothing orders ld.global.nc (__ldg, const __restrict__) after a write. Use a plain load."
    if isinstance(first.op, AsyncCopy) and place.space == "shared":
        return (
            "the copy may still be under way. Its thread must wait for it (cp.async.wait_group), "
            "and other threads need a barrier after that wait."
        )
    if WEAK not in orderings and first.op.size != second.op.size:
        return "atomic and volatile accesses are safe together only if they have the same size."
    if WEAK not in orderings:
        return "the threads are in different blocks, so both accesses need gpu scope."
    if first.block == second.block and first.thread // WARP_SIZE == second.thread // WARP_SIZE:
        return "lanes of a warp need not run in step. Put bar.warp.sync (__syncwarp) between the two."
    if first.block == second.block:
        return "put bar.sync (__syncthreads) between the two."

    everywhere = [op.ordering for block in launch.program.blocks for op in block.ops]
    fix = (
        "One thread must release after its access (st.release.gpu, or __threadfence before the flag), and "
        "the other must acquire before its own (ld.acquire.gpu, or __threadfence after the flag). "
        "If this location is the flag, make both accesses relaxed or atomic."
    )
    for name, found in (
        ("release", [o for o in everywhere if o.releases]),
        ("acquire", [o for o in everywhere if o.acquires]),
    ):
        if not found:
            return f"the kernel has no {name}. {fix}"
        if all(reach_of(ordering) == BLOCK for ordering in found):
            return f"the kernel's {name} has {found[0].scope} scope, too narrow for two blocks. {fix}"
    return f"no release and acquire link the two blocks here. {fix}"
