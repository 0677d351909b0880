"""Joins the check to a launch."""

from weakref import WeakKeyDictionary

from ptxsim.checks.memcheck.explanation import Explainer
from ptxsim.checks.memcheck.native import accesses, lifetimes
from ptxsim.checks.memcheck.plans import Plans
from ptxsim.checks.memcheck.products import ProductShadows
from ptxsim.checks.memcheck.shadows import Shadows
from ptxsim.checks.memcheck.units import UnitShadows
from ptxsim.common.results import Finding
from ptxsim.events.log import Chunk
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.executor import Executor, Inspector
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory import access
from ptxsim.functional.native.linker import addresses_of
from ptxsim.functional.native.recipes import Recipe
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.units.heap import Heap
from ptxsim.functional.units.tensor.unit import ProductWitness
from ptxsim.functional.units.witness import Witness
from ptxsim.ir.operands import meaning

_HOOKS = {
    "access": Recipe(access.access, (meaning(accesses.inspect),), access.ARITY),
    "on_cta": Recipe(lifetimes.start_cta, (), 2),
    "on_frame": Recipe(lifetimes.start_frame, (), 3),
    "on_pack": Recipe(lifetimes.move_parts, (True,), 4),
    "on_unpack": Recipe(lifetimes.move_parts, (False,), 4),
}

_plans: WeakKeyDictionary[Executable, Plans] = WeakKeyDictionary()


class MemoryCheck(Inspector):
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def attach(self, executor: Executor) -> None:
        self._executable = executable = executor.executable
        if executable not in _plans:
            _plans[executable] = Plans(executable, executor.launch.program)
        self._plans = plans = _plans[executable]
        self._shadows = shadows = Shadows(executor, plans)
        if heap := Heap.if_any(self._launch.memory):
            heap.track_set_bits()
            shadows.set(heap=heap.buffer.base, heap_extents=heap.extents)

        residents = executor.residents
        residents.set(**dict(zip(_HOOKS, addresses_of(_HOOKS.values()), strict=True)))
        residents.set(inspector=shadows.address, code=plans.code.ctypes.data)
        residents.on_stacks_moved = shadows.follow_stacks
        executor.code = plans.code
        executor.units[Witness] = UnitShadows(executor, plans, shadows)
        executor.units[ProductWitness] = ProductShadows(executor, plans, shadows)

    def attend(self, warp: ResidentWarp) -> None:
        self._plans.link_tracker(int(warp.state["pc"]))

    def hear(self, chunk: Chunk) -> None:
        pass

    def findings(self) -> list[Finding]:
        return Explainer(self._launch, self._executable, self._plans, self._shadows).findings()
