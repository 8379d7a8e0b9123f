#include "reference/formats/gguf/quantize.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include "reference/formats/bit_stream.hpp"

namespace quantcheck::gguf {
namespace {

using Kind = Quantizer::Kind;

constexpr float kLargestByteCode = 127;
constexpr Index kCodesInSum = 16;  // Of Q8_K.

const std::map<std::string_view, Kind>& quantizer_kinds() {
  static const std::map<std::string_view, Kind> kinds{
      {"q4_0", Kind::kCentred}, {"q5_0", Kind::kCentred}, {"q4_1", Kind::kFromLeast}, {"q5_1", Kind::kFromLeast},
      {"q8_0", Kind::kBytes},   {"q8_1", Kind::kBytes},   {"q8_k", Kind::kLongBytes}, {"mxfp4", Kind::kFloats}};
  return kinds;
}

Kind quantizer_kind(const BlockType& type) {
  if (!can_quantize(type))
    throw Unsupported(fmt::format("{} cannot be quantized here: its scales are chosen by a search", type.name));
  return quantizer_kinds().at(type.name);
}

// With its sign; +0 in a block of zeros.
float first_of_largest_magnitude(const Floats& block) {
  float peak = 0;
  for (const float value : std::span(block.data(), block.size())) {
    if (std::abs(value) > std::abs(peak)) peak = value;
  }
  return peak;
}

template <class T>
void put_field(std::span<std::byte> bytes, Index place, T value) {
  std::memcpy(&bytes[place], &value, sizeof(value));
}

}  // namespace

bool can_quantize(const BlockType& type) { return quantizer_kinds().contains(type.name); }

RoundingRules usual_rules(const BlockType& type) {
  using enum RoundingRules::Division;
  const Kind kind = quantizer_kind(type);
  if (kind == Kind::kLongBytes) return {.scale = kFromMaximum, .quotient = kFromMaximum};
  if (kind != Kind::kFloats) return {.quotient = kReciprocal, .ties = RoundingRules::Ties::kAway};
  return {.power = RoundingRules::Power::kFloor,
          .ties = RoundingRules::Ties::kTowardZero,
          .zero_sign = RoundingRules::ZeroSign::kDropped};
}

Quantizer::Quantizer(const BlockType& type, const RoundingRules& given)
    : BlockQuantizer(given, 1, type.size), type_(&type), kind_(quantizer_kind(type)), floats_(kMxfp4Scheme, given) {}

float Quantizer::largest() const {
  if (kind_ == Kind::kFloats) return floats_.largest();
  if (kind_ == Kind::kCentred) return static_cast<float>(middle_code(type_->bits));
  return kind_ == Kind::kFromLeast ? static_cast<float>(top_code(type_->bits)) : kLargestByteCode;
}

BlockScale Quantizer::fit(const Floats& block, const Approximation& error) const {
  if (kind_ == Kind::kFloats) return floats_.fit(block, error);
  BlockScale scale;
  float range = first_of_largest_magnitude(block);
  if (kind_ == Kind::kBytes) range = std::abs(range);
  if (kind_ == Kind::kFromLeast) {
    scale.origin = *std::ranges::min_element(std::span(block.data(), block.size()));
    range = std::abs(block.maxCoeff() - scale.origin);
  }
  // These give the peak the lowest code, whatever its sign. Q8_K's block of zeros is all zero bytes.
  const bool peak_is_lowest = kind_ == Kind::kCentred || (kind_ == Kind::kLongBytes && range != 0);
  const float range_steps = peak_is_lowest ? -largest() : largest();
  scale.step = with_error(rules.scale_of(range, range_steps), error.scale);
  scale.stored = kind_ == Kind::kLongBytes ? scale.step : round_to_half(scale.step);
  scale.multiplier = multiplier_of(scale.step, range, range_steps);
  return scale;
}

int Quantizer::code(float steps, const BlockScale& scale) const {
  if (kind_ == Kind::kFloats) return floats_.code(steps, scale);
  if (type_->bits == kByteBits)
    return static_cast<int>(std::clamp<double>(rules.nearest_integer(steps), -kLargestByteCode, kLargestByteCode));
  // The sum is rounded too, so a value just below a tie may go up.
  const float offset = kind_ == Kind::kCentred ? static_cast<float>(middle_code(type_->bits)) + 0.5F : 0.5F;
  return static_cast<int>(std::clamp(steps + offset, 0.0F, static_cast<float>(top_code(type_->bits))));
}

double Quantizer::second_field(const Floats& block, const Codes& codes, const BlockScale& scale, double error) const {
  if (!type_->second_at) return 0;
  if (kind_ == Kind::kFromLeast) return round_to_half(scale.origin);
  if (!rules.sums_inputs) return round_to_half(scale.step * static_cast<float>(codes.sum()));
  const Doubles terms = block.cast<double>();
  return round_to_half(static_cast<float>(terms.sum() + error * terms.cwiseAbs().sum()));
}

void Quantizer::pack_block(const QuantizedBlocks& blocks, Index number, std::span<std::byte> bytes) const {
  const std::span codes(blocks.codes.data() + number * type_->size, type_->size);
  const auto scale = static_cast<float>(blocks.scales(number));
  if (kind_ == Kind::kLongBytes) {
    const Index sums_at = sizeof(float) + type_->size;
    put_field(bytes, 0, scale);
    for (Index first = 0; first < type_->size; first += kCodesInSum) {
      int sum = 0;
      for (Index i = first; i < first + kCodesInSum; ++i) {
        put_field(bytes, sizeof(float) + i, static_cast<std::int8_t>(codes[i]));
        sum += codes[i];
      }
      put_field(bytes, sums_at + first / kCodesInSum * sizeof(std::int16_t), static_cast<std::int16_t>(sum));
    }
    return;
  }

  if (kind_ == Kind::kFloats) {
    put_field(bytes, 0, static_cast<std::uint8_t>(e8m0_code(scale)));
  } else {
    put_field(bytes, 0, half_bits(scale));
  }
  if (const std::optional<Index> place = type_->second_at)
    put_field(bytes, *place, half_bits(static_cast<float>(blocks.second_fields(number))));

  // The codes end the block. Fifth bits come just before them.
  if (kind_ == Kind::kBytes) {
    for (Index i = 0; i < type_->size; ++i)
      put_field(bytes, type_->bytes - type_->size + i, static_cast<std::int8_t>(codes[i]));
    return;
  }
  const Index half = type_->size / 2;
  const Index nibbles_at = type_->bytes - half;
  std::uint32_t fifth_bits = 0;
  for (Index i = 0; i < type_->size; ++i) {
    const int nibble = codes[i] & top_code(kNibbleBits);
    bytes[nibbles_at + i % half] |= static_cast<std::byte>(nibble << (i / half * kNibbleBits));
    fifth_bits |= static_cast<std::uint32_t>(codes[i] >> kNibbleBits) << i;
  }
  if (type_->bits > kNibbleBits) put_field(bytes, nibbles_at - sizeof(fifth_bits), fifth_bits);
}

Tensor Quantizer::pack(const QuantizedBlocks& blocks) const {
  require(blocks.codes.cols() % type_->size == 0, "rows of {} are whole blocks of {} values, so K cannot be {}",
          type_->name, type_->size, blocks.codes.cols());
  Tensor packed({DType::kU8, {blocks.codes.rows(), type_->row_bytes(blocks.codes.cols())}});
  for (Index number = 0; number < blocks.scales.size(); ++number)
    pack_block(blocks, number, packed.bytes().subspan(number * type_->bytes, type_->bytes));
  return packed;
}

QuantizedBlocks Quantizer::unpack(const Tensor& blocks) const {
  const ScaledMatrix matrix = decode(*type_, blocks);
  QuantizedBlocks result = blank(matrix.codes.cols(), matrix.codes.rows());
  result.codes = matrix.codes.transpose();
  result.scales = matrix.scales.transpose().cast<double>();
  // The decoder doubles MXFP4's values, and halves its scales.
  if (kind_ == Kind::kFloats) result.scales *= 2;
  if (const std::optional<Index> place = type_->second_at) {
    for (Index number = 0; number < result.scales.size(); ++number) {
      std::uint16_t bits = 0;
      std::memcpy(&bits, &blocks.bytes()[number * type_->bytes + *place], sizeof(bits));
      result.second_fields(number) = half_value(bits);
    }
  }
  return result;
}

Tensor quantize(const BlockType& type, const Floats& values) {
  const Quantizer quantizer(type, usual_rules(type));
  return quantizer.pack(quantizer.quantize(values));
}

}  // namespace quantcheck::gguf
