"""Kernels under @triton.autotune."""

import numpy as np
import pytest
from triton_tensors import Tensor

import ptxsim

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
launch = pytest.importorskip("ptxsim.triton").launch

pytestmark = pytest.mark.usefixtures("triton_environment")


@triton.jit
def bump(tile):
    corner = [tl.program_id(0) * tile.block_shape[0], 0]
    tile.store(corner, tile.load(corner) + 1)


@triton.jit
def product(a, c, n, K: tl.constexpr):
    tl.static_assert(K >= 16)
    total, r, k = tl.zeros((32, 32), tl.float32), tl.arange(0, 32), tl.arange(0, K)
    for j in range(n):
        total += tl.dot(tl.load(a + j * 16 + r[:, None] * 512 + k), tl.load(a + j * 16 + k[:, None] * 32 + r))
    tl.store(c + r[:, None] * 32 + r, total)


@triton.jit
def accumulate(total, n, STEP: tl.constexpr):
    tl.atomic_add(total, STEP)


STEPS = [triton.Config({"STEP": step}) for step in (1, 2, 3)]


@pytest.mark.parametrize("gpu", ["a100", "h100"])
@pytest.mark.parametrize(("box", "rows"), [((8, 8), 32), ((1, 1), 512)])
def test_a_hook_sets_the_box_of_a_tensor_map(gpu, box, rows):
    def set_box(arguments):
        arguments["tile"].block_shape = [rows, 32]

    def grid(meta):
        return (meta["tile"].shape[0] // meta["tile"].block_shape[0],)

    x, kernel = np.zeros((512, 32), "f4"), triton.autotune([triton.Config({}, pre_hook=set_box)], [])(bump)
    launch(kernel, grid, ptxsim.TensorMap(x, box), device=ptxsim.Device(gpu, "functional"))
    assert (x == 1).all()


def test_no_change_to_a_tensor_map_is_lost():
    x, other = np.zeros((2, 8, 16), "f4")
    tile = ptxsim.TensorMap(x, (1, 1))
    tile.block_shape[:] = 8, 16
    tile.base, tile.shape, tile.strides = other, [3, 8], [32, 1]
    launch(bump, (1,), tile)
    assert not x.any()
    assert other[:6:2, :8].sum() == other.sum() == 24
    with pytest.raises(AttributeError):
        tile.box = [8, 8]


def test_a_box_that_no_hook_has_set_is_an_error():
    with pytest.raises(ptxsim.Error, match="16 bytes"):
        launch(bump, (1,), ptxsim.TensorMap(np.zeros((8, 16), "f4"), (1, 1)))


@pytest.mark.parametrize(
    ("unfit", "settings", "message"),
    [
        (triton.Config({"K": 512}, num_stages=5), {}, "bytes of shared memory, and a100 allows 166,912"),
        (triton.Config({"K": 16}, num_warps=64), {}, "2,048 threads"),
        (triton.Config({"K": 16}, num_warps=32), {"sm.registers": 16384}, "count of registers"),
        (triton.Config({"K": 8}), {}, "static_assert"),
        (triton.Config({"K": 16, "ptx_options": "--no-such-option"}), {}, "PTXAS error"),
    ],
)
def test_a_configuration_that_cannot_run_is_skipped(unfit, settings, message):
    a, c, device = np.ones(40000, "f2"), np.zeros(1024, "f4"), ptxsim.Device("a100", config=settings)
    kernel = triton.autotune([unfit, triton.Config({"K": 32})], [])(product)
    launch(kernel, (1,), a, c, 4, device=device)
    assert (c == 4 * 32).all()
    assert kernel.best_config.kwargs == {"K": 32}
    with pytest.raises(ptxsim.Error, match=f"(?s)no configuration.*{message}"):
        launch(triton.autotune([unfit], [])(product), (1,), a, c, 4, device=device)


def test_any_other_error_is_not_skipped():
    kernel = triton.autotune([triton.Config({"K": 24}), triton.Config({"K": 32})], [])(product)
    with pytest.raises(ptxsim.Error, match="power of 2"):
        launch(kernel, (1,), np.ones(40000, "f2"), np.zeros(1024, "f4"), 4)


def test_pruning():
    def tuned(keep):
        rules = {"early_config_prune": keep, "perf_model": lambda STEP, n, **_: abs(STEP - n), "top_k": 1}
        return triton.autotune(STEPS, ["n"], rules)(accumulate)

    total = np.zeros(1, "i4")
    launch(tuned(lambda configs, named, **_: configs[:2]), (1,), total, 3)
    assert total[0] == 2
    with pytest.raises(ptxsim.Error, match="No valid autotuner configs"):
        launch(tuned(lambda configs, named, **_: []), (1,), total, 3)


@pytest.mark.parametrize("kind", ["array", "tensor", "device array", "hook"])
def test_arguments_are_reset_when_triton_would_have_tuned(kind):
    def clear(arguments, reset_only):
        arguments["total"].fill(0)

    device, host = ptxsim.Device(), np.full(1, 100, "i4")
    total = {"tensor": Tensor(host), "device array": device.array(host)}.get(kind, host)
    options = {"pre_hook": clear} if kind == "hook" else {"reset_to_zero": ["total"]}
    kernel, totals = triton.autotune(STEPS, ["n"], **options)(accumulate), []
    for n in (5, 5, 6):
        launch(kernel, (1,), total, n, device=device)
        totals.append((total.get() if kind == "device array" else host)[0])
    assert totals == [1, 2, 1]


@triton.jit
def double(x, BLOCK: tl.constexpr, IS_RACY: tl.constexpr = False):
    i = tl.program_id(0) * (BLOCK - IS_RACY) + tl.arange(0, BLOCK)
    tl.store(x + i, 2 * tl.load(x + i))


def test_the_fastest_is_chosen_and_runs_once():
    def grid(meta):
        return (8192 // meta["BLOCK"],)

    configs = [triton.Config({"BLOCK": size}, num_warps=1) for size in (8192, 128, 4096)]
    alone = [launch(double, grid, np.ones(8192, "f4"), **each.all_kwargs()).cycles for each in configs]
    x, kernel = np.ones(8192, "f4"), triton.autotune(configs, [])(double)
    report = launch(kernel, grid, x, profile=True)
    assert kernel.best_config is configs[1] is configs[alone.index(min(alone))]
    assert (x == 2).all()
    assert report.lines


def test_a_check_covers_the_configurations_that_lose():
    kernel = triton.autotune([triton.Config({"IS_RACY": racy}) for racy in (False, True)], [])(double)
    device = ptxsim.Device(mode="functional", check=True)
    findings = launch(kernel, (2,), np.arange(64, dtype="f4"), 32, device=device).findings
    assert {(each.kind, "IS_RACY: True" in each.message) for each in findings} == {("race", True)}


@triton.jit
def add_one(x, STRIDE: tl.constexpr):
    places = x + (tl.program_id(0) // STRIDE * 128 + tl.arange(0, 128)) * STRIDE + tl.program_id(0) % STRIDE
    tl.store(places, tl.load(places) + 1)


def test_a_sampling_device_tunes_by_estimates_and_then_runs_every_block():
    kernel = triton.autotune([triton.Config({"STRIDE": stride}) for stride in (32, 1)], [])(add_one)
    x = np.zeros(128 << 15, "f4")
    report = launch(kernel, (1 << 15,), x, device=ptxsim.Device("a100", sample=True))
    assert kernel.best_config.kwargs == {"STRIDE": 1}
    assert report.metrics["ptxsim__sample_blocks.sum"] < 1 << 14
    assert (x == 1).all()
