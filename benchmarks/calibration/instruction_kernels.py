"""Kernels that time one kind of instruction by the SM's own clock, so that they run alike on a GPU and here.

A statement updates X from X and Y. The two change places each time, so ptxas can hoist and fold nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

TURNS = 8
_STATEMENTS = 32  # in one turn of a chain
_ONES = {"f16": 0x3C00, "f16x2": 0x3C003C00, "f32": 0x3F800000, "f64": 0x3FF << 52}


class Timed(NamedTuple):
    name: str
    ptx: str
    threads: int
    statements: int  # that each warp runs between its two readings of the clock
    first_value: int
    blocks: int = 1

    def arrays(self) -> list[np.ndarray]:
        """The chains' first values, memory to read and write, and each warp's two readings."""
        clocks = np.zeros(2 * self.blocks * self.threads // 32, np.uint32)
        return [np.full(16, self.first_value, np.uint64), np.zeros(8192, np.uint32), clocks]

    def cycles(self, clocks: np.ndarray) -> float:
        """For one statement of one warp, on the median block."""
        readings = clocks.reshape(self.blocks, -1, 2)
        since = (readings - readings[:, :1, :1]).astype(np.int32)
        spans = since[..., 1].max(axis=1) - since[..., 0].min(axis=1)
        return float(np.median(spans)) / self.statements / (self.threads // 32)


def _binary(*names: str) -> dict[str, str]:
    return {name: f"{name} X, X, Y;" for name in names}


def _ternary(*names: str) -> dict[str, str]:
    return {name: f"{name} X, X, Y, Y;" for name in names}


def _unary(*names: str) -> dict[str, str]:
    return {name: f"{name} X, Y;" for name in names}


def _skipping(condition: str, length: int) -> str:
    return f"{{ {condition} @%p bra SKIP; {'fma.rn.f32 X, X, Y, Y; ' * length} SKIP: }}"


def _either(condition: str, length: int) -> str:
    first, second = "fma.rn.f32 X, X, Y, Y; " * length, "mul.rn.f32 X, X, Y; " * length
    return f"{{ {condition} @%p bra ELSE; {first} bra.uni END; ELSE: {second} END: }}"


_NEVER, _ALWAYS = "setp.lt.f32 %p, Y, 0f00000000;", "setp.ge.f32 %p, Y, 0f00000000;"
_IN_ODD_LANES = "setp.ge.and.f32 %p, Y, 0f00000000, %is_odd;"
# By the type of X and Y. Memory holds zeros, so a load that is added to its address stays in place.
_TIMED = {
    "u32": _binary("mul.lo.u32", "mul.hi.u32", "div.u32", "div.s32", "shl.b32", "mul24.lo.u32")
    | _ternary("mad.lo.u32", "prmt.b32", "sad.u32", "bfe.u32", "dp4a.u32.u32", "shf.l.wrap.b32")
    | _unary("popc.b32", "clz.b32", "bfind.u32")
    | {
        "add-xor": "add.u32 X, X, Y; xor.b32 X, X, 5;",
        "rem.u32": "add.u32 %t, Y, 2; rem.u32 X, X, %t;",
        "setp-selp": "setp.lt.u32 %p, X, Y; selp.u32 X, %tid_x, Y, %p;",
        "cvt-f32-s32": "cvt.rn.f32.s32 %t, Y; cvt.rzi.s32.f32 X, %t;",
        "cvt-f32-u8": "cvt.rn.f32.u8 X, Y;",
        "cvt-f64-s32": "cvt.rn.f64.s32 %wide, Y; cvt.rzi.s32.f64 X, %wide;",
        "shfl": "shfl.sync.bfly.b32 X, Y, 1, 31, -1;",
        "vote": "setp.ne.u32 %p, Y, %tid_x; vote.sync.ballot.b32 X, %p, -1;",
        "redux": "xor.b32 %t, Y, %tid_x; redux.sync.add.u32 X, %t, -1;",
        "barrier": "mul.lo.u32 X, X, Y; bar.sync 0;",
    },
    "u64": _binary("mul.lo.u64", "mul.hi.u64", "div.u64", "div.s64")
    | {"add-xor.64": "add.u64 X, X, Y; xor.b64 X, X, 0x500000005;"},
    "f16x2": _ternary("fma.rn.f16x2"),
    "f32": _binary("add.rn.f32", "div.rn.f32", "div.full.f32", "div.approx.f32", "div.approx.ftz.f32")
    | _ternary("fma.rn.f32")
    | _unary("rcp.rn.f32", "sqrt.rn.f32", "rcp.approx.f32", "sqrt.approx.f32", "rsqrt.approx.f32")
    | _unary("ex2.approx.f32", "ex2.approx.ftz.f32", "lg2.approx.f32", "sin.approx.f32", "tanh.approx.f32")
    | {
        "max-add": "max.f32 X, X, Y; add.rn.f32 X, X, Y;",
        "floor": "cvt.rmi.f32.f32 X, Y; add.rn.f32 X, X, Y;",
        "cvt-f16": "cvt.rn.f16.f32 %half, Y; cvt.f32.f16 X, %half; add.rn.f32 X, X, Y;",
        "cvt-f64": "cvt.f64.f32 %wide, Y; add.rn.f64 %wide, %wide, %wide; cvt.rn.f32.f64 X, %wide;",
        "skip-2-taken": _skipping(_ALWAYS, 2),
        "skip-16-taken": _skipping(_ALWAYS, 16),
        "skip-16-not-taken": _skipping(_NEVER, 16),
        "skip-16-divergent": _skipping(_IN_ODD_LANES, 16),
        "either-2-divergent": _either(_IN_ODD_LANES, 2),
        "either-12-first": _either(_NEVER, 12),
        "either-12-second": _either(_ALWAYS, 12),
        "either-12-divergent": _either(_IN_ODD_LANES, 12),
    },
    "f64": _binary("add.rn.f64", "div.rn.f64")
    | _ternary("fma.rn.f64")
    | _unary("rcp.rn.f64", "sqrt.rn.f64", "rsqrt.approx.f64"),
    "zero": {
        "ld.shared": "add.u32 %t, Y, %shared4; ld.shared.u32 X, [%t];",
        "ld.shared.v2": "add.u32 %t, Y, %shared8; ld.shared.v2.u32 {X, %t}, [%t]; or.b32 X, X, %t;",
        "ld.shared.v4": "add.u32 %t, Y, %shared16; ld.shared.v4.u32 {%u, %v, X, %t}, [%t];"
        " lop3.b32 %u, %u, %v, %t, 254; or.b32 X, X, %u;",
        "ld.shared-broadcast.v4": "add.u32 %t, Y, %shared0; ld.shared.v4.u32 {%u, %v, X, %t}, [%t];"
        " lop3.b32 %u, %u, %v, %t, 254; or.b32 X, X, %u;",
        "ld.shared-conflict": "add.u32 %t, Y, %shared16; ld.shared.u32 X, [%t];",
        "st.shared": "st.volatile.shared.u32 [%shared4], Y;",
        "atom.shared": "add.u32 %t, Y, %shared4; atom.shared.add.u32 X, [%t], Y;",
        "ld.const": "mov.u32 %t, table; add.u32 %t, %t, Y; ld.const.u32 X, [%t];",
        "ld.global": "mad.wide.u32 %wide, Y, 4, %global4; ld.global.u32 X, [%wide];",
        "ld.global-unaligned": "mad.wide.u32 %wide, Y, 4, %global4; ld.global.u32 X, [%wide+20];",
        "ld.global.nc-unaligned": "mad.wide.u32 %wide, Y, 4, %global4; ld.global.nc.u32 X, [%wide+20];",
        "ld.global-broadcast": "mad.wide.u32 %wide, Y, 4, %memory; ld.global.u32 X, [%wide];",
        "ld.global.u8": "mad.wide.u32 %wide, Y, 4, %global4; ld.global.u8 X, [%wide];",
        "st.global": "st.volatile.global.u32 [%global4], Y;",
    },
}
_KERNEL = """.version 8.0
.target sm_80
.address_size 64
.const .align 4 .b32 table[64];
.visible .entry timed(.param .u64 first, .param .u64 memory, .param .u64 clocks, .param .u32 turns)
{{
    .shared .align 16 .b32 tile[128];
    .reg .pred %p, %is_odd; .reg .b16 %half; .reg .b{bits} %x<8>;
    .reg .b32 %t, %u, %v, %tid_x, %lane, %pass, %turn, %start, %end, %shared0, %shared4, %shared8, %shared16;
    .reg .b64 %wide, %first, %memory, %global4;
    mov.u32 %tid_x, %tid.x; and.b32 %lane, %tid_x, 31; and.b32 %t, %lane, 1; setp.ne.u32 %is_odd, %t, 0;
    mov.u32 %shared0, tile; mad.lo.u32 %shared4, %lane, 4, %shared0;
    mad.lo.u32 %shared8, %lane, 8, %shared0; mad.lo.u32 %shared16, %lane, 16, %shared0;
    st.shared.v4.u32 [%shared16], {{0, 0, 0, 0}};
    ld.param.u64 %memory, [memory]; mad.wide.u32 %global4, %lane, 4, %memory;
    ld.param.u64 %first, [first]; and.b32 %t, %lane, 7; mad.wide.u32 %first, %t, 8, %first;
    {loads}
    mov.u32 %pass, 0;
PASS:  // the first warms the caches
    .pragma "nounroll";
    ld.param.u32 %turn, [turns];
    bar.sync 0;
    mov.u32 %start, %clock;
TURN:
    .pragma "nounroll";
    {statements}
    sub.u32 %turn, %turn, 1; setp.ne.u32 %p, %turn, 0; @%p bra.uni TURN;
    mov.u32 %end, %clock;
    add.u32 %pass, %pass, 1; setp.lt.u32 %p, %pass, 2; @%p bra.uni PASS;
    mov.u32 %t, %ctaid.x; mov.u32 %u, %ntid.x; mad.lo.u32 %t, %t, %u, %tid_x; shr.u32 %t, %t, 5;
    ld.param.u64 %wide, [clocks]; mad.wide.u32 %wide, %t, 8, %wide;
    setp.eq.u32 %p, %lane, 0; @%p st.global.v2.u32 [%wide], {{%start, %end}};
    setp.eq.u32 %p, %start, %end;  // never, but it keeps the chains alive
    {stores}
    ret;
}}
"""


def _timed(name: str, kind: str, statement: str, threads: int, chains: int, length: int) -> Timed:
    bits, registers = 64 if kind.endswith("64") else 32, range(2 * chains)
    statements = [
        statement.replace("X,", f"%x{2 * chain + step % 2},")
        .replace("X}", f"%x{2 * chain + step % 2}}}")
        .replace("Y", f"%x{2 * chain + 1 - step % 2}")
        for step in range(length)
        for chain in range(chains)
    ]
    ptx = _KERNEL.format(
        bits=bits,
        loads=" ".join(f"ld.global.b{bits} %x{n}, [%first+{8 * n}];" for n in registers),
        statements="\n    ".join(statements),
        stores=" ".join(f"@%p st.global.b{bits} [%memory+{8 * n}], %x{n};" for n in registers),
    )
    return Timed(name, ptx, threads, TURNS * len(statements), _ONES.get(kind, int(kind != "zero")))


def timed_kernels() -> Iterator[Timed]:
    for kind, statements in _TIMED.items():
        for name, statement in statements.items():
            yield _timed(f"latency/{name}", kind, statement, 32, 1, _STATEMENTS)
            yield _timed(f"interval/{name}", kind, statement, 1024, 4, _STATEMENTS // 4)
    yield _timed("latency/loop", "f32", "fma.rn.f32 X, X, Y, Y;", 32, 1, 2)
    yield _timed("interval/loop", "f32", "fma.rn.f32 X, X, Y, Y;", 1024, 1, 2)
    for kib in (4, 16, 24, 48, 96, 192):
        for threads in (32, 128, 1024):
            code = _timed(f"fetch/{kib}k-{threads}", "f32", "fma.rn.f32 X, X, Y, Y;", threads, 4, 16 * kib)
            yield code
            yield code._replace(name=f"{code.name}-all", blocks=132)
