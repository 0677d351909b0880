import numpy as np
import pytest
from harness import launch

from ptxsim.functional.codegen import hot_blocks

TURNS = 20_000


@pytest.mark.parametrize(("branches", "is_compiled"), [(2, True), (300, False)])
def test_a_lot_of_code_is_not_compiled_for_a_short_run(branches, is_compiled, monkeypatch):
    compiled, link = [], hot_blocks.address_of
    monkeypatch.setattr(hot_blocks, "address_of", lambda recipe: compiled.append(recipe) or link(recipe))
    monkeypatch.setattr(hot_blocks, "is_compiled", lambda recipe: False)  # as with an empty cache
    steps = "".join(
        f"setp.eq.u32 %p1, %r1, {n}; @%p1 bra S{n}; add.u32 %r2, %r2, 1; S{n}:" for n in range(branches)
    )
    body = f"""mov.u32 %r1, 0; mov.u32 %r2, 0;
        LOOP: {steps} add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, {TURNS}; @%p1 bra LOOP;
        st.global.u32 [%out], %r2;"""
    out = np.zeros(1, np.uint32)
    launch(body, {"out": out}, grid=1, block=1, mode="functional")
    assert out[0] == branches * (TURNS - 1)
    assert bool(compiled) == is_compiled
