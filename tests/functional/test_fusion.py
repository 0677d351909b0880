"""mul and add fuse where ptxas 13.0 fuses them. Each expectation was read in its machine code for sm_90."""

from functools import reduce

import numpy as np
import pytest
from float_oracle import FORMATS
from harness import evaluate, kernel_source, launch

import ptxsim

TEMPORARIES = ".reg .b{} t, u, v; .reg .pred yes, no; setp.lt.u32 yes, %t, 999; not.pred no, yes;"


class Arithmetic:
    def __init__(self, f):
        self.mul = lambda a, b: f.compute("mul", [a, b])
        self.add = lambda a, b: f.compute("add", [a, b])
        self.fma = lambda a, b, c: f.compute("fma", [a, b, c])


def fused(m, a, b, c, e):
    return m.fma(a, b, c)


def apart(m, a, b, c, e):
    return m.add(m.mul(a, b), c)


def check(code, model, t="f32", **options):
    """A # in the code stands for the type, and `model` gives d."""
    f, held = FORMATS[t.removesuffix("x2")], "u4" if t.endswith("x2") else FORMATS[t].dtype
    numbers = np.random.default_rng(1).uniform(1, 2, (64, 4)) * [1, 1, -1, 1]
    rows = [[f.compute("mul", [number, 1.0]) for number in row] for row in numbers.tolist()]
    inputs = [np.array([f.bits(v) for v in column], f.dtype).view(held) for column in zip(*rows, strict=True)]
    code = TEMPORARIES.format(8 * inputs[0].itemsize) + code.replace("#", f".{t}")
    found = evaluate(code, inputs, [held, held], **options)[0].view(f.dtype)
    assert found.tolist() == [f.bits(model(Arithmetic(f), *row)) for row in rows]


@pytest.mark.parametrize("t", ["f32", "f64", "f16", "f16x2", "bf16", "bf16x2"])
def test_every_type_and_sign(t, mode):
    check("mul# t, a, b; add# d, c, t;", fused, t, mode=mode)
    check("mul# t, a, b; sub# d, t, e;", lambda m, a, b, c, e: m.fma(a, b, -e), t, mode=mode)
    check("mul# t, a, b; sub# d, e, t;", lambda m, a, b, c, e: m.fma(-a, b, e), t, mode=mode)
    check("mul# t, a, b; neg# u, t; sub# d, c, u;", fused, t, mode=mode)
    check("mul# a, a, b; add# d, a, c;", fused, t, mode=mode)
    check("mul# t, a, b; add# d, t, c;", apart, t, mode=mode, config={"fuse_multiply_add": False})


@pytest.mark.parametrize(
    "code",
    [
        "mul.ftz# t, a, b; neg.ftz# u, t; neg# u, u; add.ftz# d, u, c;",
        "mul# t, a, b; mov.b32 u, t; add# d, u, c;",
        "mul# t, a, b; mov.b32 a, e; ld.global.b32 b, [%at_e]; add# d, t, c; add# q, a, b;",
        "mul# t, a, b; mov.b32 a, e; add# d, t, c;",
        "mul# t, a, b; add# q, t, e; add# d, t, c;",
        "mul# t, a, b; add# d, t, c; mul# u, t, e;",
        "mul# t, a, b; @yes add# d, t, c; @no add# d, t, e;",
        "mul# t, a, b; @no mov.b32 c, e; add# d, t, c;",
        "mul# t, a, b; bar.sync 0; mov.b32 a, e; shfl.sync.bfly.b32 q, a, 1, 31, -1; add# d, t, c;",
        "mul# t, a, b; bra L; L: add# d, t, c;",
        "mul# t, a, b; add# d, t, c; @no bra L; mov.b32 t, e; @yes bra M; mov.b32 e, c; M: mov.b32 q, t; L:",
    ],
)
def test_fused(code, mode):
    check(code, fused, mode=mode)


@pytest.mark.parametrize(
    "code",
    [
        "mul.rn# t, a, b; add# d, t, c;",
        "mul# t, a, b; add.rn# d, t, c;",
        "mul.ftz# t, a, b; add# d, t, c;",
        "mul# t, a, b; add.ftz# d, t, c;",
        "mul# t, a, b; neg.ftz# u, t; sub# d, c, u;",
        "mul# t, a, b; abs# u, t; add# d, u, c;",
        "mul# t, a, b; add# d, t, c; mov.b32 q, t;",
        "mul# t, a, b; add# d, t, c; add# q, t, t;",
        "mul# t, a, b; add# d, t, c; mul# q, t, e;",
        "mov.b32 t, e; @yes mul# t, a, b; add# d, t, c;",
        "mul# t, a, b; @no mov.b32 t, e; add# d, t, c;",
        "mul# t, a, b; @yes add# t, t, c; mov.b32 d, t;",
        "mul# t, a, b; @no bra L; add# d, t, c; L:",
        "mul# t, a, b; add# d, t, c; @no bra L; add# q, t, e; L:",
        "mul# t, a, b; @no ret; add# d, t, c;",
        "mul# t, a, b; @no st.global.b32 [%at_e], e; add# d, t, c;",
        "mul# t, a, b; div.rn# q, c, e; add# d, t, c;",
        "mul# t, a, b; mul# u, c, e; add# d, t, c; add# q, t, u;",
    ],
)
def test_not_fused(code, mode):
    check(code, apart, mode=mode)


@pytest.mark.parametrize(
    ("code", "first_is_fused"),
    [
        ("add# d, t, u;", True),
        ("add# d, u, t;", False),
        ("add# d, t, u; sub# q, t, u;", True),
        ("add# d, t, u; add# q, t, c;", False),
        ("add# v, u, a; add# d, t, u; sub# q, t, v;", True),
        ("add# v, t, a; add# d, t, u; sub# q, u, v; add# q, q, t;", False),
    ],
)
def test_a_sum_of_two_products(code, first_is_fused):
    def model(m, a, b, c, e):
        return m.fma(a, b, m.mul(c, e)) if first_is_fused else m.fma(c, e, m.mul(a, b))

    check(f"mul# t, a, b; mul# u, c, e; {code}", model)


def turning(turns, body, counting="add.u32 n, n, 1; setp.lt.u32 more, n, TURNS; @more bra L;"):
    return f".reg .u32 n; .reg .pred more; mov.u32 n, 0; L: {body} {counting}".replace("TURNS", str(turns))


def repeated(step, turns):
    return lambda m, a, b, c, e: reduce(lambda total, _: step(m, a, b, total, e), range(turns), c)


@pytest.mark.parametrize("turns", [1, 2, 20, 100])
def test_products_fuse_across_a_loop_that_is_unrolled_whole(turns, mode):
    before = "mul# t, a, b;" + turning(turns, "add# c, c, t;") + "mov.b32 d, c;"
    check(before, repeated(fused, turns), mode=mode)
    check(turning(turns, "mul# t, a, b;") + "add# d, t, c;", fused, mode=mode)
    check("mul# t, a, b;" + turning(turns, "max# q, q, e;") + "add# d, t, c;", fused, mode=mode)
    carried = "mov.b32 t, 0;" + turning(turns, "add# c, c, t; mul# t, a, b;") + "mov.b32 d, c;"
    check(carried, repeated(fused, turns - 1), mode=mode)


@pytest.mark.parametrize(
    ("counting", "turns"),
    [
        ("setp.lt.u32 more, n, 3; add.u32 n, n, 1; @more bra L;", 4),
        ("sub.s32 n, n, 2; setp.gt.s32 more, n, -5; @more bra L;", 3),
        ("sub.u32 n, n, 1; setp.lo.u32 more, n, 7; @more bra L;", 1),
        ("add.s32 n, n, 4; setp.eq.s32 more, n, 20; @!more bra L;", 5),
        ("add.u32 n, n, 0x40000000; setp.ne.b32 more, n, 0; @more bra L;", 4),
    ],
)
def test_an_unrolled_loop_keeps_its_turns(counting, turns, mode):
    code = "mul# t, a, b;" + turning(turns, "add# c, c, t;", counting) + "mov.b32 d, c;"
    check(code, repeated(fused, turns), mode=mode)


@pytest.mark.parametrize(
    "loop",
    [
        turning(3, '.pragma "nounroll"; add# c, c, t;'),
        ".reg .u32 end; shr.u32 end, %t, 31; add.u32 end, end, 3;" + turning("end", "add# c, c, t;"),
    ],
)
def test_no_product_fuses_into_a_loop_that_stays(loop, mode):
    check(f"mul# t, a, b; {loop} mov.b32 d, c;", repeated(apart, 3), mode=mode)


def test_saturation_and_constants():
    check("mul# t, a, b; add.sat# d, t, c;", lambda m, a, b, c, e: min(max(m.fma(a, b, c), 0), 1))
    check("mul.sat# t, a, b; add# d, t, c;", lambda m, a, b, c, e: m.add(1, c))
    check("mul# t, a, 3.0; add# d, t, -4.0;", lambda m, a, b, c, e: m.fma(a, 3, -4))
    x = float(np.float32(1.1))
    check("mov# u, 1.1; mul# t, u, 1.1; add# d, t, c;", lambda m, a, b, c, e: m.add(m.mul(x, x), c))


SQUARE_MINUS_ONE = """
    ld.global.f32 %f0, [%x]; mul.f32 %f1, %f0, %f0; neg.f32 %f2, %f1; sub.f32 %f3, -1.0, %f2;
    st.global.f32 [%x], %f3;
"""


@pytest.mark.parametrize(("target", "result"), [("sm_90", 2**-11 + 2**-24), ("sm_90, debug", 2**-11)])
def test_a_debug_build_is_not_fused(target, result):
    x = np.array([1 + 2**-12], "f4")
    source = kernel_source(SQUARE_MINUS_ONE, ["x"]).replace("sm_90", target)
    ptxsim.Device().load_source(source).get_function("k")(1, 1, (x,))
    assert x[0] == result


def test_fusion_saves_cycles_and_counts_every_instruction():
    on, off = (
        launch(SQUARE_MINUS_ONE, {"x": np.ones(1, "f4")}, config={"fuse_multiply_add": fuses})
        for fuses in (True, False)
    )
    assert on.warp_instructions == off.warp_instructions
    assert on.cycles < off.cycles
