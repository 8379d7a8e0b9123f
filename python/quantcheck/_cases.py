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
from quantcheck._report import Report
from quantcheck._tensors import Tensor, to_torch


class Case:
    """One case file, read when it is first needed. It is a path, so `check` takes it as its `case`."""

    def __init__(self, path: PathLike, tensors: Tensors = "numpy", arithmetic: str = "", owner: object = None) -> None:
        if tensors not in ("numpy", "torch"):
            raise InputError(f"tensors must be numpy or torch, not {tensors!r}")
        self.path = Path(path).absolute()
        self.__name__ = self.path.stem  # pytest's name for a parameter.
        self._as_torch = tensors == "torch"
        self._arithmetic = arithmetic
        self._owner = owner  # Of a temporary folder, which lasts as long as any of its cases.

    @functools.cached_property
    def _content(self) -> _library.Reply:
        return _library.ask("qc_load_case", {"file": self.path})

    def _copies(self, role: str) -> dict[str, Tensor]:
        own = {name.removeprefix(role): array for name, array in self._content.tensors.items() if name.startswith(role)}
        return {name: to_torch(array) if self._as_torch else array.copy() for name, array in own.items()}

    @property
    def contract(self) -> str:
        return str(self._content.document["contract"])

    @property
    def format(self) -> str:
        """That of the weights, where the contract leaves it to the kernel. Otherwise it is empty."""
        return str(self._content.document["format"])

    @property
    def scalars(self) -> dict[str, Any]:
        return dict(self._content.document["scalars"])

    @property
    def inputs(self) -> dict[str, Tensor]:
        return self._copies("input.")

    @property
    def expected(self) -> dict[str, Tensor]:
        """The reference's outputs. Where rounding is free they are one right answer of several, so use `judge`."""
        return self._copies("expected.")

    def judge(self, outputs: Tensor | Mapping[str, Tensor], *, arithmetic: str | None = None) -> Report:
        """The verdict on outputs for these inputs; by default under the arithmetic that `golden_cases` was given."""
        declared = self._arithmetic if arithmetic is None else arithmetic
        options = {"case": self, "alone": True}
        callback = Callback(self.contract, lambda: outputs, format=self.format)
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
    folder = tempfile.TemporaryDirectory(prefix="quantcheck-")
    make = {"contract": contract, "format": format, "cases": cases, "seed": seed}
    make |= {"accepts": accepts, "arithmetic": arithmetic}
    files = _library.ask("qc_golden_set", {"folder": folder.name, "make": make}).document
    return [Case(Path(folder.name, file), tensors, arithmetic, folder) for file in files]


def load_golden_set(folder: PathLike, *, tensors: Tensors = "numpy") -> list[Case]:
    """The cases that `quantcheck golden make` wrote there."""
    return [Case(Path(folder, file), tensors) for file in _library.ask("qc_golden_set", {"folder": folder}).document]


def load_case(file: PathLike, *, tensors: Tensors = "numpy") -> Case:
    """A saved failure, or a golden case."""
    case = Case(file, tensors)
    _ = case.contract  # A bad file is reported now.
    return case
