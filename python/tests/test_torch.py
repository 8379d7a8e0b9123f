"""check() on PyTorch's tensors, and on its own 4-bit product."""

import runpy
from pathlib import Path

import pytest
from optional import import_or_skip

import quantcheck

torch = import_or_skip("torch")
pytorch_int4 = import_or_skip("pytorch_int4")

DECLARED = {"tensors": "torch", "arithmetic": "weights=exact"}


def test_pytorchs_product_passes_from_a_short_adapter():
    assert len(Path(pytorch_int4.__file__).read_text().splitlines()) < 30
    assert runpy.run_path(pytorch_int4.__file__, run_name="__main__")["report"].verdict == "pass"


def test_it_fails_when_its_zero_points_are_misread():
    def prepare(qweight, qzeros, scales):
        return pytorch_int4.prepare(qweight, qzeros, scales, "v2")

    accepts = pytorch_int4.ACCEPTS + " zero_reader=plain"
    report = quantcheck.check(pytorch_int4.int4_product, prepare=prepare, accepts=accepts, **DECLARED)
    assert report.cause == "zero_point_off_by_one"


def in_16_bits(x, packed, grids, group_size):
    return torch._weight_int4pack_mm_for_cpu(x.flatten(0, 1).contiguous(), packed, group_size, grids.to(x.dtype))


def test_in_fp16_it_is_exact_only_without_offsets():
    def prepare_symmetric(marlin_qweight, marlin_scales):
        layer = quantcheck.repack({"B": marlin_qweight, "s": marlin_scales}, "marlin", "gptq_v2")
        return pytorch_int4.prepare(layer["qweight"], layer["qzeros"], layer["scales"], "v2")

    accepts = pytorch_int4.ACCEPTS + " m<=16"
    quantcheck.assert_correct(
        in_16_bits, "marlin.matmul", prepare=prepare_symmetric, accepts=accepts + " has_zeros=0", **DECLARED
    )
    assert quantcheck.check(in_16_bits, prepare=pytorch_int4.prepare, accepts=accepts, **DECLARED).verdict == "fail"


def add_in_place(stream, update):
    stream += update


def add_and_overrun(stream, update):
    stream += update
    stream.as_strided([1], [1], stream.storage_offset() + stream.numel()).zero_()


def add_and_clear(stream, update):
    stream += update
    update.zero_()


# "cpu:0" takes the path of a GPU: the tensors are copied there and back.
@pytest.mark.parametrize(
    "device", ["cpu:0", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_tensors_on_another_device_keep_their_guards(device, monkeypatch):
    monkeypatch.setattr("quantcheck._checking.resolve_device", lambda *_: ("gpu", device))
    quantcheck.assert_correct(add_in_place, "model.residual")
    assert quantcheck.check(add_and_overrun, "model.residual").findings[0].kind == "out_of_bounds"
    assert quantcheck.check(add_and_clear, "model.residual").findings[0].kind == "input_changed"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_an_error():
    with pytest.raises(quantcheck.InputError, match="no GPU"):
        quantcheck.check(add_in_place, "model.residual", device="gpu")


def test_references_and_cases_give_tensors_back():
    weight = torch.randn(64, 128, generator=torch.Generator().manual_seed(1)).bfloat16().T.requires_grad_()
    found = quantcheck.dequantize(quantcheck.quantize(weight, bits=8), "gptq")
    assert found.dtype == torch.float16 and (found - weight).abs().max() < weight.abs().max() / 200
    for case in quantcheck.golden_cases("gptq.matmul", accepts="dtype=bf16", tensors="torch"):
        assert case.inputs["x"].dtype == torch.bfloat16
        case.assert_correct(case.expected)


def test_a_function_that_wanted_tensors_is_told_how_to_get_them():
    assert "tensors='torch'" in str(
        quantcheck.check(lambda stream, update: torch.add(stream, update), "model.residual")
    )


def test_fp8_and_e8m0_tensors_arrive_with_their_types():
    levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)

    def fp8(x, weight, x_scale, weight_scale):
        return ((x.double() * x_scale) @ (weight.double() * weight_scale).T).float()

    def mxfp4(x, weight, weight_scale):
        codes = torch.stack([weight & 15, weight >> 4], -1).flatten(1).long()
        return (x.double() @ (levels[codes] * weight_scale.double().repeat_interleave(32, 1)).T).float()

    small = "dtype=f32 bias_dtype=none m<=9 k<=128 n<=34"
    quantcheck.assert_correct(
        fp8, "fp8.matmul", tensors="torch", accepts=f"{small} x_quantized=1 weight_scaling=tensor,channel"
    )
    quantcheck.assert_correct(
        mxfp4, "mxfp4.matmul", tensors="torch", accepts=f"{small} x_quantized=0 scale_layout=plain"
    )


def test_a_contract_of_ones_own_keeps_pytorchs_tensors_and_types():
    def generate(rng, dtype, n):
        x = torch.from_numpy(rng.uniform(1, 2, (n, 3))).to(dtype)
        return {"x": x.T, "keep": torch.tensor(True), "bias": rng.uniform(1, 2, 1), "dtype": dtype}

    def reference(x, keep, bias, dtype):
        assert x.dtype == dtype and x.stride(0) == 1 or x.numel() <= 3
        return x.clone(), x.float().sum() * keep + torch.from_numpy(bias)

    axes = {"dtype": [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e4m3fnuz], "n": [0, 1, 5]}
    contract = quantcheck.Contract("mine", axes, generate=generate, reference=reference, cases=9)
    quantcheck.assert_correct(reference, contract)
    report = quantcheck.check(lambda x, keep, bias, dtype: reference(x, ~keep, bias, dtype), contract)
    case = quantcheck.load_case(report.failing_case)
    assert case.scalars == {"dtype": torch.bfloat16, "n": 1} and case.judge(reference(**case.inputs))


def test_threads_work_in_the_worker_after_they_have_run_here():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)

    def add(stream, update):
        stream += update * torch.ones(1 << 17).mean()

    add(torch.ones(1), 1)
    quantcheck.assert_correct(add, "model.residual", tensors="torch", accepts="k<=64 m<=9", timeout=20)
    torch.set_num_threads(threads)
