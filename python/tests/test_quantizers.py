"""The activation quantizers' declared rules, against functions in NumPy."""

import numpy as np
import pytest

import quantcheck

SMALL = "m<=33 k<=640 dtype=f16,f32 strided=0"


def int8_tokens(activations, has_zero_point):
    values = activations.astype(np.float32)
    with np.errstate(all="ignore"):
        lowest = values.min(axis=1, keepdims=True) if has_zero_point else None
        if has_zero_point:
            scale = (values.max(axis=1, keepdims=True) - lowest) / np.float32(255)
            zero_point = np.where(scale == 0, 0, np.rint(-128 - lowest / scale))
        else:
            scale = np.abs(values).max(axis=1, keepdims=True) / np.float32(127)
            zero_point = np.zeros_like(scale)
        steps = np.where(scale == 0, 0, values / scale)
        outputs = {"x": np.clip(np.rint(steps) + zero_point, -128, 127).astype(np.int8), "x_scale": scale}
        return outputs | ({"x_zero_point": zero_point.astype(np.int32)} if has_zero_point else {})


def test_a_quantizer_passes_only_by_the_rules_that_it_follows():
    accepts = SMALL + " x_scaling=token"
    quantcheck.assert_correct(int8_tokens, "w8a8.quantize", accepts=accepts, arithmetic="quotient=divided")
    report = quantcheck.check(int8_tokens, "w8a8.quantize", accepts=accepts)
    assert "computes with quotient=divided, which it does not declare" in str(report)
    assert "`quantcheck declare`" in str(report)
    with pytest.raises(quantcheck.InputError, match="accumulator=f32"):
        quantcheck.check(int8_tokens, "w8a8.quantize", accepts=accepts, arithmetic="accumulator=f32")


def test_declare_finds_the_rules_that_a_quantizer_follows():
    found = quantcheck.declare(int8_tokens, "w8a8.quantize", accepts=SMALL + " x_scaling=token", arithmetic="ties=up")
    assert found.arithmetic == "quotient=divided" and found.report.passed
    assert 'arithmetic="quotient=divided"' in str(found)


def test_declare_finds_none_for_wrong_codes():
    def negated(activations, has_zero_point):
        return int8_tokens(-activations, has_zero_point)

    found = quantcheck.declare(negated, "w8a8.quantize", accepts=SMALL + " x_scaling=token", failures=None)
    assert not found and found.outcome == "none" and found.report.findings[0].kind == "wrong_result"
    assert quantcheck.declare(negated, "gptq.pack").outcome == "nothing"


def test_padding_may_stay_unwritten_only_if_that_is_declared():
    def swizzle_in_place(scales, swizzled, n, k):
        row, column = np.mgrid[:n, :k]
        swizzled[row // 128, column // 4 * 512 + row % 32 * 16 + row // 32 % 4 * 4 + column % 4] = scales

    small = "n<=400 k<=70"
    quantcheck.assert_correct(swizzle_in_place, "scales.swizzle", accepts=small, arithmetic="padding=unwritten")
    assert "unwritten" in str(quantcheck.check(swizzle_in_place, "scales.swizzle", accepts=small))


def test_the_reference_and_golden_cases_follow_a_declaration():
    scalars = {"m": 1, "k": 32, "dtype": "f32", "strided": 0, "row_stride": 32, "x_dtype": "e2m1", "x_columns": 16}
    scalars |= {"scale_layout": "plain", "x_scale_rows": 1, "x_scale_columns": 1}
    values = np.zeros((1, 32), np.float32)
    values[0, :3] = 0.75, -0.3, 0.1
    outputs = quantcheck.reference("mxfp4.quantize", activations=values, **scalars)
    assert list(outputs["x"][0, :2]) == [0xC7, 0x02] and outputs["x_scale"].view(np.uint8) == 124
    values[0, 0] = 0.8
    raised = quantcheck.reference("mxfp4.quantize", activations=values, arithmetic="scale_rule=rceil", **scalars)
    assert raised["x_scale"].view(np.uint8) == 125

    cases = quantcheck.golden_cases(
        "gguf.quantize", cases=3, accepts="block_type=q8_1 k>=128", arithmetic="sum_of=inputs"
    )
    for case in cases:
        case.assert_correct(case.expected["x"])
    assert not all(case.judge(case.expected["x"], arithmetic="").passed for case in cases)
