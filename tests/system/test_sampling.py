"""A sample's estimate is held to the full simulation, and its outputs to NumPy."""

import json
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner
from harness import kernel_source

import ptxsim
from ptxsim.cli import main
from ptxsim.common.results import SAMPLE_ERROR, SAMPLED_BLOCKS
from ptxsim.system import sampling

SMALL_GPU = {"sm.count": 24, "sm.max_warps": 16, "l2.size": 1 << 19, "dram.gb_per_s": 250, "dram.channels": 8}
AT = "mad.wide.u32 %rd0, %i, 4, %x; mad.wide.u32 %rd1, %i, 4, %y;"
ADD = f"{AT} ld.global.u32 %r0, [%rd0]; ld.global.u32 %r1, [%rd1]; add.u32 %r0, %r0, %r1; st.global.u32 [%rd1], %r0;"
KERNELS = {
    "streaming": ADD,
    "later blocks work longer": f"""{AT} shr.u32 %r2, %b, 9; mov.u32 %r0, 0; mov.f32 %f0, 0f3f800000;
        TURN: ex2.approx.ftz.f32 %f0, %f0; ex2.approx.ftz.f32 %f0, %f0; add.u32 %r0, %r0, 1;
        setp.lt.u32 %p0, %r0, %r2; @%p0 bra TURN; st.global.f32 [%rd1], %f0;""",
    "neighbours share their reads": f"""{AT} mov.u32 %r0, 0; setp.lt.u32 %p0, %b, 8; @%p0 ret;
        {"".join(f"ld.global.u32 %r1, [%rd0+-{512 * k}]; add.u32 %r0, %r0, %r1;" for k in range(6))}
        st.global.u32 [%rd1], %r0;""",
}
BLOCKS, THREADS = 12000, 128


@pytest.fixture(autouse=True)
def _small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_EFFORT", 20_000)


def run(body, *, sample=True, grid=BLOCKS, preamble="", **options):
    x, y = np.arange(grid * THREADS, dtype="u4"), np.ones(grid * THREADS, "u4")
    device = ptxsim.Device("v100", config=SMALL_GPU, sample=sample)
    kernel = device.load_source(kernel_source(body, "xy", preamble).replace("sm_90", "sm_70")).get_function(
        "k"
    )
    return kernel(grid, THREADS, (x, y), **options), y


@cache
def sampled_and_full(name):
    return [run(KERNELS[name], sample=sample) for sample in (True, False)]


@pytest.mark.parametrize(
    "name",
    [
        "streaming",
        "later blocks work longer",
        pytest.param(
            "neighbours share their reads",
            marks=pytest.mark.xfail(strict=True, reason="8% too slow: see Limits in docs/sampling.md"),
        ),
    ],
)
def test_the_time_is_near_that_of_the_full_simulation(name):
    (estimate, _), (full, _) = sampled_and_full(name)
    assert estimate.cycles == pytest.approx(full.cycles, rel=0.05)


@pytest.mark.parametrize("name", KERNELS)
def test_the_full_simulation_lies_within_the_stated_uncertainty(name):
    (estimate, _), (full, _) = sampled_and_full(name)
    assert 100 * abs(estimate.cycles / full.cycles - 1) <= estimate.metrics[SAMPLE_ERROR] <= 10


@pytest.mark.parametrize("name", KERNELS)
def test_the_counts_and_outputs_are_those_of_the_full_simulation(name):
    (estimate, outputs), (full, expected) = sampled_and_full(name)
    assert estimate.metrics[SAMPLED_BLOCKS] < BLOCKS / 2
    assert SAMPLED_BLOCKS not in full.metrics
    assert estimate.warp_instructions == full.warp_instructions
    for metric in ("smsp__inst_executed.sum", "dram__sectors_read.sum"):
        assert estimate.metrics[metric] == pytest.approx(full.metrics[metric], rel=0.1)
    assert np.array_equal(outputs, expected)


def test_each_block_takes_effect_once():
    speak = """setp.ne.u32 %p0, %t, 0; @%p0 ret; mov.u64 %rd2, dot; cvta.global.u64 %rd2, %rd2;
        call (%r3), vprintf, (%rd2, 0);"""
    preamble = (
        ".global .u8 dot[2] = {46, 0}; .extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 a);"
    )
    report, y = run(ADD + speak, preamble=preamble)
    assert SAMPLED_BLOCKS in report.metrics
    assert np.array_equal(y, 1 + np.arange(len(y)))
    assert report.output == "." * BLOCKS


@pytest.mark.parametrize("grid", [4, BLOCKS])
def test_a_launch_for_its_time_alone_changes_nothing(grid):
    (alone, y), (usual, _) = run(ADD, grid=grid, time_only=True), run(ADD, grid=grid)
    assert (y == 1).all()
    assert (alone.cycles, alone.warp_instructions) == (usual.cycles, usual.warp_instructions)
    assert (SAMPLED_BLOCKS in alone.metrics) == (grid == BLOCKS)


@pytest.mark.parametrize("load", ["ld.acquire.gpu", "ld.cg"])
def test_blocks_that_wait_for_each_other_are_all_simulated(load):
    body = f"""setp.ne.u32 %p0, %t, 0; @%p0 ret; mad.wide.u32 %rd0, %b, 4, %y; setp.eq.u32 %p0, %b, 0; @%p0 bra GO;
        WAIT: {load}.global.u32 %r0, [%rd0+-4]; setp.ne.u32 %p0, %r0, 2; @%p0 bra WAIT;
        GO: st.release.gpu.global.u32 [%rd0], 2;"""
    report, y = run(body, grid=60)
    assert SAMPLED_BLOCKS not in report.metrics
    assert (y[:60] == 2).all()


@pytest.mark.parametrize("first", [0, BLOCKS - 1])
def test_a_fault_ends_the_launch_whether_or_not_the_sample_meets_it(first):
    with pytest.raises(ptxsim.LaunchError, match="trap"):
        run(f"{ADD} setp.ge.u32 %p0, %b, {first}; @%p0 trap;")


def test_the_profile_is_of_the_whole_launch():
    estimate, full = (run(ADD, sample=sample, profile=True)[0].lines for sample in (True, False))
    assert [line["instructions"] for line in estimate] == [line["instructions"] for line in full]


@pytest.mark.parametrize("option", [{"check": True}, {"seed": 1}, {"warm": True}, {"mode": "functional"}])
def test_what_needs_every_block_is_refused(option):
    with pytest.raises(ptxsim.Error, match="sampl"):
        ptxsim.Device(sample=True, **option)


def command(name, tmp_path, *more):
    (path := tmp_path / "k.ptx").write_text(kernel_source(ADD, "xy"))
    settings = [word for key, value in SMALL_GPU.items() for word in ("--set", f"{key}={value}")]
    arguments = ["--arg", f"u32:ones:{BLOCKS * THREADS}"] * 2
    words = [name, str(path), "--grid", str(BLOCKS), "--block", str(THREADS), *settings, *arguments, *more]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_run_says_what_a_sample_cannot_tell(tmp_path):
    sampled, alone = (command("run", tmp_path, option) for option in ("--sample", "--time-only"))
    assert "1,536,000 of 1,536,000 changed" in sampled
    assert "not computed" in alone
    for text in (sampled, alone):
        assert "the time is an estimate, give or take" in text
        assert "a sample cannot find stale reads" in text


def test_a_sweep_samples_each_point(tmp_path):
    slow, fast = json.loads(
        command("sweep", tmp_path, "--time-only", "--vary", "sm.clock_mhz=1000,2000", "--json")
    )
    assert fast["cycles"] > 1.5 * slow["cycles"]  # DRAM keeps its pace
    assert SAMPLE_ERROR in slow["metrics"]
