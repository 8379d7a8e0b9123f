"""check() on NumPy functions."""

import _thread
import itertools
import json
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy_gptq import ACCEPTS, dequantize

import quantcheck


def check(fn, **options):
    return quantcheck.check(fn, "gptq.dequantize", **{"accepts": ACCEPTS} | options)


def off_by_one(qweight, qzeros, scales, g_idx, bits):
    fields = {"qweight": qweight, "qzeros": qzeros, "scales": scales, "g_idx": g_idx}
    return quantcheck.dequantize(fields, "gptq", zero_reader="plain")


def kinds(report):
    return [finding.kind for finding in report.findings]


def test_a_right_function_passes_whichever_way_it_gives_its_output():
    def in_place(qweight, qzeros, scales, g_idx, weight):
        weight[...] = dequantize(qweight, qzeros, scales, g_idx)

    def by_name(**all):
        return {"weight": dequantize(all["qweight"], all["qzeros"], all["scales"], all["g_idx"])}

    for fn in (dequantize, in_place, by_name):
        report = check(fn)
        assert report and report.cases > 20 and report.details["device"] == "cpu", report


def test_a_fault_is_shrunk_named_saved_and_replayed():
    report = check(off_by_one)
    assert not report and report.verdict == "fail" and report.cause == "zero_point_off_by_one"
    assert f'case="{report.failing_case}"' in str(report)
    case = quantcheck.load_case(report.failing_case)
    assert case.scalars["k"] == 32
    assert np.array_equal(case.expected["weight"], dequantize(**case.inputs))
    assert check(off_by_one, case=case).cause == "zero_point_off_by_one"
    assert check(dequantize, case=report.failing_case).cases == 1
    assert check(dequantize, corpus="quantcheck-failures").cases == check(dequantize).cases + 1
    program = quantcheck.prefix() / "bin" / "quantcheck"
    subprocess.run([program, "replay", report.failing_case, "gptq.dequantize.cuda"], check=True)
    with pytest.raises(AssertionError, match="likely cause: zero_point_off_by_one"):
        quantcheck.assert_correct(off_by_one, "gptq.dequantize", accepts=ACCEPTS)


def test_it_gets_the_cases_that_the_program_gives_a_plug_in():
    def pack(codes, zeros, **scalars):
        return quantcheck.reference("gptq.pack", codes=codes, zeros=zeros, **scalars)

    program = quantcheck.prefix() / "bin" / "quantcheck"
    subprocess.run([program, "check", "gptq.pack.cpu", "--seed", "5", "--json", "report.json"], check=True)
    with open("report.json") as file:
        built_in = json.load(file)["kernels"][0]
    assert quantcheck.check(pack, "gptq.pack", seed=5).details["judged_cases"] == built_in["judged_cases"]


def test_what_prepare_returns_reaches_the_function():
    assert check(lambda prepared: prepared, prepare=dequantize)
    assert check(
        lambda done: done,
        prepare=lambda **all: {"done": dequantize(*[all[name] for name in ("qweight", "qzeros", "scales", "g_idx")])},
    )
    assert not check(lambda prepared: prepared, prepare=off_by_one)


def test_one_prepared_layer_is_called_with_several_numbers_of_rows():
    def prepare(qweight, qzeros, scales, g_idx):
        return {"weight": dequantize(qweight, qzeros, scales, g_idx).astype(np.float32), "kept": {}}

    def keeps_its_first_grid(x, weight, kept):
        x = x.reshape(-1, len(weight)).astype(np.float32)
        rows = kept.setdefault("rows", len(x))
        x[rows:] = 0
        return (x @ weight).astype(np.float16)

    plain = ACCEPTS + " dtype=f16 bias_dtype=none swiglu=0"
    report = quantcheck.check(keeps_its_first_grid, "gptq.matmul", prepare=prepare, accepts=plain)
    assert "when one prepared layer is called with m=" in str(report) and not report


def misbehaving(act):
    def fn(qweight, qzeros, scales, g_idx, weight):
        weight[...] = dequantize(qweight, qzeros, scales, g_idx)
        return act(scales=scales, weight=weight)

    return fn


def write_past_the_end(scales, weight):
    as_strided(weight, [weight.size + 1], [weight.itemsize])[-1] = 0


RUNS = itertools.count()


def drift(scales, weight):
    weight[0, 0] += next(RUNS) % 2 * 64


@pytest.mark.parametrize(
    ("act", "kind", "text"),
    [
        (write_past_the_end, "out_of_bounds", "'weight'"),
        (lambda scales, weight: scales.fill(0), "input_changed", "scales"),
        (lambda scales, weight: weight[-1:, -1:].fill(np.nan), "wrong_result", "nan"),
        (lambda scales, weight: weight.astype(np.float32), "step_failed", "must have float16"),
        (lambda scales, weight: weight[1:], "step_failed", "has the shape"),
        (drift, "not_repeatable", "second run"),
        (lambda scales, weight: 1 / 0, "step_failed", "ZeroDivisionError at " + __file__),
    ],
)
def test_misbehaviour_is_found(act, kind, text):
    report = check(misbehaving(act))
    assert report.verdict == "fail" and kind in kinds(report) and text in str(report), report


def test_an_unwritten_output_fails():
    assert check(lambda weight: None).cause == "unwritten"


def test_an_exception_keeps_its_traceback():
    with pytest.raises(AssertionError) as caught:
        quantcheck.assert_correct(lambda: {}["missing"], "gptq.dequantize")
    assert isinstance(caught.value.__cause__, KeyError)


def test_refusals_are_counted_and_never_a_pass():
    def choosy(qweight, qzeros, scales, g_idx, k):
        if k > 64:
            raise quantcheck.Refused("k is above 64")
        return dequantize(qweight, qzeros, scales, g_idx)

    assert check(choosy).details["refusals"]["k is above 64"] > 0
    assert check(choosy, accepts=ACCEPTS + " k%128").verdict == "unchecked"
    with pytest.raises(AssertionError, match="accepted no case"):
        quantcheck.assert_correct(choosy, "gptq.dequantize", accepts=ACCEPTS + " k%128")


def test_products_are_judged_by_their_declared_arithmetic_in_both_types():
    def product(accumulator):
        def fn(x, qweight, qzeros, scales, g_idx, bias):
            fields = quantcheck.unpack(
                {"qweight": qweight, "qzeros": qzeros, "scales": scales, "g_idx": g_idx}, "gptq_v2"
            )
            weights = (fields["codes"] - fields["zeros"][g_idx]) * scales[g_idx].astype(np.float64)
            y = x.astype(np.float64) @ weights + (0 if bias is None else bias.astype(np.float64))
            return y.astype(accumulator).astype(x.dtype)

        return fn

    declared = {"accepts": "bits=4 zero_reader=v2 swiglu=0 act_order=0 m<=40 k<=512", "arithmetic": "weights=exact"}
    quantcheck.assert_correct(product(np.float32), **declared)
    with np.errstate(over="ignore"):
        assert "wrong_result" in kinds(quantcheck.check(product(np.float16), **declared))


def test_a_declared_format_reaches_the_cases_and_only_a_writer_must_spare_the_padding():
    declared = {"format": "awq", "accepts": "layout=routed m<=9 experts<=8 k<=128 n<=64"}

    def product(y, **arguments):
        return quantcheck.reference("moe.matmul", format="awq", **arguments)["y"]

    def writes_all(y, **arguments):
        y[...] = product(y, **arguments)

    cases = quantcheck.golden_cases("moe.matmul", **declared)
    assert {case.format for case in cases} == {"awq"}
    assert all(quantcheck.check(product, "moe.matmul", case=case, **declared) for case in cases)
    causes = {quantcheck.check(writes_all, "moe.matmul", case=case, **declared).cause for case in cases}
    assert causes - {None} == {"padding_written"}
    with pytest.raises(quantcheck.InputError, match="in the format 'awq', not of moe.matmul in the format 'gptq'"):
        quantcheck.check(product, "moe.matmul", case=cases[0], format="gptq")
    with pytest.raises(quantcheck.InputError, match="must declare the format"):
        quantcheck.check(product, "moe.matmul")


def test_tensors_outlive_their_case():
    seen = []
    check(misbehaving(lambda scales, weight: seen.append((weight, weight.copy()))))
    assert len(seen) > 20 and all(np.array_equal(kept, copy) for kept, copy in seen)


@pytest.mark.parametrize(
    ("fn", "options", "text"),
    [
        (dequantize, {"contract": "gptq.unpack"}, "no contract 'gptq.unpack'"),
        (dequantize, {"accepts": "width=4"}, "names none of the contract's scalars"),
        (dequantize, {"accepts": "bits=4\N{NO-BREAK SPACE}zero_reader=v2"}, "non-breaking space"),
        (dequantize, {"level": "slow"}, "quick or deep"),
        (dequantize, {"seed": -1}, "seed must be"),
        (dequantize, {"device": "tpu"}, "device must be"),
        (dequantize, {"device": "sim", "tensors": "numpy"}, "takes PyTorch's"),
        (dequantize, {"time_budget": 0}, "time_budget"),
        (dequantize, {"case": "absent.safetensors"}, "absent.safetensors"),
        (dequantize, {"corpus": "absent"}, "absent"),
        (dequantize, {"model": "absent"}, "absent"),
        (lambda qweights: None, {}, "'qweights' names nothing.*qweight"),
        (lambda: None, {}, "neither returns the output 'weight'"),
        (lambda weight: (weight, weight), {}, "2 values"),
        ("dequantize", {}, "must be callable"),
    ],
)
def test_bad_usage_is_an_error_and_no_verdict(fn, options, text):
    with pytest.raises(quantcheck.InputError, match=text):
        quantcheck.check(fn, **{"contract": "gptq.dequantize", "accepts": ACCEPTS} | options)


def test_an_interruption_ends_the_check_wherever_it_arrives():
    def leave():
        raise SystemExit

    with pytest.raises(SystemExit):
        check(leave)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    for delay in (0.002, 0.005, 0.011, 0.023, 0.047):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(delay, _thread.interrupt_main).start()
            for _ in range(100):
                assert check(dequantize)


def test_the_package_needs_neither_pytorch_nor_triton():
    code = "import sys; sys.modules.update(torch=None, triton=None); import quantcheck; "
    code += "quantcheck.check(lambda y: None, device='sim')"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "InputError" in run.stderr and "needs the package torch" in run.stderr
