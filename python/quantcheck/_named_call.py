"""Calls a user's function with the arguments that its parameters name."""

import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from quantcheck._errors import InputError
from quantcheck._places import innermost_place

Function = Callable[..., Any]


class UsageError(InputError):
    """A fault of the adapter, which says nothing about its kernel."""


class Arguments(NamedTuple):
    usual: Mapping[str, Any]
    """A function with **kwargs gets all of these."""
    on_request: Mapping[str, Any]
    """It gets these only as named parameters."""


class NamedCall:
    def __init__(self, function: Function, role: str = "a kernel") -> None:
        if not callable(function):
            raise InputError(f"{role} must be callable, and {function!r} is not")
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError as error:
            raise InputError(f"{function!r} has no named parameters: wrap it in a function that has") from error
        self.function = function
        self.takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.parameters = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

    def choose(self, arguments: Arguments) -> dict[str, Any]:
        offered = {**arguments.on_request, **arguments.usual}
        for parameter in self.parameters:
            if parameter.name not in offered and parameter.default is parameter.empty:
                raise UsageError(
                    f"the parameter '{parameter.name}' names nothing that it can be given: {', '.join(offered)}"
                )
        named = {name: value for name, value in offered.items() if self.names(name)}
        return {**named, **arguments.usual} if self.takes_all else named

    def names(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self.parameters)

    def takes(self, name: str) -> bool:
        return self.takes_all or self.names(name)

    def __call__(self, arguments: Arguments) -> Any:
        return self.function(**self.choose(arguments))


def describe(error: BaseException) -> str:
    """With the innermost place that is neither ours nor an installed library's."""
    frames = traceback.extract_tb(error.__traceback__)
    place = innermost_place((frame.filename, frame.lineno) for frame in reversed(frames))
    return f"{type(error).__name__}{' at ' + place if place else ''}: {error}"
