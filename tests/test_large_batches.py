"""Hundreds of warps at once take quicker ways through memory and arithmetic, and must get the same."""

import numpy as np
import pytest
from harness import evaluate, launch

import ptxsim

GRID, BLOCK = 64, 256
THREADS = GRID * BLOCK
THREAD = np.arange(THREADS)
PATTERNS = {
    "consecutive": THREAD,
    "runs of 16": THREAD // 16 * 21 + THREAD % 16,
    "runs of 8, backwards": (THREADS - 1 - THREAD) // 8 * 9 + THREAD % 8,
    "one word for a warp": THREAD // 32,
    "one word for 8 lanes": THREAD // 8 * 3,
    "strided": THREAD * 2,
    "two lanes swapped": THREAD ^ (THREAD // 2 == 5000),
}
SPARE = 3
POINT = "mad.wide.u32 %rd0, %i, 4, %index; ld.global.u32 %r0, [%rd0]; mad.wide.u32 %rd0, %r0, {size}, %x;"


def run(body, index, x, size=4, **arrays):
    arrays |= {"index": index.astype(np.uint32), "x": x}
    launch(POINT.format(size=size) + body, arrays, grid=GRID, block=BLOCK, mode="functional")


def random_words(count, dtype):
    return np.random.default_rng(0).integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("size", [1, 4, 8])
def test_loads_around_one_register(pattern, size):
    index, steps = PATTERNS[pattern] + SPARE, (0, SPARE, -SPARE)
    x = random_words(index.max() + 1 + SPARE, f"u{size}")
    found, first_bytes = np.zeros((THREADS, len(steps)), np.uint64), np.zeros(THREADS, np.uint8)
    body = f"mad.wide.u32 %rd1, %i, {found.strides[0]}, %found;"
    for column, step in enumerate(steps):
        body += f"ld.global.u{8 * size} %rd2, [%rd0+{step * size}]; st.global.u64 [%rd1+{8 * column}], %rd2;"
    body += "ld.global.u8 %r1, [%rd0]; mad.wide.u32 %rd1, %i, 1, %bytes; st.global.u8 [%rd1], %r1;"
    run(body, index, x, size, found=found, bytes=first_bytes)
    assert np.array_equal(found, x[index[:, None] + steps])
    assert np.array_equal(first_bytes, x[index].astype(np.uint8))


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("skipped", [-1, 77])
def test_stores(pattern, skipped):
    index = PATTERNS[pattern]
    x, expected = np.zeros((2, index.max() + 1 + SPARE), np.uint32)
    run(f"setp.ne.s32 %p0, %r0, {skipped}; @%p0 st.global.u32 [%rd0+{4 * SPARE}], %r0;", index, x)
    expected[index[index != skipped] + SPARE] = index[index != skipped]
    assert np.array_equal(x, expected)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    ("access", "kind"),
    [
        ("ld.global.u32 %r1, [%rd0+4];", "out-of-bounds"),
        ("ld.global.u32 %r1, [%rd0+-4];", "out-of-bounds"),
        ("st.global.u32 [%rd0+4], 1;", "out-of-bounds"),
        ("ld.global.u16 %r1, [%rd0+1];", "misaligned"),
    ],
)
def test_a_register_that_fits_does_not_excuse_its_neighbours(pattern, access, kind):
    index = PATTERNS[pattern]
    with pytest.raises(ptxsim.LaunchError) as caught:
        run(f"ld.global.u32 %r1, [%rd0]; {access}", index, np.zeros(index.max() + 1, np.uint32))
    assert caught.value.report.findings[0].kind == kind


def test_a_wider_load_must_be_aligned_in_every_lane():
    with pytest.raises(ptxsim.LaunchError, match="not a multiple of 8"):
        run("ld.global.u32 %r1, [%rd0]; ld.global.u64 %rd1, [%rd0];", THREAD, np.zeros(THREADS + 2, "u4"))


def test_each_block_reads_its_own_shared_memory():
    x = np.zeros((THREADS, 2), np.uint32)
    body = """
        .shared .align 4 .b32 s[256]; mov.u32 %r1, s; mad.lo.u32 %r2, %t, 4, %r1;
        st.shared.u32 [%r2], %i; bar.sync 0;
        and.b32 %r3, %t, 15; mad.lo.u32 %r3, %r3, 4, %r1; ld.shared.u32 %r3, [%r3+128];
        shr.u32 %r4, %t, 4; mad.lo.u32 %r4, %r4, 4, %r1; ld.shared.u32 %r4, [%r4+8];
        st.global.v2.u32 [%rd0], {%r3, %r4};
    """
    run(body, THREAD, x, 8)
    thread = THREAD % BLOCK
    assert np.array_equal(x.T, THREAD - thread + np.array([thread % 16 + 32, thread // 16 + 2]))


def test_fma_repairs_the_few_lanes_that_would_round_twice():
    a, b, c = np.random.default_rng(0).integers(-1000, 1000, (3, THREADS)).astype(np.float32)
    expected = a * b + c  # exact
    places = [5, 9000]
    a[places] = b[places] = 1 + 2.0**-12  # the product lies half way between two f32s
    c[places], expected[places] = [2.0**-100, -(2.0**-100)], [1 + 2.0**-11 + 2.0**-23, 1 + 2.0**-11]
    assert np.array_equal(evaluate("fma.rn.f32 d, a, b, c;", [a, b, c], [np.float32]), expected)


def test_fma_rounds_a_subnormal_once():
    """The sum is just short of half way between two subnormals, by less than an f64 can hold."""
    a, b, c = (
        np.float32([x]) for x in (2.0**-75 * (1 + 2.0**-23), 2.0**-75 * (1 - 2.0**-23), 4097 * 2.0**-149)
    )
    assert evaluate("fma.rn.f32 d, a, b, c;", [a, b, c], [np.float32]) == c
