// What a module's name says about it, in the naming of Hugging Face's models.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace quantcheck {

// "a.b.c" has the parent "a.b" and the leaf "c".
inline std::string leaf_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }
inline std::string parent_of(const std::string& name) {
  return name.substr(0, std::max<std::ptrdiff_t>(0, std::ssize(name) - std::ssize(leaf_of(name)) - 1));
}
inline std::string child_of(const std::string& parent, const std::string& leaf) {
  return parent.empty() ? leaf : parent + "." + leaf;
}

inline bool has_any(const std::string& name, const std::vector<std::string>& parts) {
  return std::ranges::any_of(parts, [&](const std::string& part) { return name.find(part) != std::string::npos; });
}
inline bool leaf_is(const std::string& name, std::initializer_list<std::string_view> leaves) {
  return std::ranges::count(leaves, leaf_of(name)) != 0;
}

// A tensor's module is its parent. Only gpt-oss, as Hugging Face has it, joins the two with an underscore.
inline bool has_joined_name(const std::string& tensor) {
  return tensor.ends_with("_proj_blocks") || tensor.ends_with("_proj_scales");
}
inline std::string module_of(const std::string& tensor) {
  return has_joined_name(tensor) ? tensor.substr(0, tensor.rfind('_')) : parent_of(tensor);
}

inline bool is_lm_head(const std::string& module) { return leaf_is(module, {"lm_head"}); }
inline bool is_embedding(const std::string& module) {
  return leaf_is(module, {"embed_tokens", "wte", "word_embeddings", "embed_in"});
}
inline bool is_fused_qkv(const std::string& module) {
  return leaf_is(module, {"qkv_proj", "query_key_value", "c_attn", "W_pack"});
}
inline bool is_qkv(const std::string& module) {
  return is_fused_qkv(module) || leaf_is(module, {"q_proj", "k_proj", "v_proj"});
}
inline bool is_router(const std::string& module) { return leaf_is(module, {"gate"}); }
// GPT-2's Conv1D layers are stored [K, N], and all others [N, K].
inline bool has_input_rows(const std::string& name) { return has_any(name, {"c_attn", "c_proj", "c_fc"}); }

// Modules that vLLM runs as one layer.
struct FusedLayer {
  std::string name;
  std::vector<std::string> parts;
};

// It has no parts if the module is not one of such a layer's.
inline FusedLayer fused_layer_of(const std::string& module) {
  static const std::vector<FusedLayer> all{
      {"qkv_proj", {"q_proj", "k_proj", "v_proj"}}, {"gate_up_proj", {"gate_proj", "up_proj"}}, {"w13", {"w1", "w3"}}};
  for (FusedLayer fused : all) {
    if (std::ranges::count(fused.parts, leaf_of(module)) == 0) continue;
    fused.name = child_of(parent_of(module), fused.name);
    for (std::string& part : fused.parts) part = child_of(parent_of(module), part);
    return fused;
  }
  return {module};
}

// How tensor parallelism divides a linear layer.
enum class Division : std::uint8_t { kUnknown, kColumns, kRows };

inline Division division_of(const std::string& module) {
  if (is_qkv(module) || leaf_is(module, {"gate_proj", "up_proj", "gate_up_proj", "w1", "w3", "fc1", "dense_h_to_4h"}))
    return Division::kColumns;
  return leaf_is(module, {"o_proj", "out_proj", "down_proj", "w2", "fc2", "dense", "dense_4h_to_h"})
             ? Division::kRows
             : Division::kUnknown;
}

// What comes before the block's number, such as "model.layers.".
inline std::string stack_of(const std::string& module) { return module.substr(0, module.find_first_of("0123456789")); }
// The same with the number, such as "model.layers.7.". Empty for a module outside the blocks.
inline std::string block_of(const std::string& module) {
  const std::size_t digits = stack_of(module).size();
  const std::size_t end = module.find_first_not_of("0123456789", digits);
  const bool is_numbered = digits > 0 && end != std::string::npos && module[digits - 1] == '.' && module[end] == '.';
  return is_numbered ? module.substr(0, end + 1) : "";
}

}  // namespace quantcheck
