"""The parts of an SM, each by its effect on cycles and on the stalls that a profile shows."""

import numpy as np
import pytest
from harness import kernel_source, launch
from timing_probes import AS_WRITTEN, added_cycles

import ptxsim


def stalls(report):
    prefix, suffix = "smsp__average_warps_issue_stalled_", "_per_issue_active.ratio"
    return {
        k.removeprefix(prefix).removesuffix(suffix): v
        for k, v in report.metrics.items()
        if k.startswith(prefix)
    }


@pytest.mark.parametrize(
    ("gpu", "instruction", "lanes_per_sm"),
    [
        ("v100", "xor.b32 %r{0}, %r{0}, %r9;", 64),
        ("v100", "add.f32 %f{0}, %f{0}, %f9;", 64),
        ("h100", "add.f32 %f{0}, %f{0}, %f9;", 128),
        ("v100", "add.f64 %fd{0}, %fd{0}, %fd9;", 32),
        ("t4", "add.f64 %fd{0}, %fd{0}, %fd9;", 2),
        ("a100", "ex2.approx.ftz.f32 %f{0}, %f{0};", 16),
    ],
)
def test_each_unit_has_its_published_throughput(gpu, instruction, lanes_per_sm):
    four = "".join(map(instruction.format, range(4)))
    assert 4 * 512 / added_cycles(four, block=512, repeats=8, gpu=gpu) == pytest.approx(
        lanes_per_sm, rel=0.05
    )


def test_different_units_work_side_by_side():
    integer, floating = "xor.b32 %r{0}, %r{0}, %r9;", "add.f32 %f{0}, %f{0}, %f9;"
    alone, both = ("".join(map(each.format, range(4))) for each in (integer, integer + floating))
    assert added_cycles(both, block=512, gpu="v100") == pytest.approx(
        added_cycles(alone, block=512, gpu="v100"), rel=0.1
    )


def test_three_operands_from_two_banks_cost_a_cycle():
    loads = "".join(f"ld.global.f32 %f{i}, [%x+{4 * i}];" for i in range(16))
    sums = "".join(f"fma.rn.f32 %f{i}, %f{8 + i}, %f{8 + (i + 3) % 8}, %f{i};" for i in range(8))
    stores = "".join(f"st.global.f32 [%x+{4 * i}], %f{i};" for i in range(8))

    def cycles(has_banks):
        x, config = {"x": np.zeros(16, np.float32)}, {"sm.register_banks": has_banks}
        return launch(loads + sums * 24 + stores, x, block=1024, config=config).cycles

    assert cycles(True) - cycles(False) == pytest.approx(8 * 24 * 8, rel=0.15)


def test_two_results_for_one_bank_in_one_cycle_make_one_late():
    pair = "mul.lo.u32 %r1, %r0, 3; add.u32 %r0, %r2, %r2; add.u32 %r0, %r0, %r1;"  # of 5 cycles, and of 4
    assert added_cycles(pair, config={"sm.register_banks": True}) == 1 + added_cycles(
        pair, config={"sm.register_banks": False}
    )


def test_a_loop_that_outgrows_the_instruction_cache_waits_for_its_code():
    def report(**config):
        body = "TURN:" + "".join(f"add.f32 %f{i % 8}, %f8, %f8;" for i in range(512))
        body += "add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 8; @%p0 bra TURN;"
        return launch(
            body,
            config={"compiler.optimise": False} | {f"instruction_cache.{k}": v for k, v in config.items()},
        )

    perfect, roomy, small = report(perfect=True), report(), report(size=4096)
    assert perfect.cycles < roomy.cycles < small.cycles
    misses = [each.metrics["ptxsim__instruction_cache_misses.sum"] for each in (perfect, roomy, small)]
    assert misses == pytest.approx([0, 10, 8 * 10], rel=0.1)  # the loop's nine chunks, and one fetched ahead
    assert stalls(perfect)["no_instruction"] == 0 < stalls(small)["no_instruction"]


def constant_chase(stride, lane_stride=0, **config):
    setup = f"mov.u32 %r1, table; mad.lo.u32 %r1, %t, {lane_stride}, %r1;"
    step = f"ld.const.u32 %r0, [%r1]; add.u32 %r1, %r1, %r0; add.u32 %r1, %r1, {stride};"
    return (
        added_cycles(step, setup, preamble=".const .u32 table[4096];", block=32, gpu="v100", config=config)
        - 8
    )


def test_the_constant_cache_misses_unless_it_is_perfect():
    assert (constant_chase(0), constant_chase(64)) == (27, 89)
    assert constant_chase(64, **{"constant_cache.perfect": True}) == 27


def test_the_constant_cache_serves_one_address_at_a_time():
    assert constant_chase(0, lane_stride=4) == constant_chase(0) + 31 * 8


@pytest.mark.parametrize("warps", [1, 4, 32])
def test_a_barrier_takes_its_published_time(warps):
    assert added_cycles("bar.sync 0;", block=32 * warps, gpu="a100") == pytest.approx(
        21 + 2 * warps, rel=0.05
    )


def test_blocks_are_dispatched_at_a_limited_rate():
    def cycles(blocks, **config):
        return launch("", grid=blocks, block=32, gpu="a100", config=config).cycles

    assert 4000 / (cycles(8000) - cycles(4000)) * 1.41 == pytest.approx(1.35, rel=0.05)  # blocks a nanosecond
    assert (
        cycles(1, **{"dispatch.launch_latency": 9000}) - cycles(1, **{"dispatch.launch_latency": 0}) == 9000
    )


@pytest.mark.parametrize(
    ("body", "block", "reason"),
    [
        ("ld.global.u64 %rd0, [%x]; add.u64 %x, %x, %rd0;", 32, "long_scoreboard"),
        ("ld.shared.u32 %r0, [%r0];", 32, "short_scoreboard"),
        ("add.f32 %f0, %f0, %f0;", 32, "wait"),
        ("add.f64 %fd0, %fd8, %fd8; add.f64 %fd1, %fd8, %fd8;", 1024, "math_pipe_throttle"),
        ("add.f32 %f0, %f8, %f8; add.f32 %f1, %f8, %f8;", 1024, "not_selected"),
        ("st.shared.u32 [%r0], %r0;", 1024, "mio_throttle"),
        ("st.global.u32 [%x], %r0;", 1024, "lg_throttle"),
        ("bar.sync 0;", 256, "barrier"),
        ("membar.gl;", 32, "membar"),
        ("nanosleep.u32 100;", 32, "sleeping"),
    ],
)
def test_the_main_stall_names_the_cause(body, block, reason):
    report = launch(body * 40, {"x": np.zeros(1, np.uint64)}, block=block, shared=4, config=AS_WRITTEN)
    found = stalls(report)
    assert max(found, key=found.get) == reason


def test_a_profile_accounts_for_every_cycle_of_a_warp_and_blames_the_line_that_waits():
    source = kernel_source("ld.global.u32 %r0, [%x];\nadd.u32 %r0, %r0, 1;\nst.global.u32 [%x], %r0;", ["x"])
    kernel = ptxsim.Device("v100").load_source(source).get_function("k")
    report = kernel(1, 1, (np.zeros(1, np.uint32),), profile=True, trace=True)
    (block,) = report.timeline["blocks"]
    assert sum(line["warp_cycles"] for line in report.lines) == pytest.approx(
        block["end"] - block["start"], rel=0.02
    )
    worst = max(report.lines, key=lambda line: line["warp_cycles"])
    assert worst["text"].startswith("add.u32")
    assert worst["stalls"]["long_scoreboard"] == pytest.approx(430, rel=0.05)


def test_registers_limit_occupancy():
    def at_once(registers):
        metrics = launch("", block=256, config={"compiler.registers": registers}).metrics
        return metrics["launch__occupancy_limit_registers"], metrics["sm__maximum_warps_per_active_cycle_pct"]

    assert (at_once(32), at_once(128)) == ((8, 100), (2, 25))


@pytest.mark.parametrize("blocks_per_sm", [1, 8])
def test_a_launch_that_is_cut_short_counts_the_warps_that_it_has(blocks_per_sm):
    loop = "mov.u32 %r1, 0; again: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 99999; @%p1 bra again;"
    with pytest.raises(ptxsim.LaunchError) as stop:
        launch(loop, grid=2 * blocks_per_sm, block=64, config={"sm.count": 2}, max_cycles=30_000)
    metrics = stop.value.report.metrics
    assert 25_000 < metrics["sm__cycles_active.avg"] <= 30_000
    occupancy = metrics["sm__warps_active.avg.pct_of_peak_sustained_active"]
    assert occupancy == pytest.approx(100 * 2 * blocks_per_sm / 64, rel=0.02)
    assert metrics["smsp__thread_inst_executed_per_inst_executed.ratio"] == 32


def test_a_guard_is_needed_earlier_than_an_operand():
    compare = "setp.ne.u32 %p0, %r0, 9;"
    uses, config = ("@%p0 add.u32 %r0, %r0, %t;", "selp.u32 %r0, %t, %r0, %p0;"), {"compiler.optimise": True}
    x, keep = {"x": np.zeros(1, "u4")}, "st.global.u32 [%x], %r0;"
    guarded, selected = (
        launch("mov.u32 %r0, %t;" + (compare + use) * 32 + keep, x, config=config).cycles for use in uses
    )
    assert (guarded - selected) / 32 == pytest.approx(9, abs=1)


def test_the_sub_cores_share_the_rate_at_which_straight_code_is_fetched():
    body = "".join(f"fma.rn.f32 %f{i % 8}, %f{i % 8}, %f8, %f8;" for i in range(1536))
    body = (
        "ld.global.f32 %f8, [%x];" + body + "".join(f"st.global.f32 [%x+{4 * i}], %f{i};" for i in range(8))
    )

    def cycles(rate):
        config = {"instruction_cache.bytes_per_cycle": rate, "dispatch.launch_latency": 0}
        return launch(body, {"x": np.zeros(8, "f4")}, block=128, config=config).cycles

    assert cycles(8) == pytest.approx(4 * 1536 * 16 / 8, rel=0.1)
    assert cycles(64) < cycles(8) / 2


def test_the_first_warps_of_blocks_do_not_crowd_one_scheduler():
    work = "".join(f"ex2.approx.ftz.f32 %f{i % 8}, %f{i % 8};" for i in range(256))
    stores = "".join(f"st.global.f32 [%x], %f{i};" for i in range(8))
    body = (
        f"setp.ge.u32 %p0, %t, 32; @%p0 ret; ld.global.v4.f32 {{%f0, %f1, %f2, %f3}}, [%x]; {work} {stores}"
    )
    one, four = (
        launch(body, {"x": np.zeros(4, "f4")}, grid=n, block=128, config={"sm.count": 1}) for n in (1, 4)
    )
    assert four.cycles < one.cycles + 500
