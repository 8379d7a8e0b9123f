"""GPTQModel. All of it runs, with its kernels in plain PyTorch."""
# mypy: disable-error-code="import-not-found"

import torch
from gptqmodel import GPTQModel
from gptqmodel.models._const import DEVICE
from gptqmodel.utils.importer import AUTO_BACKEND_KERNEL_MAPPING

from loaders.reference import Reference

REFUSALS = [
    r"no file named model\.safetensors",
    r"QuantizeConfig: Unknown quantization",
    r"`is_marlin_format` is no longer supported",
    r"`damp_percent` must between 0 and 1",
    r"Specified `experts_implementation=.*` is not supported",
    r"only supports `.*` group_size",
    r"Loading of a sym=False model",
    r"Missing required quantized weights",
    r"Trying to set a tensor of shape",
    r"You set `ignore_mismatched_sizes` to `False`",
]


def drop_cpu_kernels() -> None:
    """Their limits on the group size are not those that users of a GPU meet."""
    for formats in AUTO_BACKEND_KERNEL_MAPPING.values():
        for kernels in formats.values():
            for backend, kernel in list(kernels.items()):
                if not {DEVICE.ALL, DEVICE.CUDA} & set(kernel.SUPPORTS_DEVICES):
                    del kernels[backend]


def examine(reference: Reference) -> str:
    drop_cpu_kernels()
    # On a CPU it would compute in bf16, whose rounding could hide a small misreading.
    model = GPTQModel.load(reference.folder, device="cpu", dtype=torch.float16)
    with torch.inference_mode():
        return reference.compare(model(reference.ids).logits)
