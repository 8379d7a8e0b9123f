"""The copy of a case's tensor that a function gets.

The library frees its own when the case ends, and Python code may keep a reference for longer. The copy includes the
guard zones and goes back after the step, so the library still sees stray writes and changed inputs, on a GPU too.
"""

import numpy as np

from quantcheck import _abi
from quantcheck._abi import ALIGNMENT, GUARD_BYTES
from quantcheck._tensors import Array, Tensor, is_torch, torch_dtype


class Mirror:
    def __init__(self, original: _abi.Tensor, torch_device: str | None) -> None:
        """Without a device, `tensor` is a NumPy array."""
        self.name: str = original.name.decode()
        self.dtype = _abi.ALL_DTYPES[original.dtype]
        self.shape: list[int] = original.shape[: original.rank]
        self.strides: list[int] = original.strides[: original.rank]
        last = sum((side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True))
        extent = 0 if 0 in self.shape else (last + 1) * self.dtype.itemsize
        self.is_hollow = original.data is None
        if self.is_hollow:
            self.tensor = self.hollow_view(extent)
            return
        self.original = _abi.bytes_at(original.data - GUARD_BYTES, extent + 2 * GUARD_BYTES)

        room = np.empty(self.original.size + ALIGNMENT, np.uint8)
        self.block = room[-room.ctypes.data % ALIGNMENT :][: self.original.size]
        self.block[:] = self.original
        self.on_device: Tensor = None
        self.inner: Tensor = None
        self.torch_device = torch_device
        self.tensor = self.new_view()

    def new_view(self) -> Tensor:
        return self.numpy_view(self.block) if self.torch_device is None else self.torch_view(self.torch_device)

    def numpy_view(self, block: Array) -> Array:
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, block, GUARD_BYTES, strides)

    def torch_view(self, device: str) -> Tensor:
        import torch

        if 0 in self.shape:
            return torch.empty(self.shape, dtype=torch_dtype(self.dtype), device=device)
        if self.inner is None and device == "cpu":
            # The simulator takes a tensor's bounds from its storage, so that leaves out the guard zones.
            self.inner = torch.from_numpy(self.block[GUARD_BYTES:-GUARD_BYTES])
        elif self.inner is None:
            self.on_device = torch.from_numpy(self.block).to(device, copy=True)
            self.inner = self.on_device[GUARD_BYTES:-GUARD_BYTES]
        return self.inner.view(torch_dtype(self.dtype)).as_strided(self.shape, self.strides)

    def become_torch(self) -> None:
        if self.torch_device is None:
            self.torch_device = "cpu"
            self.tensor = self.new_view()

    def original_values(self) -> Array:
        return self.numpy_view(self.original)

    def refresh(self) -> None:
        """For another step on the same original. The copy keeps its address."""
        if self.is_hollow:
            return
        self.block[:] = self.original
        self.tensor = self.new_view()  # The last step may have reshaped its own.
        if self.on_device is not None:
            import torch

            self.on_device.copy_(torch.from_numpy(self.block))

    def hollow_view(self, extent: int) -> Tensor:
        import torch

        from quantcheck._sampling import META, hollow_view

        return hollow_view(
            torch.UntypedStorage(extent, device=META), torch_dtype(self.dtype), 0, self.shape, self.strides
        )

    def write_back(self) -> None:
        self.original[:] = self.block if self.on_device is None else self.on_device.cpu().numpy()

    def holds(self, result: Tensor) -> bool:
        """Whether a returned tensor is only this one again, or a view of it."""
        if is_torch(result) and is_torch(self.tensor):
            return bool(result.untyped_storage().data_ptr() == self.tensor.untyped_storage().data_ptr())
        return isinstance(result, np.ndarray) and np.may_share_memory(result, self.block)

    def store(self, name: str, result: Array) -> None:
        """Puts a returned tensor in the original's place. Nothing may be rounded on the way, or a fault would hide."""
        target = self.original_values()
        # A product's y is [m, n], and code that is given x as [batch, sequence, k] returns three axes.
        if result.size != target.size or (result.ndim > 1 and target.ndim > 1 and result.shape[-1] != target.shape[-1]):
            raise ValueError(f"{name} has the shape {list(result.shape)}, and must have {self.shape}")
        both_integers = result.dtype.kind in "iu" and self.dtype.kind in "iu"
        fits = both_integers and (
            result.itemsize == self.dtype.itemsize or np.array_equal(result.astype(self.dtype), result)
        )
        if result.dtype != self.dtype and not fits:
            raise TypeError(f"{name} has the type {result.dtype}, and must have {self.dtype}")
        target[...] = result.reshape(self.shape).astype(self.dtype)
