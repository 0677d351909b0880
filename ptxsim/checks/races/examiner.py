"""Keeps the history of each memory, has it judged when it grows long, and collects the findings."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from ptxsim.checks.races import explanation
from ptxsim.checks.races.explanation import Party, Place
from ptxsim.checks.races.history import LANE_BITS, Events, History
from ptxsim.checks.races.judge import Judge
from ptxsim.checks.races.order import Ledger
from ptxsim.checks.races.proxies import ProxyFences
from ptxsim.checks.races.roles import Role
from ptxsim.checks.races.visits import Visits
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory import Buffer
from ptxsim.functional.special import RESERVED_REGION
from ptxsim.functional.stack import aligned
from ptxsim.functional.wave import Wave
from ptxsim.ptx.types import Array
from ptxsim.results import Finding


class Examiner:
    def __init__(self, launch: Launch, ledger: Ledger) -> None:
        self._launch = launch
        self._ledger = ledger
        self.fences = ProxyFences(launch.blocks_per_cluster)
        self.visits = Visits(ledger, launch.warps_per_block)
        self._histories: defaultdict[Buffer | str, History] = defaultdict(History)
        self._waves: set[Wave] = set()
        self._numbers: dict[Role, int] = {}
        self._findings: dict[Hashable, Finding] = {}
        # One history serves the shared memory of all blocks, and one the local memory of all threads.
        self.strides = {
            "shared": aligned(launch.shared_size, 16),
            "local": aligned(launch.program.kernel.frame_size, 16),
        }

    def findings(self) -> list[Finding]:
        for memory, history in self._histories.items():
            if history.is_written or isinstance(memory, str):
                self._examine(memory, history)
        if not any(wave.live.any() for wave in self._waves):
            for event, host in zip(*(column.tolist() for column in self.visits.late()), strict=True):
                party = self._party(event)
                key = explanation.outlasting, party.role.op.instruction
                if key not in self._findings:
                    self._findings[key] = explanation.outlasting(self._launch, party, host)
                self._findings[key].count += 1
        return sorted(self._findings.values(), key=lambda finding: (finding.kind, finding.details["line"]))

    def history_for(self, memory: Buffer | str, role: Role, wave: Wave) -> tuple[History, int]:
        """The history that an access goes to, examined if it is long; and the number of its role."""
        self._waves.add(wave)
        history = self._histories[memory]
        if history.is_due:
            self._examine(memory, history)
            self._forget_finished_blocks(memory, history, wave)
        history.is_written |= role.writes
        return history, self._numbers.setdefault(role, len(self._numbers))

    def in_shared(self, wave: Wave, offsets: Array) -> Array:
        """From offsets in a wave's shared memory to those in the history's."""
        berths, within = np.divmod(offsets, wave.shared_stride)
        return np.asarray(wave.block_in[berths] * self.strides["shared"] + within)

    def _forget_finished_blocks(self, memory: Buffer | str, history: History, current: Wave) -> None:
        self._waves = {wave for wave in self._waves if wave is current or wave.live.any()}
        if isinstance(memory, str):
            owners = 1 if memory == "shared" else self._launch.warps_per_block * WARP_SIZE
            blocks = np.concatenate([wave.block_in for wave in self._waves])
            history.keep_only(blocks, owners * self.strides[memory])

    def _examine(self, memory: Buffer | str, history: History) -> None:
        for lot in history.take_lots(self._ledger.now):
            self._examine_lot(memory, history, lot)

    def _examine_lot(self, memory: Buffer | str, history: History, lot: Events) -> None:
        launch, space = self._launch, memory if isinstance(memory, str) else "global"
        base = 0 if isinstance(memory, str) else memory.base
        judge = Judge(self._ledger, list(self._numbers), space, base, lot, launch)
        if space != "local":
            races, unfenced = judge.conflicts(history.first_new_step, self.fences)
            self._report(explanation.race, memory, lot, judge, *races)
            self._report(explanation.missing_proxy_fence, memory, lot, judge, *unfenced)
        if space != "global":
            reads = judge.never_written(history.first_new_step)
            reads = reads[~self._is_reserved(space, lot.cells[reads] * lot.granule)]
            self._report(explanation.uninitialised, memory, lot, judge, reads)
        history.keep(lot, judge.kinds, judge.is_settled)

    def _is_reserved(self, space: str, offsets: Array) -> Array:
        """The driver prepares some shared memory, which cooperative groups read without writing."""
        start = self._launch.program.static_shared.offsets.get(RESERVED_REGION)
        if space != "shared" or start is None:
            return np.zeros(len(offsets), bool)
        return np.asarray((offsets - start) % self.strides[space] < RESERVED_REGION.size)

    def _report(
        self,
        explain: Callable[..., Finding],
        memory: Buffer | str,
        lot: Events,
        judge: Judge,
        *parties: Array,
    ) -> None:
        """Make one finding for each combination of instructions."""
        ops = [role.op for role in self._numbers]
        combinations = np.ravel_multi_index(
            [judge.role_numbers[indices] for indices in parties], [len(ops)] * len(parties)
        )
        for combination in np.unique(combinations):
            cases = np.flatnonzero(combinations == combination)
            first = [indices[cases[0]] for indices in parties]
            key = explain, frozenset(ops[judge.role_numbers[index]].instruction for index in first)
            if key not in self._findings:
                offset = int(lot.cells[first[0]]) * lot.granule
                block, offset = (
                    divmod(offset, self.strides[memory]) if isinstance(memory, str) else (0, offset)
                )
                place = Place.of(self._launch, memory, offset, block)
                self._findings[key] = explain(
                    self._launch, place, *(self._party(int(lot.events[i])) for i in first)
                )
            self._findings[key].count += len(np.unique(lot.events[parties[-1][cases]]))

    def _party(self, event: int) -> Party:
        step, lane = event >> LANE_BITS, event % WARP_SIZE
        block, warp = divmod(self._ledger.warps[step], self._launch.warps_per_block)
        return Party(list(self._numbers)[self._ledger.roles[step]], block, warp * WARP_SIZE + lane)
