"""Lets launch code that was written for a GPU run where PyTorch has none: tensors on the host pose as CUDA's."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from quantcheck._abi import bytes_at
from quantcheck._tensors import Array

GPU = torch.device("cuda", 0)
HOST = torch.device("cpu")
# As the simulator's sm_80 (simulator/machine/architecture.hpp).
PROPERTIES = SimpleNamespace(
    name="QuantCheck simulator (sm_80)",
    major=8,
    minor=0,
    multi_processor_count=4,
    warp_size=32,
    shared_memory_per_block_optin=163 << 10,
    total_memory=32 << 30,
)
# A NaN in every floating type. Fresh memory might otherwise hold the right answer, from an earlier run.
POISON = 0xFF
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


def storage_bytes(tensor: Any) -> Array:
    storage = tensor.untyped_storage()
    return bytes_at(storage.data_ptr(), storage.nbytes())


def on_host(device: Any) -> Any:
    is_gpu = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return HOST if is_gpu or type(device) is int else device


class PosingAsCuda(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        owner = getattr(function, "__self__", None)
        if owner is torch.Tensor.is_cuda:
            return True
        if owner is torch.Tensor.device:
            return GPU
        name = getattr(function, "__name__", "")
        if name == "cuda":
            return args[0]
        if name == "to":
            args = (args[0], *map(on_host, args[1:2]), *args[2:])
        result = function(
            *args, **{key: on_host(value) if key == "device" else value for key, value in (kwargs or {}).items()}
        )
        if name in UNINITIALISED and result.device == HOST:
            storage_bytes(result).fill(POISON)
        return result


@contextlib.contextmanager
def posing_as_cuda() -> Iterator[None]:
    stand_ins: dict[str, Any] = {
        "device": lambda _: contextlib.nullcontext(),
        "set_device": lambda _: None,
        "current_device": lambda: GPU.index,
        "synchronize": lambda device=None: None,
        "get_device_name": lambda device=None: PROPERTIES.name,
        "get_device_capability": lambda device=None: (PROPERTIES.major, PROPERTIES.minor),
        "get_device_properties": lambda device=None: PROPERTIES,
    }
    with mock.patch.multiple(torch.cuda, **stand_ins), PosingAsCuda():
        yield
