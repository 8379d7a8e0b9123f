"""The storages of one launch, as qc_launch takes them."""

from typing import Any

import numpy as np
import torch

from quantcheck._sampling import is_known
from quantcheck._tensors import Array
from quantcheck._torch_on_host import POISON, addressed, notes_of, storage_bytes

ADDRESS_TYPES = (torch.int64, torch.uint64)


def unwritten_flags(storage: Any, dtype: Any) -> Array | None:
    """PyTorch's operators write unseen, so an element is unwritten only while it also holds the poison."""
    notes = notes_of(storage)
    octets = storage_bytes(storage)
    # Among integers and pairs of FP4 the poison is a likely value.
    if not dtype.is_floating_point or "float4" in str(dtype) or octets.size % dtype.itemsize != 0:
        notes.unwritten = None
        return None
    is_poison = (octets == POISON).reshape(-1, dtype.itemsize).all(axis=1)
    if notes.unwritten is None or notes.unwritten.size != octets.size:
        notes.unwritten = np.full(octets.size, is_poison.all(), np.uint8)
    unwritten: Array = notes.unwritten
    unwritten &= np.repeat(is_poison, dtype.itemsize)
    return unwritten


class Staging:
    def __init__(self, is_sample: bool) -> None:
        self.is_sample = is_sample
        self.parameters: list[int] = []
        self.buffers: dict[int, dict[str, Any]] = {}  # By address, or by identity where a storage has none.
        self.storages: list[Any] = []
        self.has_pointer_table = False
        self.contents: list[tuple[str, Array]] = []
        self.flags: list[tuple[dict[str, Any], Array]] = []

    def add_tensor(self, name: str, tensor: Any) -> None:
        buffer = self.stage(name, tensor.untyped_storage(), tensor.dtype)
        buffer["pointers"].append(len(self.parameters))
        self.parameters.append(tensor.storage_offset() * tensor.element_size())

    def add_word(self, name: str, word: int) -> None:
        """It may be an address that `data_ptr` gave."""
        for start, storage in list(addressed.items()):
            if start <= word < start + storage.nbytes():
                self.stage(name, storage, torch.uint8)["pointers"].append(len(self.parameters))
                word -= start
                break
        self.parameters.append(word)

    def stage(self, name: str, storage: Any, dtype: Any) -> dict[str, Any]:
        key = storage.data_ptr() or id(storage)
        if key in self.buffers:
            return self.buffers[key]
        buffer: dict[str, Any] = {"pointers": []}
        self.buffers[key] = buffer
        self.storages.append(storage)
        if self.is_sample and not is_known(storage):
            buffer["unknown_bytes"] = storage.nbytes()
            self.contents.append((name, np.empty(0, np.uint8)))
            return buffer
        self.contents.append((name, storage_bytes(storage)))
        flags = unwritten_flags(storage, dtype)
        if flags is not None and flags.any():
            self.flags.append((buffer, flags))
        if dtype in ADDRESS_TYPES:
            buffer["holds_pointers"] = True
            self.stage_targets(name, storage_bytes(storage))
        return buffer

    def stage_targets(self, table: str, octets: Array) -> None:
        words = octets[: octets.size // 8 * 8].view(np.uint64)
        for start, storage in list(addressed.items()):
            entries = np.flatnonzero((words >= start) & (words < start + storage.nbytes()))
            if entries.size != 0:
                self.has_pointer_table = True
                self.stage(f"*{table}[{entries[0]}]", storage, torch.uint8)

    def describe(self) -> tuple[dict[str, Any], list[tuple[str, Array]]]:
        """The options and the tensors."""
        tensors = list(self.contents)
        for buffer, flags in self.flags:
            buffer["unwritten"] = len(tensors)
            tensors.append(("flags", flags))
        return {"parameters": self.parameters, "buffers": list(self.buffers.values())}, tensors
