"""exllamav2. Its own code reads the config, loads the weights and runs the model, by its PyTorch path.

`Extension` stands in for its compiled part, and follows that part's source in what it accepts and how it reads GPTQ.
"""
# mypy: disable-error-code="import-not-found"

import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
from safetensors.torch import load_file
from torch.nn import functional

from loaders.packing import unpack_columns, unpack_rows
from loaders.reference import Reference

REFUSALS = [
    r"KeyError: 'architectures'",
    r"Missing any of the following keys",
    r"rope_scaling key has both `type` and `rope_type`",
    r"Could not find .* in model",
    r"Unknown dtype I8",
    r"^ShapeError",
]

# [K, N] weights and their bias.
Matrix = tuple[torch.Tensor, torch.Tensor]


class ShapeError(Exception):
    """One that the compiled part also raises."""


def read_gptq(qweight: torch.Tensor, qzeros: torch.Tensor, scales: torch.Tensor, g_idx: torch.Tensor) -> torch.Tensor:
    if qweight.shape[1] != 8 * qzeros.shape[1] or qweight.shape[1] != scales.shape[1]:
        raise ShapeError("qweight, qzeros and scales are not those of 4-bit GPTQ")
    codes = unpack_rows(qweight, 4)
    zeros = unpack_columns(qzeros, 4) + 1
    # It reads no group size, but takes the least power of two with which the groups cover the rows.
    group_size = 1
    while group_size * len(scales) < len(codes):
        group_size *= 2
    place = torch.arange(len(codes)) if g_idx.is_meta else g_idx.argsort(stable=True).argsort()
    # Its kernels look for a new group only at every 32nd row.
    groups = place // 32 * 32 // group_size
    return (codes - zeros[groups]) * scales[groups].float()


def key_of(codes: torch.Tensor) -> bytes:
    return bytes(codes.numpy())


class Extension:
    def __init__(self) -> None:
        # EXL2's codes are not decoded here. They are the key to our weights, [K, N] with rows in the stored order.
        self.exl2_weights: dict[bytes, torch.Tensor] = {}

    def learn_exl2_weights(self, reference: Reference) -> None:
        for file in Path(reference.folder).glob("*.safetensors"):
            tensors = load_file(file)
            for name, codes in tensors.items():
                if name.endswith(".q_weight"):
                    layer = name.removesuffix(".q_weight")
                    weights = reference.weights[f"{layer}.weight"].T.float()
                    padded = functional.pad(weights, (0, codes.shape[1] - weights.shape[1]))
                    self.exl2_weights[key_of(codes)] = padded[tensors[f"{layer}.q_invperm"].argsort()]

    def tensor_remap(self, codes: torch.Tensor, columns: torch.Tensor) -> None:
        weights = self.exl2_weights[key_of(codes)]
        codes.copy_(codes[:, columns])
        self.exl2_weights[key_of(codes)] = weights[:, columns]

    def tensor_remap_4bit(self, *_: Any) -> None:
        """The scales have moved with our weights."""

    def stloader_read(self, file: str, offset: int, size: int, target: torch.Tensor) -> None:
        stored = bytearray(Path(file).read_bytes()[offset : offset + size])
        target.copy_(torch.frombuffer(stored, dtype=target.dtype).view(target.shape))

    def make_group_map(self, *arguments: Any) -> Any:
        return exllamav2.ext.make_group_map_py(*arguments)

    def make_q_matrix(self, codes: torch.Tensor, *arguments: Any) -> Matrix:
        invperm = arguments[1]
        qzeros, scales, g_idx, bias = arguments[6:10]
        if not qzeros.is_meta:
            weights = read_gptq(codes, qzeros, scales, g_idx)
        elif invperm.is_meta:
            weights = self.exl2_weights[key_of(codes)]
        else:
            weights = self.exl2_weights[key_of(codes)][invperm.long()]
        if bias.is_meta:
            return weights, torch.zeros(codes.shape[1])
        if len(bias) != codes.shape[1]:
            raise ShapeError("the bias does not fit the weights")
        return weights, bias

    def gemm_half_q_half(self, x: torch.Tensor, matrix: Matrix, y: torch.Tensor, _: bool) -> None:
        weights, bias = matrix
        if weights.shape != (x.shape[1], y.shape[1]):
            raise ShapeError("the weights do not have the shape that the config gives")
        y.copy_(x.float() @ weights + bias)

    def rope_(self, x: torch.Tensor, sin: torch.Tensor, cos: torch.Tensor, *_: Any) -> None:
        """x is [1, tokens, heads, size], and the tables [1, 1, positions, size]."""
        first, second = x.chunk(2, dim=-1)
        tokens = x.shape[1]
        x.copy_(x * cos[0, 0, :tokens, None] + torch.cat([-second, first], dim=-1) * sin[0, 0, :tokens, None])

    def rms_norm(self, x: torch.Tensor, weight: torch.Tensor, y: torch.Tensor, epsilon: float) -> None:
        y.copy_(functional.rms_norm(x.float(), weight.shape, weight.float(), epsilon))

    def layer_norm(
        self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, y: torch.Tensor, epsilon: float
    ) -> None:
        y.copy_(functional.layer_norm(x, weight.shape, weight, bias, epsilon))

    def head_norm(
        self, x: torch.Tensor, weight: torch.Tensor, _: Any, y: torch.Tensor, epsilon: float, is_rms: bool
    ) -> None:
        """x is [1, tokens, heads, size], and the weight [heads, size]."""
        normalize = functional.rms_norm if is_rms else functional.layer_norm
        y.copy_(normalize(x.float(), x.shape[-1:], eps=epsilon) * weight)

    # Without a handle for a fused block, it takes its PyTorch path.
    def make_q_attn(self, *_: Any) -> None:
        return None

    make_q_mlp = make_q_moe_mlp = make_q_attn


EXTENSION = Extension()
sys.modules["exllamav2_ext"] = EXTENSION  # type: ignore[assignment]
torch.cuda.synchronize = MagicMock()

import exllamav2

for module in (exllamav2.model, exllamav2.module, exllamav2.device):
    module._torch_device = lambda _: "cpu"
# It gets a stream for every device that is not yet listed.
exllamav2.device.global_streams[0] = MagicMock()
exllamav2.model.set_device_streams = MagicMock()
exllamav2.model.safe_move_tensor = lambda tensor, *_, **__: tensor


def examine(reference: Reference) -> str:
    EXTENSION.learn_exl2_weights(reference)
    config = exllamav2.ExLlamaV2Config(reference.folder)
    # Its call of PyTorch's attention leaves out the causal mask, whatever the checkpoint.
    config.no_sdpa = True
    model = exllamav2.ExLlamaV2(config)
    model.load()
    return reference.compare(model.forward(reference.ids))
