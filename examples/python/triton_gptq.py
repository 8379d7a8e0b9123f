"""A Triton product of x and 4-bit GPTQ weights, judged without a GPU. Run: python examples/python/triton_gptq.py

Only the last lines know of QuantCheck.
"""

import torch
import triton
import triton.language as tl

import quantcheck


@triton.jit(do_not_specialize=["m", "k", "n"])
def gptq_kernel(x, qweight, qzeros, scales, g_idx, y, m, k, n, BLOCK: tl.constexpr):
    # The last row of a large y starts past 2^31.
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK):
        channels = start + tl.arange(0, BLOCK)
        inside = (channels[:, None] < k) & (columns < n)
        inputs = tl.load(x + rows * k + channels[None, :], mask=(rows < m) & (channels[None, :] < k), other=0)
        groups = tl.load(g_idx + channels, mask=channels < k, other=0)[:, None]
        # A word holds eight codes of one column, or the zero points of eight columns. Version 1 stores those less one.
        words = tl.load(qweight + channels[:, None] // 8 * n + columns, mask=inside, other=0)
        codes = words >> channels[:, None] % 8 * 4 & 15
        zeros = (tl.load(qzeros + (groups * n + columns) // 8, mask=inside, other=0) >> columns % 8 * 4 & 15) + 1
        steps = tl.load(scales + groups * n + columns, mask=inside, other=0)
        sums = tl.dot(inputs, (codes - zeros).to(tl.float16) * steps, sums)
    tl.store(y + rows * n + columns, sums.to(tl.float16), mask=(rows < m) & (columns < n))


def gptq_matmul(x, qweight, qzeros, scales, g_idx):
    assert x.is_cuda
    x = x.flatten(0, -2).contiguous()
    (m, k), n = x.shape, qweight.shape[1]
    y = torch.empty((m, n), dtype=x.dtype, device="cuda")
    block = 64
    gptq_kernel[triton.cdiv(m, block), triton.cdiv(n, block)](
        x, qweight, qzeros, scales, g_idx, y, m, k, n, BLOCK=block
    )
    return y


ACCEPTS = "bits=4 zero_reader=plain dtype=f16 bias_dtype=none swiglu=0"

if __name__ == "__main__":
    report = quantcheck.assert_correct(gptq_matmul, "gptq.matmul", accepts=ACCEPTS, device="auto")
    print(report)
