"""Holds the pipeline to `transformers` on the CPU. Each task prints its figures, and fails if they miss their target.

logits MODEL TEXT       the unquantized forward pass, against fp32 and with its own fp16 run as the measure
tiny CASES              the same for each tiny model of the tests, whose recorded perplexities it checks
load MODEL TEXT         a GPTQ model through its loader (GPTQModel)
compressed MODEL TEXT   a compressed-tensors model through its loader, in fp32
activations MODELS      tiny compressed-tensors models whose activations are quantized
speed MODEL OTHERS      its generation in fp32, against ours on each of the quantized models
"""

import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

PROGRAMS = Path(__file__).resolve().parents[2] / "build/bin"
ROWS = 4
MOST_ERROR_OVER_FP16 = 2
PERPLEXITY_TOLERANCE = 0.002
LOADER_TOLERANCE = 0.01
COMPRESSED_TOLERANCE = 0.001
MOST_SHARE_OF_EFFECT = 0.5
TINY_VOCABULARY = 32
LEAST_SPEEDUP = 5
PROMPT = [504, 3575, 282, 4649, 314]
NEW_TOKENS = 64
SPEED_ROUNDS = 5


def quantcheck(*arguments: object) -> Any:
    with tempfile.NamedTemporaryFile() as report:
        command = [PROGRAMS / "quantcheck", *arguments, "--device", "cpu", "--json", report.name]
        subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(report.name).read_text())


def our_logits(model: str, text: str, *options: object) -> tuple[torch.Tensor, torch.Tensor, float]:
    with tempfile.NamedTemporaryFile() as file:
        report = quantcheck("perplexity", model, "--text", text, "--rows", ROWS, "--logits", file.name, *options)
        tensors = load_file(file.name)
        return tensors["input_ids"].clone(), tensors["logits"].float(), report["perplexity"]


def their_logits(model: str, ids: torch.Tensor, **options: object) -> torch.Tensor:
    network = AutoModelForCausalLM.from_pretrained(model, **options)
    # PyTorch's fp16 product on the CPU is many times slower for GPT-2's order in memory. No value changes.
    for module in network.modules():
        if type(module).__name__ == "Conv1D":
            module.weight.data = module.weight.data.t().contiguous().t()
    with torch.inference_mode():
        return torch.cat([network(row[None]).logits.float() for row in ids])


def perplexity(logits: torch.Tensor, ids: torch.Tensor) -> float:
    return math.exp(torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()).item())


def compare_unquantized(model: str, text: str, *options: object) -> tuple[bool, float]:
    ids, ours, our_perplexity = our_logits(model, text, *options)
    exact = their_logits(model, ids, dtype=torch.float32)
    errors = [found - exact for found in (ours, their_logits(model, ids, dtype=torch.float16))]
    largest = [error.abs().max().item() for error in errors]
    typical = [error.square().mean().sqrt().item() for error in errors]
    wanted = perplexity(exact, ids)
    print(
        f"  largest error {largest[0]:.4f}, its fp16 {largest[1]:.4f}; RMS {typical[0]:.5f}, its fp16 {typical[1]:.5f}"
    )
    print(f"  perplexity {our_perplexity:.4f}, its fp32 {wanted:.4f}")
    is_close = all(own <= MOST_ERROR_OVER_FP16 * other for own, other in (largest, typical))
    return is_close and abs(our_perplexity / wanted - 1) <= PERPLEXITY_TOLERANCE, wanted


def logits(model: str, text: str) -> bool:
    print(model)
    return compare_unquantized(model, text)[0]


def tiny(cases: str) -> bool:
    verdicts = []
    for name, case in json.loads(Path(cases).read_text()).items():
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([PROGRAMS / "make_tiny_model", folder, json.dumps(case["config"])], check=True)
            is_close, wanted = compare_unquantized(f"{folder}/model", f"{folder}/tokens.safetensors", "--length", 48)
        verdicts.append(is_close and math.isclose(wanted, case["perplexity"], rel_tol=1e-4))
    return all(verdicts)


def load(model: str, text: str) -> bool:
    ids, _, ours = our_logits(model, text)
    theirs = perplexity(their_logits(model, ids, device_map="cpu"), ids)
    print(f"{model}: perplexity {ours:.4f}, through its loader {theirs:.4f}")
    return abs(ours / theirs - 1) <= LOADER_TOLERANCE


def compressed(model: str, text: str) -> bool:
    ids, _, ours = our_logits(model, text, "--length", 128)
    theirs = perplexity(their_logits(model, ids, dtype=torch.float32), ids)
    print(f"{model}: perplexity {ours:.4f}, through its loader {theirs:.4f}")
    return abs(ours / theirs - 1) <= COMPRESSED_TOLERANCE


def widened_logits(model: str, ids: torch.Tensor) -> torch.Tensor:
    """The first call dequantizes the weights, in bf16. The second then quantizes activations in fp32, as we do."""
    network = AutoModelForCausalLM.from_pretrained(model)
    with torch.no_grad():
        network(ids[:1])
        for parameter in network.parameters():
            if parameter.dtype == torch.bfloat16:
                parameter.data = parameter.data.float()
        return torch.cat([network(row[None]).logits for row in ids])


def copy_quantizing_input_of(module: str | None, model: str, folder: Path) -> str:
    """Each further quantized input would magnify fp16's rounding, until that hid a wrong rule."""
    config = json.loads(Path(model, "config.json").read_text())
    groups = config["quantization_config"]["config_groups"]
    own = next((group for group in groups.values() if module in group["targets"]), groups["group_0"]).copy()
    for group in groups.values():
        group["input_activations"] = None
    if module:
        groups["last"] = own | {"targets": [module]}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").symlink_to(Path(model, "model.safetensors").resolve())
    return str(folder)


def activations(*models: str) -> bool:
    verdicts = []
    for model, module in itertools.product(models, ("model.layers.0.self_attn.v_proj", "model.layers.0.mlp.down_proj")):
        with tempfile.TemporaryDirectory() as folder:
            quantized = copy_quantizing_input_of(module, model, Path(folder, "quantized"))
            tokens = torch.randint(TINY_VOCABULARY, (ROWS, 48), generator=torch.Generator().manual_seed(1))
            save_file({"input_ids": tokens}, f"{folder}/tokens.safetensors")
            ids, ours, _ = our_logits(quantized, f"{folder}/tokens.safetensors")
            theirs = widened_logits(quantized, ids)
            without = widened_logits(copy_quantizing_input_of(None, model, Path(folder, "plain")), ids)
        error, effect = (((other - theirs).norm(dim=2) / theirs.norm(dim=2)).median() for other in (ours, without))
        print(f"{model}, {module}: our logits differ by {error:.4f}; quantizing its input changes them by {effect:.4f}")
        verdicts.append(bool(error < MOST_SHARE_OF_EFFECT * effect))
    return all(verdicts)


def speed(model: str, *quantized: str) -> bool:
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

    def seconds_for(tokens: int) -> float:
        start = time.perf_counter()
        network.generate(torch.tensor([PROMPT]), do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)
        return time.perf_counter() - start

    seconds_for(1)
    ours = ["--prompt-ids", ",".join(map(str, PROMPT)), "--tokens", NEW_TOKENS, "--ignore-eos"]
    rates: dict[str, list[float]] = {name: [] for name in (model, *quantized)}
    # Neither side counts the prompt.
    for _ in range(SPEED_ROUNDS):
        rates[model].append((NEW_TOKENS - 1) / (seconds_for(NEW_TOKENS) - seconds_for(1)))
        for name in quantized:
            rates[name].append(quantcheck("infer", name, *ours)["tokens_per_second"])
    medians = {name: statistics.median(values) for name, values in rates.items()}
    for name, rate in medians.items():
        print(f"{name}: {rate:.1f} tokens per second, {rate / medians[model]:.2f} times transformers")
    return all(medians[name] >= LEAST_SPEEDUP * medians[model] for name in quantized)


TASKS: dict[str, Callable[..., bool]] = {
    task.__name__: task for task in (logits, tiny, load, compressed, activations, speed)
}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    sys.exit(0 if TASKS[sys.argv[1]](*sys.argv[2:]) else 1)
