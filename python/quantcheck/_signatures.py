"""How the tensors and scalars of a step become a function's arguments, and its result the outputs."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from quantcheck import _library
from quantcheck._mirror import Mirror
from quantcheck._named_call import Arguments
from quantcheck._own_case import OwnCase
from quantcheck._own_outputs import convert_result, wire_name
from quantcheck._own_values import LAYOUT, read_layout
from quantcheck._tensors import Tensor, to_numpy

Mirrors = Mapping[str, Mirror]


class Binding(NamedTuple):
    arguments: Arguments
    outputs: dict[str, Mirror | None]
    """In the order in which a function returns them. None holds the place of one that the case lacks."""


class Signature(Protocol):
    contract: str

    def bind(self, scalars: Mapping[str, Any], mirrors: Mirrors) -> Binding: ...

    def store(self, name: str, result: Any, mirrors: Mirrors) -> None: ...


class BuiltInSignature:
    def __init__(self, contract: str, format: str) -> None:
        self.contract = contract
        described = _library.ask("qc_describe", {"contract": contract, "format": format}).document
        self.roles: dict[str, str] = {tensor["name"]: tensor["role"] for tensor in described["tensors"]}

    def bind(self, scalars: Mapping[str, Any], mirrors: Mirrors) -> Binding:
        tensors = {name: mirrors[name].tensor if name in mirrors else None for name in self.roles}
        outputs: dict[str, Mirror | None] = {name: mirrors[name] for name in mirrors if self.roles[name] != "in"}
        return Binding(Arguments({**scalars, **tensors}, {}), outputs)

    def store(self, name: str, result: Any, mirrors: Mirrors) -> None:
        mirrors[name].store(name, to_numpy(name, result))


class OwnSignature:
    def __init__(self, contract: str, axes: Mapping[str, Mapping[Any, Any]], as_generated: bool) -> None:
        """With `as_generated`, a tensor that was generated as PyTorch's arrives as one even if the others do not."""
        self.contract = contract
        self.axes = axes
        self.as_generated = as_generated

    def bind(self, scalars: Mapping[str, Any], mirrors: Mirrors) -> Binding:
        def tensor_for(name: str, was_torch: bool) -> Tensor:
            mirror = mirrors[wire_name(name)]
            if was_torch and self.as_generated:
                mirror.become_torch()
            return mirror.tensor

        case = OwnCase.read(mirrors[LAYOUT].original_values(), tensor_for, self.axes)
        outputs = {name: None if kind is None else mirrors[wire_name(name)] for name, kind in case.outputs.items()}
        to_write = {
            name: None if mirror is None else tensor_for(name, case.has_torch_inputs)
            for name, mirror in outputs.items()
            if name not in case.inputs
        }
        return Binding(Arguments(case.inputs, case.choices | to_write), outputs)

    def store(self, name: str, result: Any, mirrors: Mirrors) -> None:
        has_fixed_type = read_layout(mirrors[LAYOUT].original_values())["outputs"][name]
        marks = mirrors.get(f"marks:{wire_name(name)}")
        target = mirrors[wire_name(name)].original_values()
        target[...] = convert_result(
            name, result, target, has_fixed_type, None if marks is None else marks.original_values()
        )
