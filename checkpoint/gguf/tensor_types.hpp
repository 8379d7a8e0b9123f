// Every type that ggml gives a tensor, whether or not we can decode it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "reference/formats/gguf/blocks.hpp"

namespace quantcheck::gguf {

struct TensorType {
  std::uint32_t id = 0;
  std::string name;  // Such as "Q4_K".
  // A plain type has blocks of one value. Both are 0 for a number that ggml has not given out.
  Index block_size = 0;
  Index block_bytes = 0;
  bool is_removed = false;  // From llama.cpp.
  // A type that we can decode has one of these two.
  std::optional<DType> plain;
  const BlockType* blocks = nullptr;

  [[nodiscard]] bool is_known() const { return block_size != 0; }
  [[nodiscard]] bool is_decodable() const { return plain || blocks != nullptr; }
  [[nodiscard]] bool is_quantized() const { return !plain; }
  // Whether fp32 holds its values. Integers and F64 are only carried along.
  [[nodiscard]] bool decodes_to_f32() const {
    return blocks != nullptr || plain == DType::kF32 || plain == DType::kF16 || plain == DType::kBF16;
  }
  // Of whole blocks.
  [[nodiscard]] Index bytes_of(Index values) const { return values / block_size * block_bytes; }
};

TensorType tensor_type(std::uint32_t id);
// In small letters or capitals.
std::optional<TensorType> quantized_type_named(std::string_view name);

}  // namespace quantcheck::gguf
