#include "reference/formats/gguf/blocks.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace quantcheck::gguf {
namespace {

constexpr std::array<float, 16> kNonLinearValues{-127, -104, -83, -65, -49, -35, -22, -10,
                                                 1,    13,   25,  38,  53,  69,  89,  113};
// Twice e2m1, with +0 for both zeros.
constexpr std::array<float, 16> kDoubledFp4Values{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Reads the fields of one block. The offsets and formulas below are those of the table in docs/formats/gguf.md.
class Block {
 public:
  Block(const BlockType& type, std::span<const std::byte> bytes) : type_(&type), bytes_(bytes) {}

  [[nodiscard]] int field(Index byte, Index first_bit, int bits) const {
    return (std::to_integer<int>(bytes_[byte]) >> first_bit) & top_code(bits);
  }
  // Of a little-endian word that starts at `first_byte`.
  [[nodiscard]] int word_field(Index first_byte, Index first_bit, int bits) const {
    return field(first_byte + first_bit / kByteBits, first_bit % kByteBits, bits);
  }
  [[nodiscard]] int signed_byte(Index byte) const { return load<std::int8_t>(byte); }
  // Value i of 32 whose first half is in the low nibbles of 16 bytes.
  [[nodiscard]] int nibble(Index first_byte, Index i) const { return field(first_byte + i % 16, i / 16 * 4, 4); }
  // Value i of 256 whose two low bits are in 64 bytes.
  [[nodiscard]] int crumb(Index first_byte, Index i) const {
    return field(first_byte + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
  }
  [[nodiscard]] float d() const { return half_value(load<std::uint16_t>(type_->scale_at)); }
  [[nodiscard]] float m() const { return half_value(load<std::uint16_t>(type_->second_at.value_or(0))); }
  [[nodiscard]] float d_times(int factor) const { return d() * static_cast<float>(factor); }
  [[nodiscard]] float m_times(int factor) const { return m() * static_cast<float>(factor); }

  template <class T>
  [[nodiscard]] T load(Index byte) const {
    T value{};
    std::memcpy(&value, &bytes_[byte], sizeof(value));
    return value;
  }

 private:
  const BlockType* type_;
  std::span<const std::byte> bytes_;
};

float plain_scale(const Block& block, Index /*group*/) { return block.d(); }
float plain_offset(const Block& block, Index /*group*/) { return block.m(); }

struct Codec {
  BlockType type;
  int (*code)(const Block& block, Index i);
  float (*scale)(const Block& block, Index group) = plain_scale;
  float (*offset)(const Block& block, Index group) = nullptr;
  int zero_point = 0;
  std::span<const float> table;
};

// Q4_K and Q5_K keep eight scales and eight minimums of 6 bits in 12 bytes. `which` is 0 or 1.
int six_bit_factor(const Block& block, Index group, Index which) {
  constexpr Index kFirst = 4;
  if (group < 4) return block.field(kFirst + group + 4 * which, 0, 6);
  return block.field(kFirst + group + 4, 4 * which, 4) + 16 * block.field(kFirst + group - 4 + 4 * which, 6, 2);
}
float six_bit_scale(const Block& block, Index group) { return block.d_times(six_bit_factor(block, group, 0)); }
float six_bit_offset(const Block& block, Index group) { return -block.m_times(six_bit_factor(block, group, 1)); }

int q4_k_nibble(const Block& block, Index first_byte, Index i) {
  return block.field(first_byte + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4);
}

float q3_k_scale(const Block& block, Index group) {
  const int low = block.field(96 + group % 8, group / 8 * 4, 4);
  return block.d_times(low + 16 * block.field(104 + group % 4, group / 4 * 2, 2) - 32);
}

int q6_k_code(const Block& block, Index i) {
  return block.field(i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4) + 16 * block.crumb(128, i);
}

float iq4_xs_scale(const Block& block, Index group) {
  const int low = block.field(4 + group / 2, group % 2 * 4, 4);
  return block.d_times(low + 16 * block.word_field(2, 2 * group, 2) - 32);
}

const std::vector<Codec>& codecs() {
  static const std::vector<Codec> all{
      {.type = {"q4_0", 2, 32, 18, 4, 32, 0},
       .code = [](const Block& block, Index i) { return block.nibble(2, i); },
       .zero_point = 8},
      {.type = {"q4_1", 3, 32, 20, 4, 32, 0, 2},
       .code = [](const Block& block, Index i) { return block.nibble(4, i); },
       .offset = plain_offset},
      {.type = {"q5_0", 6, 32, 22, 5, 32, 0},
       .code = [](const Block& block, Index i) { return block.nibble(6, i) + 16 * block.word_field(2, i, 1); },
       .zero_point = 16},
      {.type = {"q5_1", 7, 32, 24, 5, 32, 0, 2},
       .code = [](const Block& block, Index i) { return block.nibble(8, i) + 16 * block.word_field(4, i, 1); },
       .offset = plain_offset},
      {.type = {"q8_0", 8, 32, 34, 8, 32, 0},
       .code = [](const Block& block, Index i) { return block.signed_byte(2 + i); }},
      {.type = {"iq4_nl", 20, 32, 18, 4, 32, 0},
       .code = [](const Block& block, Index i) { return block.nibble(2, i); },
       .table = kNonLinearValues},
      {.type = {"mxfp4", 39, 32, 17, 4, 32, 0},
       .code = [](const Block& block, Index i) { return block.nibble(1, i); },
       .scale = [](const Block& block, Index) { return std::ldexp(0.5F, block.field(0, 0, 8) - kE8M0Bias); },
       .table = kDoubledFp4Values},
      {.type = {"q2_k", 10, 256, 84, 2, 16, 80, 82},
       .code = [](const Block& block, Index i) { return block.crumb(16, i); },
       .scale = [](const Block& block, Index group) { return block.d_times(block.field(group, 0, 4)); },
       .offset = [](const Block& block, Index group) { return -block.m_times(block.field(group, 4, 4)); }},
      {.type = {"q3_k", 11, 256, 110, 3, 16, 108},
       .code = [](const Block& block, Index i) { return block.crumb(32, i) + 4 * block.field(i % 32, i / 32, 1); },
       .scale = q3_k_scale,
       .zero_point = 4},
      {.type = {"q4_k", 12, 256, 144, 4, 32, 0, 2},
       .code = [](const Block& block, Index i) { return q4_k_nibble(block, 16, i); },
       .scale = six_bit_scale,
       .offset = six_bit_offset},
      {.type = {"q5_k", 13, 256, 176, 5, 32, 0, 2},
       .code = [](const Block& block,
                  Index i) { return q4_k_nibble(block, 48, i) + 16 * block.field(16 + i % 32, i / 32, 1); },
       .scale = six_bit_scale,
       .offset = six_bit_offset},
      {.type = {"q6_k", 14, 256, 210, 6, 16, 208},
       .code = q6_k_code,
       .scale = [](const Block& block, Index group) { return block.d_times(block.signed_byte(192 + group)); },
       .zero_point = 32},
      {.type = {"iq4_xs", 23, 256, 136, 4, 32, 0},
       .code = [](const Block& block, Index i) { return block.nibble(8 + i / 32 * 16, i % 32); },
       .scale = iq4_xs_scale,
       .table = kNonLinearValues},
      {.type = {"q8_1", 9, 32, 36, 8, 32, 0, 2},
       .code = [](const Block& block, Index i) { return block.signed_byte(4 + i); }},
      {.type = {"q8_k", 15, 256, 292, 8, 256, 0},
       .code = [](const Block& block, Index i) { return block.signed_byte(4 + i); },
       .scale = [](const Block& block, Index) { return block.load<float>(0); }}};
  return all;
}

const Codec& codec_of(const BlockType& type) {
  return *std::ranges::find(codecs(), type.id, [](const Codec& codec) { return codec.type.id; });
}

void require_whole_blocks(const BlockType& type, const Tensor& blocks) {
  require(blocks.dtype() == DType::kU8 && blocks.shape().size() == 2 && blocks.shape()[1] % type.bytes == 0,
          "rows of {} are whole blocks of {} bytes, and not {}", type.name, type.bytes, blocks.spec().describe());
}

// The scale times the level is exact in fp32, but for Q6_K, IQ4_XS and Q8_K, which have no offset. So a value is
// rounded once, whether or not the compiler fuses the two steps.
void dequantize_block(const Codec& codec, const Block& block, std::span<float> values) {
  const Index group_size = codec.type.group_size;
  for (Index group = 0; group * group_size < codec.type.size; ++group) {
    const float scale = codec.scale(block, group);
    // Adding -0 changes nothing, not even the sign of a zero.
    const float offset = codec.offset == nullptr ? -0.0F : codec.offset(block, group);
    for (Index i = group * group_size; i < (group + 1) * group_size; ++i) {
      const int code = codec.code(block, i);
      const float level = codec.table.empty() ? static_cast<float>(code - codec.zero_point) : codec.table[code];
      values[i] = scale * level + offset;
    }
  }
}

}  // namespace

std::span<const BlockType> block_types() {
  static const std::vector<BlockType> types = [] {
    std::vector<BlockType> all(codecs().size());
    std::ranges::transform(codecs(), all.begin(), &Codec::type);
    return all;
  }();
  return types;
}

std::span<const BlockType> weight_types() {
  constexpr std::size_t kForActivations = 2;
  return block_types().first(block_types().size() - kForActivations);
}

const BlockType& block_type(std::string_view name) {
  std::vector<std::string_view> names;
  for (const BlockType& type : block_types()) {
    if (type.name == name) return type;
    names.push_back(type.name);
  }
  reject("there is no GGUF block type '{}'; known are {}", name, fmt::join(names, ", "));
}

ScaledMatrix decode(const BlockType& type, const Tensor& blocks) {
  require_whole_blocks(type, blocks);
  const Codec& codec = codec_of(type);
  const Index rows = blocks.shape()[0];
  const Index row_blocks = blocks.shape()[1] / type.bytes;
  const Index channels = row_blocks * type.size;
  const auto block_at = [&](Index k, Index row) {
    return Block(type, blocks.bytes().subspan((row * row_blocks + k / type.size) * type.bytes, type.bytes));
  };
  const auto per_group = [&](float (*read)(const Block&, Index)) {
    return tabulate<float>(channels / type.group_size, rows, [&](Index group, Index row) {
      return read(block_at(group * type.group_size, row), group % (type.size / type.group_size));
    });
  };
  ScaledMatrix matrix{
      .bits = type.bits,
      .codes = tabulate<int>(channels, rows,
                             [&](Index k, Index row) { return codec.code(block_at(k, row), k % type.size); }),
      .scales = per_group(codec.scale),
      .g_idx = consecutive_groups(channels, type.group_size),
      .element = codec.table.empty() ? Element() : Element(codec.table),
      .scale_type = DType::kF32};
  if (codec.zero_point != 0) matrix.zeros = Codes::Constant(matrix.scales.rows(), rows, codec.zero_point);
  if (codec.offset != nullptr) matrix.offsets = per_group(codec.offset);
  if (type.second_at && codec.offset == nullptr) matrix.stored_sums = per_group(plain_offset);
  return matrix;
}

// Block by block, since whole models go through it.
Floats dequantize(const BlockType& type, const Tensor& blocks) {
  require_whole_blocks(type, blocks);
  const Codec& codec = codec_of(type);
  Floats values(blocks.shape()[0], blocks.shape()[1] / type.bytes * type.size);
  const std::span<float> all(values.data(), values.size());
  for (Index i = 0; i < blocks.size() / type.bytes; ++i) {
    const Block block(type, blocks.bytes().subspan(i * type.bytes, type.bytes));
    dequantize_block(codec, block, all.subspan(i * type.size, type.size));
  }
  return values;
}

}  // namespace quantcheck::gguf
