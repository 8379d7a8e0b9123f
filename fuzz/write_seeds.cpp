// Writes a small checkpoint of each layout, configs with every field, and PTX with every family of instructions, for
// the fuzzers to start from. Usage: write_fuzz_seeds DIR
#include "checkpoint/stored_layer.hpp"
#include "fuzz/ptx_seeds.hpp"
#include "reference/formats/exl2/format.hpp"

namespace quantcheck {
namespace {

constexpr std::array kConfigs{
    R"({"quant_method":"gptq","bits":4,"group_size":128,"desc_act":true,"sym":false,"checkpoint_format":"gptq_v2","format":"gptq","lm_head":true,
        "pack_dtype":"int32","dynamic":{"+:.*\\.1[0-9]\\..*":{"bits":8},"-:.*attn":{}},"meta":{"quantizer":["gptqmodel:5.6.12"]},"qkv_quantized":false})",
    R"({"zero_point":true,"w_bit":4,"q_group_size":64,"version":"GEMV_fast","modules_to_not_convert":["gate"],"is_marlin_format":true})",
    R"({"quant_method":"auto-round","packing_format":"auto_round:auto_awq","autoround_version":"0.5","extra_config":{"lm_head":{"bits":16}},
        "modules_in_block_to_quantize":[["q_proj"],"up_proj"],"quantcheck":{"version":1,"zero_reader":"carry","ranks":2}})",
    R"({"quant_method":"compressed-tensors","format":"mixed-precision","version":"0.17.1","ignore":["re:.*gate$"],"sparsity_config":{},"config_groups":{
        "a":{"targets":["Linear"],"format":"pack-quantized","weights":{"num_bits":4,"symmetric":false,"group_size":128,"actorder":"group"}},
        "b":{"targets":["re:.*attn"],"weights":{"type":"float","strategy":"block","block_structure":"128x128"},"input_activations":{"dynamic":true}}}})",
    R"({"quant_method":"fp8","activation_scheme":"dynamic","fmt":"e4m3","scale_fmt":"ue8m0","weight_block_size":[128,128],"ignored_layers":["lm_head"]})",
    R"({"quantization":{"quant_algo":"NVFP4","kv_cache_quant_algo":"FP8","group_size":16,"exclude_modules":["model.layers.0*"]}})"};

void write_seeds(const std::filesystem::path& folder) {
  constexpr Index kSide = 64;
  constexpr Index kGroupSize = 32;
  for (std::size_t i = 0; i < kConfigs.size(); ++i)
    write_file_atomically(folder / "config" / std::to_string(i), kConfigs[i]);
  for (std::size_t i = 0; i < kPtxBodies.size(); ++i)
    write_file_atomically(folder / "ptx" / std::to_string(i), std::string(kPtxOpening) + kPtxBodies[i] + "\nret;\n}\n");
  const ScaledMatrix values{4, tabulate<int>(kSide, kSide, [](Index k, Index n) { return (k + n) % 16; }),
                            Codes::Constant(2, kSide, 8), Floats::Ones(2, kSide),
                            consecutive_groups(kSide, kGroupSize)};
  for (const WeightFormat* format : weight_formats()) {
    if (format->as_row_format() != nullptr) {
      const TensorMap stored = format->quantize(
          dequantize(values), {}, {.group_sizes = {format == &nvfp4_format() ? kGroupSize / 2 : kGroupSize}});
      write_file_atomically(folder / "safetensors" / format->name, serialize_safetensors(stored, {}));
      continue;
    }
    if (!format->has_common_fields) continue;
    const StoredLayer layer{
        .format = format, .bits = 4, .k = kSide, .n = kSide, .groups = 2, .group_size = kGroupSize, .has_g_idx = true};
    write_file_atomically(folder / "safetensors" / format->name, serialize_safetensors(encode(layer, values), {}));
  }
  const exl2::Packed packed = exl2::pack(
      {exl2::lay_out_groups({4}, {kGroupSize}, {2}, kSide), identity_order(kSide), values.codes, values.zeros, {1, 1}});
  write_file_atomically(folder / "safetensors/exl2", serialize_safetensors(tensors_of(packed), {}));
}

}  // namespace
}  // namespace quantcheck

int main(int count, char** arguments) {  // NOLINT(bugprone-exception-escape)
  if (count == 2) quantcheck::write_seeds(arguments[1]);
  return count == 2 ? 0 : 2;
}
