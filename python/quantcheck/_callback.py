"""Python functions as the steps of a qc_kernel."""

import contextlib
import ctypes
import json
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from quantcheck import _abi, _library
from quantcheck._contract import Contract
from quantcheck._errors import InputError, Refused, Unsupported
from quantcheck._library import Reply
from quantcheck._mirror import Mirror
from quantcheck._named_call import Arguments, Function, NamedCall, UsageError, describe
from quantcheck._report import Report
from quantcheck._signatures import Binding, BuiltInSignature, OwnSignature, Signature
from quantcheck._tensors import Array
from quantcheck._watchdog import note_progress
from quantcheck._worker import Worker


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
        notes.unwritten = None  # A mirror that `prepare` has seen serves several runs.
    posing = PosingInSample() if is_sample(mirrors) else PosingAsCuda(trusts_outsiders=False)
    # A case always gets the same one of an autotuner's configurations, also when it is replayed.
    return launching_on_simulator(posing, seed=zlib.crc32(repr(scalars).encode()))


def signature_of(contract: str | Contract | OwnSignature, format: str, as_generated: bool) -> Signature:
    if isinstance(contract, Contract):
        return OwnSignature(contract.name, contract._axes, as_generated)
    if isinstance(contract, OwnSignature):
        return contract
    if not isinstance(contract, str):
        raise InputError(f"contract must be a name or a quantcheck.Contract, not {contract!r}")
    return BuiltInSignature(contract, format)


class Callback:
    def __init__(
        self,
        contract: str | Contract | OwnSignature,
        run: Function,
        prepare: Function | None = None,
        torch_device: str | None = None,
        simulated: bool = False,
        format: str = "",
        *,
        as_generated: bool = True,
        isolate: bool = True,
        timeout: float | None = None,
    ) -> None:
        """With only the signature of a user's own contract, it can judge only a saved case."""
        self.run = NamedCall(run)
        self.prepare = None if prepare is None else NamedCall(prepare)
        self.own = contract if isinstance(contract, Contract) else None
        self.signature = signature_of(contract, format, as_generated)
        self.format = format
        self.torch_device = torch_device
        self.simulated = simulated
        # CUDA does not work in a forked process.
        self.isolate = isolate and torch_device != "cuda"
        self.timeout = timeout
        self.prepared: Mapping[str, Any] = {}
        self.prepared_for: Mapping[str, Any] = {}
        self.prepared_mirrors: Mapping[str, Mirror] = {}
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
        function: str = "qc_check_with_hooks",
    ) -> Report:
        kernel = self.as_kernel(name, accepts, arithmetic, deterministic)
        details = self.invoke(function, kernel, options)
        text = details.pop("text")
        return Report(text, details, next((error for start, error in self.failures.items() if start in text), None))

    def as_kernel(self, name: str, accepts: str, arithmetic: str, deterministic: bool) -> _abi.Kernel:
        declared = {"name": name, "contract": self.signature.contract, "format": self.format}
        declared |= {"accepts": accepts, "arithmetic": arithmetic}
        texts = {member: text.encode() for member, text in declared.items()}
        return _abi.sized(_abi.Kernel, target=_abi.HOST, deterministic=deterministic, **texts, **self.steps())

    def invoke(self, function: str, kernel: _abi.Kernel, options: Mapping[str, Any]) -> Any:
        """Calls a function of the library that takes a kernel, options and hooks."""
        hooks = _abi.sized(_abi.Hooks)

        def call(name: str, given: Mapping[str, Any]) -> Any:
            return _library.invoke(name, ctypes.byref(kernel), _library.encode(given), ctypes.byref(hooks)).document

        steps = [step for step in (self.run, self.prepare) if step is not None]
        functions = [step.function for step in steps]
        worker = Worker(functions, lambda socket: call("qc_serve", {"socket": socket}), self.timeout)
        if self.isolate:
            hooks.worker = self.as_hook(lambda question, _: Reply(worker.answer(question), {}))
        if (own := self.own) is not None:
            named = {parameter.name for step in steps for parameter in step.parameters}
            hooks.make_case = self.as_hook(lambda question, saved: Reply({}, own._make_case(question, saved, named)))
        if isinstance(self.signature, OwnSignature):
            options = {**options, "own": {} if own is None else own._describe()}
        with self.passing_on_interruptions():
            try:
                return call(function, options)
            finally:
                worker.stop()

    def as_hook(self, body: Callable[[Any, dict[str, Array]], Reply]) -> Any:
        kept: list[Any] = []  # The library reads an answer after the hook has returned.

        def hook(question: bytes, tensors: Any, count: int, answer: Any) -> None:
            if self.escaped is not None:
                return
            try:
                given = {name: _library.copy_out(tensor) for name, tensor in _abi.items(tensors, count).items()}
                reply = body(json.loads(question), given)
                text, pointers = json.dumps(reply.document).encode(), _library.point_to(reply.tensors.items())
                kept[:] = reply, text, pointers
                answer[0] = _abi.sized(_abi.Answer, text=text, tensors=pointers, tensor_count=len(pointers))
            except BaseException as error:  # noqa: BLE001 - It is raised again once the library has returned.
                self.escaped = error

        return _abi.Hook(hook)

    def steps(self) -> dict[str, Any]:
        def as_step(body: Callable[[_abi.Call], None]) -> Any:
            return _abi.Step(lambda _, call: self.guard(body, call.contents))

        return {"run": as_step(self.run_step)} | ({"prepare": as_step(self.prepare_step)} if self.prepare else {})

    @contextlib.contextmanager
    def passing_on_interruptions(self) -> Iterator[None]:
        """A signal that arrives while the library works raises as the next step begins, where ctypes would drop it."""
        usual = sys.unraisablehook

        def keep(unraisable: Any) -> None:
            if "ctypes callback" in (unraisable.err_msg or "") or unraisable.exc_type is KeyboardInterrupt:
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
                note_progress()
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

    def mirror(self, call: _abi.Call, reusable: Mapping[str, Mirror]) -> dict[str, Mirror]:
        for mirror in reusable.values():
            mirror.refresh()
        tensors = _abi.items(call.tensors, call.tensor_count)
        return {name: reusable.get(name) or Mirror(tensor, self.torch_device) for name, tensor in tensors.items()}

    def apply(
        self, function: NamedCall, call: _abi.Call, mirrors: Mapping[str, Mirror], more: Mapping[str, Any]
    ) -> tuple[Any, Binding]:
        scalars = {name: scalar.value() for name, scalar in _abi.items(call.scalars, call.scalar_count).items()}
        binding = self.signature.bind(scalars, mirrors)
        with simulate_step(scalars, mirrors) if self.simulated else contextlib.nullcontext():
            result = function(Arguments({**binding.arguments.usual, **more}, binding.arguments.on_request))
        if not is_sample(mirrors):
            for mirror in mirrors.values():
                mirror.write_back()
        return result, binding

    def is_for_prepare(self, name: str) -> bool:
        """The items of a list of tensors have names such as "weights[0]"."""
        return self.prepare is not None and self.prepare.takes(name.partition("[")[0].strip())

    def identify_arguments(self, call: _abi.Call) -> dict[str, Any]:
        """Of those that `prepare` takes: each scalar's value, and each tensor's address."""
        scalars = {name: scalar.value() for name, scalar in _abi.items(call.scalars, call.scalar_count).items()}
        tensors = {
            name: (tensor.data, tensor.shape[: tensor.rank])
            for name, tensor in _abi.items(call.tensors, call.tensor_count).items()
        }
        return {name: value for name, value in (scalars | tensors).items() if self.is_for_prepare(name)}

    def prepare_step(self, call: _abi.Call) -> None:
        assert self.prepare is not None
        self.prepared_for = self.identify_arguments(call)
        mirrors = self.mirror(call, {})
        # It may keep their addresses, so the runs get the same memory.
        self.prepared_mirrors = {name: mirror for name, mirror in mirrors.items() if self.is_for_prepare(name)}
        result, _ = self.apply(self.prepare, call, mirrors, {})
        self.prepared = {"prepared": result, **(result if isinstance(result, Mapping) else {})}

    def can_write(self, output: str, arguments: Arguments) -> bool:
        """`prepare` may have put its address in a table."""
        is_given = self.run.takes(output) if output in arguments.usual else self.run.names(output)
        return is_given or (self.prepare is not None and self.prepare.names(output))

    def run_step(self, call: _abi.Call) -> None:
        # One prepared layer is called with several m, unless `prepare` asks for what differs between those calls.
        if self.prepare and self.identify_arguments(call) != self.prepared_for:
            self.prepare_step(call)
        mirrors = self.mirror(call, self.prepared_mirrors)
        result, binding = self.apply(self.run, call, mirrors, self.prepared)
        if is_sample(mirrors):
            return
        advice = suggest_weights_only(call)
        returned = name_results(result, list(binding.outputs), advice)
        for name, mirror in binding.outputs.items():
            if mirror is None:
                continue
            if name in returned:
                self.signature.store(name, returned[name], mirrors)
                if not mirror.holds(returned[name]):
                    _library.ask("qc_note_copied_output", {"output": mirror.name})
            elif not self.can_write(name, binding.arguments):
                raise UsageError(f"the function neither returns the output '{name}' nor has it as a parameter{advice}")


def suggest_weights_only(call: _abi.Call) -> str:
    """Ends the message about a missing output, where the contract can do without it."""
    scalar = _abi.items(call.scalars, call.scalar_count).get("weights_only")
    if scalar is None or scalar.value():
        return ""
    return '. A function that repacks only the weights is checked with accepts="weights_only=1"'


def name_results(result: Any, outputs: list[str], advice: str) -> Mapping[str, Any]:
    if result is None:
        return {}
    if isinstance(result, Mapping):
        return result
    values = result if isinstance(result, tuple | list) else [result]
    if len(values) != len(outputs):
        raise UsageError(
            f"the function returned {len(values)} values for the outputs {', '.join(outputs)}; a dict can name some"
            + advice
        )
    return dict(zip(outputs, values, strict=True))
