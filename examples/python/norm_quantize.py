"""A fused RMS norm and int8 quantizer in Triton. It knows nothing of QuantCheck; test_norm_quantize.py checks it."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["n"])
def norm_quantize_kernel(x, weight, codes, scales, n, epsilon, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    inside = columns < n
    values = tl.load(x + row * n + columns, mask=inside, other=0).to(tl.float32)
    gains = tl.load(weight + columns, mask=inside, other=0).to(tl.float32)
    normed = values * tl.rsqrt(tl.sum(values * values) / n + epsilon) * gains
    # A row of zeros must not divide by 0.
    scale = tl.maximum(tl.max(tl.abs(normed)), 1e-10) / 127
    tl.store(codes + row * n + columns, tl.floor(normed / scale + 0.5).to(tl.int8), mask=inside)
    tl.store(scales + row, scale)


def norm_quantize(x, weight, epsilon):
    """Gives int8 codes [m, n], and an fp32 scale for each row."""
    m, n = x.shape
    codes = torch.empty((m, n), dtype=torch.int8, device=x.device)
    scales = torch.empty(m, dtype=torch.float32, device=x.device)
    norm_quantize_kernel[(m,)](x, weight, codes, scales, n, epsilon, BLOCK=max(128, triton.next_power_of_2(n)))
    return codes, scales
