"""Holds `inspect` and `dequantize` to the `gguf` package, on real files.

Usage: against_gguf.py MODEL QUANTIZATION...

MODEL is the folder of SmolLM2. It is written as GGUF, and llama.cpp then quantizes it, as Q4_K_M for example, and
splits the result. quantcheck, llama-quantize and llama-gguf-split must be on the PATH.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from safetensors import safe_open

MOST_SECONDS = 20
MOST_BYTES = 256 << 20
TENSORS_IN_A_PART = 100
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def run(*words: object, **options: Any) -> None:
    done = subprocess.run([str(word) for word in words], capture_output=True, check=False, **options)
    if done.returncode != 0:
        sys.exit(
            f"{words} ended with status {done.returncode}:\n{(done.stdout + done.stderr).decode(errors='replace')}"
        )


def add_vocabulary(writer: Any, folder: Path, config: Any) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def write_unquantized(folder: Path, path: Path) -> None:
    """conda-forge's llama.cpp comes without its converter."""
    config = json.loads((folder / "config.json").read_text())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_vocabulary(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(folder / "model.safetensors", "np") as stored:
        for name in sorted(stored.keys()):
            weight = stored.get_tensor(name)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp rotates neighbouring rows of a head, and `transformers` its two halves.
                weight = weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            plain = weight.astype(np.float16 if weight.ndim == 2 else np.float32)
            writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), plain)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def limit_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))


def compare(source: Path, tensors: list[Any], dtype: str) -> None:
    output = source.parent / "weights.safetensors"
    start = time.monotonic()
    run("quantcheck", "dequantize", source, "--dtype", dtype, "-o", output, preexec_fn=limit_memory)
    seconds = time.monotonic() - start
    with safe_open(output, "np") as ours:
        if sorted(ours.keys()) != sorted(tensor.name for tensor in tensors):
            sys.exit(f"{source.name}: the tensors' names differ")
        for tensor in tensors:
            expected = gguf.quants.dequantize(tensor.data, tensor.tensor_type).astype(DTYPES[dtype])
            actual = ours.get_tensor(tensor.name)
            if (actual.dtype, actual.shape, actual.tobytes()) != (expected.dtype, expected.shape, expected.tobytes()):
                sys.exit(f"{source.name}: {tensor.name}, of {tensor.tensor_type.name}, differs in {dtype}")
    output.unlink()
    print(f"{source.name} as {dtype}: the same bits, in {seconds:.1f} s")
    if seconds > MOST_SECONDS:
        sys.exit(f"That is more than {MOST_SECONDS} s.")


def main(model: str, *quantizations: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_unquantized(Path(model), folder / "F16.gguf")
        for quantization in quantizations:
            whole = folder / f"{quantization}.gguf"
            run("llama-quantize", folder / "F16.gguf", whole, quantization)
            run("llama-gguf-split", "--split-max-tensors", TENSORS_IN_A_PART, whole, whole.with_suffix(""))
            last_part = max(folder.glob(f"{quantization}-*.gguf"))
            tensors = gguf.GGUFReader(whole).tensors
            print(f"{quantization}: {dict(Counter(tensor.tensor_type.name for tensor in tensors))}")
            run("quantcheck", "inspect", last_part)
            compare(last_part, tensors, "f32")
            for dtype in DTYPES:
                compare(whole, tensors, dtype)


if __name__ == "__main__":
    main(*sys.argv[1:])
