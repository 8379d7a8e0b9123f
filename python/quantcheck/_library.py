"""Finds libquantcheck.so, and calls its functions."""

import ctypes
import functools
import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from quantcheck import _abi
from quantcheck._errors import InputError, Unsupported
from quantcheck._tensors import Array

LIBRARY = Path("lib", "quantcheck", "libquantcheck.so")
PathLike = str | os.PathLike[str]


class Reply(NamedTuple):
    document: Any
    tensors: dict[str, Array]


def prefix() -> Path:
    """The folder with bin/quantcheck and include/. In CMAKE_PREFIX_PATH, it makes find_package(quantcheck) work."""
    for folder in Path(__file__).resolve().parents:
        if (folder / LIBRARY).exists():
            return folder
    raise ImportError(
        f"no folder above {__file__} has {LIBRARY}: install the package, or import it from a build's lib/quantcheck/python"
    )


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(prefix() / LIBRARY))


def encode(options: Mapping[str, Any]) -> bytes:
    """Leaves out those that are None."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)

    return json.dumps({name: value for name, value in options.items() if value is not None}, default=plain).encode()


def copy_out(tensor: _abi.Tensor) -> Array:
    if tensor.dtype not in _abi.ALL_DTYPES:
        raise InputError(f"the tensor '{tensor.name.decode()}' has a type that no contract has")
    dtype, shape = _abi.ALL_DTYPES[tensor.dtype], tensor.shape[: tensor.rank]
    return np.ndarray(shape, dtype, _abi.bytes_at(tensor.data, math.prod(shape) * dtype.itemsize).copy())


def invoke(name: str, *arguments: Any) -> Reply:
    function = library()[name]
    function.restype = ctypes.POINTER(_abi.Answer)
    pointer = function(*arguments)
    try:
        answer = pointer.contents
        text = answer.text.decode(errors="replace")
        if answer.status != _abi.OK:
            raise (InputError if answer.status == _abi.BAD_INPUT else Unsupported)(text)
        tensors = _abi.items(answer.tensors, answer.tensor_count)
        return Reply(json.loads(text), {name: copy_out(tensor) for name, tensor in tensors.items()})
    finally:
        library().qc_free_answer(pointer)


def point_to(tensors: Iterable[tuple[str, Array]]) -> Any:
    """An array of pointers to qc_tensors. The tensors must be dense and of the library's types, and must outlive it."""
    structs = [
        _abi.sized(
            _abi.Tensor,
            name=name.encode(),
            data=array.ctypes.data,
            dtype=_abi.DTYPE_NUMBERS[array.dtype],
            rank=array.ndim,
            shape=(ctypes.c_int64 * array.ndim)(*array.shape),
        )
        for name, array in tensors
    ]
    return (ctypes.POINTER(_abi.Tensor) * len(structs))(*map(ctypes.pointer, structs))


def ask(function: str, options: Mapping[str, Any], tensors: Iterable[tuple[str, Array]] = ()) -> Reply:
    """Calls a qc_function."""
    kept = list(tensors)
    return invoke(function, encode(options), point_to(kept), ctypes.c_size_t(len(kept)))
