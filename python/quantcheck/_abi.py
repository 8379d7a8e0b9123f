"""The structs and constants of kernel.h and library.h."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

OK, REFUSED, FAILED, INTERRUPTED = range(4)
BAD_INPUT = 2
HOST = 1
GUARD_BYTES = 4096
ALIGNMENT = 256

# By their qc_dtype.
DTYPES: dict[int, np.dtype[Any]] = {
    0: np.dtype(np.uint8),
    1: np.dtype(np.int8),
    2: np.dtype(np.int16),
    3: np.dtype(np.int32),
    4: np.dtype(np.int64),
    5: np.dtype(np.float16),
    6: np.dtype(ml_dtypes.bfloat16),
    7: np.dtype(np.float32),
    8: np.dtype(np.float64),
    13: np.dtype(ml_dtypes.float8_e4m3fn),
    14: np.dtype(ml_dtypes.float8_e5m2),
    17: np.dtype(ml_dtypes.float8_e8m0fnu),
}
# With those that only a user's own contract has.
ALL_DTYPES = DTYPES | {9: np.dtype(bool), 10: np.dtype(np.uint16), 11: np.dtype(np.uint32), 12: np.dtype(np.uint64)}
DTYPE_NUMBERS = {dtype: number for number, dtype in ALL_DTYPES.items()}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class Scalar(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("kind", c_int32),
        ("integer", c_int64),
        ("real", c_double),
        ("text", c_char_p),
        ("list", POINTER(c_int64)),
        ("list_size", c_size_t),
    )

    def value(self) -> Any:
        return (self.integer, self.real, (self.text or b"").decode(), self.list[: self.list_size])[self.kind]


class Call(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("tensors", POINTER(POINTER(Tensor))),
        ("tensor_count", c_size_t),
        ("scalars", POINTER(POINTER(Scalar))),
        ("scalar_count", c_size_t),
        ("stream", c_void_p),
        ("prepared", c_void_p),
        ("workspace", c_void_p),
        ("message", c_void_p),
        ("message_size", c_size_t),
    )

    def say(self, message: str) -> None:
        text = message.encode(errors="replace")[: self.message_size - 1] + b"\0"
        ctypes.memmove(self.message, text, len(text))


Step = ctypes.CFUNCTYPE(c_int32, c_void_p, POINTER(Call))


class Kernel(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("contract", c_char_p),
        ("accepts", c_char_p),
        ("arithmetic", c_char_p),
        ("target", c_int32),
        ("deterministic", c_int32),
        ("context", c_void_p),
        ("plan", c_void_p),
        ("prepare", Step),
        ("run", Step),
        ("format", c_char_p),
        ("architectures", c_char_p),
    )


class Answer(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("status", c_int32),
        ("text", c_char_p),
        ("tensors", POINTER(POINTER(Tensor))),
        ("tensor_count", c_size_t),
    )


Hook = ctypes.CFUNCTYPE(None, c_char_p, POINTER(POINTER(Tensor)), c_size_t, POINTER(Answer))


class Hooks(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("worker", Hook), ("make_case", Hook))


Sized = TypeVar("Sized", bound=ctypes.Structure)


def sized(struct: type[Sized], **members: Any) -> Sized:
    return struct(struct_size=ctypes.sizeof(struct), **members)


def items(pointers: Any, count: int) -> dict[str, Any]:
    """An array of pointers to named structs, by name."""
    return {pointers[i].contents.name.decode(): pointers[i].contents for i in range(count)}


def bytes_at(address: int | None, count: int) -> np.ndarray[Any, Any]:
    """A view, which must not outlive the memory."""
    if count == 0:
        return np.empty(0, np.uint8)
    return np.frombuffer(memoryview((ctypes.c_uint8 * count).from_address(address or 0)), np.uint8)
