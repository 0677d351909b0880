"""Runs gemm.ptx, a warp-specialised product on TMA and wgmma, with the checks on.

python samples/hopper/gemm.py
"""

from pathlib import Path

import numpy as np

import ptxsim

SOURCE = Path(__file__).with_suffix(".ptx")
THREADS, SHARED_BYTES = 384, 77824


def multiply(kernel, a, b):
    """a @ b.T, and the report. TMA pads the edges, so the sizes need only keep rows 16 bytes apart."""
    (m, k), n = a.shape, len(b)
    c = np.zeros((m, n), np.float32)
    maps = (
        ptxsim.TensorMap(a, (128, 64), swizzle=128),
        ptxsim.TensorMap(b, (32, 64), swizzle=128),
        ptxsim.TensorMap(c, (64, 32)),
    )
    return c, kernel((-(-n // 32), -(-m // 128)), THREADS, (*maps, k), SHARED_BYTES)


if __name__ == "__main__":
    a, b = np.random.default_rng(0).normal(size=(2, 256, 512)).astype(np.float16)
    c, report = multiply(ptxsim.Device("h100", check=True).load(SOURCE).get_function("gemm"), a, b)
    error = np.abs(c - a.astype(float) @ b.astype(float).T).max()
    print(f"{report.cycles:,} cycles, largest error {error:.2g}", *report.findings, sep="\n")
