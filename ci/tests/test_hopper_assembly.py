"""ptxas neither spills registers in Hopper's products, nor makes them wait after each wgmma."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SOURCES = sorted((ROOT / "kernels/hopper").glob("*.cu"))

# It changes a sum while the tensor cores have it, and needs more registers than it may have.
WASTEFUL = """
#include "kernels/hopper/wgmma.cuh"
using namespace kernels::wgmma;
__global__ void serialised(uint32_t* data, uint64_t b, int steps) {
  Sums<8> sums{};
  begin_products();
  for (int i = 0; i < steps; ++i) {
    multiply<half, 8>(sums, data + 4 * i, b, true);
    sums[0] ^= data[i];
  }
  commit_products();
  wait_for_products<0>();
  data[threadIdx.x] = sums[0];
}
__global__ void __launch_bounds__(1024, 2) spilling(volatile uint32_t* data) {
  uint32_t values[64];
  for (int i = 0; i < 64; ++i) values[i] = data[i];
  for (int i = 0; i < 64; ++i) data[i] = values[63 - i];
}
"""


def assemble(source, folder):
    flags = ["-std=c++20", "-arch=sm_90a", "-lineinfo", "--fmad=false", "-Xptxas=-v", f"-I{ROOT}", f"-I{ROOT}/include"]
    command = ["nvcc", *flags, "-cubin", source, "-o", folder / "code.cubin"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def complaints(log):
    return re.findall(r".*(?:Performance Loss|serialized|ignored|\b[1-9]\d* bytes spill).*", log)


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.name)
def test_the_products_draw_no_complaint(source, tmp_path):
    log = assemble(source, tmp_path)
    assert "multiply_blocks" in log
    assert complaints(log) == []


def test_a_wasteful_kernel_draws_both(tmp_path):
    (tmp_path / "wasteful.cu").write_text(WASTEFUL)
    found = "\n".join(complaints(assemble(tmp_path / "wasteful.cu", tmp_path)))
    assert "serialized" in found
    assert "spill" in found
