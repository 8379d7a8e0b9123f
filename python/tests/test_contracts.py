"""Contracts of a user's own."""

import itertools
import json
import subprocess

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import quantcheck
from quantcheck import Between, Contract, Marked


def generate(rng, n):
    return {"x": rng.uniform(1, 2, n).astype(np.float32)}


def contract_for(reference, generate=generate, **axes):
    return Contract("my.op", axes=axes or {"n": [100, 1, 33]}, generate=generate, reference=reference, cases=8)


DOUBLE = contract_for(lambda x: 2 * x)


def verdict(kernel, reference):
    return quantcheck.check(kernel, contract_for(reference)).verdict


def wrong_from_32(x):
    return np.where(np.arange(len(x)) < 32, 2 * x, 0)


def test_a_right_kernel_passes_whichever_way_it_gives_its_output():
    def writes(x, out, n):
        out[:n] = 2 * x

    for kernel in (lambda x: x + x, writes, lambda **inputs: DOUBLE.reference(**inputs), lambda x: {"out": 2 * x}):
        assert quantcheck.assert_correct(kernel, DOUBLE).cases == 8


def test_a_fault_is_shrunk_described_saved_and_replayed():
    report = quantcheck.check(wrong_from_32, DOUBLE)
    assert "case: n=33" in report.text and "out[32] is 0, and should be" in report.text
    assert "only elements from 32; all of those are 0" in report.text
    case = quantcheck.load_case(report.failing_case)
    assert (case.contract, case.scalars) == ("my.op", {"n": 33})
    assert np.array_equal(case.expected["out"], 2 * case.inputs["x"])
    assert case.judge(2 * case.inputs["x"]) and not case.judge(wrong_from_32(**case.inputs))
    assert not quantcheck.check(wrong_from_32, DOUBLE, case=case)
    assert quantcheck.assert_correct(lambda x: 2 * x, DOUBLE, case=report.failing_case).cases == 1
    assert quantcheck.assert_correct(lambda x: 2 * x, DOUBLE, corpus="quantcheck-failures").cases == 9
    # The fault may have been the reference's.
    quantcheck.assert_correct(wrong_from_32, contract_for(wrong_from_32), case=case)

    replay = [quantcheck.prefix() / "bin" / "quantcheck", "replay", report.failing_case]
    done = subprocess.run(replay, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "a contract that is written in Python" in done.stderr
    with pytest.raises(quantcheck.InputError, match="is a case of the quantcheck.Contract 'my.op', not of gptq.pack"):
        quantcheck.check(lambda: None, "gptq.pack", case=case)


def test_a_damaged_case_is_refused():
    contract = contract_for(lambda x, kind: 2 * x, lambda rng, n: generate(rng, n) | {"kind": np.dtype("float32")})
    file = quantcheck.check(wrong_from_32, contract).failing_case
    whole = file.read_bytes()
    for old, new in [(b'"float32"', b'"object_"'), (b'"inputs"', b'"inputz"'), (b"input.right:", b"input.wrong:")]:
        assert old in whole
        file.write_bytes(whole.replace(old, new))
        with pytest.raises(quantcheck.InputError, match=file.name):
            quantcheck.load_case(file)


RUNS = itertools.count()


def write_past_the_end(x, out):
    as_strided(out, [out.size + 1], [out.itemsize])[...] = np.append(2 * x, 0)


@pytest.mark.parametrize(
    ("kernel", "text"),
    [
        (write_past_the_end, "out_of_bounds: byte 4 of 'out'"),
        (lambda x: np.multiply(x, 2, out=x), "input_changed"),
        (lambda x, out: None, "likely cause: unwritten"),
        (lambda x: 2 * x + next(RUNS) % 2, "wrong_result|not_repeatable"),
        (lambda x: 2 * x.astype(np.float64), "must have float32"),
        (lambda x: 2 * x[None], r"has the shape \[1, 1\], and must have \[1\]"),
        (lambda x: x * np.nan, "is nan"),
        (lambda x: np.nextafter(2 * x, 0), "wrong_result"),
    ],
)
def test_misbehaviour_is_found(kernel, text):
    with pytest.raises(AssertionError, match=f"(?s)fail .*({text})"):
        quantcheck.assert_correct(kernel, DOUBLE)


def test_bounds_are_met_exactly_in_any_type_unless_one_is_named():
    def thirds(dtype=None):
        return lambda x: Between(x.astype(float) / 3 - 1e-3, x.astype(float) / 3 + 1e-3, dtype)

    assert [verdict(lambda x, t=t: (x / 3).astype(t), thirds()) for t in (float, "f4", "f2")] == 3 * ["pass"]
    assert verdict(lambda x: (x / 3).astype(ml_dtypes.bfloat16), thirds()) == "fail"
    assert [verdict(lambda x: x / 3, thirds(dtype)) for dtype in (np.float32, np.float16)] == ["pass", "fail"]
    assert verdict(lambda x: x.astype(float) + 1e-9, lambda x: Between(x, 2 * x)) == "pass"
    assert verdict(lambda x, out: np.copyto(out, x, casting="no"), lambda x: Between(x, 2 * x)) == "pass"
    # Rounding these bounds to fp32 would let x itself pass.
    assert verdict(lambda x: x, lambda x: Between(x.astype(float) + 1e-12, np.inf)) == "fail"
    assert verdict(lambda x: x, lambda x: Between(x, np.inf)) == "pass"
    assert verdict(lambda x: x * np.nan, lambda x: Between(x, np.inf)) == "fail"


def test_nan_equals_nothing_and_the_zeros_are_equal():
    report = quantcheck.check(lambda x: x * np.nan, contract_for(lambda x: x * np.nan))
    assert report.verdict == "fail" and "the reference gives NaN" in report.text
    assert verdict(lambda x: x, lambda x: Between(x * np.nan, x)) == "fail"
    assert verdict(lambda x: np.append(x, -0.0), lambda x: np.append(x, 0.0)) == "pass"


def test_integers_are_compared_by_their_exact_values():
    assert verdict(lambda x: np.int64(2**62), lambda x: np.int64(2**62 + 1)) == "fail"
    assert verdict(lambda x: np.int8(-1), lambda x: np.uint8(255)) == "fail"
    assert verdict(lambda x: np.int32(257), lambda x: np.int8(1)) == "fail"
    assert verdict(lambda x: np.int32(len(x)), lambda x: len(x)) == "pass"


@pytest.mark.parametrize(
    "second", [np.zeros_like, lambda x: Between(-x, x), lambda x: x[:0], lambda x: Marked(x, free=True)]
)
def test_an_output_that_could_be_all_zeros_is_unchecked(second):
    report = quantcheck.check(
        lambda x: (x, 0 * x[: np.size(second(x)) and None]), contract_for(lambda x: (x, second(x)))
    )
    assert report.verdict == "unchecked" and "zeros in its output 'out1'" in report.text


def test_zeros_in_only_some_cases_are_fine():
    assert verdict(lambda x: x * (len(x) == 100), lambda x: x * (len(x) == 100)) == "pass"


def test_elements_can_be_free_or_not_to_be_written():
    def reference(x):
        third = np.arange(len(x)) % 3
        return {"y": Marked(np.where(third == 0, x, np.nan), free=third == 1, untouched=third == 2)}

    def writing(*starts):
        def kernel(x, y):
            for start in starts:
                y[start::3] = x[start::3]
            return y

        return quantcheck.check(kernel, contract_for(reference))

    assert writing(0) and writing(0, 1)
    assert [writing(0, 2).cause, writing(1).cause] == ["padding_written", "unwritten"]
    assert verdict(lambda x: x.copy(), reference) == "pass"


def test_an_output_with_an_inputs_name_is_changed_in_place():
    def reference(x):
        x *= 2
        return {"x": Marked(x, untouched=np.arange(len(x)) == 1)}

    def doubles_all(x):
        x *= 2

    def spares_one(x):
        x[np.arange(len(x)) != 1] *= 2

    assert [verdict(spares_one, reference), verdict(doubles_all, reference)] == ["pass", "fail"]


def test_every_kind_of_input_arrives_and_is_saved_as_it_was_generated():
    grid = np.arange(24.0).reshape(2, 3, 4)
    types = [bool, np.uint16, np.uint64, np.complex64, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4]
    inputs = {np.dtype(kind).name: (grid % 7).astype(kind) for kind in types}
    inputs |= {"single": np.array(3), "empty": grid[:, :0], "strided": grid[:, ::2].T, "group": [grid, (1, grid[0])]}
    inputs |= {"flag": True, "huge": 2**80, "real": -np.inf, "text": "a\0é", "absent": None, "status": grid}
    inputs |= {"half": np.float16(0.1), "kind": np.int8, "dtype": np.dtype("f2")}

    def describe(value):
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.size and value.strides, value.tobytes()
        return type(value), list(map(describe, value)) if isinstance(value, list | tuple) else value

    def same(**given):
        return {"status": np.array([describe(given[name]) == describe(value) for name, value in inputs.items()])}

    contract = Contract("all", generate=lambda rng: inputs, reference=lambda **_: np.ones(len(inputs), bool), cases=2)
    quantcheck.assert_correct(lambda **given: same(**given)["status"], contract)
    case = quantcheck.load_case(quantcheck.check(lambda out: None, contract).failing_case)
    assert same(**case.inputs)["status"].all()


def test_all_combinations_of_any_values_are_tried():
    axes = {"rows": [2, 1], "arithmetic": [0.5, "a b", None, True], "kind": [np.float16, abs, lambda x: x, (1, 2)]}
    seen = []

    def generate(rng, **choices):
        seen.append(tuple(choices.values()))
        return choices

    contract = Contract("any", axes=axes, generate=generate, reference=lambda kind: axes["kind"].index(kind) + 1)
    report = quantcheck.assert_correct(lambda kind: axes["kind"].index(kind) + 1, contract)
    assert set(seen) == set(itertools.product(*axes.values()))
    assert quantcheck.check(contract.reference, contract).details["judged_cases"] == report.details["judged_cases"]
    narrow = quantcheck.assert_correct(contract.reference, contract, accepts="rows>=2 kind=float16")
    assert {json.loads(case["choices"])["kind"] for case in narrow.details["judged_cases"]} == {"float16"}


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"reference": lambda x: Between(x + 1, x)}, r"in reference: at \[0\], the low bound .* is above"),
        ({"reference": lambda x: Between(x, np.ones(2))}, "have the shapes"),
        ({"reference": lambda x: 1 / 0}, "my.op n=3, in reference: ZeroDivisionError at .*test_contracts"),
        ({"reference": lambda x: None}, "no output"),
        ({"reference": lambda x: "x"}, "must be a tensor or a number"),
        ({"reference": lambda y: y}, "'y' names nothing"),
        ({"reference": lambda x: {"x": x[:1]}}, "replaces it in place"),
        ({"reference": lambda x: Marked(x, free=np.arange(3))}, "must be of bool"),
        ({"generate": lambda rng: {}}, "in generate: TypeError"),
        ({"generate": lambda rng, n: [n]}, "as a dict"),
        ({"generate": lambda rng, n: {"x": rng}}, "a saved case cannot hold"),
        ({"axes": {"n": []}}, "no values"),
        ({"axes": {"n": 3}}, "must be a list"),
        ({"axes": {"n": itertools.count()}}, "more than 1000"),
        ({"name": ""}, "needs a name"),
    ],
)
def test_a_bad_contract_is_an_error_and_no_verdict(changes, text):
    good = {"name": "my.op", "axes": {"n": [3]}, "generate": generate, "reference": lambda x: x}
    with pytest.raises(quantcheck.InputError, match=text):
        quantcheck.check(lambda x: x, Contract(**good | changes))
