"""Finds the arithmetic that a Python function meets."""

import inspect
from dataclasses import dataclass, field
from typing import Any

from quantcheck._checking import ask_library, check, failure_on_simulator
from quantcheck._contract import Contract
from quantcheck._named_call import Function
from quantcheck._report import Report


@dataclass(frozen=True, repr=False)
class Declaration:
    """True if one was found, or if there is nothing to declare. It prints as `quantcheck declare` does."""

    text: str
    details: dict[str, Any]
    """An item of the JSON file's "kernels" (docs/declaring.md)."""
    exception: BaseException | None = field(default=None, compare=False)
    """What the function raised in the failing case, if anything."""

    @property
    def outcome(self) -> str:
        """One of found, none, fault, unchecked and nothing."""
        return str(self.details["outcome"])

    @property
    def arithmetic(self) -> str | None:
        """What to give `check`. It is empty where the defaults hold, and None if no declaration will do."""
        found: str | None = self.details["arithmetic"]
        return "" if self.outcome == "nothing" else found

    @property
    def report(self) -> Report | None:
        """The check behind the outcome, unless there was nothing to declare."""
        return Report(self.text, self.details["check"], self.exception) if "check" in self.details else None

    def __bool__(self) -> bool:
        return self.arithmetic is not None

    def __repr__(self) -> str:
        return self.text


def declare(fn: Function, contract: str | Contract = "gptq.matmul", **options: Any) -> Declaration:
    """Finds the tightest `arithmetic` with which `fn` passes `check`, whose arguments it takes, but for `case`.

    A given `arithmetic` changes nothing. With device="auto" and a GPU, the line must pass on the simulator too.
    """
    bound = inspect.signature(check).bind(fn, contract, **options)
    bound.apply_defaults()
    answer = ask_library("qc_declare", bound.arguments)
    found = Declaration(answer.text, answer.details, answer.exception)
    report = found.report
    failure = (
        None if report is None else failure_on_simulator(report, {**bound.arguments, "arithmetic": found.arithmetic})
    )
    if failure is None:
        return found
    outcome = "fault" if failure.verdict == "fail" else "unchecked"
    details = found.details | {"outcome": outcome, "arithmetic": None, "check": failure.details}
    return Declaration(failure.text, details, failure.exception)
