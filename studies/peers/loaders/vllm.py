"""vLLM, which is told that it has an A100.

Its own code reads the config, chooses the kernels, loads the weights and runs the model. Stand-ins take the place
of the quantized products and of attention. They read the weights before vLLM would reorder them for its kernels.
"""
# mypy: disable-error-code="import-not-found"

import sys
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch
from torch.nn import functional

from loaders.packing import unpack_columns, unpack_rows
from loaders.reference import Reference

REFUSALS = [
    r"Unknown quantization method",
    r"Specified `experts_implementation=.*` is not supported",
    r"Unsupported quantization config: bits=",
    r"activation ordering \(desc_act=True\) is no longer supported",
    r"Marlin does not support group_size",
    r"There is no module or parameter named",
    # A rank's folder.
    r"start \(\d+\) \+ length \(\d+\) exceeds dimension size",
    # A merged GPTQ layer, which it takes for an unquantized one.
    r"'MergedColumnParallelLinear' object has no attribute 'data'",
]

EXTENSIONS = ["_C_stable_libtorch", "_moe_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C"]
# Where each of eight neighbouring columns lies in an AWQ word.
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]


def pretend_to_have_a_gpu() -> None:
    for extension in EXTENSIONS:
        sys.modules[f"vllm.{extension}"] = MagicMock()
    torch.cuda.get_device_capability = lambda *_: (8, 0)
    torch.cuda.get_device_name = lambda *_: "NVIDIA A100"
    torch.ops._C.cutlass_scaled_mm_supports_fp8 = lambda _: False
    torch.ops._C.cutlass_scaled_mm_supports_block_fp8 = lambda _: False
    torch.ops._C.silu_and_mul = torch.ops._C.gelu_new = None

    from vllm import platforms

    platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.NonNvmlCudaPlatform"
    platforms._current_platform = None

    from vllm.distributed import parallel_state
    from vllm.model_executor.models import registry

    # Another process would lack these stand-ins.
    registry._run_in_subprocess = lambda function: function()
    alone = SimpleNamespace(world_size=1, rank=0, rank_in_group=0, is_first_rank=True, is_last_rank=True)
    alone.all_reduce = lambda tensor: tensor
    alone.device_group = SimpleNamespace(size=lambda: 1, rank=lambda: 0)
    for group in ("_TP", "_PP", "_DP", "_EP", "_ETP", "_PCP", "_DCP"):
        setattr(parallel_state, group, alone)


def unpack_awq(words: torch.Tensor) -> torch.Tensor:
    return unpack_columns(words, 4).unflatten(1, (-1, 8))[:, :, AWQ_ORDER].flatten(1)


def dequantize(config: Any, qweight: torch.Tensor, qzeros: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """[K, N]. vLLM's GPTQ kernels get neither zero points nor g_idx."""
    is_awq = config.get_name() == "auto_awq"
    codes = unpack_awq(qweight) if is_awq else unpack_rows(qweight, config.weight_bits)
    groups = torch.arange(len(codes)) // (len(codes) // len(scales))
    zeros = unpack_awq(qzeros)[groups] if is_awq else config.quant_type.bias
    return (codes - zeros) * scales[groups].float()


def dequantize_compressed(layer: Any) -> torch.Tensor:
    """[K, N]. Its tensors are GPTQ's, transposed."""
    scheme = layer.scheme
    codes = unpack_columns(layer.weight_packed, scheme.num_bits).T
    groups = torch.arange(len(codes)) // (len(codes) // layer.weight_scale.shape[1])
    zeros = scheme.quant_type.bias
    if not scheme.symmetric:
        zeros = unpack_rows(layer.weight_zero_point, scheme.num_bits).T[groups]
    return (codes - zeros) * layer.weight_scale.T[groups].float()


def multiply(layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    if hasattr(layer, "weight_packed"):
        weights = dequantize_compressed(layer)
    else:
        weights = dequantize(layer.quant_method.quant_config, layer.qweight, layer.qzeros, layer.scales)
    y = x.float() @ weights
    return (y if bias is None else y + bias).to(x.dtype)


def mix_experts(experts: Any, x: torch.Tensor, router_logits: torch.Tensor) -> torch.Tensor:
    config = experts.quant_method.quant_config
    top = router_logits.float().topk(experts.top_k)
    shares = torch.zeros(router_logits.shape).scatter(1, top.indices, top.values.softmax(dim=1))
    y = torch.zeros(x.shape)
    for i, share in enumerate(shares.T):
        gate_up = dequantize(config, experts.w13_qweight[i], experts.w13_qzeros[i], experts.w13_scales[i])
        down = dequantize(config, experts.w2_qweight[i], experts.w2_qzeros[i], experts.w2_scales[i])
        gate, up = (x.float() @ gate_up).chunk(2, dim=1)
        y += share[:, None] * ((functional.silu(gate) * up) @ down)
    return y.to(x.dtype)


def attend(layer: Any, *query_key_value: torch.Tensor) -> torch.Tensor:
    query, key, value = (x.unflatten(1, (-1, layer.head_size)).transpose(0, 1) for x in query_key_value)
    tokens = query.shape[1]
    distance = torch.arange(tokens)[:, None] - torch.arange(tokens)
    is_seen = (distance >= 0) & (distance < (layer.sliding_window or tokens))
    y = functional.scaled_dot_product_attention(query, key, value, is_seen, scale=layer.impl.scale, enable_gqa=True)
    return y.transpose(0, 1).flatten(1)


def replace_kernels(model: Any) -> None:
    for module in model.modules():
        if type(module).__name__ == "Attention":
            module.forward = partial(attend, module)
        elif hasattr(module, "routed_experts"):
            module.forward = partial(mix_experts, module.routed_experts)
        elif hasattr(module, "qweight") or hasattr(module, "weight_packed"):
            module.quant_method.apply = multiply


def examine(reference: Reference) -> str:
    from vllm.config import set_current_vllm_config
    from vllm.engine.arg_utils import EngineArgs
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.utils.torch_utils import set_default_torch_dtype

    in_pytorch = {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}
    config = EngineArgs(model=reference.folder, skip_tokenizer_init=True, **in_pytorch).create_engine_config()
    model_config = config.model_config
    loader = get_model_loader(config.load_config)
    with set_current_vllm_config(config), torch.inference_mode():
        with set_default_torch_dtype(model_config.dtype):
            model = loader.create_model(config, model_config)
            loader.load_weights(model, model_config)
        replace_kernels(model)
        ids = reference.ids[0]
        return reference.compare(model.compute_logits(model(ids, torch.arange(len(ids)), None)))


pretend_to_have_a_gpu()
