"""Where a launch's time went: by line of PTX, and along a timeline."""

from typing import Any, cast

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.ir.ops import Op
from ptxsim.ptx.syntax import Module
from ptxsim.timing.core.stalls import (
    BANK_CONFLICTS,
    ISSUES,
    SECTORS_ASKED,
    SECTORS_HIT,
    SECTORS_NEEDED,
    STALL_NAMES,
)
from ptxsim.timing.core.trace import BLOCK_FIELDS, ISSUE_FIELDS, Trace
from ptxsim.timing.schedule import Schedule


def line_costs(module: Module, schedule: Schedule, pc_counters: Array) -> list[dict[str, Any]]:
    """The lines that issued, in order. A stall counts against the instruction that had to wait."""
    pc_counters = pc_counters.copy()
    pc_counters[:, ISSUES] *= schedule.slots
    by_line: dict[int, tuple[Op, Array]] = {}
    for number in np.flatnonzero(pc_counters.any(axis=1)).tolist():
        op = cast(Op, schedule.machine_ops[number].ir_op)
        by_line[op.instruction.line] = op, pc_counters[number] + by_line.get(op.instruction.line, (op, 0))[1]
    return [
        {
            "line": line,
            "source": module.source_of(op.instruction),
            "text": module.quote(line),
            "instructions": int(row[ISSUES]),
            "warp_cycles": int(row[: ISSUES + 1].sum()),
            "stalls": {name: int(cycles) for name, cycles in zip(STALL_NAMES, row, strict=False) if cycles},
            "sectors": int(row[SECTORS_ASKED]),
            "sectors_needed": int(row[SECTORS_NEEDED]),
            "l1_hits": int(row[SECTORS_HIT]),
            "bank_conflicts": int(row[BANK_CONFLICTS]),
        }
        for line, (op, row) in sorted(by_line.items())
    ]


def timeline(schedule: Schedule, trace: Trace, start: int) -> dict[str, list[dict[str, int]]]:
    """Its cycles count from `start`."""
    blocks, issues = (
        [
            dict(zip(fields, row, strict=True))
            for row in np.array(flat, np.int64).reshape(-1, len(fields)).tolist()
        ]
        for fields, flat in ((BLOCK_FIELDS, trace.blocks), (ISSUE_FIELDS, trace.issues))
    )
    for block in blocks:
        block["start"] -= start
        block["end"] -= start
    for issue in issues:
        issue["cycle"] -= start
        issue["line"] = cast(Op, schedule.machine_ops[issue.pop("op")].ir_op).instruction.line
    return {"blocks": blocks, "issues": issues}
