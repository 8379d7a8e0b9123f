"""Packed codes, for the stand-ins of CUDA kernels."""

import torch


def unpack_columns(words: torch.Tensor, bits: int) -> torch.Tensor:
    """[..., C] words to [..., C * 32 / bits] codes, the lowest bits first."""
    shifts = torch.arange(0, 32, bits)
    return ((words[..., None] >> shifts) & (2**bits - 1)).flatten(-2)


def unpack_rows(words: torch.Tensor, bits: int) -> torch.Tensor:
    return unpack_columns(words.T, bits).T
