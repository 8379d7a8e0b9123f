// One GGUF file (docs/formats/gguf.md). Opening reads its header, and takes it as it is: the inspection judges it.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

#include "checkpoint/gguf/tensor_types.hpp"

namespace quantcheck::gguf {

constexpr std::string_view kMagic = "GGUF";
constexpr std::string_view kAlignmentKey = "general.alignment";
constexpr Index kMostTensors = 500'000;

// In the order of their numbers.
enum class ValueType : std::uint8_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};
std::string_view type_name(ValueType type);

// A key, or a tensor's name.
struct Name {
  std::string text;  // If the stored bytes are not UTF-8, those beyond ASCII are spelled \xNN.
  Index stored_bytes = 0;

  [[nodiscard]] bool is_utf8() const { return std::ssize(text) == stored_bytes; }
};

// A vocabulary has some 100,000 strings, which nothing here needs.
constexpr Index kKeptElements = 32;

struct Pair {  // NOLINT(bugprone-exception-escape): JSON's destructor allocates.
  Name key;
  ValueType type = ValueType::kU8;  // Of an array, its elements' type.
  std::optional<Index> count;       // Only of an array.
  nlohmann::ordered_json value;     // Of an array, its first kKeptElements; of an array of arrays, nothing.
};

struct TensorInfo {
  Name name;
  TensorType type;
  Shape shape;       // Slowest axis first, which is the reverse of the file's order.
  Index offset = 0;  // From the file's data_start.

  [[nodiscard]] Index elements() const { return TensorSpec{DType::kF32, shape}.elements(); }
  [[nodiscard]] Index row_length() const { return shape.empty() ? 1 : shape.back(); }
  // Without padding. Empty if the type is unknown, or if a row is not whole blocks.
  [[nodiscard]] std::optional<Index> bytes() const;
};

struct File {
  // Throws an InputError if the header is broken or past a limit, and Unsupported for another version or byte order.
  explicit File(std::filesystem::path own_path);

  // The first with that key, or null.
  [[nodiscard]] const Pair* find(std::string_view key) const;
  // Empty without the key. Throws an InputError if its value is no whole number.
  [[nodiscard]] std::optional<Index> integer(std::string_view key) const;
  // How many of its bytes lie past the end of the file.
  [[nodiscard]] Index missing_bytes(const TensorInfo& tensor) const;

  // `count` values of a decodable tensor from the value `first` on, in whole blocks. A plain type gives [count] of that
  // type, and any other U8 [1, bytes]. Several threads may call these at once.
  [[nodiscard]] Tensor read_stored(const TensorInfo& tensor, Index first, Index count) const;
  // F32 [count], for a type that decodes to it.
  [[nodiscard]] Tensor read_floats(const TensorInfo& tensor, Index first, Index count) const;

  std::filesystem::path path;
  Index bytes = 0;
  std::uint32_t version = 0;
  Index alignment = 0;
  Index data_start = 0;
  std::vector<Pair> metadata;
  std::vector<TensorInfo> tensors;
};

}  // namespace quantcheck::gguf
