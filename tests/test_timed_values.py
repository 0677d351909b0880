"""Corners in which timed mode's short cuts could give a wrong value."""

import numpy as np
import pytest
from harness import launch


@pytest.mark.parametrize("space", ["global", "shared"])
def test_a_warp_one_byte_off_its_neighbours_shape_has_its_own(space):
    """Lane l is at byte 4l in both warps, except that thread 0 is at byte 1."""
    out = np.zeros(2, np.uint8)
    body = f""".shared .align 2 .b8 s[128]; mov.u64 %rd0, {"s" if space == "shared" else "%data"};
        mov.u32 %r0, %laneid; shl.b32 %r0, %r0, 2; setp.eq.u32 %p0, %t, 0; selp.u32 %r0, 1, %r0, %p0;
        mad.wide.u32 %rd1, %r0, 1, %rd0; add.u32 %r1, %t, 100; st.{space}.u8 [%rd1], %r1; bar.sync 0;
        ld.{space}.u16 %r1, [%rd0]; st.global.u16 [%out], %r1;"""
    launch(body, {"data": np.zeros(128, np.uint8), "out": out}, block=64)
    assert out.tolist() == [132, 100]


@pytest.mark.parametrize("gpu", ["h100", "rdna"])
@pytest.mark.parametrize("read", ["ld.u32 %r1, [%rd0];", "atom.add.u32 %r1, [%rd0], 1;"])
def test_local_memory_keeps_its_values_when_a_generic_access_misses(gpu, read):
    out = np.zeros(1, np.uint32)
    body = f""".local .u32 l; st.local.u32 [l], 42; fence.acq_rel.gpu; cvta.local.u64 %rd0, l;
        {read} st.global.u32 [%out], %r1;"""
    launch(body, {"out": out}, gpu=gpu)
    assert out[0] == 42
