"""Lets launch code that was written for a GPU run where PyTorch has none: tensors on the host pose as CUDA's."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch

from quantcheck._abi import bytes_at
from quantcheck._errors import Unsupported
from quantcheck._tensors import Array

GPU = torch.device("cuda", 0)
HOST = torch.device("cpu")
WARP_SIZE = 32
# A NaN in every floating type. Fresh memory might otherwise hold the right answer, from an earlier run.
POISON = 0xFF
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


@dataclass
class Notes:
    """What is known of a storage."""

    on_gpu: bool | None = None
    """None if it was made where no tensor poses as CUDA's."""
    unwritten: Array | None = None
    """A flag for each byte, which is 1 if no kernel has written it."""
    dtype: Any = torch.uint8
    """Of the last tensor whose address was asked for."""

    # These matter only in samples (_sampling.py).
    is_input: bool = False
    is_stale: bool = False
    """It lacks what a launch or an operator would have written."""
    twin: Any = None
    """A hollow storage of the same size."""
    made_up_address: int = 0


# Storages whose address was asked for, by that address. A kernel may find it in a table.
addressed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def notes_of(storage: Any) -> Notes:
    notes: Notes = vars(storage).setdefault("quantcheck_notes", Notes())
    return notes


def note_address(storage: Any, dtype: Any) -> None:
    addressed[storage.data_ptr()] = storage
    notes_of(storage).dtype = dtype


def storage_bytes(storage: Any) -> Array:
    return bytes_at(storage.data_ptr(), storage.nbytes())


def names_gpu(device: Any) -> bool:
    return type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith("cuda"))


def storages_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        yield value.untyped_storage()
    elif isinstance(value, list | tuple):
        for item in value:
            yield from storages_in(item)


class PosingAsCuda(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, trusts_outsiders: bool) -> None:
        """An outsider is a tensor that was made where none poses as CUDA's. If trusted, it counts as on the GPU."""
        super().__init__()
        self.trusts_outsiders = trusts_outsiders

    def is_on_gpu(self, storage: Any) -> bool:
        on_gpu = notes_of(storage).on_gpu
        return self.trusts_outsiders if on_gpu is None else on_gpu

    def wants_gpu(self, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
        """Where an operator's results would be."""
        if name in ("cuda", "cpu"):
            return name == "cuda"
        if kwargs.get("device") is not None:
            return names_gpu(kwargs["device"])
        if name in ("to", "type_as") and len(args) > 1 and not isinstance(args[1], torch.dtype):
            return names_gpu(args[1]) or any(map(self.is_on_gpu, storages_in(args[1])))
        return any(map(self.is_on_gpu, storages_in([args, list(kwargs.values())])))

    def require_values(self, storages: list[Any]) -> None:
        if any(notes_of(storage).on_gpu and storage.device.type == "meta" for storage in storages):
            raise Unsupported(
                "the function has kept a tensor from a huge case, which has no values here; allocate it for each call, "
                "or state the largest sizes in `accepts`"
            )

    def before_launch(self, storages: list[Any], has_pointer_table: bool) -> None:
        pass

    def call_on_host(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        name = getattr(function, "__name__", "")
        if name == "cuda":
            return args[0]
        if name == "to" and len(args) > 1 and names_gpu(args[1]):
            args = (args[0], HOST, *args[2:])
        # Nothing poses within an operator, and a custom one may launch kernels on the tensors that it makes.
        with mock.patch.object(self, "trusts_outsiders", True):
            return function(*args, **({**kwargs, "device": HOST} if names_gpu(kwargs.get("device")) else kwargs))

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        on_gpu = self.wants_gpu(name, args, kwargs or {})
        owner = getattr(function, "__self__", None)
        if owner is torch.Tensor.is_cuda:
            return on_gpu
        if owner is torch.Tensor.device:
            return GPU if on_gpu else HOST
        given = list(storages_in([args, list((kwargs or {}).values())]))
        self.require_values(given)
        if name == "data_ptr" and given[0].device == HOST:
            note_address(given[0], args[0].dtype if isinstance(args[0], torch.Tensor) else torch.uint8)

        result = self.call_on_host(function, args, kwargs or {})
        is_move = name in ("cuda", "cpu", "to", "type_as", "as_tensor") and given and result is args[0]
        if is_move and self.is_on_gpu(given[0]) != on_gpu:
            result = result.clone()
        for storage in storages_in(result):
            if any(storage is other for other in given):
                continue
            notes_of(storage).on_gpu = on_gpu
            if name in UNINITIALISED and storage.device == HOST:
                storage_bytes(storage).fill(POISON)
                notes_of(storage).unwritten = np.ones(storage.nbytes(), np.uint8)
        return result


@contextlib.contextmanager
def posing_as_cuda(card: Mapping[str, Any], posing: PosingAsCuda) -> Iterator[None]:
    """`card` is the answer of qc_select_card."""
    properties = SimpleNamespace(
        name=card["name"],
        major=card["major"],
        minor=card["minor"],
        multi_processor_count=card["multiprocessors"],
        warp_size=WARP_SIZE,
        shared_memory_per_block_optin=card["block_shared_bytes"],
        total_memory=card["memory_bytes"],
    )
    stand_ins: dict[str, Any] = {
        "device": lambda _: contextlib.nullcontext(),
        "set_device": lambda _: None,
        "current_device": lambda: GPU.index,
        "synchronize": lambda device=None: None,
        "get_device_name": lambda device=None: properties.name,
        "get_device_capability": lambda device=None: (properties.major, properties.minor),
        "get_device_properties": lambda device=None: properties,
    }
    with mock.patch.multiple(torch.cuda, **stand_ins), posing:
        yield
