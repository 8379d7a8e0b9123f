#include "checkpoint/fit.hpp"

#include <bit>

#include "checkpoint/module_names.hpp"
#include "reference/formats/bit_stream.hpp"

namespace quantcheck {
namespace {

constexpr Index kMarlinRows = 128;
constexpr Index kMarlinColumns = 64;

bool has_marlin_groups(const StoredLayer& layer) {
  return layer.groups == 1 || layer.group_size == 32 || layer.group_size == 64 || layer.group_size == 128;
}

std::string marlin_shape_obstacle(const StoredLayer& layer) {
  if (!has_marlin_groups(layer))
    return fmt::format("Marlin has groups of 32, 64 or 128, or none, and not of {}", layer.group_size);
  if (layer.k % kMarlinRows == 0 && layer.n % kMarlinColumns == 0) return {};
  return fmt::format("Marlin needs K to be a multiple of {} and N of {}, not {} and {}", kMarlinRows, kMarlinColumns,
                     layer.k, layer.n);
}

}  // namespace

std::string exllama_obstacle(const StoredLayer& layer) {
  constexpr Index kSmallestGroup = 32;
  if (layer.bits != kNibbleBits) return fmt::format("exllama has 4 bits, not {}", layer.bits);
  if (layer.k % kWordBits != 0 || layer.n % kWordBits != 0)
    return fmt::format("exllama needs K and N to be multiples of 32, not {} and {}", layer.k, layer.n);
  const bool is_deducible = layer.group_size >= kSmallestGroup &&
                            std::has_single_bit(static_cast<std::uint64_t>(layer.group_size)) &&
                            layer.k == layer.groups * layer.group_size;
  if (layer.groups == 1 || is_deducible) return {};
  return fmt::format(
      "exllama takes the group size from the shapes, so it needs whole, equal groups of a power of two from 32, not {} "
      "of {} in K = {}",
      layer.groups, layer.group_size, layer.k);
}

std::string gptq_marlin_obstacle(const StoredLayer& layer) {
  if (layer.bits != 4 && layer.bits != 8) return fmt::format("Marlin has 4 or 8 bits, not {}", layer.bits);
  if (layer.symmetric == false) return "Marlin stores no zero points, and the layer is not symmetric";
  return marlin_shape_obstacle(layer);
}

std::string marlin_obstacle(const StoredLayer& layer) {
  constexpr Index kOnlyGroupSize = 128;
  if (std::string reason = gptq_marlin_obstacle(layer); !reason.empty()) return reason;
  if (layer.bits == 4 && (layer.groups == 1 || layer.group_size == kOnlyGroupSize)) return {};
  return "the original Marlin kernel has 4 bits, in groups of 128 or none; --reader gptq_marlin writes the same tile "
         "order for its successor";
}

std::vector<std::string> kernels_that_fit(const StoredLayer& layer) {
  constexpr Index kGemmColumns = 64;
  constexpr Index kGemmGroupMultiple = 32;
  std::vector<std::string> kernels;
  const auto add = [&](const char* name, bool fits) {
    if (fits) kernels.emplace_back(name);
  };
  const bool gptq = is_gptq(layer.format);
  const bool gemm = layer.is(awq_format());
  add("gptq", gptq);
  add("exllama", (gptq || gemm) && exllama_obstacle(layer).empty());
  add("gptq_marlin", gptq && gptq_marlin_obstacle(layer).empty());
  add("marlin", (gptq || layer.is(marlin_format())) && layer.act_order != true && marlin_obstacle(layer).empty());
  add("awq_gemm", gemm && layer.n % kGemmColumns == 0 && layer.k / layer.groups % kGemmGroupMultiple == 0);
  add("awq_marlin", gemm && marlin_shape_obstacle(layer).empty());
  add("awq_gemv", layer.is(awq_gemv_format()) && (layer.group_size == 64 || layer.group_size == 128));
  add("awq_gemv_fast", layer.is(awq_gemv_fast_format()) && layer.group_size == 128);
  add("exllamav2", layer.is(exl2_format()));
  add("exllamav3", layer.is(exl3_format()));
  add("int8", layer.is(int8_format()));
  // vLLM has no act-order for compressed-tensors, and repacks the rest for Marlin.
  const bool packed = layer.is(compressed_tensors_format()) && layer.row.block_outputs == 1 && layer.act_order != true;
  add("gptq_marlin", packed && !layer.row.zero_type && gptq_marlin_obstacle(layer).empty());
  add("awq_marlin", packed && layer.row.zero_type && layer.bits == kNibbleBits && marlin_shape_obstacle(layer).empty());
  add(layer.format->name.c_str(), layer.format->as_row_format() != nullptr && !layer.format->has_integer_codes);
  return kernels;
}

std::vector<Window> windows_of_rank(const std::string& module, Index k, Index n, Index rank, Index ranks,
                                    const ModelConfig& model) {
  if (ranks == 1 || is_lm_head(module) || is_router(module)) return {{0, k, 0, n}};
  require(division_of(module) != Division::kUnknown,
          "its name does not say whether ranks divide its rows or its columns");
  require(!is_fused_qkv(module), "Q, K and V are fused in it, in an order that depends on the model");
  const bool is_kv = leaf_is(module, {"k_proj", "v_proj"});
  Index parts = ranks;
  if (is_qkv(module) || leaf_is(module, {"o_proj"})) {
    const std::optional<Index> query_heads = model.size("num_attention_heads");
    const std::optional<Index> own_heads = is_kv ? model.size("num_key_value_heads") : query_heads;
    const Index heads = own_heads.value_or(query_heads.value_or(ranks));
    // With fewer key heads than ranks, neighbouring ranks get the same one.
    if (is_kv && ranks % heads == 0) parts = heads;
    require(heads % parts == 0, "its {} heads cannot be divided among {} ranks", heads, ranks);
  }
  const Index part = rank / (ranks / parts);
  if (division_of(module) == Division::kRows) {
    require(k % parts == 0, "its {} rows cannot be divided among {} ranks", k, ranks);
    return {{part * (k / parts), k / parts, 0, n}};
  }
  const Index halves = leaf_is(module, {"gate_up_proj"}) ? 2 : 1;
  require(n % (halves * parts) == 0, "its {} columns cannot be divided among {} ranks", n, ranks);
  const Index width = n / halves / parts;
  std::vector<Window> windows{{0, k, part * width, width}};
  if (halves == 2) windows.push_back({0, k, n / 2 + part * width, width});
  return windows;
}

StoredLayer cut_layer(StoredLayer layer, const std::vector<Window>& windows) {
  const auto [row_granule, column_granule] = layer.format->shard_multiples(layer);
  const Window& first = windows.front();
  require(first.rows % row_granule == 0 && first.columns % column_granule == 0,
          "the {} layout needs K to be a multiple of {} and N of {}, not {} and {}", layer.format->name, row_granule,
          column_granule, first.rows, first.columns);
  layer.n = first.columns * std::ssize(windows);
  if (first.rows != layer.k && layer.groups > 1) {
    require(layer.group_size > 0 && first.rows % layer.group_size == 0, "a rank's {} rows would cut its groups of {}",
            first.rows, layer.group_size);
    // Under activation order a rank's rows belong to any group, so it keeps all scales.
    layer.has_unequal_groups = layer.act_order == true;
    if (!layer.has_unequal_groups) layer.groups = first.rows / layer.group_size;
  }
  layer.k = first.rows;
  return layer;
}

std::vector<Index> parallel_sizes_that_fit(const StoredLayer& layer, const ModelConfig& model) {
  std::vector<Index> sizes{1};
  // A layer of an unknown kind is taken for one whose columns are divided.
  const bool is_known =
      (division_of(layer.name) != Division::kUnknown && !is_fused_qkv(layer.name)) || is_router(layer.name);
  for (const Index ranks : {2, 4, 8}) {
    try {
      cut_layer(layer, windows_of_rank(is_known ? layer.name : "up_proj", layer.k, layer.n, 0, ranks, model));
      sizes.push_back(ranks);
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it does not fit.
    }
  }
  return sizes;
}

}  // namespace quantcheck
