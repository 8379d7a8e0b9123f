"""Judges a Python function."""

import importlib.util
import numbers
from collections.abc import Mapping
from typing import Any, Literal

from quantcheck._callback import Callback
from quantcheck._contract import Contract
from quantcheck._errors import InputError
from quantcheck._library import PathLike
from quantcheck._named_call import Function
from quantcheck._report import Report
from quantcheck._simulation import Card

Device = Literal["cpu", "sim", "gpu", "auto"]
Tensors = Literal["numpy", "torch"]

REPLAY = "to rerun only this case, give check() the argument case={}"
LIBRARY_OPTIONS = ("level", "seed", "case", "corpus", "model", "layers", "card", "suppress", "time_budget", "failures")


def require_module(name: str, purpose: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"{purpose} needs the package {name}: {error}") from error


def resolve_device(device: str, tensors: str | None) -> tuple[str, str | None]:
    """Where the function computes, and PyTorch's device for its tensors if it gets PyTorch's."""
    if device not in ("cpu", "sim", "gpu", "auto"):
        raise InputError(f"device must be cpu, sim, gpu or auto, not {device!r}")
    if tensors not in (None, "numpy", "torch"):
        raise InputError(f"tensors must be numpy or torch, not {tensors!r}")
    if device == "cpu" and tensors != "torch":
        return device, None
    if tensors == "numpy":
        raise InputError(f"the device {device} takes PyTorch's tensors, not NumPy's")
    torch = require_module("torch", "tensors='torch', which every device but cpu implies,")
    if device in ("gpu", "auto") and torch.cuda.is_available():
        return "gpu", "cuda"
    if device == "gpu":
        raise InputError("PyTorch sees no GPU; device='sim' runs Triton kernels without one")
    if device != "cpu":
        require_module("triton", "the device sim")
        # Otherwise each forked process would do this for itself.
        require_module("quantcheck._triton_driver", "the device sim").warm_up()
    return "cpu" if device == "cpu" else "sim", "cpu"


def ask_library(function: str, arguments: Mapping[str, Any]) -> Report:
    """Gives a kernel to that function of the library, on one device. `arguments` are all those of `check`."""
    fn, contract, device, tensors = (arguments[name] for name in ("fn", "contract", "device", "tensors"))
    timeout: float | None = arguments["timeout"]
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout > 0):
        raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if arguments["card"] is not None and device in (None, "auto"):
        device = "sim"
    used, torch_device = resolve_device("cpu" if device is None else device, tensors)
    callback = Callback(
        contract,
        fn,
        arguments["prepare"],
        torch_device,
        simulated=used == "sim",
        format=arguments["format"],
        as_generated=tensors is None,
        isolate=arguments["isolate"],
        timeout=timeout,
    )
    contract_name = contract.name if isinstance(contract, Contract) else contract
    label = arguments["name"] or f"{contract_name}.{getattr(fn, '__name__', type(fn).__name__).strip('<>')}"
    options = {name: arguments[name] for name in LIBRARY_OPTIONS} | {"replay": REPLAY, "samples": True, "device": used}
    declared = {name: arguments[name] for name in ("accepts", "arithmetic", "deterministic")}
    return callback.judge(label, options, function=function, **declared)


def failure_on_simulator(report: Report, arguments: Mapping[str, Any]) -> Report | None:
    """With device="auto", what passes on a GPU must also pass on a machine without one."""
    is_due = arguments["device"] == "auto" and report.details["device"] == "gpu" and report.passed
    if not is_due or not importlib.util.find_spec("triton"):
        return None
    simulated = ask_library("qc_check_with_hooks", {**arguments, "device": "sim"})
    return simulated if any(finding.kind != "not_simulated" for finding in simulated.findings) else None


def check(
    fn: Function,
    contract: str | Contract = "gptq.matmul",
    *,
    format: str = "",
    prepare: Function | None = None,
    accepts: str = "",
    arithmetic: str = "",
    deterministic: bool = True,
    tensors: Tensors | None = None,
    device: Device | None = None,
    card: Card | None = None,
    suppress: PathLike | None = None,
    level: Literal["quick", "deep"] = "quick",
    seed: int = 1,
    name: str | None = None,
    case: PathLike | None = None,
    corpus: PathLike | None = None,
    model: PathLike | None = None,
    layers: int | None = None,
    time_budget: float | None = None,
    failures: PathLike | None = "quantcheck-failures",
    timeout: float | None = None,
    isolate: bool = True,
) -> Report:
    """Holds `fn` to a contract, as `quantcheck check` holds a plug-in, and returns the verdict.

    `fn` is given the tensors and scalars that its parameters name (`quantcheck list CONTRACT`); an absent tensor is None.
    It returns its outputs, or has them as parameters and writes them. `prepare` is called likewise, once for each case.
    Its result is the argument `prepared`; if that is a dict, each item is an argument too.

    Args:
        contract: The name of a built-in one, or a Contract of your own.
        format: That of the weights, where the contract leaves it to the kernel, such as "awq" for moe.matmul.
        accepts: Rules on the scalars, such as "bits=4 k%128". `fn` must be right on all that they allow.
        arithmetic: How a product sums or a quantizer rounds, such as "weights=exact" or "ties=away".
        deterministic: Whether two runs must give the same bits.
        tensors: By default NumPy's on the CPU, and otherwise PyTorch's.
        device: "sim" runs Triton kernels on the simulator. "auto" is that, and first "gpu" if PyTorch sees one.
            By default it is "cpu", or "sim" if a card is named.
        card: The card to simulate, and to compile for. By default the cases meet a small sm_80 and a full-sized one.
            FP8 needs "l4".
        suppress: A file of hazards to accept, each with a reason.
        case: Judge only this one: a saved failure, or a golden case.
        corpus: A folder of saved cases to run first.
        model: Also judge on so many `layers` of this safetensors file or folder.
        time_budget: Seconds after which no further case starts.
        failures: The folder for the failing case, or None.
        timeout: Seconds after which one call is a hang, not counting compilers and the simulator. By default 60, or 20
            times the slowest call so far; in a large case at least 600.
        isolate: Whether it runs in a forked process, where a crash or a hang is only a finding. On a GPU it never does.
    """
    arguments = dict(locals())
    report = ask_library("qc_check_with_hooks", arguments)
    failure = failure_on_simulator(report, arguments)
    return report if failure is None else failure


def assert_correct(fn: Function, contract: str | Contract = "gptq.matmul", **options: Any) -> Report:
    """As `check`, but raises an AssertionError with the report unless `fn` passes."""
    __tracebackhide__ = True
    report = check(fn, contract, **options)
    report.assert_passed()
    return report
