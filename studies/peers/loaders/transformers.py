"""`transformers`, whose quantized layers are GPTQModel's. All of it runs, with the kernels in plain PyTorch."""

import torch
from transformers import AutoModelForCausalLM

from loaders.gptqmodel import drop_cpu_kernels
from loaders.reference import Reference

REFUSALS = [
    r"no file named model\.safetensors",
    # Not "No valid quant linear", which only says that the format has no kernel for a CPU.
    r"is not a valid FORMAT",
    r"Specified `experts_implementation=.*` is not supported",
    r"damp_percent must between 0 and 1",
    r"only supports `.*` group_size",
    r"You set `ignore_mismatched_sizes` to `False`",
    # GPT-2 fails inside its code: in GPTQ, and in AWQ.
    r"'_LinearWeightMetadata' object has no attribute",
    r"local variable 'has_been_replaced'",
]


def examine(reference: Reference) -> str:
    drop_cpu_kernels()
    model, notes = AutoModelForCausalLM.from_pretrained(reference.folder, device_map="cpu", output_loading_info=True)
    # These may be uninitialised memory, with which the model would fail only by chance.
    if notes["missing_keys"]:
        return f"it makes up {min(notes['missing_keys'])}"
    with torch.inference_mode():
        return reference.compare(model(reference.ids).logits)
