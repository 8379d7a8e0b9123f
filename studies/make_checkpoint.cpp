// Writes a sound GPTQ checkpoint of random codes, to time `inspect`, `dequantize` and `repack` on.
// Usage: make_checkpoint DIR BLOCKS [70b]. A block has 50 MB, or the sizes of Llama 3 70B's MLP.
#include <cstring>

#include "checkpoint/module_names.hpp"
#include "checkpoint/stored_layer.hpp"
#include "reference/random.hpp"

namespace quantcheck {
namespace {

struct BlockSizes {
  Index hidden;
  Index wide;
};

constexpr BlockSizes kUsualSizes{2816, 8192};
constexpr BlockSizes kSizesOf70b{8192, 28672};
constexpr Index kVocabulary = 16000;
constexpr Index kGroupSize = 128;
constexpr int kBlocksPerShard = 10;

Tensor random_tensor(const std::string& leaf, const TensorSpec& spec, Random& random) {
  // Clearing an exponent's highest bit keeps four fp16 values finite.
  constexpr std::uint64_t kFiniteHalves = 0xbfffbfffbfffbfff;
  if (leaf == "g_idx") return to_tensor(DType::kI32, consecutive_groups(spec.elements(), kGroupSize));
  Tensor tensor(spec);
  for (std::size_t at = 0; at < tensor.bytes().size(); at += sizeof(std::uint64_t)) {
    const std::uint64_t word = random.next() & (is_floating(spec.dtype) ? kFiniteHalves : ~std::uint64_t{0});
    std::memcpy(&tensor.bytes()[at], &word, sizeof(word));
  }
  return tensor;
}

void add_block(int block, BlockSizes sizes, TensorSpecs& specs) {
  const std::string prefix = fmt::format("model.layers.{}.", block);
  for (const std::string name : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj",
                                 "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"}) {
    const Index k = name == "mlp.down_proj" ? sizes.wide : sizes.hidden;
    const StoredLayer layer{.format = &gptq_format(),
                            .bits = 4,
                            .k = k,
                            .n = name.starts_with("mlp") && k == sizes.hidden ? sizes.wide : sizes.hidden,
                            .groups = k / kGroupSize,
                            .has_g_idx = true};
    for (const auto& [leaf, spec] : layer.tensors()) specs[child_of(prefix + name, leaf)] = spec;
  }
  for (const char* norm : {"input_layernorm.weight", "post_attention_layernorm.weight"})
    specs[prefix + norm] = {DType::kF16, {sizes.hidden}};
}

void make_checkpoint(const std::filesystem::path& folder, int blocks, BlockSizes sizes) {
  Random random(1);
  nlohmann::ordered_json index;
  for (int first = 0; first < blocks; first += kBlocksPerShard) {
    TensorSpecs specs;
    if (first == 0) specs["model.embed_tokens.weight"] = {DType::kF16, {kVocabulary, sizes.hidden}};
    for (int block = first; block < std::min(blocks, first + kBlocksPerShard); ++block) add_block(block, sizes, specs);
    const std::string shard = fmt::format("model-{:05}.safetensors", first / kBlocksPerShard + 1);
    SafetensorsWriter writer(folder / shard, specs, {});
    for (const auto& [name, spec] : specs) {
      writer.write(name, random_tensor(leaf_of(name), spec, random));
      index["weight_map"][name] = shard;
    }
    writer.commit();
  }
  write_json(folder / "model.safetensors.index.json", index);
  write_json(folder / "quantize_config.json",
             {{"bits", 4}, {"group_size", kGroupSize}, {"sym", false}, {"checkpoint_format", "gptq_v2"}});
}

}  // namespace
}  // namespace quantcheck

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  const bool is_70b = count == 4 && arguments[3] == std::string_view("70b");
  if (count != 3 && !is_70b) return 2;
  quantcheck::make_checkpoint(arguments[1], std::stoi(arguments[2]),
                              is_70b ? quantcheck::kSizesOf70b : quantcheck::kUsualSizes);
  return 0;
}
