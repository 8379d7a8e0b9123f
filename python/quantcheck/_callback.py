"""Python functions as the steps of a qc_kernel."""

import contextlib
import ctypes
import inspect
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from quantcheck import _abi, _library
from quantcheck._errors import InputError, Refused, Unsupported
from quantcheck._mirror import Mirror
from quantcheck._report import Report
from quantcheck._tensors import to_numpy

Function = Callable[..., Any]


class NamedCall:
    """Calls a function with the arguments that its parameters name; with all, if it has **kwargs."""

    def __init__(self, function: Function) -> None:
        if not callable(function):
            raise InputError(f"a kernel must be callable, and {function!r} is not")
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError as error:
            raise InputError(f"{function!r} has no named parameters: wrap it in a function that has") from error
        self.function = function
        self.takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self.parameters = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

    def choose(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        for parameter in self.parameters:
            if parameter.name not in offered and parameter.default is parameter.empty:
                raise UsageError(
                    f"the parameter '{parameter.name}' names nothing that it can be given: {', '.join(offered)}"
                )
        return (
            dict(offered) if self.takes_all else {p.name: offered[p.name] for p in self.parameters if p.name in offered}
        )

    def takes(self, name: str) -> bool:
        return self.takes_all or any(parameter.name == name for parameter in self.parameters)

    def __call__(self, offered: Mapping[str, Any]) -> Any:
        return self.function(**self.choose(offered))


class UsageError(InputError):
    """A fault of the adapter, which says nothing about its kernel."""


def describe(error: BaseException) -> str:
    """With the innermost place that is neither ours nor an installed library's."""
    frames = traceback.extract_tb(error.__traceback__)
    foreign = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    own = [frame for frame in foreign if "site-packages" not in frame.filename] or foreign
    place = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}{place}: {error}"


def is_sample(mirrors: Mapping[str, Mirror]) -> bool:
    return any(mirror.is_hollow for mirror in mirrors.values())


def simulate_step(scalars: Mapping[str, Any], mirrors: Mapping[str, Mirror]) -> contextlib.AbstractContextManager[None]:
    from quantcheck._sampling import PosingInSample
    from quantcheck._torch_on_host import PosingAsCuda, notes_of
    from quantcheck._triton_driver import launching_on_simulator

    for mirror in mirrors.values():
        tensor: Any = mirror.tensor  # On the simulator it is PyTorch's.
        notes = notes_of(tensor.untyped_storage())
        notes.on_gpu = notes.is_input = True
    posing = PosingInSample() if is_sample(mirrors) else PosingAsCuda(trusts_outsiders=False)
    # A case always gets the same one of an autotuner's configurations, also when it is replayed.
    return launching_on_simulator(posing, seed=zlib.crc32(repr(scalars).encode()))


class Callback:
    def __init__(
        self,
        contract: str,
        run: Function,
        prepare: Function | None = None,
        torch_device: str | None = None,
        simulated: bool = False,
        format: str = "",
    ) -> None:
        self.contract = contract
        self.format = format
        self.run = NamedCall(run)
        self.prepare = None if prepare is None else NamedCall(prepare)
        described = _library.ask("qc_describe", {"contract": contract, "format": format}).document
        self.roles: dict[str, str] = {tensor["name"]: tensor["role"] for tensor in described["tensors"]}
        self.torch_device = torch_device
        self.simulated = simulated
        self.prepared: Mapping[str, Any] = {}
        self.prepared_for: Mapping[str, Any] = {}
        # What each failure's message stands for; and what must end the whole check.
        self.failures: dict[str, Exception] = {}
        self.escaped: BaseException | None = None

    def judge(
        self,
        name: str,
        options: Mapping[str, Any],
        *,
        accepts: str = "",
        arithmetic: str = "",
        deterministic: bool = True,
    ) -> Report:
        declared = {"name": name, "contract": self.contract, "accepts": accepts, "arithmetic": arithmetic}
        texts = {member: text.encode() for member, text in (declared | {"format": self.format}).items()}
        kernel = _abi.sized(_abi.Kernel, target=_abi.HOST, deterministic=deterministic, **texts, **self.steps())
        with self.passing_on_interruptions():
            details = _library.invoke("qc_check", ctypes.byref(kernel), _library.encode(options)).document
        text = details.pop("text")
        return Report(text, details, next((error for start, error in self.failures.items() if start in text), None))

    def steps(self) -> dict[str, Any]:
        def as_step(body: Callable[[_abi.Call], None]) -> Any:
            return _abi.Step(lambda _, call: self.guard(body, call.contents))

        return {"run": as_step(self.run_step)} | ({"prepare": as_step(self.prepare_step)} if self.prepare else {})

    @contextlib.contextmanager
    def passing_on_interruptions(self) -> Iterator[None]:
        """A signal that arrives while the library works raises as the next step begins, where ctypes would drop it."""
        usual = sys.unraisablehook

        def keep(unraisable: Any) -> None:
            if "ctypes callback" in (unraisable.err_msg or ""):
                self.escaped = unraisable.exc_value
            else:
                usual(unraisable)

        sys.unraisablehook = keep
        try:
            yield
        finally:
            sys.unraisablehook = usual
            if self.escaped is not None:
                raise self.escaped from self.escaped.__cause__

    def guard(self, body: Callable[[_abi.Call], None], call: _abi.Call) -> int:
        try:
            if self.escaped is None:
                body(call)
                return _abi.OK
        except Refused as refusal:
            call.say(str(refusal))
            return _abi.REFUSED
        except (UsageError, Unsupported) as error:
            self.escaped = error
        except Exception as error:  # noqa: BLE001 - Whatever a kernel raises is a finding.
            call.say(describe(error) + self.hint(error))
            self.failures[describe(error).partition("\n")[0][: call.message_size // 2]] = error
            return _abi.FAILED
        except BaseException as interruption:  # noqa: BLE001 - It is raised again once the library has returned.
            self.escaped = interruption
        return _abi.INTERRUPTED

    def hint(self, error: Exception) -> str:
        """For the two arguments of `check` that are easy to forget."""
        if self.torch_device is None and "torch" in sys.modules and "numpy" in str(error):
            return "\nIt was given NumPy's arrays; tensors='torch' gives it PyTorch's."
        if not self.simulated and "active drivers" in str(error):
            return "\nTriton has no GPU here; device='sim' runs its kernels without one."
        return ""

    def apply(self, function: NamedCall, call: _abi.Call, more: Mapping[str, Any]) -> tuple[Any, dict[str, Mirror]]:
        scalars = {name: scalar.value() for name, scalar in _abi.items(call.scalars, call.scalar_count).items()}
        mirrors = {
            name: Mirror(tensor, self.torch_device)
            for name, tensor in _abi.items(call.tensors, call.tensor_count).items()
        }
        tensors = {name: mirrors[name].tensor if name in mirrors else None for name in self.roles}
        with simulate_step(scalars, mirrors) if self.simulated else contextlib.nullcontext():
            result = function({**scalars, **tensors, **more})
        if not is_sample(mirrors):
            for mirror in mirrors.values():
                mirror.write_back()
        return result, mirrors

    def identify_arguments(self, call: _abi.Call) -> dict[str, Any]:
        """Of those that `prepare` takes: each scalar's value, and each tensor's address."""
        scalars = {name: scalar.value() for name, scalar in _abi.items(call.scalars, call.scalar_count).items()}
        tensors = {name: tensor.data for name, tensor in _abi.items(call.tensors, call.tensor_count).items()}
        return {name: value for name, value in (scalars | tensors).items() if self.prepare and self.prepare.takes(name)}

    def prepare_step(self, call: _abi.Call) -> None:
        assert self.prepare is not None
        self.prepared_for = self.identify_arguments(call)
        result, _ = self.apply(self.prepare, call, {})
        self.prepared = {"prepared": result, **(result if isinstance(result, Mapping) else {})}

    def run_step(self, call: _abi.Call) -> None:
        # One prepared layer is called with several m, unless `prepare` asks for what differs between those calls.
        if self.prepare and self.identify_arguments(call) != self.prepared_for:
            self.prepare_step(call)
        result, mirrors = self.apply(self.run, call, self.prepared)
        if is_sample(mirrors):
            return
        outputs = [name for name in mirrors if self.roles[name] != "in"]
        returned = name_results(result, outputs)
        for name in outputs:
            if name in returned:
                mirrors[name].store(name, to_numpy(name, returned[name]))
                if not mirrors[name].holds(returned[name]):
                    _library.ask("qc_note_copied_output", {"output": name})
            elif not self.run.takes(name):
                raise UsageError(f"the function neither returns the output '{name}' nor has it as a parameter")


def name_results(result: Any, outputs: list[str]) -> Mapping[str, Any]:
    if result is None:
        return {}
    if isinstance(result, Mapping):
        return result
    values = result if isinstance(result, tuple | list) else [result]
    if len(values) != len(outputs):
        raise UsageError(
            f"the function returned {len(values)} values for the outputs {', '.join(outputs)}; a dict can name some"
        )
    return dict(zip(outputs, values, strict=True))
