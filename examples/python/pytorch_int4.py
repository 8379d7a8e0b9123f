"""PyTorch's own 4-bit product for the CPU, as it is. Run: python examples/python/pytorch_int4.py"""

import torch

import quantcheck

# One zero point for each group and column, consecutive groups, and the shapes that the operator takes.
ACCEPTS = "bits=4 act_order=0 group_size=32,64,128,256 k%256 n%16 m>=1 dtype=f16 bias_dtype=none swiglu=0"


def prepare(qweight: torch.Tensor, qzeros: torch.Tensor, scales: torch.Tensor, zero_reader: str) -> object:
    """PyTorch computes (code - 8) * scale + offset, with the offset in the type of x."""
    layer = quantcheck.unpack({"qweight": qweight, "qzeros": qzeros, "scales": scales}, zero_reader=zero_reader)
    packed = torch._convert_weight_to_int4pack_for_cpu(layer["codes"].T.int().contiguous(), 1)
    offsets = (8 - layer["zeros"]) * scales.float()
    return {"packed": packed, "grids": torch.stack([scales.float(), offsets], dim=-1)}


def int4_product(x: torch.Tensor, packed: torch.Tensor, grids: torch.Tensor, group_size: int) -> torch.Tensor:
    return torch._weight_int4pack_mm_for_cpu(x.flatten(0, 1).float().contiguous(), packed, group_size, grids).half()


if __name__ == "__main__":
    report = quantcheck.assert_correct(
        int4_product, "gptq.matmul", prepare=prepare, tensors="torch", accepts=ACCEPTS, arithmetic="weights=exact"
    )
    print(report)
