"""Golden cases and saved failures. A list of cases can be the parameters of a pytest test."""

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from quantcheck import _library
from quantcheck._callback import Callback
from quantcheck._checking import Tensors
from quantcheck._errors import InputError
from quantcheck._library import PathLike
from quantcheck._own_case import OwnCase
from quantcheck._own_outputs import wire_name
from quantcheck._report import Report
from quantcheck._signatures import OwnSignature
from quantcheck._tensors import Array, Tensor, copy_as


class Case:
    """One case file, read when it is first needed. It is a path, so `check` takes it as its `case`."""

    def __init__(
        self, path: PathLike, tensors: Tensors | None = None, arithmetic: str = "", owner: object = None
    ) -> None:
        if tensors not in (None, "numpy", "torch"):
            raise InputError(f"tensors must be numpy or torch, not {tensors!r}")
        self.path = Path(path).absolute()
        self.__name__ = self.path.stem  # pytest's name for a parameter.
        self._as_torch = None if tensors is None else tensors == "torch"
        self._arithmetic = arithmetic
        self._owner = owner  # Of a temporary folder, which lasts as long as any of its cases.

    @functools.cached_property
    def _content(self) -> _library.Reply:
        return _library.ask("qc_load_case", {"file": self.path})

    def _stored(self, role: str) -> dict[str, Array]:
        tensors = self._content.tensors
        return {name.removeprefix(role): array for name, array in tensors.items() if name.startswith(role)}

    def _copies(self, role: str) -> dict[str, Tensor]:
        return {name: copy_as(array, self._as_torch) for name, array in self._stored(role).items()}

    def _read_own(self) -> OwnCase | None:
        """If it is a case of a user's own contract."""
        if not self._content.document["is_own"]:
            return None
        try:
            return OwnCase.copy_from(self._stored("input."), {}, self._as_torch)
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise InputError(f"{self.path}: the description of its inputs is damaged: {error!r}") from error

    @property
    def contract(self) -> str:
        return str(self._content.document["contract"])

    @property
    def format(self) -> str:
        """That of the weights, where the contract leaves it to the kernel. Otherwise it is empty."""
        return str(self._content.document["format"])

    @property
    def scalars(self) -> dict[str, Any]:
        """For a Contract of your own, the value of each axis."""
        own = self._read_own()
        return dict(self._content.document["scalars"]) if own is None else own.choices

    @property
    def inputs(self) -> dict[str, Tensor]:
        own = self._read_own()
        return self._copies("input.") if own is None else own.inputs

    @property
    def expected(self) -> dict[str, Tensor]:
        """The reference's outputs. Where rounding is free they are one right answer of several, so use `judge`."""
        own = self._read_own()
        if own is None:
            return self._copies("expected.")
        stored = self._stored("expected.")
        as_torch = own.has_torch_inputs if self._as_torch is None else self._as_torch
        return {name: copy_as(stored[wire_name(name)], as_torch) for name in own.outputs if wire_name(name) in stored}

    def judge(self, outputs: Tensor | Mapping[str, Tensor], *, arithmetic: str | None = None) -> Report:
        """The verdict on outputs for these inputs; by default under the arithmetic that `golden_cases` was given."""
        declared = self._arithmetic if arithmetic is None else arithmetic
        options = {"case": self, "alone": True}
        contract = OwnSignature(self.contract, {}, as_generated=False) if self._read_own() else self.contract
        callback = Callback(contract, lambda: outputs, format=self.format, isolate=False)
        return callback.judge(self.__name__, options, arithmetic=declared)

    def assert_correct(self, outputs: Tensor | Mapping[str, Tensor], *, arithmetic: str | None = None) -> None:
        __tracebackhide__ = True
        self.judge(outputs, arithmetic=arithmetic).assert_passed()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return self.__name__


def golden_cases(
    contract: str,
    *,
    format: str = "",
    cases: int = 8,
    seed: int = 1,
    accepts: str = "",
    arithmetic: str = "",
    tensors: Tensors = "numpy",
) -> list[Case]:
    """Seeded cases that fit the rules in `accepts`. Those of a product are exact for a kernel with that `arithmetic`."""
    if not isinstance(contract, str):
        raise InputError(f"only a built-in contract has golden cases, and {contract!r} names none")
    folder = tempfile.TemporaryDirectory(prefix="quantcheck-")
    make = {"contract": contract, "format": format, "cases": cases, "seed": seed}
    make |= {"accepts": accepts, "arithmetic": arithmetic}
    files = _library.ask("qc_golden_set", {"folder": folder.name, "make": make}).document
    return [Case(Path(folder.name, file), tensors, arithmetic, folder) for file in files]


def load_golden_set(folder: PathLike, *, tensors: Tensors = "numpy") -> list[Case]:
    """The cases that `quantcheck golden make` wrote there."""
    return [Case(Path(folder, file), tensors) for file in _library.ask("qc_golden_set", {"folder": folder}).document]


def load_case(file: PathLike, *, tensors: Tensors | None = None) -> Case:
    """A saved failure, or a golden case. By default its tensors are NumPy's, or as a Contract has generated them."""
    case = Case(file, tensors)
    _ = case.scalars  # A bad file is reported now.
    return case
