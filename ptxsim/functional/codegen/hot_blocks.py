"""Decides when a basic block is worth compiling whole.

An op compiles in milliseconds, loads from the cache in microseconds, and saves nanoseconds in each run.
"""

from ptxsim.functional.codegen.blocks import recipe_of
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.native.linker import address_of, is_compiled
from ptxsim.functional.native.recipes import Recipe

_RUNS_BEFORE_LOADING = 500
# A little code is compiled early, for the sake of later runs. A lot of it has to pay off in this one.
_RUNS_BEFORE_COMPILING, _RUNS_TO_PAY_OFF = 12_000, 2_000_000
_LITTLE_CODE = 800  # ops
_OVERHEAD_OF_BLOCK = 4  # ops that take as long to compile
_MOST_OPS = 600


class HotBlocks:
    """Makes the untimed loop stop with HOT at the blocks that turn out to run often."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self._warm: dict[int, Recipe] = {}  # by PC
        self._warm_ops = 0
        self._put_off: set[int] = set()
        for block, pc in executable.pcs.items():
            if 1 < len(block.ops) <= _MOST_OPS:
                executable.code["heat"][pc] = _RUNS_BEFORE_LOADING

    def heat_up(self, pc: int) -> None:
        code, block = self.executable.code[pc], self.executable.blocks[pc]
        if pc not in self._warm:
            self._warm[pc] = recipe_of(self.executable, pc)
            self._warm_ops += len(block.ops) + _OVERHEAD_OF_BLOCK
            if not is_compiled(self._warm[pc]):
                code["heat"] = _RUNS_BEFORE_COMPILING
                return
        elif self._warm_ops > _LITTLE_CODE and pc not in self._put_off:
            self._put_off.add(pc)
            code["heat"] = _RUNS_TO_PAY_OFF
            return
        code["handler"], code["count"] = address_of(self._warm[pc]), block.terminator.is_counted
