"""Timed mode predicates short branches and unrolls counted loops. Functional mode runs what is written."""

import re
from random import Random

import numpy as np
import pytest
from harness import kernel_source, launch
from ptxas import machine_code, needs_ptxas

import ptxsim
from ptxsim.ir.control import Jump
from ptxsim.lowering import lowered

SETUP = "mad.wide.u32 %rd0, %i, 1024, %x; mov.u64 %rd1, %rd0;" + "".join(
    f"mad.lo.u32 %r{r}, %i, {2 * r + 3}, {r};" for r in range(5)
)
RESULTS = "".join(f"st.global.u32 [%rd0+{1000 + 4 * r}], %r{r};" for r in range(5))


def structured(random, depth, labels, in_loop=False):
    """Statements on five registers, in branches and counted loops."""
    code = []
    for _ in range(random.randint(1, 3)):
        d, a, b = (f"%r{random.randrange(5)}" for _ in range(3))
        label, offset = f"L{next(labels)}", 4 * random.randrange(3)
        test = f"and.b32 %r9, {a}, {random.choice([1, 6, 64])}; setp.eq.u32 %p{depth % 2}, %r9, 0;"
        branch = f"{test} @{random.choice('! ')}%p{depth % 2} bra {label};"
        kind = random.choice(["simple"] * 3 + ["if", "if", "else", "loop", "loop"] * (depth > 0))
        if kind == "simple" or (kind == "loop" and in_loop):
            options = [
                f"mad.lo.u32 {d}, {a}, 3, {b};",
                f"mov.u32 {d}, {a};",
                f"mov.u32 {d}, 7;",
                f"ld.global.u32 {d}, [%rd1+{offset}];",
                f"ld.global.u32 %r8, [%rd1+{offset}]; add.u32 {d}, {a}, %r8;",
                f"st.global.u32 [%rd1+{offset}], {a};",
                f"{test} @%p{depth % 2} add.u32 {d}, {b}, 1;",
            ]
            code.append(random.choice(options))
        elif kind == "if":
            code.append(f"{branch}\n{structured(random, depth - 1, labels, in_loop)}\n{label}:")
        elif kind == "else":
            first, second = (structured(random, depth - 1, labels, in_loop) for _ in range(2))
            code.append(f"{branch}\n{first}\nbra {label}_END;\n{label}:\n{second}\n{label}_END:")
        else:
            bound, body = (
                random.choice(["%r11", "%r11", 3, 12, 19]),
                structured(random, depth - 1, labels, True),
            )
            step = f"add.s64 %rd1, %rd1, {random.choice([0, 4, 16])}; add.u32 %r10, %r10, 1;"
            shapes = [
                f"{label}:\n{body}\n{step} setp.lt.u32 %p2, %r10, {bound}; @%p2 bra {label};",
                f"{label}: setp.ge.u32 %p2, %r10, {bound}; @%p2 bra {label}_END;\n{body}\n{step} bra {label};\n{label}_END:",
                f"bra {label}_END;\n{label}:\n{body}\n{label}_END: {step} setp.lt.u32 %p2, %r10, {bound}; @%p2 bra {label};",
            ]
            code.append(
                f"and.b32 %r11, {a}, 15; mov.u32 %r10, 0;\n{random.choice(shapes)}\nmov.u64 %rd1, %rd0;"
            )
    return "\n".join(code)


@pytest.mark.parametrize("check", [False, True])
def test_restructured_code_computes_and_counts_what_is_written(check):
    changed = 0
    for seed in range(100 * check, 100 + 30 * check):
        body = f"{SETUP}\n{structured(Random(seed), 3, iter(range(9999)))}\n{RESULTS}"
        results = []
        for mode in ("functional", "timed"):
            x = np.random.default_rng(seed).integers(0, 2**32, 40 * 256, np.uint32)
            kernel = (
                ptxsim.Device(mode=mode, check=check).load_source(kernel_source(body, "x")).get_function("k")
            )
            report = kernel(1, 40, (x,))
            results.append((x.tobytes(), report.warp_instructions, report.findings))
        assert results[0] == results[1], seed
        changed += lowered(kernel.function.program).code is not kernel.function.program
    assert changed > 15


def modelled(source):
    program = ptxsim.Device("a100").load_source(source).get_function("k").function.program
    return lowered(program).listing


def skipping(inside):
    start = "ld.global.v2.f32 {%f1, %f2}, [%x]; mad.wide.u32 %rd1, %t, 4, %x; setp.lt.u32 %p1, %t, 9;"
    return kernel_source(f"{start} @%p1 bra END; {inside} END: st.global.f32 [%rd1], %f1;", "x")


FMA, LOAD = "fma.rn.f32 %f1, %f1, %f2, %f2;", "ld.global.f32 %f1, [%rd1+64];"


@needs_ptxas
@pytest.mark.parametrize(
    "inside", [FMA, 6 * FMA, 12 * FMA, LOAD + 12 * FMA, LOAD + 24 * FMA, "div.rn.f32 %f1, %f1, %f2;"]
)
def test_a_branch_is_predicated_where_ptxas_does_so(inside, tmp_path):
    source = skipping(inside)
    ours = any(
        isinstance(item.op, Jump) and item.op.guard for items in modelled(source).values() for item in items
    )
    assert ours == bool(re.search(r"@!?P\d BRA", machine_code(source, tmp_path)))


def looping(inside, bound="%r2"):
    start = "ld.global.v2.f32 {%f1, %f2}, [%x]; ld.global.u32 %r2, [%x+8]; mad.wide.u32 %rd1, %t, 4, %x;"
    turn = f"add.s64 %rd1, %rd1, 4096; add.s32 %r1, %r1, 1; setp.lt.s32 %p1, %r1, {bound}; @%p1 bra TURN;"
    return kernel_source(f"{start} mov.u32 %r1, 0;\nTURN: {inside}\n{turn} st.global.f32 [%x], %f1;", "x")


SUM = "ld.global.f32 %f3, [%rd1]; fma.rn.f32 %f1, %f1, %f3, %f2;"


@needs_ptxas
@pytest.mark.parametrize(
    "inside", [SUM, 8 * FMA, 40 * FMA, SUM + 30 * FMA, SUM + 80 * FMA, '.pragma "nounroll";' + SUM]
)
def test_a_loop_is_unrolled_as_far_as_ptxas_does(inside, tmp_path):
    source = looping(inside)
    ours = max(
        sum(item.op.instruction.name == "fma.rn.f32" for item in items) for items in modelled(source).values()
    )
    assert ours == max(
        code.count("FFMA") for code in re.split(r"\.L_x_\d+:|BRA", machine_code(source, tmp_path))
    )


def cycles_of(source, words=1 << 16):
    x = np.zeros(words, np.uint32)
    x[2] = 48
    return ptxsim.Device().load_source(source).get_function("k")(1, 32, (x,)).cycles


def test_the_loads_of_an_unrolled_loop_overlap():
    start = cycles_of(looping(SUM, bound=1))
    rolled, unrolled = (cycles_of(looping(pragma + SUM)) - start for pragma in ('.pragma "nounroll";', ""))
    assert rolled / unrolled == pytest.approx(4, rel=0.3)


def test_loads_behind_short_branches_overlap():
    def cycles(count):
        loads = "".join(
            f"mov.u32 %r{k}, 0; @%p1 bra L{k}; ld.global.u32 %r{k}, [%x+{4096 * k}]; L{k}: add.u32 %r20, %r20, %r{k};"
            for k in range(count)
        )
        return cycles_of(
            kernel_source(f"setp.gt.u32 %p1, %t, 9; mov.u32 %r20, 0; {loads} st.global.u32 [%x], %r20;", "x")
        )

    assert cycles(8) < cycles(1) + 600  # less than one more trip to DRAM


def test_a_predicated_branch_on_an_unset_value_is_found_on_its_own_line(mode):
    body = """.shared .u32 s; ld.shared.u32 %r1, [s]; setp.eq.u32 %p1, %r1, 0; mov.u32 %r2, 0;
        @%p1 bra END;
        ld.global.u32 %r2, [%x];
        END: st.global.u32 [%x], %r2;"""
    [finding] = launch(body, {"x": np.zeros(1, "u4")}, mode=mode, check=True).findings
    assert (finding.kind, "bra END" in finding.message) == ("uninitialised", True)


def test_a_fault_in_an_unrolled_turn_shows_that_turns_registers():
    body = """mov.u32 %r1, 0;
        TURN: mad.wide.u32 %rd1, %r1, 4, %x; add.u32 %r1, %r1, 1;
        st.global.u32 [%rd1], %r1;
        setp.lt.u32 %p1, %r1, 64; @%p1 bra TURN;"""
    with pytest.raises(ptxsim.LaunchError) as caught:
        launch(body, {"x": np.zeros(5, "u4")})
    assert caught.value.report.findings[0].details["operands"]["%r1"] == "6"


COPY = "".join(
    f"ld.global.nc.u32 %r{k}, [%x+{4096 * k}]; st.global.u32 [%y+{4096 * k + 4096}], %r{k};" for k in range(6)
)


def test_non_coherent_loads_pass_stores_to_another_buffer():
    def cycles(body):
        return launch(body, {"x": np.zeros(8192, "u4"), "y": np.zeros(8192, "u4")}).cycles

    assert cycles(COPY) + 4 * 400 < cycles(COPY.replace(".nc", ""))


def test_they_do_not_pass_stores_to_their_own_buffer():
    device = ptxsim.Device(check=True)
    x = device.array(np.arange(1, 8193, dtype="u4"))
    report = device.load_source(kernel_source(COPY, "xy")).get_function("k")(1, 1, (x, x))
    assert x.get()[: 7 * 1024 : 1024].tolist() == [1] * 7
    assert {finding.kind for finding in report.findings} == {"race"}


def test_chains_that_share_their_loads_are_interleaved_to_save_registers():
    def turn(k):
        load = f"ld.shared.f32 v{k + 60}, [%r1+{4 * k + 240}];"
        return f"{load} fma.rn.f32 %f1, v{k + 60}, v{k + 60}, %f1; fma.rn.f32 %f2, v{k}, v{k}, %f2;"

    early = "".join(f"ld.shared.f32 v{k}, [%r1+{4 * k}];" for k in range(60))
    start = ".shared .f32 s[999]; .reg .f32 v<260>; mov.u32 %r1, s; mad.lo.u32 %r1, %t, 4, %r1;"
    sums = "mov.f32 %f1, 0f00000000; mov.f32 %f2, 0f00000000;" + "".join(map(turn, range(200)))
    source = kernel_source(f"{start} {early} {sums} st.global.v2.f32 [%x], {{%f1, %f2}};", "x")
    assert ptxsim.Device().load_source(source).get_function("k").function.registers <= 32
