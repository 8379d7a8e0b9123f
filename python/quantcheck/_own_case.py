"""One case of a user's own contract, read from its tensors."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from quantcheck._own_outputs import wire_name
from quantcheck._own_values import LAYOUT, decode, read_layout
from quantcheck._tensors import Array, Tensor, copy_as


class OwnCase(NamedTuple):
    choices: dict[str, Any]
    inputs: dict[str, Any]
    outputs: dict[str, bool | None]
    """In the reference's order: whether each has a fixed type, or None if this case lacks it."""
    has_torch_inputs: bool

    @classmethod
    def read(
        cls, layout: Array, tensor_for: Callable[[str, bool], Tensor], axes: Mapping[str, Mapping[Any, Any]]
    ) -> "OwnCase":
        described = read_layout(layout)
        return cls(
            {name: decode(value, tensor_for, axes) for name, value in described["choices"].items()},
            {name: decode(value, tensor_for, axes) for name, value in described["inputs"].items()},
            dict(described["outputs"]),
            described["has_torch_inputs"],
        )

    @classmethod
    def copy_from(
        cls, tensors: Mapping[str, Array], axes: Mapping[str, Mapping[Any, Any]], as_torch: bool | None = None
    ) -> "OwnCase":
        """By default each tensor is NumPy's or PyTorch's, as it was generated."""

        def copy(name: str, was_torch: bool) -> Tensor:
            return copy_as(tensors[wire_name(name)], was_torch if as_torch is None else as_torch)

        return cls.read(tensors[LAYOUT], copy, axes)
