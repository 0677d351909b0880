import numpy as np
import pytest
from harness import launch


@pytest.mark.parametrize("share", [0.25, 0.5, 1])
def test_l2_writes_back_what_is_dirty_beyond_its_share(share):
    x, config = np.zeros(1 << 14, "u4"), {"l2.size": 1 << 16, "l2.is_split": False, "l2.dirty_share": share}
    report = launch(
        "mad.wide.u32 %rd0, %i, 4, %x; st.global.u32 [%rd0], 1;", {"x": x}, grid=64, block=256, config=config
    )
    assert report.metrics["dram__bytes_write.sum"] == x.nbytes * (1 - share)
