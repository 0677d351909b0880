import shutil
import subprocess
from pathlib import Path

import pytest

from ptxsim import Error
from ptxsim.toolchain.loading import find_kernels, load_modules
from ptxsim.toolchain.names import demangled, matching

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

ROOT = Path(__file__).parents[1]
KERNELS = ROOT / "tests" / "programs" / "kernels.cu"
OF_INT, OF_FLOAT, OVERRUN = "_ZN5maths5scaleIiEEvPT_S1_", "_ZN5maths5scaleIfEEvPT_S1_", "_Z7overrunPi"
GLOBAL_SCALE, HIDDEN = "_Z5scalePd", "_ZN12_GLOBAL__N_16hiddenEv"


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (OF_INT, [OF_INT]),
        ("maths::scale", [OF_INT, OF_FLOAT]),
        ("scale<float>", [OF_FLOAT]),
        ("void maths::scale<int>(int *, int)", [OF_INT]),
        ("scale", [GLOBAL_SCALE]),
        ("hidden", [HIDDEN]),
        ("plain", ["plain"]),
        ("ale", []),
    ],
)
def test_a_cpp_name_may_be_shortened(wanted, expected):
    assert matching(wanted, [OF_INT, OF_FLOAT, GLOBAL_SCALE, HIDDEN, "plain"]) == expected


def test_only_whole_mangled_names_are_demangled():
    assert (
        demangled(f"{OVERRUN} has {OVERRUN}_param_0, _Zebra")
        == f"overrun(int*) has {OVERRUN}_param_0, _Zebra"
    )


def nvcc(output, *arguments):
    subprocess.run(["nvcc", *arguments, "-o", output], check=True)
    return str(output)


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    return nvcc(tmp_path_factory.mktemp("ptx") / "kernels.ptx", "-ptx", KERNELS)


@needs_nvcc
@pytest.mark.parametrize("compression", ["none", "speed", "size"])  # the last two are LZ4 and zstd
def test_embedded_ptx_is_what_was_embedded(ptx, compression, tmp_path):
    file = nvcc(tmp_path / "kernels.fatbin", "-fatbin", f"--compress-mode={compression}", ptx)
    [module] = load_modules(file, 90)
    assert {kernel.name for kernel in module.kernels} == {OF_INT, OF_FLOAT, OVERRUN}

    whole = Path(file).read_bytes()
    for size in (6, 40, len(whole) - 100):
        Path(file).write_bytes(whole[:size])
        with pytest.raises(Error):
            load_modules(file, 90)


@needs_nvcc
def test_a_library_gives_each_source_file_for_the_gpu(tmp_path):
    flags = "-shared", "-Xcompiler=-fPIC", *(f"-gencode=arch=compute_{n},code=compute_{n}" for n in (80, 90))
    file = nvcc(tmp_path / "both.so", *flags, KERNELS, ROOT / "samples" / "own_store.cu")
    for architecture, target in ((75, "sm_80"), (89, "sm_80"), (90, "sm_90")):
        assert [module.target for module in load_modules(file, architecture)] == [target] * 2
    [(_, kernel)] = find_kernels(file, load_modules(file, 90, "own_store"), "own_store")
    assert kernel.name == "_Z9own_storePj"
