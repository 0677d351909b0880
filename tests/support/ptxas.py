"""Asks ptxas whether PTX is legal."""

import shutil
import subprocess

import pytest

needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")


def assemble(text, folder):
    (folder / "k.ptx").write_text(text)
    return subprocess.run(
        ["ptxas", "-arch=sm_90", "k.ptx", "-o", "k.cubin"], cwd=folder, capture_output=True, text=True
    )


def machine_code(text, folder):
    """For sm_90, by the disassembler that comes with Triton."""
    assert assemble(text, folder).returncode == 0
    nvdisasm = pytest.importorskip("triton").knobs.nvidia.nvdisasm.path
    return subprocess.check_output([nvdisasm, "-c", folder / "k.cubin"], text=True)
