"""Results share the entries of the scoreboard, which must change no cycle."""

from random import Random

import numpy as np
import pytest
from harness import kernel_source
from librt.vecs import vec
from mypy_extensions import i64

import ptxsim
from ptxsim.timing import schedule

PRODUCERS = [
    "ld.global.f32 {new}, [%x+{offset}];",
    "ld.shared.f32 {new}, [tile+{offset}];",
    "ex2.approx.f32 {new}, {old};",
    "fma.rn.f32 {new}, {old}, {old}, {old};",
]


def loop_of_random_work(seed, length):
    """Each result is added to the sum some time after it is made."""
    random, lines, unused = Random(seed), [], []
    for number in range(length):
        old, offset = random.choice([*unused, "%f0"]), 4 * random.randrange(1024)
        lines.append(random.choice(PRODUCERS).format(new=f"v{number}", old=old, offset=offset))
        unused.append(f"v{number}")
        while unused and (random.random() < 0.5 or len(unused) > 6 or number == length - 1):
            lines.append(f"add.rn.f32 %f0, %f0, {unused.pop(random.randrange(len(unused)))};")
    return f""".shared .align 4 .b32 tile[1024]; .reg .f32 v<{length}>; mov.u32 %r0, 0; mov.f32 %f0, 0.0;
        AGAIN: {" ".join(lines)} add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 3; @%p0 bra AGAIN;
        st.global.f32 [%x+4096], %f0;"""


def an_entry_for_each_name(listings, machine_ops):
    """Nothing is settled before the run: each instruction waits for all that it reads."""
    entries = {}
    for lowered in (each for listing in listings for each in listing if each.count):
        machine_ops[lowered.op].waits_for, machine_ops[lowered.op].writes = (
            vec[i64]([entries.setdefault(name, len(entries)) for name in names])
            for names in (lowered.reads, lowered.writes)
        )
    return len(entries)


def issues_and_entries(body):
    """Without banks, whose delays are not passed on where a dependence is settled before the run."""
    device = ptxsim.Device(config={"sm.register_banks": False})
    kernel = device.load_source(kernel_source(body, ["x"])).get_function("k")
    report = kernel(1, 256, (np.zeros(1025, np.float32),), trace=True)
    return report.timeline["issues"], kernel.function.program.analysis(
        schedule.usual_schedule
    ).scoreboard_size


@pytest.mark.parametrize("seed", range(5))
def test_lent_entries_time_a_kernel_as_an_entry_for_each_result_would(seed, monkeypatch):
    body = loop_of_random_work(seed, 400)
    issues, entries = issues_and_entries(body)
    monkeypatch.setattr(schedule, "wire_scoreboard", an_entry_for_each_name)
    plain_issues, plain_entries = issues_and_entries(body)
    assert len(issues) > 10_000
    assert issues == plain_issues
    assert entries < plain_entries / 3
