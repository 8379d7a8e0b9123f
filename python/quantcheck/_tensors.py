"""Between NumPy and PyTorch. Values cross as bytes, so that bf16 does too, in any version of either."""

import sys
from typing import Any

import numpy as np

from quantcheck._abi import DTYPES
from quantcheck._errors import InputError

Array = np.ndarray[Any, Any]
Tensor = Any
"""A NumPy array or a PyTorch tensor."""


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def torch_dtype(dtype: np.dtype[Any]) -> Any:
    import torch

    return getattr(torch, dtype.name)


def to_numpy(name: str, value: Tensor) -> Array:
    """Dense and in host memory. Unsigned words become signed ones with the same bits, as checkpoints store them."""
    if not is_tensor(value):
        raise InputError(f"{name} must be a NumPy array or a PyTorch tensor, not {type(value).__name__}")
    kind = str(value.dtype).removeprefix("torch.")
    stored = kind if kind == "uint8" else kind.removeprefix("u")
    dtype = next((known for known in DTYPES.values() if known.name == stored), None)
    if dtype is None:
        raise InputError(f"{name} has the type {kind}; known are {', '.join(known.name for known in DTYPES.values())}")
    if not is_torch(value):
        return np.asarray(value, order="C").view(dtype)
    import torch

    dense = torch.zeros(value.numel(), dtype=value.dtype, device="cpu")
    dense.view(value.shape).copy_(value.detach())
    return (
        np.asarray(dense.view(torch.uint8).numpy()).view(dtype).reshape(value.shape)
        if dense.numel()
        else np.empty(value.shape, dtype)
    )


def to_torch(array: Array, device: Any = "cpu") -> Tensor:
    import torch

    if array.size == 0:
        return torch.empty(array.shape, dtype=torch_dtype(array.dtype), device=device)
    octets = torch.from_numpy(array.flatten().view(np.uint8))
    return octets.view(torch_dtype(array.dtype)).reshape(array.shape).to(device)


def copy_as(array: Array, as_torch: bool | None) -> Tensor:
    return to_torch(array) if as_torch else array.copy()
