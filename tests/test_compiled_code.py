"""What the compiled modules take for granted."""

import gc
import sys
from types import GetSetDescriptorType

import numpy as np
import pytest
from harness import launch
from wgmma_kernels import COMMIT, FENCE, wait

from ptxsim.functional.ops import Op


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


def test_no_uncompiled_op_hides_a_field_of_a_compiled_one():
    """Compiled code would go on reading the field."""
    fields = [
        (kind, name)
        for kind in [Op, *descendants(Op)]
        for name, value in vars(kind).items()
        if isinstance(value, GetSetDescriptorType) and not name.startswith("__")
    ]
    if not fields:
        pytest.skip("nothing is compiled")
    hidden = [
        f"{child.__name__}.{name}"
        for kind, name in fields
        for child in descendants(kind)
        if name in vars(child) and not isinstance(vars(child)[name], GetSetDescriptorType)
    ]
    assert hidden == []


def test_the_collector_tracks_every_compiled_class():
    """mypyc frees deep structures by way of the collector's header, even for objects that have none."""
    modules = [
        module
        for name, module in sys.modules.items()
        if name.startswith("ptxsim.") and not (module.__file__ or ".py").endswith(".py")
    ]
    if not modules:
        pytest.skip("nothing is compiled")
    classes = [
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and each.__module__ == module.__name__
    ]
    has_gc = 1 << 14
    assert len(classes) > 100
    assert [each.__name__ for each in classes if not each.__flags__ & has_gc] == []


@pytest.mark.parametrize(
    "work",
    [
        "ld.global.u32 %r1, [%x]; add.u32 %r0, %r0, %r1;",
        "red.global.max.u32 [%x+4], %t; membar.cta; nanosleep.u32 1;",
        "cp.async.ca.shared.global [tile], [%x], 4; cp.async.commit_group; cp.async.wait_group 0;",
        "mbarrier.arrive.shared.b64 %rd1, [bar]; mbarrier.test_wait.shared.b64 %p1, [bar], %rd1;",
        "@%p2 cp.async.bulk.global.shared::cta.bulk_group [%x+16], [tile], 16; cp.async.bulk.commit_group;",
        f"{FENCE} wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%f0, %f1, %f2, %f3}}, 0, 0, 0, 1, 1, 0, 0; {COMMIT} {wait(0)}",
    ],
)
def test_a_long_launch_leaves_nothing_behind(work):
    """mypyc never frees a vec that reaches compiled code by way of the interpreter."""
    turns = 400
    body = f""".shared .align 128 .b8 tile[2048]; .shared .b64 bar; setp.eq.u32 %p2, %t, 0;
        @%p2 mbarrier.init.shared.b64 [bar], 128; bar.sync 0; mov.u32 %r0, 0; mov.u32 %r2, tile;
        AGAIN: {work} add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {turns}; @%p0 bra AGAIN;"""

    def blocks_after_a_launch():
        launch(body, {"x": np.zeros(8, np.uint32)}, block=128)
        gc.collect()
        return sys.getallocatedblocks()

    counts = [blocks_after_a_launch() for _ in range(4)]
    assert min(np.diff(counts)) < turns / 4
