"""The model of ptxas: what is free, what moves and what must not, and how many registers it all takes."""

import random
import re
import shutil
import subprocess

import numpy as np
import pytest
from harness import HEADER, kernel_source, launch
from paths import ROOT
from ptxas import machine_code, needs_ptxas

import ptxsim
from ptxsim.lowering import estimated_registers, lowered


def decoded(text, name="k", gpu="a100", mode="functional", **config):
    device = ptxsim.Device(gpu, mode, config={f"compiler.{k}": v for k, v in config.items()})
    return device.load_source(text).get_function(name)


def listing(body, preamble="", **options):
    """What the body's lines become, in order of issue, by the text of each."""
    lines = [line.strip() for line in body.strip().splitlines()]
    program = decoded(kernel_source("\n".join(lines), "xy", preamble), **options).function.program
    items = [item for block in lowered(program).listing.values() for item in block]
    texts = {item: program.module.quote(item.op.instruction.line) for item in items}
    return {text: item for item, text in texts.items() if text in lines}


def instructions(body, **options):
    return [text.split()[0] for text, item in listing(body, **options).items() if item.count]


def test_an_indexed_load_is_one_multiply_and_the_load():
    body = """
        cvta.to.global.u64 %rd1, %x;
        mul.wide.u32 %rd2, %t, 4;
        add.s64 %rd3, %rd1, %rd2;
        add.s64 %rd4, %rd3, 64;
        ld.global.u32 %r1, [%rd4];
        mov.u32 %r2, %r1;
        add.s32 %r3, %r2, 1;
        st.global.u32 [%rd3], %r2;
    """
    assert instructions(body) == ["add.s64", "ld.global.u32", "st.global.u32"]
    address, load, store = (item for item in listing(body).values() if item.count)
    assert (address.cost, address.count) == ("int_multiply", 1)
    assert load.reads == address.writes
    assert store.reads == address.writes + load.writes
    assert instructions(body, optimise=False) == [line.split()[0] for line in body.strip().splitlines()]


def test_every_link_of_a_chain_of_addresses_folds_into_its_load():
    links = [f"add.s64 %rd{k}, %rd{k - 1}, {8 * k};" for k in range(1, 6)]
    order = [2, 5, 1, 3, 5, 4]
    loads = [f"ld.volatile.global.u32 %r{n}, [%rd{k}+4];" for n, k in enumerate(order)]
    items = listing("\n".join(["mad.wide.u32 %rd0, %t, 4, %x;", *links, *loads]))
    assert [items[link].count for link in links] == [0] * 5
    assert [items[load].offset for load in loads] == [4 + 4 * k * (k + 1) for k in order]


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        ("shl.b32 %r4, %r1, 3;\n add.s32 %r5, %r4, %r2;", 1),  # LEA
        ("add.s32 %r4, %r1, %r2;\n add.s32 %r5, %r4, %r3;", 1),  # IADD3
        ("and.b32 %r4, %r1, 2;\n setp.eq.s32 %p1, %r4, 0;\n selp.b32 %r5, %r2, %r3, %p1;", 2),
        ("and.b32 %r4, %r1, %r2;\n xor.b32 %r5, %r4, %r3;", 1),  # LOP3
        ("and.b32 %r4, %r1, %r2;\n or.b32 %r6, %r4, %r3;\n xor.b32 %r5, %r6, %t;", 2),
        ("neg.f32 %r4, %r1;\n add.f32 %r5, %r4, %r2;", 1),
        ("mov.u32 %r4, 3;\n mul.lo.u32 %r6, %r4, 5;\n min.u32 %r5, %r1, %r6;", 1),
        ("div.u32 %r5, %r1, 16;", 1),
        ("div.u32 %r5, %r1, %r2;", 17),
        ("div.u32 %r4, %r1, %r2;\n div.u32 %r6, %r3, %r2;\n xor.b32 %r5, %r4, %r6;", 26),  # one MUFU.RCP
        ("neg.s32 %r4, %r1;\n add.s32 %r5, %r4, %r2;", 1),
        ("neg.s32 %r4, %r1;\n and.b32 %r5, %r4, %r2;", 2),
        ("fma.rn.f32 %r5, %r1, 0f3fc00000, 0f40200000;", 2),
    ],
)
def test_instructions_that_work_becomes(work, expected):
    loads = "ld.global.v4.u32 {%r1, %r2, %r3, %r7}, [%x];"
    items = listing(f"{loads}\n{work}\nst.global.u32 [%y], %r5;")
    assert sum(item.count for item in items.values() if item.op.is_pure) == expected


@pytest.mark.parametrize(("gpu", "expected"), [("a100", 2), ("h100", 4)])
def test_hopper_puts_a_long_constant_in_registers_once(gpu, expected):
    products = "mul.f64 %rd2, %rd1, 0d3FF71547652B82FE;\n mul.f64 %rd3, %rd2, 0d3FF71547652B82FE;"
    items = listing(f"ld.global.f64 %rd1, [%x];\n{products}\nst.global.f64 [%x], %rd3;", gpu=gpu)
    assert sum(item.count for item in items.values() if item.op.is_pure) == expected


@pytest.mark.parametrize(("predicates", "reloads"), [(7, 0), (8, 1)])
def test_a_guard_that_does_not_fit_is_brought_back(predicates, reloads):
    tests = [f"setp.gt.u32 q{k}, %t, {k};" for k in range(predicates)]
    stores = [f"@q{k % predicates} st.global.u32 [%x+{4 * k}], %t;" for k in range(2 * predicates)]
    items = listing("\n".join([".reg .pred q<8>;", "st.global.u32 [%x+400], %t;", *tests, *stores]))
    assert sum(items[store].count for store in stores) == len(stores) + 2 * reloads


@pytest.mark.parametrize(("between", "loads"), [("mul.f32", 1), ("div.rn.f32", 2)])
def test_loads_do_not_merge_across_a_sequence_that_branches(between, loads):
    body = f"""
        ld.shared.f32 %f1, [s];
        {between} %f2, %f1, %f1;
        ld.shared.f32 %f3, [s+4];
        add.f32 %f4, %f2, %f3;
        add.f32 %f5, %f4, %f1;
        st.global.f32 [%x], %f5;
    """
    assert instructions(body, preamble=".shared .align 16 .b32 s[4];").count("ld.shared.f32") == loads


def _loading_twice(between):
    return f"""
        mad.wide.u32 %rd1, %t, 4, %x;
        ld.global.u32 %r1, [%rd1];
        {between}
        ld.global.u32 %r2, [%rd1];
        mad.lo.u32 %r3, %r1, %r2, %r1;
        st.global.u32 [%rd1], %r3;
    """


@needs_ptxas
@pytest.mark.parametrize("between", ["", "st.global.u32 [%y], %t;", "fence.acq_rel.gpu;"])
def test_a_second_load_of_an_address_goes_where_ptxas_drops_it(between, tmp_path):
    body = _loading_twice(between)
    expected = machine_code(kernel_source(body, "xy"), tmp_path).count("LDG")
    assert instructions(body).count("ld.global.u32") == expected


@pytest.mark.parametrize("between", ["", "div.rn.f32 %f1, %r1, %r1; st.shared.f32 [s], %f1;"])
def test_a_second_load_of_an_address_still_gets_its_bytes(between):
    x = np.arange(256, dtype=np.uint32)
    launch(".shared .f32 s;" + _loading_twice(between), {"x": x}, grid=1, block=256, mode="timed")
    assert x.tolist() == [n * n + n for n in range(256)]


def overtakes(between, load="ld.global.u32", **options):
    """Whether the second load issues before the use of the first."""
    body = f"""
        ld.global.u32 %r1, [%x];
        add.s32 %r2, %r1, 1;
        {between}
        {load} %r3, [%x+8];
        mul.lo.s32 %r4, %r3, %r2;
        st.global.v2.u32 [%y], {{%r4, %r9}};
    """
    order = list(listing(body, ".shared .b32 s;", **options))
    return order.index(f"{load} %r3, [%x+8];") < order.index("add.s32 %r2, %r1, 1;")


@pytest.mark.parametrize("between", ["", "st.shared.u32 [s], %r2;", "st.global.u32 [%x+136], %r2;"])
def test_a_load_passes_what_cannot_affect_it(between):
    assert overtakes(between)
    assert not overtakes(between, hoist_loads=False)


@pytest.mark.parametrize(
    "between",
    [
        "st.global.u32 [%y], %r2;",
        "st.global.u8 [%x+11], %r2;",
        "st.global.u32 [%x+4], %r2;",
        "st.global.u32 [%x+136], %r2; add.s64 %x, %x, 128;",
        "st.u32 [%x+136], %r2;",
        "st.volatile.shared.u32 [s], %r2;",
        "red.shared.add.u32 [s], %r2;",
        "fence.acq_rel.cta;",
        "bar.warp.sync -1;",
        "mov.u32 %r9, %clock;",
        "setp.eq.u32 %p1, %t, 99; @%p1 trap;",
    ],
)
def test_a_load_stays_behind_anything_else(between):
    assert not overtakes(between)


@pytest.mark.parametrize("strong", ["ld.acquire.gpu.u32 %r9, [%rd1];", "ld.volatile.u32 %r9, [%rd1];"])
def test_a_load_stays_behind_a_strong_load(strong):
    assert not overtakes(f"mad.wide.u32 %rd1, %r2, 4, %y; {strong}")
    assert overtakes("mad.wide.u32 %rd1, %r2, 4, %y; ld.u32 %r9, [%rd1];")


def _sum_of(count):
    steps = [f"ld.global.f32 a{k}, [%x+{4 * k}];\nadd.f32 s{k + 1}, s{k}, a{k};" for k in range(count)]
    return "\n".join([".reg .f32 a<200>, s<200>;", *steps, f"st.global.f32 [%y], s{count};"])


def test_registers_bound_the_loads_in_flight():
    in_flight = [instructions(_sum_of(100), registers=n).index("add.f32") for n in (16, 0, 64)]
    assert in_flight[0] < 16 < in_flight[1] < 32 < in_flight[2] < 64


def test_hoisted_loads_overlap_in_time():
    def cycles(hoists):
        body = _sum_of(8).replace("[%x+", "[%x+128*")
        arrays = {"x": np.ones(1024, np.float32), "y": np.zeros(1, np.float32)}
        report = launch(body, arrays, config={"compiler.hoist_loads": hoists, "dispatch.launch_latency": 0})
        assert arrays["y"][0] == 8
        return report.cycles

    assert cycles(True) < cycles(False) / 2


def test_a_hoisted_load_that_faults_is_named():
    body = _sum_of(8).replace("[%x+20]", "[%x+4000]")
    line = kernel_source(body, "xy").partition("[%x+4000]")[0].count("\n") + 1
    with pytest.raises(ptxsim.LaunchError, match=f":{line}\\b"):
        launch(body, {"x": np.ones(8, np.float32), "y": np.zeros(1, np.float32)})


def test_a_prefetched_value_is_not_waited_for_a_turn_early():
    items = listing("""
        mov.u32 %r1, 0;
        AGAIN:
        mov.u32 %r2, %r1;
        ld.global.u32 %r1, [%x];
        st.shared.u32 [0], %r2;
        setp.ne.u32 %p1, %r2, 7;
        @%p1 bra AGAIN;
    """)
    assert not set(items["st.shared.u32 [0], %r2;"].reads) & set(items["ld.global.u32 %r1, [%x];"].writes)


@pytest.mark.parametrize(("shift", "start", "loads"), [(4, 0, 1), (3, 0, 2), (4, 4, 3), (2, 0, 4)])
def test_shared_loads_merge_as_far_as_they_are_aligned(shift, start, loads):
    body = [f"shl.b32 %r9, %t, {shift};", *(f"ld.shared.u32 %r{k}, [%r9+{start + 4 * k}];" for k in range(4))]
    body.append("st.global.v4.u32 [%y], {%r0, %r1, %r2, %r3};")
    assert instructions("\n".join(body)).count("ld.shared.u32") == loads


def test_only_an_fma_with_no_reuse_has_a_bank_conflict():
    items = listing("""
        ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%x];
        ld.global.v4.f32 {%f4, %f5, %f6, %f7}, [%x+16];
        fma.rn.f32 %f8, %f0, %f1, %f2;
        fma.rn.f32 %f9, %f0, %f3, %f4;
        add.f32 %f10, %f5, %f6;
        st.global.v4.f32 [%y], {%f7, %f8, %f9, %f10};
    """)
    assert [item.read_conflicts for item in items.values() if item.op.is_pure] == [1, 0, 0]


def test_accumulators_stay_in_place_across_a_warpgroup_wait():
    body = """
        AGAIN:
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0, %f1, %f2, %f3}, %rd1, %rd2, 1, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned;
        wgmma.wait_group.sync.aligned 0;
        @%p1 bra AGAIN;
        st.global.v4.f32 [%y], {%f0, %f1, %f2, %f3};
    """
    program = decoded(kernel_source(body, "y"), gpu="h100").function.program
    assert "move" not in {item.cost for items in lowered(program).listing.values() for item in items}


def _tangle(seed):
    """Few registers and few addresses, so that every kind of dependence is frequent."""
    rng = random.Random(seed)

    def statement():
        d, a, b = (f"%r{rng.randrange(1, 7)}" for _ in range(3))
        word = rng.choice([0, 4, 128, 256])
        place = rng.choice([f"global.u32 [%rd{rng.randrange(1, 4)}+{word}]", f"u32 [%rd1+{word}]"])
        kind, address = rng.choice([place, f"shared.u32 [%r9+{word}]"]).split()
        return rng.choice(["", "", "", "@%p1 "]) + rng.choice(
            [
                *[f"ld.{kind} {d}, {address};"] * 4,
                *[f"st.{kind} {address}, {a};"] * 2,
                f"atom.add.{kind} {d}, {address}, {a};",
                f"{rng.choice(['add.s32', 'xor.b32', 'mul.lo.s32', 'sub.s32'])} {d}, {a}, {b};",
                f"{rng.choice(['add.cc.u32', 'addc.u32'])} {d}, {a}, {b};",
                f"mov.u32 {d}, {rng.choice([a, seed])};",
                f"setp.lt.s32 %p1, {a}, {b};",
                f"add.s64 %rd{rng.randrange(2, 4)}, %rd1, {word};",
            ]
        )

    start = (
        "mad.wide.u32 %rd1, %t, 1024, %x; add.s64 %rd2, %rd1, 128; mov.b64 %rd3, %rd1; shl.b32 %r9, %t, 9;"
    )
    body = "\n".join(statement() for _ in range(50))
    turn = "add.s32 %r10, %r10, 1; setp.lt.s32 %p2, %r10, 2; @%p2 bra AGAIN;"
    end = "".join(f"mad.lo.u32 %r0, %r0, 31, %r{k};" for k in range(1, 7)) + "st.global.u32 [%rd1+28], %r0;"
    return kernel_source(f"{start}\nAGAIN:\n{body}\n{turn}\n{end}", "x")


def test_the_emitted_order_computes_what_the_written_order_does():
    moved = 0
    for seed in range(60):
        written, reordered = decoded(_tangle(seed)), decoded(_tangle(seed), mode="timed")
        for block, items in lowered(reordered.function.program).listing.items():
            ops = [item.op for item in items]
            assert set(ops) == set(block.ops)
            assert ops[-1] is block.terminator
            moved += ops != block.ops
        expected, found = (np.random.default_rng(seed).integers(0, 2**32, 2048, np.uint32) for _ in range(2))
        written(1, 8, (expected,), 4096)
        reordered(1, 8, (found,), 4096)
        assert np.array_equal(found, expected), seed
    assert moved >= 60


def _needing(words, directive=""):
    """A kernel that holds `words` values across a barrier."""
    loads = "".join(f"ld.global.u32 r{k}, [p+{4 * k}];\n" for k in range(words))
    stores = "".join(f"st.global.u32 [p+{8 * k}], r{k};\n" for k in range(words))
    return (
        f"{HEADER}.entry k(.param .u64 x) {directive}\n{{.reg .b64 p; .reg .b32 r<{words}>;\n"
        f"ld.param.u64 p, [x];\n{loads}bar.sync 0;\n{stores}ret;}}\n"
    )


@pytest.mark.parametrize(
    ("directive", "expected"),
    [
        (".maxnreg 40", 40),
        (".maxntid 1024", 64),
        (".maxntid 256 .minnctapersm 3", 80),
        (".reqntid 32, 32", 64),
    ],
)
def test_directives_limit_the_registers(directive, expected):
    assert estimated_registers(decoded(_needing(100, directive)).function.program) == expected


def test_the_setting_overrides_the_estimate():
    assert 100 < estimated_registers(decoded(_needing(100)).function.program) < 125
    assert estimated_registers(decoded(_needing(100), registers=200).function.program) == 200


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_register_estimates_are_near_those_of_ptxas(tmp_path):
    errors = []
    for path in sorted(ROOT.glob("benchmarks/**/*.ptx")):
        command = ["ptxas", "-v", "-arch=sm_80", path, "-o", tmp_path / "out.cubin"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        for name, used in re.findall(r"entry function '(\w+)'.*?Used (\d+) registers", report, re.DOTALL):
            errors.append(
                estimated_registers(decoded(path.read_text(), name).function.program) / int(used) - 1
            )
    assert len(errors) > 30
    assert np.mean(np.abs(errors) <= 0.25) >= 0.8
