"""What a kernel's text says about how it may synchronise."""

from ptxsim.checks.races.roles import BLOCK, CLUSTER, DEVICE, reach_of
from ptxsim.checks.races.uses import Flow, Flows, Use
from ptxsim.functional.decoding.program import Program
from ptxsim.ir.memory_ops import Atomic, Load, MemoryOp, SharedFence, Store
from ptxsim.ir.ops import WEAK
from ptxsim.ir.phases import PhaseTest, PhaseUpdate


class Survey:
    """For `Program.analysis`."""

    def __init__(self, program: Program) -> None:
        ops = [op for block in program.blocks for op in block.ops]
        self._flows = Flows(program.blocks)
        strong = [op for op in ops if op.ordering is not WEAK]
        self._reaches = {reach_of(op.ordering) for op in strong}
        self._reaches |= {BLOCK for op in strong if isinstance(op, PhaseUpdate)}
        self._reaches |= {CLUSTER for op in strong if isinstance(op, SharedFence)}
        self.may_set_flags = any(isinstance(op, Store | Atomic) and op.ordering.leaves_sm for op in strong)
        self.polls_within_blocks = any(
            isinstance(op, Load) and op.space != "shared" and not op.ordering.leaves_sm for op in strong
        )
        fences = {reach_of(op.ordering) for op in strong if op.ordering.semantics == "sc"}
        self.sc_reaches = sorted(fences | {DEVICE}) if fences else []
        self.may_hand_over = any(op.ordering.releases or op.ordering.acquires for op in strong) or any(
            flow.use > Use.DATA for op in strong if isinstance(op, Load) and (flow := self.flow_of(op))
        )

    def flow_of(self, op: MemoryOp) -> Flow | None:
        reads = isinstance(op, Load | Atomic) and not isinstance(op, PhaseTest | PhaseUpdate)
        return self._flows.of(op) if reads else None

    def reaches(self, widest: int) -> list[int]:
        """Those to follow patterns in. One that no op names adds nothing to the next wider one.

        Other grids may name others, so all keep to the device's.
        """
        own = {min(reach, widest) for reach in self._reaches}
        own |= {DEVICE for reach in self._reaches if reach > DEVICE}
        return sorted(own)
