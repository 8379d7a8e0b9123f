"""The same under pytest: one test that searches and shrinks, and one for each golden case. Run: pytest examples/python"""

import pytest
from numpy_gptq import ACCEPTS, dequantize

import quantcheck


def test_dequantize() -> None:
    quantcheck.assert_correct(dequantize, "gptq.dequantize", accepts=ACCEPTS)


@pytest.mark.parametrize("case", quantcheck.golden_cases("gptq.dequantize", accepts=ACCEPTS))
def test_golden(case: quantcheck.Case) -> None:
    case.assert_correct(dequantize(**case.inputs))
