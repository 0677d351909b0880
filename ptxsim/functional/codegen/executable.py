"""A program that is linked to its handlers, and ready to run."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import numpy as np

from ptxsim.functional.codegen import handlers
from ptxsim.functional.codegen.linkage import Linkage
from ptxsim.functional.codegen.register_file import RegisterFile
from ptxsim.functional.codegen.signatures import Signature, split
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.native.linker import address_of, addresses_of
from ptxsim.functional.native.recipes import Recipe
from ptxsim.functional.state.layouts import CODE
from ptxsim.ir.calls import Call, Return
from ptxsim.ir.control import Block, Switch, Terminator
from ptxsim.ir.ops import Op


class Executable:
    """`order` has each block's ops in the order in which they run. A PC is an index into `ops`.

    If the program has been restructured, `lowered` has its ops, and `ops` those that they stand for.
    """

    def __init__(
        self,
        program: Program,
        order: Mapping[Block, list[Op]] | None = None,
        keeps_dead_registers: bool = False,
    ) -> None:
        order = order or {block: block.ops for block in program.blocks}
        self.program = program
        self.lowered = [op for block in program.blocks for op in order[block]]
        self.ops = [op.written or op for op in self.lowered]
        self.pcs = dict(
            zip(program.blocks, accumulate((len(order[b]) for b in program.blocks), initial=0), strict=False)
        )
        self.blocks = {pc: block for block, pc in self.pcs.items()}
        self.registers = RegisterFile(program, order, keeps_dead_registers)
        self.linkage = Linkage(program, self.registers, self.pcs)

        self.signatures: list[Signature] = []
        self.starts: list[int] = []  # of each op's fields
        self.fields: list[int] = []
        for op in self.lowered:
            signature, fields = split(op, self.registers)
            self.signatures.append(signature)
            self.starts.append(len(self.fields))
            self.fields += fields + self._control_fields(op) if isinstance(op, Terminator) else fields
        self._fields = np.array(self.fields, np.uint64)
        self.tables = np.array(self.linkage.words, np.uint64)

        distinct = list(dict.fromkeys(self.signatures))
        addresses = addresses_of(Recipe(handlers.handler, (signature,), 2) for signature in distinct)
        self.code = code = np.zeros(len(self.ops), CODE)
        code["handler"] = list(map(dict(zip(distinct, addresses, strict=True)).__getitem__, self.signatures))
        self.handlers = code["handler"].copy()  # a block that is compiled whole replaces its first in `code`
        code["fields"] = self._fields.ctypes.data + self._fields.itemsize * np.array(self.starts)
        code["count"] = [op.is_counted for op in self.lowered]
        for block, counter in self.registers.turn_counters.items():
            head = code[self.pcs[block]]
            head["yield_threshold"], head["turns"] = block.yield_threshold, counter

    def _control_fields(self, op: Terminator) -> list[int]:
        following = self.pcs.get(op.next, 0)  # nothing may lead there
        if isinstance(op, Call | Return):
            return [following, *self.linkage.fields_of(op)]
        return [
            following,
            *[len(op.jumps)] * isinstance(op, Switch),
            *[self.pcs[block] for block in op.jumps],
        ]

    def entry_point(self, function: Callable[..., None], *parameters: object) -> int:
        """One of the functions in handlers.py that take a warp, an op's fields, and a mask of lanes."""
        return address_of(Recipe(function, parameters, 3))
