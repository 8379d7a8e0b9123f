"""The storages of one launch, as qc_launch takes them."""

import contextlib
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from quantcheck._sampling import is_known
from quantcheck._tensors import Array
from quantcheck._torch_on_host import HOST, POISON, addressed, note_address, notes_of, storage_bytes

ADDRESS_TYPES = (torch.int64, torch.uint64)
# Below this a word is far more likely an index than an address. Above the end, a process has no memory.
LEAST_LIKELY_ADDRESS = 1 << 40
END_OF_ADDRESSES = 1 << 48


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


def point_into(words: Array, start: int, storage: Any) -> Array:
    """The pointer of an empty last group is the end of its storage."""
    is_inside: Array = (words >= np.uint64(start)) & (words <= np.uint64(start + storage.nbytes()))
    return is_inside if storage.nbytes() != 0 else np.zeros_like(is_inside)


def note_unseen_addresses(words: Array) -> None:
    """An address may have been taken where nothing poses, as before `simulate` or within a custom operator."""
    unknown = np.unique(words[(words >= LEAST_LIKELY_ADDRESS) & (words < END_OF_ADDRESSES)])
    for start, storage in list(addressed.items()) if unknown.size != 0 else []:
        unknown = unknown[~point_into(unknown, start, storage)]
    if unknown.size == 0:
        return
    mappings = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text(errors="replace").splitlines())
    if not any(((unknown >= int(start, 16)) & (unknown < int(end, 16))).any() for start, end in mappings):
        return
    with torch._C.DisableTorchFunction():
        for tensor in gc.get_objects():
            if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.device != HOST:
                continue
            with contextlib.suppress(RuntimeError):  # Not every tensor has a storage.
                storage = tensor.untyped_storage()
                if point_into(unknown, storage.data_ptr(), storage).any():
                    note_address(storage, tensor.dtype)


class Staging:
    def __init__(self, is_sample: bool, is_on_gpu: Callable[[Any], bool]) -> None:
        self.is_sample = is_sample
        self.is_on_gpu = is_on_gpu
        self.parameters: list[int] = []
        self.tensor_maps: list[dict[str, Any]] = []
        self.buffers: dict[int, dict[str, Any]] = {}  # By address, or by identity where a storage has none.
        self.storages: list[Any] = []
        self.has_pointer_table = False
        self.contents: list[tuple[str, Array]] = []
        self.flags: list[tuple[dict[str, Any], Array]] = []

    def add_tensor(self, name: str, tensor: Any) -> None:
        buffer = self.stage(name, tensor.untyped_storage(), tensor.dtype)
        buffer["pointers"].append(len(self.parameters))
        self.parameters.append(tensor.storage_offset() * tensor.element_size())

    def add_tensor_map(self, name: str, tensor: Any, description: dict[str, Any]) -> None:
        self.tensor_maps.append({"parameter": len(self.parameters), **description})
        self.add_tensor(name, tensor)

    def reachable(self) -> list[tuple[int, Any]]:
        """A pointer to a tensor on the CPU stays as it is, and so leads nowhere, as on a GPU."""
        return [(start, storage) for start, storage in list(addressed.items()) if self.is_on_gpu(storage)]

    def add_word(self, name: str, word: int) -> None:
        """It may be an address that `data_ptr` gave."""
        for start, storage in self.reachable():
            if start <= word < start + storage.nbytes():
                self.stage(name, storage, notes_of(storage).dtype)["pointers"].append(len(self.parameters))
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
        note_address(storage, dtype)  # The kernel may store pointers to it, for a later one.
        flags = unwritten_flags(storage, dtype)
        if flags is not None and flags.any():
            self.flags.append((buffer, flags))
        if dtype in ADDRESS_TYPES:
            buffer["holds_pointers"] = True
            self.stage_targets(name, storage_bytes(storage))
        return buffer

    def stage_targets(self, table: str, octets: Array) -> None:
        words = octets[: octets.size // 8 * 8].view(np.uint64)
        note_unseen_addresses(words)
        for start, storage in self.reachable():
            entries = np.flatnonzero(point_into(words, start, storage))
            if entries.size != 0:
                self.has_pointer_table = True
                self.stage(f"*{table}[{entries[0]}]", storage, notes_of(storage).dtype)

    def describe(self) -> tuple[dict[str, Any], list[tuple[str, Array]]]:
        """The options and the tensors."""
        tensors = list(self.contents)
        for buffer, flags in self.flags:
            buffer["unwritten"] = len(tensors)
            tensors.append(("flags", flags))
        buffers = list(self.buffers.values())
        return {"parameters": self.parameters, "tensor_maps": self.tensor_maps, "buffers": buffers}, tensors
