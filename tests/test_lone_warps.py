"""A warp by itself leaves NumPy for most integer work, and must get what NumPy gets in a batch."""

import re
from random import Random

import numpy as np
import pytest
from harness import launch

import ptxsim
from ptxsim.functional import plans
from ptxsim.functional.lone import rows, tracing
from ptxsim.functional.lone.replay import Read
from ptxsim.functional.lone.stand_ins import recorded
from ptxsim.hardware.sweeps import sweeps

FAMILIES = ("integer", "bitwise", "comparison", "conversion")
FLOAT = re.compile(r"\.b?f\d|\.e\dm|\.tf32")


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Everything is traced at once, compiled or not. It lists the replays that are made."""
    made, make = [], tracing.Replay
    monkeypatch.setattr(rows, "ARE_USED", True)
    monkeypatch.setattr(plans, "RUNS_BEFORE_TRACING", 1)
    monkeypatch.setattr(tracing, "Replay", lambda *parts: made.append(make(*parts)) or made[-1])
    return made


def may_be_replayed(label):
    return label.startswith("selp") or ("." in label and not FLOAT.search(label))


def test_every_form_that_is_replayed_agrees_with_a_batch_on_edge_values(replays):
    differing = []
    for name, job in sweeps(90):
        if not name.startswith(FAMILIES) or not any(map(may_be_replayed, job.buffers)):
            continue
        kernel = ptxsim.Device(mode="functional").load_source(job.ptx).get_function(job.kernel)
        threads = job.grid[0] * job.block[0]
        together, alone = ({k: v.reshape(threads, -1).copy() for k, v in job.buffers.items()} for _ in "ab")
        kernel(job.grid, job.block, tuple(together.values()))
        for first in range(0, threads, 32):
            kernel(1, 32, tuple(array[first : first + 32] for array in alone.values()))
        differing += [label for label in alone if alone[label].tobytes() != together[label].tobytes()]
    assert differing == []
    assert len(replays) > 500


def with_and_without_rows(monkeypatch, body, arrays, **options):
    """The findings and the arrays, after each kind of run."""
    outcomes = []
    for are_used in (True, False):
        monkeypatch.setattr(rows, "ARE_USED", are_used)
        copies = {name: array.copy() for name, array in arrays.items()}
        report = launch(body, copies, **options)
        outcomes.append((report.cycles, report.findings, [array.tolist() for array in copies.values()]))
    return outcomes


STATEMENTS = [
    "add.s32 {r}, {r}, {n};",
    "mad.lo.s32 {r}, {r}, {r}, {n};",
    "mul.hi.s32 {r}, {r}, {r};",
    "shr.s32 {r}, {r}, {r};",
    "shr.u64 {rd}, {rd}, {k};",
    "shl.b64 {rd}, {rd}, {k};",
    "mul.lo.s64 {rd}, {rd}, {rd};",
    "mad.wide.s32 {rd}, {r}, {n}, {rd};",
    "cvt.s64.s16 {rd}, {r};",
    "cvt.s8.s64 {r}, {rd};",
    "mov.b32 {r}, {n};",
    "mov.b32 %f0, {r}; selp.f32 %f0, %f0, 0fFFC00001, {p}; mov.b32 {r}, %f0;",
    "min.u64 {rd}, {rd}, {rd};",
    "setp.lt.s32 {p}, {r}, {n};",
    "setp.hi.and.u64 {p}, {rd}, {rd}, !{p};",
    "not.pred {p}, {p};",
    "selp.b64 {rd}, {rd}, {n}, {p};",
    "@{p} xor.b32 {r}, {r}, %t;",
    "popc.b64 {r}, {rd};",
    "{{ @{p} bra SKIP; sub.s64 {rd}, {rd}, {n}; add.s32 {r}, {r}, %t; SKIP: }}",
]


@pytest.mark.parametrize("seed", range(12))
def test_replays_mix_with_other_instructions_and_with_divergence(monkeypatch, mode, seed):
    random = Random(seed)

    def operand(found):
        if found[1] in "nk":
            return str(random.choice([0, 1, 31, 32, 63, 64, 200] + [-1, -(2**31)] * (found[1] == "n")))
        return f"%{found[1]}{random.randrange(4)}"

    start = [
        f"mad.lo.u32 %r{n}, %t, {0x9E3779B9 * n % 2**32}, 7; cvt.s64.s32 %rd{n}, %r{n};" for n in range(4)
    ]
    start += [f"setp.lt.u32 %p{n}, %t, {11 * n};" for n in range(4)]
    work = [re.sub(r"{(\w+)}", operand, random.choice(STATEMENTS)).format() for _ in range(40)]
    end = [f"st.u64 [%rd9+{16 * n}], %rd{n}; st.u32 [%rd9+{16 * n + 8}], %r{n};" for n in range(4)]
    loop = ["mov.u32 %r9, 0; AGAIN:", *work, "add.u32 %r9, %r9, 1; setp.lt.u32 %p9, %r9, 3; @%p9 bra AGAIN;"]
    body = "\n".join([*start, *loop, "mad.wide.u32 %rd9, %t, 64, %out;", *end])
    arrays = {"out": np.zeros(8 * 32, np.uint64)}
    alone, batched = with_and_without_rows(monkeypatch, body, arrays, block=random.choice([5, 32]), mode=mode)
    assert alone == batched


@pytest.mark.parametrize("space", ["global", "shared"])
@pytest.mark.parametrize(
    ("threads", "stride", "start", "displacement", "fault"),
    [
        (32, 4, 0, 0, None),
        (32, 0, 124, 0, None),
        (32, 4, 0, 4, "out-of-bounds"),
        (32, 4, 0, -4, "out-of-bounds"),
        (32, 4, 8, -8, None),
        (32, 4, -8, 8, None),
        (31, 4, 0, 4, None),
        (2, 64, 4, 56, None),
        (2, 64, 4, 60, "out-of-bounds"),
        (2, -64, 68, -4, None),
        (2, 6, 0, 0, "misaligned"),
        (2, 4, 2, 2, None),
        (2, 4, 0, 2, "misaligned"),
        (1, 2, 0, 0, None),
    ],
)
def test_only_the_active_lanes_have_to_fit(mode, space, threads, stride, start, displacement, fault):
    base = "%data" if space == "global" else "words"
    body = f"""
        .shared .align 4 .b8 words[128];
        mov.u64 %rd1, {base}; mad.wide.s32 %rd1, %t, {stride}, %rd1; add.s64 %rd1, %rd1, {start};
        mad.wide.u32 %rd2, %t, 4, %out; setp.ge.u32 %p0, %t, {threads}; @%p0 exit;
        mad.lo.s32 %r0, %t, {stride // 4}, {(start + displacement) // 4 + 1};
        st.{space}.u32 [%rd1+{displacement}], %r0;
        ld.{space}.u32 %r1, [%rd1+{displacement}]; st.global.u32 [%rd2], %r1;
    """
    data, out = np.zeros((2, 32), np.uint32)
    if fault:
        with pytest.raises(ptxsim.LaunchError, match=f"^{fault}"):
            launch(body, {"data": data, "out": out}, block=32, mode=mode)
        return
    launch(body, {"data": data, "out": out}, block=32, mode=mode)
    places = (start + displacement + stride * np.arange(threads)) // 4
    assert out.tolist() == [*(places + 1), *[0] * (32 - threads)]
    assert space == "shared" or (data[places] == places + 1).all()


@pytest.mark.parametrize(
    "use", [bool, np.asarray, np.bitwise_count, lambda a: a.all(), lambda a: a[0], lambda a: a * 0.5]
)
def test_a_stand_in_refuses_what_it_cannot_record(use):
    with pytest.raises((AttributeError, TypeError)):
        use(recorded([], Read(0), np.dtype(np.uint32)))
