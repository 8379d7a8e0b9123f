"""The references and golden cases as functions, against what the upstream implementations computed."""

from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
from safetensors.numpy import load_file

import quantcheck

GOLDEN = Path(__file__).parents[2] / "golden"
WEIGHT = np.random.default_rng(1).standard_normal((256, 128), np.float32)


def upstream(name):
    return load_file(GOLDEN / "upstream" / f"{name}.safetensors")


def assert_same(found, wanted):
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert found[name].dtype == tensor.dtype and np.array_equal(found[name], tensor), name


def test_gptq():
    v = upstream("gptq-awq/gptq_b2_g32_asym_z0_k64n32")
    layer = {"qweight": v["qweight"], "qzeros": v["qzeros_v2"], "scales": v["scales"], "g_idx": v["g_idx"]}
    assert_same(quantcheck.pack({"codes": v["q"], "zeros": v["z"], "scales": v["scales"]}, "gptq_v2", bits=2), layer)
    fields = quantcheck.unpack(layer, "gptq_v2")
    assert fields["bits"] == 2 and np.array_equal(fields["codes"], v["q"]) and np.array_equal(fields["zeros"], v["z"])
    assert np.array_equal(quantcheck.dequantize(layer, "gptq_v2"), v["w"])
    borrowed = quantcheck.repack(layer, "gptq_v2", "gptq", target_zero_reader="carry")
    assert np.array_equal(borrowed["qzeros"], v["qzeros_v1_borrow"])
    assert np.array_equal(quantcheck.dequantize(borrowed, zero_reader="plain"), v["w_borrow_plain"])
    with pytest.raises(quantcheck.InputError, match="zero point"):
        quantcheck.repack(layer, "gptq_v2", "gptq", target_zero_reader="plain")


def normal_float_table():
    """QLoRA's construction: evenly spaced quantiles, eight above 0 and seven below, scaled to end at 1."""
    outermost = 0.9677083
    above = [NormalDist().inv_cdf(p) for p in np.linspace(outermost, 0.5, 9)[:-1]]
    below = [-NormalDist().inv_cdf(p) for p in np.linspace(outermost, 0.5, 8)[:-1]]
    return np.sort([*above, 0, *below]) / above[0]


def test_nf4():
    table = normal_float_table()
    layer = quantcheck.quantize(WEIGHT, "nf4")
    blocks = WEIGHT.T.reshape(128, 4, 64)
    absmax = np.abs(blocks).max(axis=2)
    codes = np.abs((blocks / absmax[..., None])[..., None] - table).argmin(axis=3).reshape(128, 256)
    assert_same(layer, {"qweight": (codes[:, ::2] * 16 + codes[:, 1::2]).astype(np.uint8), "absmax": absmax})
    wanted = (table[codes] * absmax.repeat(64, axis=1)).T
    np.testing.assert_allclose(quantcheck.dequantize(layer, "nf4"), wanted, rtol=2**-11 + 1e-6)
    assert_same(quantcheck.repack(layer, "nf4", "nf4"), layer)
    assert not quantcheck.dequantize(quantcheck.quantize(np.zeros((64, 1), np.float32), "nf4"), "nf4").any()


def test_gptq_with_a_hessian():
    v = upstream("gptq-awq/algo_b4_g32_asym_act_k96n12")
    layer = quantcheck.quantize(v["W"].T[:, :8], group_size=32, symmetric=False, hessian=v["H"], act_order=True)
    assert np.array_equal(layer["g_idx"], v["g_idx"])
    # Upstream's vector has blocks of 64 rows, so only the first group's grid is the same as with 128.
    first = v["g_idx"] == 0
    assert np.array_equal(quantcheck.unpack(layer)["codes"][first], v["codes"].T[first, :8])
    with pytest.raises(quantcheck.InputError, match="activation order"):
        quantcheck.repack(layer, "gptq", "awq")


def test_awq():
    v = upstream("gptq-awq/awq_g64_k576n32")
    layer = quantcheck.quantize(v["W"].T, "awq", group_size=64)
    assert_same(layer, {"qweight": v["gemm.qweight"], "qzeros": v["gemm.qzeros"], "scales": v["scales"]})
    for form in ("gemv", "gemv_fast"):
        repacked = quantcheck.repack(layer, "awq", f"awq_{form}")
        assert_same(repacked, {name: v[f"{form}.{name}"] for name in layer})
        assert_same(quantcheck.repack(repacked, f"awq_{form}", "awq", group_size=64), layer)


def test_exl2():
    v = upstream("exl2/gptq_4bit")
    layer = {name: tensor for name, tensor in v.items() if name.startswith("q_")}
    assert np.array_equal(quantcheck.dequantize(layer, "exl2"), v["reconstructed"])
    fields = quantcheck.unpack(layer, "exl2")
    assert np.array_equal(fields["codes"], v["codes"])
    assert_same(quantcheck.pack(fields, "exl2"), layer)
    assert_same(quantcheck.quantize(v["weight"].T, "exl2", group_size=32, hessian=v["hessian"]), layer)
    mixed = quantcheck.quantize(WEIGHT, "exl2", bits=[6, 3], proportions=[0.25, 0.75], group_size=64)
    assert quantcheck.unpack(mixed, "exl2")["group_bits"].tolist() == [6, 3, 3, 3]


def test_exl3():
    v = upstream("exl3/layer_K3_mcg")
    layer = {name: v[name] for name in ("trellis", "suh", "svh", "mcg")}
    # Upstream's rotation adds in another order, which can move the last bit.
    assert np.allclose(
        quantcheck.dequantize(layer, "exl3"), v["weight"], rtol=0, atol=np.spacing(abs(v["weight"]).max())
    )
    assert_same(quantcheck.pack(quantcheck.unpack(layer, "exl3"), "exl3"), layer)


def test_exl3_quantizes_near_the_limit_for_gaussian_weights():
    weight = np.random.default_rng(1).standard_normal((128, 128), np.float32)
    error = ((quantcheck.dequantize(quantcheck.quantize(weight, "exl3", bits=4), "exl3") - weight) ** 2).mean()
    assert 4.0**-4 < error < 1.25 * 4.0**-4


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2", "marlin", "int8", "compressed-tensors"])
def test_symmetric_layouts_hold_the_same_weights(layout):
    layer = quantcheck.repack(quantcheck.quantize(WEIGHT), "gptq", layout)
    weights = quantcheck.dequantize(layer, layout)
    assert np.array_equal(weights, quantcheck.dequantize(quantcheck.quantize(WEIGHT)))
    assert abs(weights - WEIGHT).max() < abs(WEIGHT).max() / 14
    assert_same(quantcheck.repack(layer, layout, layout), layer)


def test_compressed_tensors_is_written_and_read_as_upstream_does():
    v = load_file(GOLDEN / "upstream/compressed-tensors/int4_group_asym.safetensors")
    layer = {name: tensor for name, tensor in v.items() if name.startswith("weight")}
    assert_same(quantcheck.quantize(v["W"].T, "compressed-tensors", group_size=32, symmetric=False), layer)
    assert np.array_equal(quantcheck.dequantize(layer, "compressed-tensors"), v["dequant"].T)


@pytest.mark.parametrize(
    ("layout", "options", "scales", "dtype", "most_error"),
    [
        ("compressed-tensors", {"bits": 5, "group_size": 32, "symmetric": False}, (136, 6), "float16", 0.05),
        ("fp8", {"strategy": "block"}, (2, 2), "float16", 0.03),
        ("fp8", {"strategy": "tensor", "element": "e5m2"}, (1,), "float16", 0.06),
        ("w8a8", {"symmetric": False}, (136, 1), "float16", 0.01),
        ("mxfp4", {}, (136, 6), "bfloat16", 0.13),
        ("nvfp4", {}, (136, 12), "bfloat16", 0.11),
    ],
)
def test_layouts_with_a_row_for_each_output(layout, options, scales, dtype, most_error):
    weight = np.random.default_rng(1).standard_normal((192, 136)).astype(np.float16)
    layer = quantcheck.quantize(weight, layout, **options)
    assert layer["weight_scale"].shape == scales
    found = quantcheck.dequantize(layer, layout)
    assert found.dtype.name == dtype
    wanted = weight.astype(np.float32)
    assert np.linalg.norm(found.astype(np.float32) - wanted) < most_error * np.linalg.norm(wanted)
    assert_same(quantcheck.pack(quantcheck.unpack(layer, layout), layout), layer)


@pytest.mark.parametrize("layout", ["q4_0", "Q5_1", "gguf_q8_0", "gguf_mxfp4", "Q4_K", "iq4_xs"])
def test_gguf_blocks_are_read_and_written_as_upstream_does(layout):
    v = upstream("gguf/" + layout.lower().removeprefix("gguf_"))
    weights = quantcheck.dequantize({"weight": v["blocks"]}, layout)
    assert weights.dtype == np.float32 and weights.T.tobytes() == v["dequant"].tobytes()
    if layout in ("Q4_K", "iq4_xs"):
        with pytest.raises(quantcheck.Unsupported, match="search"):
            quantcheck.quantize(v["W"].T, layout)
    else:
        assert_same(quantcheck.quantize(v["W"].T, layout), {"weight": v["blocks"]})


def test_a_gguf_type_that_we_lack_is_named():
    with pytest.raises(quantcheck.Unsupported, match="IQ2_XXS"):
        quantcheck.dequantize({"weight": np.zeros((1, 66), np.uint8)}, "iq2_xxs")


LAYER = quantcheck.quantize(WEIGHT, symmetric=False)
FIELDS = quantcheck.unpack(LAYER)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda: quantcheck.quantize(WEIGHT, "gguf"), "no layout 'gguf'"),
        (lambda: quantcheck.quantize(WEIGHT, "q4_0", bits=8), "bits=4, not 8"),
        (lambda: quantcheck.quantize(WEIGHT, "q4_0", symmetric=False), "takes no symmetric"),
        (lambda: quantcheck.quantize(WEIGHT[:100], "q4_0"), "32"),
        (lambda: quantcheck.dequantize({"weight": np.zeros((2, 20), np.uint8)}, "q4_0"), "blocks of 18 bytes"),
        (lambda: quantcheck.repack(LAYER, "gptq", "q4_0"), "only quantize and dequantize"),
        (lambda: quantcheck.quantize(WEIGHT.tolist()), "not list"),
        (lambda: quantcheck.quantize(WEIGHT[0]), "must be a matrix"),
        (lambda: quantcheck.quantize(WEIGHT > 0), "type bool"),
        (lambda: quantcheck.quantize(WEIGHT * np.inf), "not finite"),
        (lambda: quantcheck.quantize(WEIGHT, bits=5), "5"),
        (lambda: quantcheck.quantize(WEIGHT, group_size=0), "group"),
        (lambda: quantcheck.quantize(WEIGHT, hessian=np.eye(128)), "hessian"),
        (lambda: quantcheck.quantize(WEIGHT, act_order=True), "needs a hessian"),
        (lambda: quantcheck.quantize(WEIGHT[:100], "exl3"), "multiples of 128"),
        (lambda: quantcheck.quantize(WEIGHT[:100], "nf4"), "multiple of 64"),
        (lambda: quantcheck.quantize(WEIGHT, "nf4", group_size=128), "groups of 64"),
        (lambda: quantcheck.quantize(WEIGHT, "nvfp4", group_size=32), "groups of 16"),
        (lambda: quantcheck.quantize(WEIGHT, "fp8", strategy="row"), "tensor, channel, group or block"),
        (lambda: quantcheck.quantize(WEIGHT, "fp8", symmetric=False), "no zero points"),
        (lambda: quantcheck.quantize(WEIGHT[:100], "compressed-tensors"), "no short last group"),
        (lambda: quantcheck.repack(LAYER, "gptq", "nf4"), "no other layout"),
        (lambda: quantcheck.unpack(LAYER, "awq"), "look like gptq"),
        (lambda: quantcheck.unpack(LAYER, bits=8), "contradict"),
        (lambda: quantcheck.unpack({"qweight": LAYER["qweight"]}), "qweight I32"),
        (lambda: quantcheck.dequantize(LAYER | {"g_idx": LAYER["g_idx"] + 9}), "group"),
        (lambda: quantcheck.repack(LAYER, "gptq", "marlin"), "symmetric|zero point"),
        (lambda: quantcheck.repack(LAYER, "gptq", "exl2"), "no other layout"),
        (lambda: quantcheck.pack(FIELDS, bits=2), "codes"),
        (lambda: quantcheck.pack(FIELDS | {"zeros": FIELDS["zeros"] + 16}), "zero point"),
        (lambda: quantcheck.reference("gptq.dequantize", **LAYER), "scalar 'k' is missing"),
    ],
)
def test_bad_input_names_its_cause(call, text):
    with pytest.raises(quantcheck.InputError, match=text):
        call()


@pytest.mark.parametrize("case", quantcheck.load_golden_set(GOLDEN / "set"))
def test_each_golden_case_takes_its_reference_and_refuses_its_complement(case):
    outputs = quantcheck.reference(case.contract, format=case.format, **case.scalars, **case.inputs)
    assert outputs.keys() == case.expected.keys()
    case.assert_correct(case.expected)
    for tensor in outputs.values():
        tensor.reshape(-1).view(np.uint8)[:] ^= 0xFF
    with pytest.raises(AssertionError, match="wrong_result"):
        case.assert_correct(outputs)


def test_golden_cases_follow_their_rules_and_seed():
    cases = quantcheck.golden_cases("gptq.matmul", cases=5, accepts="bits=3 m>=1", arithmetic="weights=exact")
    assert [case.scalars["bits"] for case in cases] == [3] * 5
    again, other = (
        quantcheck.golden_cases("gptq.matmul", cases=1, accepts="bits=3 m>=1", arithmetic="weights=exact", seed=seed)[0]
        for seed in (1, 2)
    )
    assert again.path.read_bytes() == cases[0].path.read_bytes() != other.path.read_bytes()
    for case in cases:
        case.assert_correct(case.expected["y"])
