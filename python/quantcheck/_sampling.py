"""Lets launch code run on a problem that is too large for the host: its large tensors have shapes, and no values.

Such a hollow tensor is one of PyTorch's device "meta". The simulator runs only some blocks of each launch, so what a
launch could have written is unknown afterwards, and counts as hollow too. Launch code that needs an unknown value
raises, which ends the sample and blames nobody.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from quantcheck._torch_on_host import PosingAsCuda, addressed, notes_of, storages_in

META = torch.device("meta")
MOST_KNOWN_BYTES = 1 << 22
# Launch code may loop over rows or tiles.
MOST_OPERATORS = 20_000
MOST_LAUNCHES = 16

# No real memory lies there, and no tensor is as large as the step.
made_up_addresses = itertools.count(1 << 60, 1 << 40)


class BeyondSample(Exception):
    pass


def hollow_view(storage: Any, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    return torch.empty(0, dtype=dtype, device=META).set_(storage, offset, shape, strides)


def hollow_twin(tensor: Any) -> Any:
    """It has the same layout, in a storage of the same size."""
    storage = tensor.untyped_storage()
    if storage.device == META:
        return tensor
    notes = notes_of(storage)
    if notes.twin is None:
        notes.twin = torch.UntypedStorage(storage.nbytes(), device=META)
    notes_of(notes.twin).on_gpu = notes.on_gpu
    return hollow_view(notes.twin, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


def is_known(storage: Any) -> bool:
    return bool(storage.device != META and not notes_of(storage).is_stale)


def made_up_address(tensor: Any) -> int:
    storage = tensor.untyped_storage()
    notes = notes_of(storage)
    notes.made_up_address = notes.made_up_address or next(made_up_addresses)
    addressed[notes.made_up_address] = storage
    return int(notes.made_up_address + tensor.storage_offset() * tensor.element_size())


class PosingInSample(PosingAsCuda):
    def __init__(self) -> None:
        super().__init__(trusts_outsiders=False)
        self.operators = 0
        self.launches = 0

    def call_on_host(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        self.operators += 1
        if self.operators > MOST_OPERATORS:
            raise BeyondSample("too many operators")
        tensors = [leaf for leaf in tree_leaves((args, dict(kwargs))) if isinstance(leaf, torch.Tensor)]
        has_values = all(map(is_known, storages_in(tensors)))
        name = getattr(function, "__name__", "")
        if name == "data_ptr" and not has_values:
            return made_up_address(hollow_twin(args[0]))
        if name == "cuda":
            return args[0]

        try:
            hollow, changed = call_without_values(function, args, kwargs)
        except Exception:
            if not has_values:
                raise
            # Its result depends on values, as that of `item` does.
            return super().call_on_host(function, args, kwargs)
        given = [hollow_twin(tensor).untyped_storage() for tensor in tensors]
        made = [storage for storage in storages_in(hollow) if not any(storage is other for other in given)]
        if has_values and all(storage.nbytes() <= MOST_KNOWN_BYTES for storage in made):
            return super().call_on_host(function, args, kwargs)
        for storage in storages_in(changed):
            notes_of(storage).is_stale = True
        return hollow

    def require_values(self, storages: list[Any]) -> None:
        pass

    def before_launch(self, storages: list[Any], has_pointer_table: bool) -> None:
        self.launches += 1
        # Within a custom operator nothing poses, and so nothing could tell what is known.
        if self.launches > MOST_LAUNCHES or has_pointer_table or self.trusts_outsiders:
            raise BeyondSample("this launch cannot be sampled")
        for storage in storages:
            notes_of(storage).is_stale = not notes_of(storage).is_input


def call_without_values(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[Any, list[Any]]:
    """Also gives the arguments that the operator changes in place."""
    twins: list[tuple[Any, Any, int]] = []

    def replace(tensor: Any) -> Any:
        twin = hollow_twin(tensor)
        twins.append((tensor, twin, twin._version))
        return twin

    args, options = tree_map_only(torch.Tensor, replace, (args, dict(kwargs)))
    if options.get("device") is not None:
        options["device"] = META
    if getattr(function, "__name__", "") == "to" and len(args) > 1 and isinstance(args[1], int | str | torch.device):
        args = (args[0], META, *args[2:])
    with META:
        result = function(*args, **options)
    return result, [tensor for tensor, twin, version in twins if twin._version != version]
