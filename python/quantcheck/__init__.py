"""The test oracle for LLM weight-quantization kernels. It needs no GPU. See docs/python.md.

Every verdict and reference comes from the C++ library. PyTorch and Triton are imported only by what uses them.
"""

from quantcheck._cases import Case, golden_cases, load_case, load_golden_set
from quantcheck._checking import assert_correct, check
from quantcheck._contract import Contract
from quantcheck._declaring import Declaration, declare
from quantcheck._errors import InputError, Refused, SimulatorError, Unsupported
from quantcheck._library import prefix
from quantcheck._own_outputs import Between, Marked
from quantcheck._references import dequantize, pack, quantize, reference, repack, unpack
from quantcheck._report import Finding, Report
from quantcheck._simulation import simulate

__all__ = [
    "Between",
    "Case",
    "Contract",
    "Declaration",
    "Finding",
    "InputError",
    "Marked",
    "Refused",
    "Report",
    "SimulatorError",
    "Unsupported",
    "assert_correct",
    "check",
    "declare",
    "dequantize",
    "golden_cases",
    "load_case",
    "load_golden_set",
    "pack",
    "prefix",
    "quantize",
    "reference",
    "repack",
    "simulate",
    "unpack",
]
