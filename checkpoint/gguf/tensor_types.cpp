#include "checkpoint/gguf/tensor_types.hpp"

#include <algorithm>
#include <array>
#include <cctype>

namespace quantcheck::gguf {
namespace {

constexpr auto kPlainTypes = std::to_array<std::pair<std::uint32_t, DType>>({{0, DType::kF32},
                                                                             {1, DType::kF16},
                                                                             {24, DType::kI8},
                                                                             {25, DType::kI16},
                                                                             {26, DType::kI32},
                                                                             {27, DType::kI64},
                                                                             {28, DType::kF64},
                                                                             {30, DType::kBF16}});

struct UndecodedType {
  std::uint32_t id;
  const char* name;
  Index block_size;
  Index block_bytes;
  bool is_removed = false;
};

constexpr auto kUndecodedTypes = std::to_array<UndecodedType>({{4, "Q4_2", 16, 10, true},
                                                               {5, "Q4_3", 16, 12, true},
                                                               {16, "IQ2_XXS", 256, 66},
                                                               {17, "IQ2_XS", 256, 74},
                                                               {18, "IQ3_XXS", 256, 98},
                                                               {19, "IQ1_S", 256, 50},
                                                               {21, "IQ3_S", 256, 110},
                                                               {22, "IQ2_S", 256, 82},
                                                               {29, "IQ1_M", 256, 56},
                                                               {31, "Q4_0_4_4", 32, 18, true},
                                                               {32, "Q4_0_4_8", 32, 18, true},
                                                               {33, "Q4_0_8_8", 32, 18, true},
                                                               {34, "TQ1_0", 256, 54},
                                                               {35, "TQ2_0", 256, 66},
                                                               {36, "IQ4_NL_4_4", 32, 18, true},
                                                               {37, "IQ4_NL_4_8", 32, 18, true},
                                                               {38, "IQ4_NL_8_8", 32, 18, true},
                                                               {40, "NVFP4", 64, 36},
                                                               {41, "Q1_0", 128, 18},
                                                               {42, "Q2_0", 64, 18},
                                                               {43, "F8_E4M3", 1, 1}});

std::string in_capitals(std::string_view name) {
  std::string capitals(name);
  std::ranges::transform(capitals, capitals.begin(), [](char c) { return static_cast<char>(std::toupper(c)); });
  return capitals;
}

}  // namespace

TensorType tensor_type(std::uint32_t id) {
  for (const auto& [own_id, dtype] : kPlainTypes) {
    if (own_id != id) continue;
    return {.id = id,
            .name = std::string(dtype_name(dtype)),
            .block_size = 1,
            .block_bytes = dtype_size(dtype),
            .plain = dtype};
  }
  for (const BlockType& type : block_types()) {
    if (static_cast<std::uint32_t>(type.id) != id) continue;
    return {
        .id = id, .name = in_capitals(type.name), .block_size = type.size, .block_bytes = type.bytes, .blocks = &type};
  }
  for (const UndecodedType& type : kUndecodedTypes) {
    if (type.id == id) return {id, type.name, type.block_size, type.block_bytes, type.is_removed};
  }
  return {id, fmt::format("number {}", id)};
}

std::optional<TensorType> quantized_type_named(std::string_view name) {
  for (std::uint32_t id = 0; id <= kUndecodedTypes.back().id; ++id) {
    TensorType type = tensor_type(id);
    if (type.is_quantized() && type.name == in_capitals(name)) return type;
  }
  return std::nullopt;
}

}  // namespace quantcheck::gguf
