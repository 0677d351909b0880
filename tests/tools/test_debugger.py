import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from cuda_programs import needs_nvcc
from harness import kernel_source
from paths import SAMPLES
from race_free_programs import Program
from race_free_runs import arena_of

import ptxsim

MESSAGE = "--grid=2", "--block=1", "--arg=data=u32:7", "--arg=flags=u32:zeros:64", "--arg=seen=u32:zeros:2"


def message_launch(**options):
    kernel = ptxsim.Device(**options).load(SAMPLES / "stale_message.ptx").get_function("stale_message")
    return kernel, 2, 1, (np.array([7], np.uint32), np.zeros(64, np.uint32), np.zeros(2, np.uint32))


def debugger_of(body, grid=1, block=1, preamble="", **options):
    """Also returns a function that finds the line with some text."""
    source = kernel_source(body, ["x"], preamble)
    kernel = ptxsim.Device(**options).load_source(source).get_function("k")
    debugger = ptxsim.Debugger(kernel, grid, block, (np.arange(256, dtype=np.uint32),))
    return debugger, lambda text: source[: source.index(text)].count("\n") + 1


def copies(debugger, element):
    return {each.place: each.value for each in debugger.holds(element)}


def test_it_follows_a_store_from_its_sm_to_the_stale_read():
    launch = message_launch()
    with ptxsim.Debugger(*launch) as debugger:
        debugger.break_at(34)
        debugger.resume()
        assert copies(debugger, "data[0]") == {"L2": 7, "L1 of SM 1": 7}
        assert debugger.step().line == 35
        assert copies(debugger, "data[0]") == {"L2": 7, "L1 of SM 1": 7, "store in flight": 42}
        debugger.watch("data[0]")
        assert debugger.resume().reason == "watch"
        assert copies(debugger, "data[0]") == {"L2": 42, "L1 of SM 1": 7}
        stop = debugger.resume()
        assert (stop.finding.kind, stop.block, debugger.value("%value")) == ("stale-read", (1, 0, 0), 7)
        assert debugger.resume().reason == "end"
        assert debugger.value("seen[1]") == 7
    assert launch[-1][0].tolist() == [7]


@pytest.mark.parametrize("seed", range(4))
def test_stopping_changes_neither_the_schedule_nor_the_values(seed):
    program = Program(seed)
    source = kernel_source(program.body(), ["arena", "results"])
    results = np.ones((program.lanes, len(program.answers)), np.uint64)
    kernel = ptxsim.Device(seed=seed).load_source(source).get_function("k")
    launch = program.blocks, 32 * program.warps, (arena_of(program, program.initial), results)
    with ptxsim.Debugger(kernel, *launch) as debugger:
        for line in range(1, source.count("\n") - 2):
            debugger.break_at(line)
        while debugger.resume().reason != "end":
            pass
        found = [debugger.value(f"results[{index}]") for index in range(len(program.answers))]
        report = kernel(*launch)
        assert found == [answer for _, answer in program.answers]
        assert (debugger.report.cycles, debugger.report.warp_instructions) == (
            report.cycles,
            report.warp_instructions,
        )


def test_a_step_runs_one_instruction_until_its_result_is_there_and_back_undoes_it():
    lines = [
        "ld.global.u32 %r0, [%x+400];",
        "ld.global.u32 %r1, [%x+800];",
        "add.u32 %r2, %r0, %r1;",
        "st.global.u32 [%x], %r2;",
    ]
    debugger, line_of = debugger_of("\n".join(lines), config={"compiler.optimise": False})
    debugger.break_at(line_of(lines[0]))
    stops = [debugger.resume()]
    for number, value in enumerate([100, 200, 300]):
        stops.append(debugger.step())
        assert (stops[-1].line, debugger.value(f"%r{number}")) == (line_of(lines[number + 1]), value)
    assert stops[1].cycle - stops[0].cycle > 500
    assert debugger.value("%r0") == 100  # though nothing needs it any more
    assert [debugger.back() for _ in lines[1:]] == stops[-2::-1]
    assert debugger.back().reason == "start"
    with pytest.raises(ptxsim.Error, match="at its start"):
        debugger.back()


def test_a_register_whose_value_is_not_known_is_not_shown():
    body = "ld.global.u32 %r0, [%x+400];\nld.global.u32 %r5, [%x+800];\nst.global.u32 [%x], %t;\nst.global.u32 [%x+4], %r0;"
    debugger, line_of = debugger_of(body, config={"compiler.optimise": False})
    debugger.break_at(line_of("st.global"))
    debugger.resume()
    for register, reason in (("%r0", "still in flight"), ("%r5", "optimised away"), ("%r9", "no register")):
        with pytest.raises(ptxsim.Error, match=reason):
            debugger.value(register)


def test_a_breakpoint_is_for_the_threads_of_its_condition():
    debugger, line_of = debugger_of("mul.lo.u32 %r0, %i, 3;\nst.global.u32 [%x], %r0;", grid=3, block=70)
    debugger.break_at(line_of("st.global"), thread=69)
    stops = [(debugger.resume().block[0], debugger.value("%r0")) for _ in range(3)]
    assert sorted(stops) == [(block, 3 * (70 * block + 69)) for block in range(3)]
    debugger.choose(thread=64)
    assert debugger.value("%t") == 64
    assert debugger.resume().reason == "end"


def test_shared_memory_barriers_and_calls():
    preamble = ".shared .u32 tile[64];\n.func wait() {\nbar.sync 0;\nret;\n}"
    body = "setp.lt.u32 %p0, %t, 32; @%p0 bra WAIT;\nnanosleep.u32 900; st.shared.u32 [tile+8], 5;\nWAIT: call wait;"
    debugger, line_of = debugger_of(body, block=64, preamble=preamble)
    debugger.watch("tile[2]")
    assert debugger.resume().message == "watch 1: tile[2] was 0, and is now 5"
    debugger.choose(thread=0)
    assert [frame.line for frame in debugger.where()] == [line_of("bar.sync"), line_of("call wait")]
    assert debugger.step().line != line_of("bar.sync")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (
            "st.global.u32 [%x], 9;\nld.global.u32 %r0, [%x+4000]; // here\nst.global.u32 [%x], %r0;",
            "out-of-bounds",
        ),
        ("st.global.u32 [%x], %i; // here", "race"),
        ("L: ld.volatile.u32 %r0, [%x]; setp.eq.u32 %p0, %r0, 0; @%p0 bra L; // here", "hang"),
    ],
)
def test_it_stops_at_each_kind_of_finding_with_its_thread_alive(body, kind):
    debugger, line_of = debugger_of(body, grid=1 + (kind == "race"), check=True)
    stop = debugger.resume()
    assert (stop.finding.kind, stop.line) == (kind, line_of("// here"))
    assert debugger.value("%ctaid.x") == stop.block[0] == (kind == "race")
    assert debugger.resume().reason == "end"
    assert debugger.back() == stop


def test_closing_ends_its_thread():
    before = threading.active_count()
    with ptxsim.Debugger(*message_launch()) as debugger:
        debugger.step()
        debugger.back()
    for thread in threading.enumerate()[before:]:
        thread.join(10)
    assert threading.active_count() == before


def debug(*arguments, commands):
    command = [sys.executable, "-P", "-m", "ptxsim", "debug", *arguments]
    result = subprocess.run(command, input=commands, capture_output=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, b"")
    return [answer.partition("\n")[2] for answer in result.stdout.decode().split("(ptxsim) ")[1:]]


def test_a_mistyped_command_gets_a_message_and_keeps_the_state():
    slips = {
        "contnue": "did you mean continue?",
        "continue 3": "takes nothing",
        "break": "needs a line",
        "break WAIT": "is no line",
        "break 999": "ends on line 48",
        "break a.cu:3": "-lineinfo",
        "break 46 if warp 1": "cannot read",
        "break 46 if block 2": "the last is 1",
        "thread -1": "cannot read",
        "print": "needs a register",
        "print dta[0]": "did you mean data?",
        "holds data[1]": "the length of data is 1",
        "watch %flag": "NAME[INDEX]",
        "step x": "not a number",
        "delete 4": "no breakpoint or watch 4",
    }
    lines = [
        "b 46 if block == 1 && thread == 0",
        "C",
        "where",
        *slips,
        "where",
        "p/x data[0]",
        "quit",
        "where",
    ]
    answers = debug(SAMPLES / "stale_message.ptx", *MESSAGE, commands="\r\n".join(lines).encode("utf-8-sig"))
    _, _, before, *errors, after, bits, last = answers
    for error, message in zip(errors, slips.values(), strict=True):
        assert error.startswith("error: ")
        assert message in error
    assert (after, bits, last) == (before, "data[0] = 0x2a\n", "")


@needs_nvcc
def test_a_breakpoint_can_be_at_a_line_of_the_source(tmp_path):
    (source := tmp_path / "twice.cu").write_text(
        "__global__ void twice(float* a) {\n  float v = a[threadIdx.x];\n\n  a[threadIdx.x] = v * v;\n}\n"
    )
    commands = b"break twice.cu:3 if thread 3\ncontinue\nstep 9\ncontinue\nprint a[3]"
    answers = debug(source, "--grid=1", "--block=4", "--arg=a=f32:arange:4", commands=commands)
    assert answers[0] == "breakpoint 1 at twice.cu:4, for thread 3\n"
    assert "twice.cu:4  a[threadIdx.x] = v * v;" in answers[1]
    assert answers[-1] == "a[3] = 9.0\n"


def test_ctrl_c_stops_the_launch_and_back_returns_there():
    debugger, _ = debugger_of("L: atom.global.add.u32 %r0, [%x], 1; setp.ne.u32 %p0, %r0, -1; @%p0 bra L;")
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    stop = debugger.resume()
    count = debugger.value("x[0]")
    debugger.step()
    assert (stop.reason, debugger.back(), debugger.value("x[0]")) == ("interrupt", stop, count)


def test_a_breakpoint_in_a_predicated_branch_stops_only_the_threads_that_take_it():
    body = """setp.ne.u32 %p0, %t, 37; mov.u32 %r0, 0; @%p0 bra SKIP;
        ld.global.u32 %r0, [%x+8];
        SKIP: mad.wide.u32 %rd0, %t, 4, %x; st.global.u32 [%rd0+512], %r0;"""
    debugger, line_of = debugger_of(body, block=96)
    with debugger:
        debugger.break_at(line_of("[%x+8]"))
        assert debugger.resume().reason == "breakpoint"
        assert debugger.value("%t") == 37
        assert debugger.resume().reason == "end"


def test_a_breakpoint_in_an_unrolled_loop_stops_in_every_turn_with_its_registers():
    body = """mov.u32 %r0, 0;
        TURN: mul.lo.u32 %r1, %r0, 3; mad.wide.u32 %rd0, %r0, 4, %x;
        st.global.u32 [%rd0], %r1;
        add.u32 %r0, %r0, 1; add.u32 %r2, %b, 10; setp.lt.u32 %p0, %r0, %r2; @%p0 bra TURN;"""
    debugger, line_of = debugger_of(body)
    with debugger:
        debugger.break_at(line_of("st.global"))
        seen = []
        while debugger.resume().reason == "breakpoint":
            seen.append(debugger.value("%r1"))
    assert seen == list(range(0, 30, 3))
