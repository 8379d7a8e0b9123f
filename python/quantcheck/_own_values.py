"""The inputs of a user's own contract, as tensors and a description in JSON. So a saved case holds data alone."""

import functools
import json
import math
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from quantcheck._abi import ALL_DTYPES
from quantcheck._errors import InputError
from quantcheck._tensors import Array, Tensor, is_tensor, is_torch

LAYOUT = ":layout"
"""The tensor that holds the description."""
MOST_AXES = 16  # As in a case file.
GAP = 0xFF  # Between strided elements. It is a NaN in every floating type.

NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
TYPES: dict[str, np.dtype[Any]] = {name: np.dtype(name) for name in NUMPY_TYPES.split()}
TYPES |= {
    name: np.dtype(kind)
    for name, kind in vars(ml_dtypes).items()
    if isinstance(kind, type) and issubclass(kind, np.generic)
}
TYPES["float4_e2m1fn_x2"] = np.dtype(np.uint8)  # Only PyTorch has it.


def type_name(dtype: Any) -> str | None:
    """Of one of NumPy's or PyTorch's types, in any of their spellings. None for anything else."""
    if "torch" in sys.modules and isinstance(dtype, sys.modules["torch"].dtype):
        return str(dtype).removeprefix("torch.")
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        return str(np.dtype(dtype).name)
    return None


def numpy_type(what: str, name: str | None) -> np.dtype[Any]:
    if name not in TYPES:
        raise InputError(f"{what} has the type {name}; known are {', '.join(TYPES)}")
    return TYPES[name]


def torch_type(name: str) -> Any:
    import torch

    # getattr would import the submodule that a file names.
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise InputError(f"PyTorch has no type {name}")
    return dtype


def as_array(what: str, value: Any) -> Array:
    """A tensor or a number as NumPy's, in host memory, with the same type and strides."""
    if not (is_tensor(value) or isinstance(value, np.generic | int | float | complex)):
        raise InputError(f"{what} must be a tensor or a number, not {type(value).__name__}")
    if not is_torch(value):
        array = np.asarray(value)
        return array.astype(numpy_type(what, type_name(array.dtype)), copy=False)
    dtype = numpy_type(what, type_name(value.dtype))
    tensor = value.detach().cpu().resolve_conj().resolve_neg()
    if not tensor.is_complex():
        tensor = tensor.view(torch_type(f"int{8 * dtype.itemsize}"))
    return np.asarray(tensor.numpy()).view(dtype)


def require_few_axes(what: str, array: Array) -> None:
    if array.ndim > MOST_AXES:
        raise InputError(f"{what} has {array.ndim} axes, and a tensor may have {MOST_AXES}")


def encode_plain(value: Any) -> Any:
    """Raises a TypeError unless it is a number, a string, a type, or a list or tuple of those."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and type_name(value.dtype) in TYPES:
        return {"number": value.tobytes().hex(), "type": type_name(value.dtype)}
    if type(value) is np.str_:
        return str(value)
    if type_name(value) in TYPES:
        spelling = "dtype" if isinstance(value, np.dtype) else "class"
        return {spelling if isinstance(value, np.dtype | type) else "torch_dtype": type_name(value)}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [encode_plain(item) for item in value]}
    raise TypeError(type(value).__name__)


class Encoder:
    def __init__(self, choices: Mapping[str, Any], labels: Mapping[str, Any], in_place: Collection[str]) -> None:
        self.choices = choices
        self.labels = labels
        self.in_place = in_place
        self.tensors: dict[str, Array] = {}
        self.has_torch_inputs = False

    def encode_choice(self, axis: str) -> Any:
        try:
            return encode_plain(self.choices[axis])
        except TypeError:
            return {"axis": axis, "label": self.labels[axis]}

    def encode(self, name: str, value: Any) -> Any:
        if is_tensor(value):
            return self.encode_tensor(name, value)
        if isinstance(value, list | tuple):
            items = [self.encode(f"{name}[{i}]", item) for i, item in enumerate(value)]
            return {"list" if isinstance(value, list) else "tuple": items}
        for axis, choice in self.choices.items():
            if value is choice:
                return self.encode_choice(axis)
        try:
            return encode_plain(value)
        except TypeError:
            raise InputError(
                f"the input '{name}' is a {type(value).__name__}, which a saved case cannot hold. An input is a tensor, "
                "a number, a string, None, a dtype, a value of an axis, or a list or tuple of those"
            ) from None

    def encode_tensor(self, name: str, value: Tensor) -> dict[str, Any]:
        array = as_array(f"the input '{name}'", value)
        require_few_axes(f"the input '{name}'", array)
        leaf: dict[str, Any] = {"tensor": name, "is_torch": is_torch(value)}
        self.has_torch_inputs |= is_torch(value)
        # PyTorch can have no other strides.
        keeps_strides = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
        if array.flags.c_contiguous or not keeps_strides or name in self.in_place:
            array = array.copy(order="C")
        kind = type_name(value.dtype)
        if array.flags.c_contiguous and array.dtype in ALL_DTYPES.values() and array.dtype.name == kind:
            self.tensors[name] = array
            return leaf
        # The library has neither such strides nor such a type, so it gets the bytes from the first element to the last.
        span = sum((side - 1) * stride for side, stride in zip(array.shape, array.strides, strict=True))
        self.tensors[name] = np.full(span + array.itemsize if array.size else 0, GAP, np.uint8)
        np.ndarray(array.shape, array.dtype, self.tensors[name], 0, array.strides)[...] = array
        strides = [stride // array.itemsize for stride in array.strides]
        return leaf | {"type": kind, "shape": array.shape, "strides": strides}


def write_layout(layout: Mapping[str, Any]) -> Array:
    return np.frombuffer(json.dumps(layout).encode(), np.uint8)


def read_layout(octets: Array) -> Any:
    return json.loads(octets.tobytes())


def restore_view(octets: Tensor, leaf: Mapping[str, Any]) -> Tensor:
    """Both libraries refuse a view that would reach outside the bytes."""
    dtype = numpy_type(leaf["tensor"], leaf["type"])
    if not is_torch(octets):
        return np.ndarray(leaf["shape"], dtype, octets, 0, [stride * dtype.itemsize for stride in leaf["strides"]])
    if math.prod(leaf["shape"]) == 0:
        return octets.new_empty(leaf["shape"], dtype=torch_type(leaf["type"]))
    return octets.view(torch_type(leaf["type"])).as_strided(leaf["shape"], leaf["strides"])


def decode(value: Any, tensor_for: Callable[[str, bool], Tensor], axes: Mapping[str, Mapping[Any, Any]]) -> Any:
    """`tensor_for` takes a name, and whether it was PyTorch's. An object that no axis has any more stays its label."""
    if not isinstance(value, dict):
        return value
    decode_item = functools.partial(decode, tensor_for=tensor_for, axes=axes)
    match value:
        case {"tensor": name, "is_torch": was_torch}:
            tensor = tensor_for(name, was_torch)
            return restore_view(tensor, value) if "strides" in value else tensor
        case {"list": items}:
            return list(map(decode_item, items))
        case {"tuple": items}:
            return tuple(map(decode_item, items))
        case {"number": digits, "type": name}:
            return np.frombuffer(bytes.fromhex(digits), numpy_type("a number", name))[0]
        case {"dtype": name}:
            return numpy_type("an input", name)
        case {"class": name}:
            return numpy_type("an input", name).type
        case {"torch_dtype": name}:
            return torch_type(name)
        case {"axis": axis, "label": label}:
            return axes.get(axis, {}).get(label, label)
    raise InputError(f"the case has an input of an unknown kind: {value}")
