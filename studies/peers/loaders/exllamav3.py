"""exllamav3. Its own code reads the config and loads every module; its forward pass cannot run without a GPU.

So it must have taken every tensor, and the RoPE and windows that `transformers` finds in the source model.
"""
# mypy: disable-error-code="import-not-found"

import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from safetensors.torch import load_file
from transformers import AutoModel

from loaders.reference import Reference

REFUSALS = [
    r"No architecture defined",
    r"Unknown architecture",
    r"Missing any of the following keys",
    r"Unknown rope_type",
    r"No tensors found for",
    # It takes int8's [K, N] weights for [N, K].
    r"The size of tensor a \(\d+\) must match the size of tensor b",
]

TILE = 16

EXTENSION = MagicMock()
EXTENSION.exl3_moe_cpu_core_order.return_value = ([0], 1)
sys.modules["exllamav3.ext"] = MagicMock(exllamav3_ext=EXTENSION)

import exllamav3


def compare_tensors(model: Any, folder: str) -> str:
    loaded = {name: tensor for module in model for name, tensor in module.get_tensors().items()}
    for file in Path(folder).glob("*.safetensors"):
        for name in load_file(file):
            if name not in loaded:
                return f"it leaves out {name}"
    for module in model:
        if getattr(module, "quant_type", None) != "exl3":
            continue
        if module.inner.trellis.shape[:2] != (module.in_features // TILE, module.out_features // TILE):
            return f"it expects another shape of {module.key}"
    return ""


def compare_attention(model: Any, source: str) -> str:
    wanted = AutoModel.from_pretrained(source)
    attentions = [module for module in model if isinstance(module, exllamav3.modules.Attention)]
    for attention, block in zip(attentions, wanted.layers, strict=True):
        if not torch.allclose(attention.rope.inv_freq, wanted.rotary_emb.inv_freq, rtol=1e-4, atol=0):
            return "it takes another RoPE"
        # Qwen's blocks have windows of their own.
        window = getattr(block.self_attn, "sliding_window", getattr(wanted.config, "sliding_window", None))
        if window is not None and attention.sliding_window == -1:
            return "it ignores the sliding window"
    return ""


def examine(reference: Reference) -> str:
    config = exllamav3.Config.from_directory(reference.folder, load_method="python")
    model = exllamav3.Model.from_config(config)
    for module in model.modules:
        module.load(torch.device("cpu"))
    return compare_tensors(model, reference.folder) or compare_attention(model, reference.source)
