"""The references as functions. Weights are [k, n]: a row is an input channel.

A layer is a dict of tensors under a checkpoint's names. A layout is a format's name, such as gptq, exl3, fp8 or nvfp4;
the error for an unknown one lists all. Results are PyTorch's tensors if an argument is one, and otherwise NumPy's.

`quantize` and `dequantize` also take GGUF's types, such as q4_k or gguf_mxfp4. Such a layer is {"weight": blocks}, with
a row of bytes for each output, and it dequantizes to fp32.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from quantcheck import _library
from quantcheck._tensors import Tensor, is_tensor, is_torch, to_numpy, to_torch


def compute(function: str, options: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    reply = _library.ask(function, options, ((name, to_numpy(name, tensor)) for name, tensor in given.items()))
    device = next((tensor.device for tensor in given.values() if is_torch(tensor)), None)
    results = {name: array if device is None else to_torch(array, device) for name, array in reply.tensors.items()}
    return {**reply.document, **results}


def split(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Into scalars and tensors."""
    tensors = {name: value for name, value in arguments.items() if is_tensor(value)}
    return {name: value for name, value in arguments.items() if name not in tensors and value is not None}, tensors


def reference(contract: str, /, *, format: str = "", **arguments: Any) -> dict[str, Tensor]:
    """The outputs of any contract, for all the scalars and inputs that `quantcheck list CONTRACT` names.

    With `arithmetic`, they are those of a kernel that declares it, such as "scale_rule=rceil" for mxfp4.quantize.
    `format` is as for `check`.
    """
    scalars, tensors = split(arguments)
    flags_as_numbers = {name: int(value) if isinstance(value, bool) else value for name, value in scalars.items()}
    return compute("qc_reference", {"contract": contract, "format": format, "scalars": flags_as_numbers}, tensors)


def quantize(
    weight: Tensor,
    layout: str = "gptq",
    *,
    bits: int | Sequence[int] | None = None,
    group_size: int | Sequence[int] | None = None,
    symmetric: bool | None = None,
    hessian: Tensor | None = None,
    act_order: bool = False,
    zero_reader: str | None = None,
    proportions: Sequence[float] | None = None,
    codebook: str | None = None,
    seed: int | None = None,
    strategy: str | None = None,
    element: str | None = None,
) -> dict[str, Tensor]:
    """A layer for these weights: rounded to nearest, or with a [k, k] `hessian`, by the format's error feedback.

    The defaults are 4 bits in groups of 128, or the only sizes that the format has. Layers are symmetric by default,
    but for AWQ. EXL2 takes lists of `bits` and `proportions`, and always sorts by the Hessian. EXL3 has no groups, and
    takes a `codebook`, and a `seed` for its signs.

    compressed-tensors, fp8, w8a8, mxfp4 and nvfp4 follow that library's min-max rule, in the type of `weight`. The
    first three take a `strategy`: "tensor", "channel", "group" or "block". fp8 also has the `element` "e5m2".
    """
    options = {
        "layout": layout,
        "bits": bits,
        "group_size": group_size,
        "symmetric": symmetric,
        "act_order": act_order,
        "zero_reader": zero_reader,
        "proportions": proportions,
        "codebook": codebook,
        "seed": seed,
        "strategy": strategy,
        "element": element,
    }
    return compute("qc_quantize", options, {"weight": weight, "hessian": hessian})


def unpack(
    layer: Mapping[str, Tensor],
    layout: str = "gptq",
    *,
    bits: int | None = None,
    group_size: int | None = None,
    zero_reader: str | None = None,
) -> dict[str, Any]:
    """What `pack` takes: bits, codes [k, n], true zeros and scales [groups, n], and g_idx [k].

    EXL2 has codes in sorted rows, scale_codes, scale_max, perm, group_bits and group_rows; EXL3 has bits, codebook,
    states, suh and svh. `bits` and `group_size` follow from the shapes, except a group size that GEMV layouts pad or
    that does not divide k. `zero_reader` says how gptq's zero points are stored; by default "wrap".

    fp8, w8a8, mxfp4 and nvfp4 have a column of scales for each block, no g_idx, and their `element` and `convention`.
    A global scale and the activations' scales keep their names.
    """
    return compute(
        "qc_unpack", {"layout": layout, "bits": bits, "group_size": group_size, "zero_reader": zero_reader}, layer
    )


def pack(
    fields: Mapping[str, Any],
    layout: str = "gptq",
    *,
    bits: int | None = None,
    group_size: int | None = None,
    zero_reader: str | None = None,
) -> dict[str, Tensor]:
    """The inverse of `unpack`. Without g_idx, groups are consecutive. It refuses what the layout cannot hold."""
    scalars, tensors = split(fields)
    options, _ = split({"layout": layout, "bits": bits, "group_size": group_size, "zero_reader": zero_reader})
    return compute("qc_pack", scalars | options, tensors)


def dequantize(
    layer: Mapping[str, Tensor],
    layout: str = "gptq",
    *,
    bits: int | None = None,
    group_size: int | None = None,
    zero_reader: str | None = None,
) -> Tensor:
    """The weights, [k, n] with any padding, in the type of the layout's own code. The options are `unpack`'s."""
    options = {"layout": layout, "bits": bits, "group_size": group_size, "zero_reader": zero_reader}
    return compute("qc_dequantize", options, layer)["weight"]


def repack(
    layer: Mapping[str, Tensor],
    source: str,
    target: str,
    *,
    bits: int | None = None,
    group_size: int | None = None,
    zero_reader: str | None = None,
    target_zero_reader: str | None = None,
) -> dict[str, Tensor]:
    """The same codes and scales in another layout. The options describe the source, as for `unpack`."""
    options = {"layout": source, "target": target, "bits": bits, "group_size": group_size, "zero_reader": zero_reader}
    fields = compute("qc_unpack", options, layer)
    return pack(fields, target, zero_reader=target_zero_reader)
