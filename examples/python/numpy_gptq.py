"""A dequantizer in NumPy. Run: python examples/python/numpy_gptq.py"""

from typing import Any

import numpy as np

import quantcheck

Array = np.ndarray[Any, Any]
ACCEPTS = "bits=4 zero_reader=v2"
SHIFTS = np.arange(0, 32, 4)


def dequantize(qweight: Array, qzeros: Array, scales: Array, g_idx: Array) -> Array:
    codes = (qweight[:, None, :] >> SHIFTS[:, None] & 15).reshape(len(g_idx), -1)
    zeros = (qzeros[:, :, None] >> SHIFTS & 15).reshape(scales.shape)
    with np.errstate(over="ignore"):  # Some cases have scales that overflow, as on a GPU.
        weight: Array = (codes - zeros[g_idx]).astype(np.float16) * scales[g_idx]
    return weight


if __name__ == "__main__":
    print(quantcheck.assert_correct(dequantize, "gptq.dequantize", accepts=ACCEPTS))
