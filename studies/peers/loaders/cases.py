"""The checkpoints that every loader is given."""

from dataclasses import dataclass, field
from typing import Any

Config = dict[str, Any]

# Marlin's layout wants K in multiples of 128, and vLLM's attention wants heads of at least 32.
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "rms_norm_eps": 1e-5}
LLAMA = SIZES | {"architectures": ["LlamaForCausalLM"]}
MISTRAL = SIZES | {"architectures": ["MistralForCausalLM"], "model_type": "mistral", "sliding_window": None}
QWEN2 = SIZES | {"architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
QWEN3 = SIZES | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "head_dim": 128}
MIXTRAL = SIZES | {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_theta": 1000000.0,
}
GPT2 = {
    "architectures": ["GPT2LMHeadModel"],
    "model_type": "gpt2",
    "n_embd": 256,
    "n_inner": 512,
    "layer_norm_epsilon": 1e-5,
}

# EXL3's encoder takes over a minute for a model of the sizes above.
SMALL = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 1}
SMALL_GPT2 = {"n_embd": 128, "n_inner": 128, "n_head": 2, "n_layer": 1}
TIED = {"tie_word_embeddings": True}
BIASES = {"attention_bias": True, "mlp_bias": True}
WINDOW = {"sliding_window": 7}
QWEN_WINDOW = WINDOW | {"use_sliding_window": True, "max_window_layers": 0}
RAGGED = {"intermediate_size": 448}

BASE = {"rope_theta": 500000.0}
DEFAULT = {"rope_type": "default"}
LINEAR = {"rope_type": "linear", "factor": 4.0}
DYNAMIC = {"rope_type": "dynamic", "factor": 4.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}

SYM = "--format gptq --sym"
ASYM = "--format gptq --asym"
AWQ = "--format awq"
EXL2 = "--format exl2"
EXL3 = "--format exl3"
MISREAD = "--allow-misread"
COMPRESSED = "--to compressed-tensors"


@dataclass(frozen=True)
class Case:
    model: Config
    convert: str
    repack: str = ""
    # Makes some rows of weights positive, so that their zero points are 0.
    has_zero_zeros: bool = False
    # Changes to the finished config.json, for forms that only other programs write. None removes a key.
    edits: Config = field(default_factory=dict)


def rope(scaling: Config) -> Config:
    return {"rope_parameters": BASE | scaling}


ONLY_NEW_ROPE = {"rope_theta": None, "rope_scaling": None}
TYPE_TWICE = BASE | {"rope_scaling": LINEAR | {"type": "linear"}}

CASES = {
    "gptq": Case(LLAMA, SYM),
    "gptq-2-bits": Case(LLAMA, f"{SYM} -b 2"),
    "gptq-3-bits": Case(LLAMA, f"{SYM} -b 3"),
    "gptq-8-bits": Case(LLAMA, f"{SYM} -b 8"),
    "gptq-no-groups": Case(LLAMA, f"{SYM} --group-size -1"),
    "gptq-groups-16": Case(LLAMA, f"{SYM} --group-size 16"),
    "gptq-groups-32": Case(LLAMA, f"{SYM} --group-size 32"),
    "gptq-groups-96": Case(LLAMA, f"{SYM} --group-size 96"),
    "gptq-groups-256": Case(LLAMA, f"{SYM} --group-size 256"),
    "gptq-short-last-group": Case(LLAMA | RAGGED, f"{SYM} --group-size 128"),
    "gptq-act-order": Case(LLAMA, f"{SYM} --act-order"),
    "gptq-act-order-no-groups": Case(LLAMA, f"{SYM} --act-order --group-size -1"),
    "gptq-sym-v2": Case(LLAMA, SYM, "--to gptq_v2"),
    "gptq-tied": Case(LLAMA | TIED, SYM),
    "gptq-biases": Case(LLAMA | BIASES, SYM),
    "gptq-bfloat16": Case(LLAMA | {"torch_dtype": "bfloat16"}, SYM),
    "gptq-float32": Case(LLAMA | {"torch_dtype": "float32"}, SYM),
    "gptq-damp-1": Case(LLAMA, f"{SYM} --damp 1"),
    "gptq-no-architectures": Case(LLAMA, SYM, edits={"architectures": None}),
    "gptq-no-epsilon": Case(LLAMA | {"rms_norm_eps": 1e-6}, SYM, edits={"rms_norm_eps": None}),
    "asym": Case(LLAMA, ASYM),
    "asym-3-bits": Case(LLAMA, f"{ASYM} -b 3"),
    "asym-act-order": Case(LLAMA, f"{ASYM} --act-order"),
    "asym-zeros": Case(LLAMA, ASYM, has_zero_zeros=True),
    "asym-plain": Case(LLAMA, ASYM, "--to gptq --reader plain"),
    "asym-wrap": Case(LLAMA, ASYM, "--to gptq --reader wrap"),
    "asym-carry": Case(LLAMA, ASYM, "--to gptq --reader carry"),
    "asym-wrap-zeros": Case(LLAMA, ASYM, "--to gptq --reader wrap", has_zero_zeros=True),
    "asym-carry-zeros": Case(LLAMA, ASYM, "--to gptq --reader carry", has_zero_zeros=True),
    "asym-wrap-zeros-3-bits": Case(LLAMA, f"{ASYM} -b 3", "--to gptq --reader wrap", has_zero_zeros=True),
    "asym-carry-zeros-3-bits": Case(LLAMA, f"{ASYM} -b 3", "--to gptq --reader carry", has_zero_zeros=True),
    "awq": Case(LLAMA, AWQ),
    "awq-groups-16": Case(LLAMA, f"{AWQ} --group-size 16"),
    "awq-groups-32": Case(LLAMA, f"{AWQ} --group-size 32"),
    "awq-groups-256": Case(LLAMA, f"{AWQ} --group-size 256"),
    "awq-no-groups": Case(LLAMA, f"{SYM} --group-size -1", "--to awq"),
    "awq-tied-biases": Case(LLAMA | TIED | BIASES, AWQ),
    "awq-merged": Case(LLAMA, AWQ, "--to awq --merge-gate-up"),
    "awq-rank": Case(LLAMA, AWQ, "--to awq --tp 2"),
    "exllama": Case(LLAMA, SYM, "--to exllama"),
    "marlin": Case(LLAMA, SYM, "--to marlin"),
    "marlin-for-gptq-marlin": Case(LLAMA, f"{SYM} -b 8", "--to marlin --reader gptq_marlin"),
    "int8": Case(LLAMA, SYM, "--to int8"),
    "gptq-merged": Case(LLAMA, SYM, "--to gptq --merge-gate-up"),
    "gptq-rank": Case(LLAMA, SYM, "--to gptq --tp 2"),
    "compressed": Case(LLAMA, SYM, COMPRESSED),
    "compressed-8-bits-no-groups": Case(LLAMA, f"{SYM} -b 8 --group-size -1", COMPRESSED),
    "compressed-asym-zeros": Case(LLAMA, ASYM, COMPRESSED, has_zero_zeros=True),
    "compressed-asym-3-bits": Case(LLAMA, f"{ASYM} -b 3", COMPRESSED),
    "compressed-awq-tied-biases": Case(LLAMA | TIED | BIASES, f"{AWQ} --group-size 32", COMPRESSED),
    "compressed-qwen3": Case(QWEN3, ASYM, COMPRESSED),
    "compressed-merged": Case(LLAMA, ASYM, f"{COMPRESSED} --merge-gate-up"),
    "exl2": Case(LLAMA, EXL2),
    "exl2-tied": Case(LLAMA | SMALL | TIED | {"attention_bias": True}, EXL2),
    "exl2-biases": Case(LLAMA | SMALL | BIASES, EXL2),
    "exl3": Case(LLAMA | SMALL, EXL3),
    "exl3-without-the-stop": Case(LLAMA | SMALL, EXL3, edits={"experts_implementation": None}),
    "exl3-mcg-tied": Case(LLAMA | SMALL | TIED, f"{EXL3} --codebook mcg"),
    "exl3-3inst-biases": Case(LLAMA | SMALL | BIASES, f"{EXL3} --codebook 3inst"),
    "exl3-tied-plain-head": Case(LLAMA | SMALL | TIED, f"{EXL3} -hb 16"),
    "mistral-gptq": Case(MISTRAL, SYM),
    "mistral-window-gptq": Case(MISTRAL | WINDOW, SYM),
    "mistral-window-exl3": Case(MISTRAL | SMALL | WINDOW, f"{EXL3} {MISREAD}"),
    "qwen2-gptq": Case(QWEN2, SYM),
    "qwen2-awq": Case(QWEN2, AWQ),
    "qwen2-exl2": Case(QWEN2 | SMALL, EXL2),
    "qwen2-exl3": Case(QWEN2 | SMALL, EXL3),
    "qwen2-window-gptq": Case(QWEN2 | QWEN_WINDOW, SYM),
    "qwen3-gptq": Case(QWEN3, SYM),
    "qwen3-awq": Case(QWEN3 | TIED, AWQ),
    "qwen3-exl2": Case(QWEN3 | SMALL, f"{EXL2} {MISREAD}"),
    "qwen3-exl3": Case(QWEN3 | SMALL | TIED | {"head_dim": 64}, EXL3),
    "mixtral-gptq": Case(MIXTRAL, SYM),
    "mixtral-default-rope": Case(MIXTRAL, SYM, edits=ONLY_NEW_ROPE | {"rope_parameters": None}),
    "mixtral-without-the-stop": Case(MIXTRAL, AWQ, edits={"experts_implementation": None}),
    "mixtral-awq": Case(MIXTRAL, AWQ),
    "mixtral-exl2": Case(MIXTRAL | SMALL, EXL2),
    "mixtral-exl3": Case(MIXTRAL | SMALL | {"num_local_experts": 2}, EXL3),
    "gpt2-gptq": Case(GPT2, SYM),
    "gpt2-awq": Case(GPT2, AWQ),
    "gpt2-int8": Case(GPT2, SYM, "--to int8"),
    "gpt2-exl2": Case(GPT2 | SMALL_GPT2, EXL2),
    "gpt2-exl3": Case(GPT2 | SMALL_GPT2, EXL3),
    "rope-base": Case(LLAMA | rope(DEFAULT), SYM),
    "rope-linear": Case(LLAMA | rope(LINEAR), SYM),
    "rope-dynamic": Case(LLAMA | rope(DYNAMIC), SYM),
    "rope-llama3": Case(LLAMA | rope(LLAMA3), SYM),
    "rope-llama3-exl3": Case(LLAMA | SMALL | rope(LLAMA3), EXL3),
    "rope-dynamic-exl3": Case(LLAMA | SMALL | rope(DYNAMIC), EXL3),
    "rope-old-linear": Case(LLAMA | BASE | {"rope_scaling": {"type": "linear", "factor": 4.0}}, SYM),
    "rope-type-twice": Case(LLAMA | rope(LINEAR), SYM, edits=TYPE_TWICE),
    "only-new-rope-base": Case(LLAMA | rope(DEFAULT), SYM, edits=ONLY_NEW_ROPE),
    "only-new-rope-llama3": Case(LLAMA | rope(LLAMA3), SYM, edits=ONLY_NEW_ROPE),
    "only-new-rope-llama3-exl3": Case(LLAMA | SMALL | rope(LLAMA3), EXL3, edits=ONLY_NEW_ROPE),
}
