"""What the reference of a user's own contract may return, and the tensors that the library judges by."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from quantcheck._abi import ALL_DTYPES
from quantcheck._errors import InputError
from quantcheck._own_values import TYPES, as_array, numpy_type, require_few_axes, type_name
from quantcheck._tensors import Array, Tensor

JUDGED, FREE, UNTOUCHED = range(3)


@dataclass(frozen=True, eq=False)
class Between:
    """An output of which each element may be anything from `low` to `high`, both included.

    The bounds are tensors or numbers, and broadcast against each other. With a `dtype` the output must have that type.
    Without one, a kernel may return any type; if it has the output as a parameter, that has the bounds' type.
    """

    low: Tensor
    high: Tensor
    dtype: Any = None


@dataclass(frozen=True, eq=False)
class Marked:
    """An output, a tensor or a Between, of which only some elements are judged. The masks broadcast to its shape."""

    value: Tensor | Between
    _: KW_ONLY
    free: Tensor = False
    """Where it may hold anything, or stay unwritten."""
    untouched: Tensor = False
    """Where it must not be written."""


def name_outputs(result: Any) -> dict[str, Any]:
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping):
        return dict(result)
    if isinstance(result, tuple | list):
        return {f"out{i}": value for i, value in enumerate(result)}
    return {"out": result}


def wire_name(name: str) -> str:
    """To the library, an output called "status" reports bad data."""
    return "status " if name == "status" else name


def is_python_number(value: Any) -> bool:
    return type(value) in (bool, int, float)


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("int", "uint", "bool"))


def exact_values(array: Array) -> Array:
    """In a floating type that holds them. A double does not hold every 64-bit integer."""
    return array.astype(np.longdouble if array.dtype in (np.int64, np.uint64) else np.float64)


def real_array(what: str, value: Any) -> Array:
    array = as_array(what, value)
    require_few_axes(what, array)
    if "complex" in array.dtype.name:
        raise InputError(f"{what} is complex; return its real and imaginary parts")
    return array


def widened(bound: Array) -> Array:
    if bound.dtype == np.uint64:
        return bound.copy()
    return bound.astype(np.int64 if is_integer(bound.dtype) else np.float64)


def type_of_output(what: str, between: Between, low: Array, high: Array, is_parameter: bool) -> np.dtype[Any]:
    if between.dtype is not None:
        named = type_name(np.dtype(between.dtype) if between.dtype in (bool, int, float) else between.dtype)
        dtype = numpy_type(what, named or str(between.dtype))
        if dtype not in ALL_DTYPES.values():
            raise InputError(f"{what} cannot have the dtype {dtype}; without a dtype, a kernel may return it")
        return dtype
    # A plain number, as in Between(0, high), says nothing about the type.
    types = {array.dtype for array, given in ((low, between.low), (high, between.high)) if not is_python_number(given)}
    if is_parameter and len(types) == 1 and types <= set(ALL_DTYPES.values()):
        return TYPES[types.pop().name]
    # These hold whatever a kernel returns.
    return widened(high).dtype if is_integer(low.dtype) and is_integer(high.dtype) else TYPES["float64"]


def one_right_answer(low: Array, high: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        middle = exact_values(low) / 2 + exact_values(high) / 2
        # Beside an infinite bound, the allowed value that is nearest to 0 will do.
        middle = np.where(np.isfinite(middle), middle, np.clip(0, exact_values(low), exact_values(high)))
        return np.asarray(np.rint(middle) if is_integer(dtype) else middle.astype(np.float64)).astype(dtype)


def broadcast(what: str, array: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{what} has the shape {list(array.shape)}, which does not fit {list(shape)}") from None


def read_marks(what: str, marked: Marked, shape: tuple[int, ...]) -> Array:
    marks = np.full(shape, JUDGED, np.uint8)
    for mark, word, given in ((FREE, "free", marked.free), (UNTOUCHED, "untouched", marked.untouched)):
        mask = as_array(f"the mask `{word}` of {what}", given)
        if mask.dtype != bool:
            raise InputError(f"the mask `{word}` of {what} must be of bool, not of {mask.dtype}")
        marks[broadcast(f"the mask `{word}` of {what}", mask, shape)] = mark
    return marks


def read_between(what: str, between: Between, is_parameter: bool) -> dict[str, Array]:
    low, high = (
        real_array(f"the low bound of {what}", between.low),
        real_array(f"the high bound of {what}", between.high),
    )
    dtype = type_of_output(what, between, low, high, is_parameter)
    try:
        low, high = np.broadcast_arrays(low, high)
    except ValueError:
        raise InputError(f"the bounds of {what} have the shapes {list(low.shape)} and {list(high.shape)}") from None
    return {"right": one_right_answer(low, high, dtype), "low": widened(low), "high": widened(high)}


def require_ordered(what: str, low: Array, high: Array) -> None:
    crossed = np.argwhere(exact_values(low) > exact_values(high))
    if len(crossed) != 0:
        at = tuple(crossed[0])
        raise InputError(
            f"at {crossed[0].tolist()}, the low bound of {what} is {low[at]}, which is above the high bound, {high[at]}"
        )


def encode_output(name: str, value: Any, old_values: Array | None, is_parameter: bool) -> tuple[dict[str, Array], bool]:
    """Gives the tensors that library.h asks for, and whether the type is fixed. `old_values` is an input in its place."""
    what = f"the output '{name}'"
    if isinstance(value, np.ma.MaskedArray):
        value = Marked(value.data, free=np.ma.getmaskarray(value))
    marked = value if isinstance(value, Marked) else Marked(value)
    value = marked.value
    if not isinstance(value, Between):
        right = real_array(what, value)
        if is_python_number(value) or right.dtype not in ALL_DTYPES.values():
            value = Between(value, value)
    if isinstance(value, Between):
        if value.dtype is None and old_values is not None:
            value = Between(value.low, value.high, old_values.dtype)
        parts = read_between(what, value, is_parameter)
    else:
        parts = {"right": right}
    parts = {part: np.array(array, order="C") for part, array in parts.items()}

    marks = read_marks(what, marked, parts["right"].shape)
    # What is changed in place holds no poison. So there, an untouched element is one that keeps its value.
    if old_values is not None and old_values.shape == marks.shape:
        is_kept = marks == UNTOUCHED
        marks[is_kept] = np.where(np.isnan(exact_values(old_values[is_kept])), FREE, JUDGED)
        for array in parts.values():
            array[is_kept] = old_values[is_kept]
    for array in parts.values():
        array.view(f"u{array.itemsize}")[marks != JUDGED] = 0
    if "low" in parts:
        require_ordered(what, parts["low"], parts["high"])
    if marks.any():
        parts["marks"] = marks
    has_fixed_type = not isinstance(value, Between) or value.dtype is not None
    return {f"{part}:{wire_name(name)}": array for part, array in parts.items()}, has_fixed_type


def convert_result(name: str, result: Any, like: Array, has_fixed_type: bool, marks: Array | None) -> Array:
    """What a kernel has returned, in the output's type. Nothing may be rounded on the way, or a fault would hide."""
    array = real_array(name, result)
    if array.shape != like.shape:
        raise ValueError(f"{name} has the shape {list(array.shape)}, and must have {list(like.shape)}")
    if array.dtype == like.dtype:
        return array
    both_integers = is_integer(array.dtype) and is_integer(like.dtype)
    if has_fixed_type and not both_integers and not is_python_number(result):
        raise TypeError(f"{name} has the type {array.dtype}, and must have {like.dtype}")
    with np.errstate(all="ignore"):
        converted = (array if both_integers else array.astype(np.float64)).astype(like.dtype)
        before, after = exact_values(array), exact_values(converted)
    is_kept = (before == after) | (np.isnan(before) & np.isnan(after))
    if not np.all(is_kept if marks is None else is_kept | (marks != JUDGED)):
        raise TypeError(f"{name} has the type {array.dtype}, and values that its type {like.dtype} does not hold")
    return converted
