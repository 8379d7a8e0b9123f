#include "quant/model/layout.hpp"

#include <fmt/format.h>

namespace quantcheck::quant {
namespace {

ModuleLayout experts_of(const Architecture& model, Index block, const std::string& prefix) {
  ModuleLayout module{ModuleLayout::kExperts, block, prefix + "block_sparse_moe", prefix + "post_attention_layernorm"};
  module.router = {"gate", 0, model.hidden, model.experts, module.key + ".gate"};
  module.has_silu_experts = model.activation == "silu";
  for (int expert = 0; expert < model.experts; ++expert) {
    const auto add = [&](const char* role, int input, Index k, Index n) {
      module.matrices.push_back(
          {role, 2 * expert + input, k, n, fmt::format("{}.experts.{}.{}", module.key, expert, role)});
    };
    add("w1", 0, model.hidden, model.inner);
    add("w3", 0, model.hidden, model.inner);
    add("w2", 1, model.inner, model.hidden);
  }
  return module;
}

void add_llama_block(const Architecture& model, Index block, std::vector<ModuleLayout>& modules) {
  const std::string prefix = fmt::format("model.layers.{}.", block);
  const auto add = [&](const char* role, int input, Index k, Index n) {
    ModuleLayout& module = modules.back();
    const bool attention_bias = input == 0 ? model.biases.qkv : model.biases.attention_output;
    module.matrices.push_back({role, input, k, n, module.key + "." + role});
    module.matrices.back().may_have_bias = module.kind == ModuleLayout::kMlp ? model.biases.mlp : attention_bias;
  };
  modules.push_back({ModuleLayout::kAttention, block, prefix + "self_attn", prefix + "input_layernorm"});
  add("q_proj", 0, model.hidden, model.heads * model.head_size);
  add("k_proj", 0, model.hidden, model.kv_heads * model.head_size);
  add("v_proj", 0, model.hidden, model.kv_heads * model.head_size);
  add("o_proj", 1, model.heads * model.head_size, model.hidden);
  if (model.has_head_norms) modules.back().head_norms = {prefix + "self_attn.q_norm", prefix + "self_attn.k_norm"};
  if (model.experts != 0) return modules.push_back(experts_of(model, block, prefix));
  modules.push_back({ModuleLayout::kMlp, block, prefix + "mlp", prefix + "post_attention_layernorm"});
  if (!model.is_gpt2) add("gate_proj", 0, model.hidden, model.inner);
  add("up_proj", 0, model.hidden, model.inner);
  add("down_proj", 1, model.inner, model.hidden);
}

void rename_for_gpt2(ModuleLayout& module, const std::string& stack, bool fused) {
  const std::string prefix = fmt::format("{}{}.", stack, module.block);
  const bool is_mlp = module.kind == ModuleLayout::kMlp;
  module.norm = prefix + (is_mlp ? "ln_2" : "ln_1");
  for (Index i = 0; MatrixLayout & matrix : module.matrices) {
    matrix.input_rows = true;
    if (is_mlp) {
      matrix.stored = prefix + (matrix.input == 0 ? "mlp.c_fc" : "mlp.c_proj");
    } else if (fused && matrix.input == 1) {
      matrix.stored = prefix + "attn.c_proj";
    } else if (fused) {
      matrix.stored = prefix + "attn.c_attn";
      matrix.first_column = i++ * matrix.n;
      matrix.stored_n = 3 * matrix.n;
    }
  }
}

}  // namespace

Index ModuleLayout::weights() const {
  Index sum = 0;
  for (const MatrixLayout& matrix : matrices) sum += matrix.k * matrix.n;
  return sum;
}

ModelLayout lay_out_model(const Architecture& model, Naming naming) {
  ModelLayout layout{"model.embed_tokens"};
  for (Index block = 0; block < std::ssize(model.blocks); ++block) add_llama_block(model, block, layout.modules);
  std::string last_norm = "model.norm";
  if (model.is_gpt2 && naming == Naming::kExllama) {
    layout.positions = "model.wpe";
    for (ModuleLayout& module : layout.modules) rename_for_gpt2(module, "model.layers.", false);
  } else if (model.is_gpt2) {
    const std::string prefix = naming == Naming::kBare ? "" : "transformer.";
    layout.embedding = prefix + "wte";
    layout.positions = prefix + "wpe";
    last_norm = prefix + "ln_f";
    for (ModuleLayout& module : layout.modules) rename_for_gpt2(module, prefix + "h.", true);
  }
  layout.modules.push_back(
      {ModuleLayout::kHead, 0, "lm_head", last_norm, {{"lm_head", 0, model.hidden, model.vocabulary, "lm_head"}}});
  return layout;
}

}  // namespace quantcheck::quant
