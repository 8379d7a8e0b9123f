"""A contract for the user's own operation (docs/own-operations.md)."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from quantcheck._errors import InputError
from quantcheck._named_call import Arguments, Function, NamedCall, describe
from quantcheck._own_case import OwnCase
from quantcheck._own_outputs import encode_output, name_outputs, wire_name
from quantcheck._own_values import LAYOUT, Encoder, type_name, write_layout
from quantcheck._tensors import Array

# The default number of cases is that of the axes' combinations, within these limits.
LEAST_CASES = 32
MOST_USUAL_CASES = 128
MOST_CASES = 10_000
MOST_AXIS_VALUES = 1000
LONGEST_LABEL = 60

Label = int | str
"""A value of an axis, as the library and its reports know it."""


def label_of(value: Any) -> Label:
    if (type(value) is int or isinstance(value, np.integer)) and abs(int(value)) < 1 << 63:
        return int(value)
    text = type_name(value) or getattr(value, "__name__", None) or str(value)
    # An address would differ in the next run, and a space would end a rule in `accepts`.
    text = re.sub(r" at 0x[0-9a-f]+|\s", "", str(text))[:LONGEST_LABEL]
    return text if text and text.isprintable() else ascii(text)


def read_axis(name: Any, values: Any) -> dict[Label, Any]:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"an axis is a parameter of `generate`, and cannot be called {name!r}")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"the axis '{name}' must be a list of values, not {values!r}")
    labelled: dict[Label, Any] = {}
    for count, value in enumerate(sorted(values, key=repr) if isinstance(values, set | frozenset) else values, 1):
        if count > MOST_AXIS_VALUES:
            raise InputError(f"the axis '{name}' has more than {MOST_AXIS_VALUES} values")
        label = label_of(value)
        # Different values may print alike, as lambdas do.
        if isinstance(label, str) and label in labelled:
            label += f"#{count}"
        labelled[label] = value
    if not labelled:
        raise InputError(f"the axis '{name}' has no values")
    # A failure shrinks towards the first.
    if all(isinstance(label, int) for label in labelled):
        return dict(sorted(labelled.items(), key=lambda item: abs(int(item[0]))))
    return labelled


def require_names(what: str, names: Iterable[Any]) -> None:
    for name in names:
        if not isinstance(name, str) or not name.isidentifier():
            raise InputError(f"{what} is a parameter of the kernel, and cannot be called {name!r}")


class Contract:
    """An operation of your own, which `check` and `assert_correct` take in place of a contract's name.

    Args:
        name: For reports and saved cases, such as "my.op".
        axes: What varies between cases: a list of values for each name. A failure shrinks towards the smallest integer,
            or else towards the first value.
        generate: Is called with a NumPy Generator and a value of each axis, and returns the inputs as a dict.
        reference: Is called with the inputs. It returns one output, a tuple or a dict. Each is a tensor that the
            kernel's must equal, a Between, or a Marked.
        cases: How many a quick check has. By default, one for each combination of the axes, from 32 to 128.
    """

    def __init__(
        self,
        name: str,
        axes: Mapping[str, Iterable[Any]] | None = None,
        *,
        generate: Function,
        reference: Function,
        cases: int | None = None,
    ) -> None:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InputError(f"a contract needs a name such as 'my.op', not {name!r}")
        if not isinstance(axes, Mapping | None):
            raise InputError(f"axes must be a dict with a list of values for each name, not {axes!r}")
        if not callable(generate):
            raise InputError(f"generate must be callable, and {generate!r} is not")
        if cases is not None and not (isinstance(cases, int) and 0 < cases <= MOST_CASES):
            raise InputError(f"cases must be a whole number from 1 to {MOST_CASES}, not {cases!r}")
        self.name = name
        self.generate = generate
        self.reference = reference
        self._reference = NamedCall(reference, "reference")
        self._axes = {axis: read_axis(axis, values) for axis, values in (axes or {}).items()}
        sizes = [len(values) for values in self._axes.values()]
        self.cases = cases or max(LEAST_CASES, min(math.prod(sizes), MOST_USUAL_CASES), *sizes)

    def __repr__(self) -> str:
        return f"quantcheck.Contract({self.name!r})"

    def _describe(self) -> dict[str, Any]:
        """The option "own" of library.h."""
        axes = [{"name": axis, "values": list(values)} for axis, values in self._axes.items()]
        return {"axes": axes, "cases": self.cases}

    def _make_case(
        self, question: Mapping[str, Any], saved: Mapping[str, Array], parameters: Collection[str]
    ) -> dict[str, Array]:
        """The hook `make_case` of library.h, for a kernel with these named parameters."""
        labels = question["choices"]
        place = " ".join([self.name, *(f"{axis}={label}" for axis, label in labels.items())])
        stage = "generate"
        try:
            if saved:
                stage = "the saved case"
                choices, inputs, *_ = OwnCase.copy_from(saved, self._axes)
            else:
                choices = {axis: values[labels[axis]] for axis, values in self._axes.items()}
                inputs = self.generate(np.random.default_rng(question["seed"]), **choices)
            if not isinstance(inputs, Mapping):
                raise InputError(f"it must return the inputs as a dict, not a {type(inputs).__name__}")
            require_names("an input", inputs)
            # The reference gets copies, and so may change them.
            copies = OwnCase.copy_from(encode_case(choices, labels, inputs, {}, ()), self._axes).inputs
            stage = "reference"
            outputs = name_outputs(self._reference(Arguments(copies, choices)))
            require_names("an output", outputs)
            if all(output is None for output in outputs.values()):
                raise InputError("it has returned no output")
            return encode_case(choices, labels, inputs, outputs, parameters)
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else describe(error)
            raise InputError(f"{place}, in {stage}: {cause}") from error


def encode_case(
    choices: Mapping[str, Any],
    labels: Mapping[str, Label],
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    parameters: Collection[str],
) -> dict[str, Array]:
    encoder = Encoder(choices, labels, in_place=outputs)
    layout: dict[str, Any] = {
        "choices": {axis: encoder.encode_choice(axis) for axis in choices},
        "inputs": {name: encoder.encode(name, value) for name, value in inputs.items()},
        "outputs": dict.fromkeys(outputs),
        "has_torch_inputs": encoder.has_torch_inputs,
    }
    tensors = {wire_name(name): array for name, array in encoder.tensors.items()}
    for name, output in outputs.items():
        if output is not None:
            parts, layout["outputs"][name] = encode_output(name, output, encoder.tensors.get(name), name in parameters)
            tensors |= parts
    return tensors | {LAYOUT: write_layout(layout)}
