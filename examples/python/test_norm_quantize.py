"""A contract of one's own, for the kernel beside this file. Run: pytest examples/python/test_norm_quantize.py"""

import numpy as np
from norm_quantize import norm_quantize

import quantcheck
from quantcheck import Between

# Ample for fp32, which rounds each square and each sum, and approximates the root and the quotients.
ERROR = 2.0**-18


def generate(rng, m, n, size):
    # In tiny rows, epsilon matters.
    x = size * rng.standard_normal((m, n))
    weight = rng.uniform(0.5, 2, n)
    return {"x": x.astype(np.float16), "weight": weight.astype(np.float16), "epsilon": 1e-5}


def reference(x, weight, epsilon):
    x = x.astype(np.float64)
    normed = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + epsilon) * weight
    scales = np.maximum(abs(normed).max(axis=1), 1e-10) / 127
    exact = normed / scales[:, None]
    # Next to a tie, either code is right.
    codes = Between(np.rint(exact - 127 * ERROR), np.rint(exact + 127 * ERROR), np.int8)
    return {"codes": codes, "scales": Between(scales * (1 - ERROR), scales * (1 + ERROR), np.float32)}


AXES = {"m": [1, 5], "n": [1, 33, 4096], "size": [1.0, 1e-3, 1e3, 0.0]}
CONTRACT = quantcheck.Contract("norm.quantize", axes=AXES, generate=generate, reference=reference)


def test_norm_quantize():
    quantcheck.assert_correct(norm_quantize, CONTRACT, device="auto")
