"""Turns the arguments of a Triton kernel into the parameters of its PTX, as Triton's own launcher does."""

from typing import Any

import numpy as np
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST

from quantcheck._abi import DTYPES
from quantcheck._errors import Unsupported
from quantcheck._staging import Staging

WORD_BITS = 64
FLOATS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "f32": "float32", "fp64": "float64"}
TF32_ELEMENT = 11  # CU_TENSOR_MAP_DATA_TYPE_TFLOAT32


def word_of(name: str, kind: str, value: Any) -> int:
    if kind in FLOATS:
        dtype = next(dtype for dtype in DTYPES.values() if dtype.name == FLOATS[kind])
        return int.from_bytes(np.array(value, dtype).tobytes(), "little")
    if kind[0] not in "iu*":
        raise Unsupported(f"the simulator cannot pass the argument '{name}', of the type {kind}")
    return int(value or 0) % (1 << WORD_BITS)


def describe_tensor_map(descriptor: Any, layout: dict[str, Any]) -> dict[str, Any]:
    """The driver counts dimensions from the innermost, and strides in bytes."""
    rounds = getattr(descriptor, "round_f32_to_tf32", False)
    return {
        "element": TF32_ELEMENT if rounds else TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]],
        "sizes": [int(size) for size in reversed(descriptor.shape)],
        "pitches": [int(stride) * layout["elem_size"] for stride in reversed(descriptor.strides[:-1])],
        "box": list(reversed(layout["block_size"])),
        "swizzle": layout["swizzle"],
        "fills_with_nan": getattr(descriptor, "padding", None) == "nan",
    }


class Arguments:
    """`layouts` are the compiler's, one for each tensor descriptor. For cards without tensor maps it gives none."""

    def __init__(self, staging: Staging, layouts: list[dict[str, Any]] | None) -> None:
        self.staging = staging
        self.layouts = iter(layouts or [])

    def add(self, name: str, kind: Any, value: Any) -> None:
        if isinstance(kind, tuple):
            for i, inner in enumerate(kind):
                self.add(f"{name}[{i}]", inner, value[i])
        elif kind.startswith("tensordesc"):
            self.add_descriptor(name, value)
        elif kind.startswith("*") and hasattr(value, "data_ptr"):
            self.staging.add_tensor(name, self.tensor_of(name, value))
        elif kind != "constexpr":
            self.staging.add_word(name, word_of(name, kind, value))

    def tensor_of(self, name: str, value: Any) -> Any:
        tensor = getattr(value, "base", value)  # As triton.reinterpret wraps it.
        # Triton's launcher lets a null pointer pass, which an empty tensor has.
        if tensor.numel() != 0 and not self.staging.is_on_gpu(tensor.untyped_storage()):
            raise ValueError(f"Pointer argument '{name}' cannot be accessed from Triton (cpu tensor?)")
        return tensor

    def add_descriptor(self, name: str, descriptor: Any) -> None:
        tensor = self.tensor_of(name, descriptor.base)
        numbers = [*descriptor.shape, *descriptor.strides]
        layout = next(self.layouts, None)
        if layout is None:
            self.staging.add_tensor(name, tensor)
            # Each of these flags came with some release of Triton, and is a parameter from then on.
            flags = [descriptor.padding == "nan"] if hasattr(descriptor, "padding") else []
            flags += [descriptor.round_f32_to_tf32] if hasattr(descriptor, "round_f32_to_tf32") else []
            numbers = numbers + flags + numbers
        elif layout.get("is_im2col") or layout["fp4_padded"]:
            raise Unsupported(f"the simulator lacks im2col and padded FP4 tensor maps, such as '{name}'")
        else:
            self.staging.add_tensor_map(name, tensor, describe_tensor_map(descriptor, layout))
        for number in numbers:
            self.staging.add_word(name, word_of(name, "i64", number))
