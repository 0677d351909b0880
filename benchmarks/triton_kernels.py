"""The Triton kernels among the workloads."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, N: tl.constexpr, K: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, STEP):
        k = start + tl.arange(0, STEP)
        total = tl.dot(tl.load(a + rows * K + k[None, :]), tl.load(b + k[:, None] * N + columns), total)
    tl.store(c + rows * N + columns, total)


@triton.jit
def attention(q, k, v, out, LENGTH: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * LENGTH * WIDTH
    tile = tl.arange(0, TILE)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    own = head + tl.program_id(0) * TILE * WIDTH + tile
    queries = tl.load(q + own)
    highest, weight = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, LENGTH * WIDTH, TILE * WIDTH):
        scores = tl.dot(queries, tl.trans(tl.load(k + head + start + tile)))
        higher = tl.maximum(highest, tl.max(scores, 1))
        powers, fading = tl.exp2(scores - higher[:, None]), tl.exp2(highest - higher)
        total = tl.dot(powers.to(tl.float16), tl.load(v + head + start + tile), total * fading[:, None])
        highest, weight = higher, weight * fading + tl.sum(powers, 1)
    tl.store(out + own, total / weight[:, None])
