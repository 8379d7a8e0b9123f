// Whether the tensors are a whole model, and the one that config.json describes.
#include <fmt/ranges.h>

#include <regex>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/module_names.hpp"

namespace quantcheck {
namespace {

using ModuleNames = std::set<std::string>;
using Blocks = std::map<Index, ModuleNames>;  // By their numbers, with names from the block on.

// GPT-2 has names of its own for the sizes.
std::optional<Index> either_size(const ModelConfig& config, const char* key, const char* gpt2_key) {
  const std::optional<Index> size = config.size(key);
  return size ? size : config.size(gpt2_key);
}

std::map<std::string, Blocks> stacks_of(const ModelFiles& files) {
  constexpr std::size_t kMostDigits = 9;
  std::map<std::string, Blocks> stacks;
  for (const auto& [name, place] : files.tensors()) {
    const std::string block = block_of(name);
    const std::string stack = stack_of(name);
    // Files differ in whether they store buffers, such as RoPE's frequencies or a mask.
    const bool is_buffer = leaf_is(name, {"inv_freq", "bias", "masked_bias"});
    if (block.empty() || is_buffer || block.size() > stack.size() + kMostDigits) continue;
    stacks[stack][std::stoll(block.substr(stack.size()))].insert(parent_of(name.substr(block.size())));
  }
  return stacks;
}

// The modules that a block must have beside one that it has.
ModuleNames partners_of(const std::string& module, bool is_known_type) {
  const std::vector<ModuleNames> kEverywhere{{"gate_proj", "up_proj", "down_proj"}, {"w1", "w3", "w2"}};
  const ModuleNames kAttention{"q_proj", "k_proj", "v_proj", "o_proj"};
  const std::string leaf = leaf_of(module);
  ModuleNames leaves = is_known_type && kAttention.contains(leaf) ? kAttention : ModuleNames();
  for (const ModuleNames& gated : kEverywhere) {
    // Some MLPs have no gate, so only a gate calls for the others.
    if (gated.contains(leaf) && leaf_is(module, {"gate_proj", "w3"})) leaves = gated;
  }
  ModuleNames partners;
  for (const std::string& other : leaves) partners.insert(child_of(parent_of(module), other));
  return partners;
}

// What each block of a known type has, apart from what partners_of() adds.
ModuleNames modules_by_type(const ModelConfig& config, const ModuleNames& block) {
  const std::string type = config.model_type();
  if (!config.has_known_type()) return {};
  if (type == "gpt2") {
    ModuleNames modules{"ln_1", "ln_2", "mlp.c_fc", "mlp.c_proj"};
    if (!block.contains("self_attn.q_proj")) modules.insert({"attn.c_attn", "attn.c_proj"});
    return modules;
  }
  ModuleNames modules{"input_layernorm", "post_attention_layernorm", "self_attn.q_proj"};
  if (type == "qwen3") modules.insert({"self_attn.q_norm", "self_attn.k_norm"});
  if (type != "mixtral") modules.insert(block.contains("mlp.gate_up_proj") ? "mlp.down_proj" : "mlp.gate_proj");
  return modules;
}

void add_absent_modules(const ModelConfig& config, const std::string& stack, const Blocks& blocks,
                        std::vector<std::string>& absent) {
  // Blocks may be of several kinds. One that has only a part of what most others have is not a kind of its own.
  std::map<ModuleNames, int> kinds;
  for (const auto& [number, modules] : blocks) ++kinds[modules];
  const ModuleNames& usual = std::ranges::max_element(kinds, {}, [](const auto& kind) {
                               return std::pair(kind.second, kind.first.size());
                             })->first;

  for (const auto& [number, modules] : blocks) {
    ModuleNames wanted = modules_by_type(config, modules);
    wanted.insert(modules.begin(), modules.end());
    if (std::ranges::includes(usual, modules)) wanted.insert(usual.begin(), usual.end());
    for (const std::string& module : ModuleNames(wanted)) wanted.merge(partners_of(module, config.has_known_type()));
    for (const std::string& module : wanted) {
      if (!modules.contains(module)) absent.push_back(fmt::format("{}{}.{}", stack, number, module));
    }
  }
}

void add_absent_blocks(const std::string& stack, const Blocks& blocks, Index depth, std::vector<std::string>& absent) {
  Index next = 0;
  const auto add_up_to = [&](Index end) {
    if (end == next + 1) absent.push_back(fmt::format("{}{}", stack, next));
    if (end > next + 1) absent.push_back(fmt::format("{0}{1} to {0}{2}", stack, next, end - 1));
    next = end + 1;
  };
  for (const auto& [number, modules] : blocks) add_up_to(number);
  add_up_to(depth);
}

void add_absent_shards(const ModelFiles& files, std::vector<std::string>& absent) {
  static const std::regex numbered(R"((.*-)(\d{5})(-of-(\d{5})\.safetensors))");
  std::set<std::string> wanted;
  std::set<std::string> present;
  for (const SafetensorsFile& file : files.files()) {
    const std::string name = file.path().filename();
    std::smatch parts;
    present.insert(name);
    if (!wanted.empty() || !files.index().empty() || !std::regex_match(name, parts, numbered)) continue;
    // Most writers count from 1, and a few from 0.
    const int first = std::min(1, std::stoi(parts[2]));
    for (int i = first; i < first + std::stoi(parts[4]); ++i)
      wanted.insert(fmt::format("{}{:05}{}", parts.str(1), i, parts.str(3)));
  }
  std::ranges::set_difference(wanted, present, std::back_inserter(absent));
}

void add_absent_ends(const Checkpoint& checkpoint, std::vector<std::string>& absent) {
  const auto has = [&](const auto& is_it) {
    return std::ranges::any_of(checkpoint.files.tensors(), [&](const auto& entry) {
      return block_of(entry.first).empty() && is_it(parent_of(entry.first));
    });
  };
  if (!checkpoint.config.has_known_type()) return;
  if (!has(is_embedding)) absent.emplace_back("the embedding");
  if (!has([](const std::string& module) { return leaf_is(module, {"norm", "ln_f"}); }))
    absent.emplace_back("the final norm");
  const nlohmann::ordered_json usually_tied = checkpoint.config.model_type() == "gpt2";
  if (checkpoint.config.document.value("tie_word_embeddings", usually_tied) == false && !has(is_lm_head))
    absent.emplace_back("lm_head");
}

void check_sizes(Checkpoint& checkpoint) {
  const ModelConfig& config = checkpoint.config;
  const std::optional<Index> hidden = either_size(config, "hidden_size", "n_embd");
  const auto contradict = [&](const std::string& name, const std::string& found, const Shape& wanted) {
    checkpoint.add(Remark::kMislabelled, "config_mismatch", name,
                   fmt::format("it is {}, and config.json calls for [{}]; is that another model's?", found,
                               fmt::join(wanted, ", ")));
  };
  for (const auto& [name, place] : checkpoint.files.tensors()) {
    const TensorSpec& spec = place.entry->spec;
    if (!hidden || !is_embedding(parent_of(name)) || leaf_of(name) != "weight" || spec.shape.size() != 2) continue;
    const Shape wanted{config.size("vocab_size").value_or(spec.shape[0]), *hidden};
    // Other types may pad their vocabulary, and a model with several parts has several embeddings.
    const bool is_text = name == "model.embed_tokens.weight" || name.starts_with("transformer.");
    if (config.has_known_type() ? spec.shape != wanted
                                : is_text && spec.shape[1] != *hidden && !config.size("word_embed_proj_dim"))
      contradict(name, spec.describe(), wanted);
  }

  const bool is_part_of_rank = !config.quantization.empty() && config.quantization[0].ranks > 1;
  if (!config.has_known_type() || is_part_of_rank) return;
  for (const auto& [name, layer] : checkpoint.layers) {
    const std::optional<Shape> wanted = shape_by_config(config, name);
    if (wanted && checkpoint.is_sound(layer) && !layer.holds(wanted->at(1), wanted->at(0)))
      contradict(name, fmt::format("[{}, {}]", layer.n, layer.k), *wanted);
  }
}

}  // namespace

std::optional<Shape> shape_by_config(const ModelConfig& config, const std::string& module) {
  const Index hidden = either_size(config, "hidden_size", "n_embd").value_or(0);
  const Index inner =
      either_size(config, "intermediate_size", "n_inner").value_or(config.size("n_embd").value_or(0) * 4);
  const Index heads = either_size(config, "num_attention_heads", "n_head").value_or(0);
  const Index head_size =
      config.size("head_dim").value_or(heads == 0 || config.model_type() == "qwen3" ? 0 : hidden / heads);
  // Without this key, each type has a default of its own.
  const bool has_equal_heads =
      !config.has_known_type() || config.model_type() == "llama" || config.model_type() == "gpt2";
  const Index kv_heads = config.size("num_key_value_heads").value_or(has_equal_heads ? heads : 0);

  Shape shape{0, 0};
  if (is_lm_head(module)) shape = {config.size("vocab_size").value_or(0), hidden};
  if (leaf_is(module, {"q_proj"})) shape = {heads * head_size, hidden};
  if (leaf_is(module, {"k_proj", "v_proj"})) shape = {kv_heads * head_size, hidden};
  if (leaf_is(module, {"c_attn"})) shape = {3 * hidden, hidden};
  if (leaf_is(module, {"o_proj"}) || module.ends_with("attn.c_proj")) shape = {hidden, heads * head_size};
  if (leaf_is(module, {"gate_proj", "up_proj", "w1", "w3", "c_fc"})) shape = {inner, hidden};
  if (leaf_is(module, {"gate_up_proj"})) shape = {2 * inner, hidden};
  if (leaf_is(module, {"down_proj", "w2"}) || module.ends_with("mlp.c_proj")) shape = {hidden, inner};
  return std::ranges::count(shape, 0) == 0 ? std::optional(shape) : std::nullopt;
}

void check_model(Checkpoint& checkpoint) {
  constexpr std::size_t kMostNamed = 12;
  // Only a quantized model is inspected, and one file among others need not be whole.
  if (checkpoint.layers.empty() || !checkpoint.owns_folder) return;
  check_sizes(checkpoint);

  std::vector<std::string> absent;
  add_absent_shards(checkpoint.files, absent);
  const std::map<std::string, Blocks> stacks = stacks_of(checkpoint.files);
  // With several stacks, such as a vision tower's, it is not known which the config counts.
  const Index depth =
      stacks.size() == 1 ? either_size(checkpoint.config, "num_hidden_layers", "n_layer").value_or(0) : 0;
  for (const auto& [stack, blocks] : stacks) {
    if (stack.ends_with("layers.") || stack.ends_with("h.")) add_absent_blocks(stack, blocks, depth, absent);
    add_absent_modules(checkpoint.config, stack, blocks, absent);
    const Index last = blocks.rbegin()->first;
    if (checkpoint.config.has_known_type() && depth != 0 && last >= depth)
      checkpoint.add(Remark::kMislabelled, "config_mismatch", fmt::format("{}{}", stack, last),
                     fmt::format("config.json has only {} blocks; is it another model's?", depth));
  }
  add_absent_ends(checkpoint, absent);
  if (absent.empty()) return;

  const std::string more = absent.size() > kMostNamed ? fmt::format(", and {} more", absent.size() - kMostNamed) : "";
  absent.resize(std::min(absent.size(), kMostNamed));
  checkpoint.add(Remark::kWarning, "partial_model", checkpoint.folder,
                 fmt::format("it holds only part of a model. Absent: {}{}", fmt::join(absent, ", "), more));
}

}  // namespace quantcheck
