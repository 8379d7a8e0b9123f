#include "reference/formats/gptq/zero_points.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "reference/formats/bit_stream.hpp"

namespace quantcheck {
namespace {

// In the order of the enumerations.
constexpr std::array<std::string_view, 5> kWriterNames{"v2", "field", "borrow", "smear", "legacy_3bit"};
constexpr std::array<std::string_view, 6> kReaderNames{"v2", "plain", "wrap", "carry", "wrap_16", "legacy_3bit"};

constexpr std::array<std::uint32_t, 3> kLegacy3BitOffsets{0x24924924, 0x92492492, 0x49249249};

Index find_convention(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  require(found != names.end(), "unknown zero-point convention '{}'; known are {}", name, fmt::join(names, ", "));
  return found - names.begin();
}

std::uint32_t one_in_every_field(int bits) { return ~std::uint32_t{0} / top_code(bits); }

Words write_fields(const Codes& zeros, int bits) {
  return pack_rows(zeros.unaryExpr([bits](int zero) { return (zero - 1) & top_code(bits); }), bits);
}

Words write_smeared(const Codes& zeros, int bits) {
  Words words = write_fields(zeros, bits);
  for (Index group = 0; group < zeros.rows(); ++group) {
    for (Index n = 0; n < zeros.cols(); ++n) {
      if (zeros(group, n) == 0) words(group, n * bits / kWordBits) |= ~std::uint32_t{0} << (n * bits % kWordBits);
    }
  }
  return words;
}

}  // namespace

ZeroWriter parse_zero_writer(std::string_view name) {
  return static_cast<ZeroWriter>(find_convention(kWriterNames, name));
}
ZeroReader parse_zero_reader(std::string_view name) {
  return static_cast<ZeroReader>(find_convention(kReaderNames, name));
}

bool is_defined_at(ZeroWriter writer, int bits) {
  return writer != (bits == 3 ? ZeroWriter::kBorrow : ZeroWriter::kLegacy3Bit);
}

bool is_defined_at(ZeroReader reader, int bits) { return is_defined_at(writer_for(reader), bits); }

std::string_view name_of(ZeroReader reader) { return kReaderNames[static_cast<int>(reader)]; }

ZeroWriter writer_for(ZeroReader reader) {
  using enum ZeroWriter;
  return std::array{kV2, kField, kField, kBorrow, kField, kLegacy3Bit}[static_cast<int>(reader)];
}

Words write_zero_points(const Codes& zeros, int bits, ZeroWriter writer) {
  require(is_defined_at(writer, bits), "the zero-point writer '{}' does not exist at {} bits",
          kWriterNames[static_cast<int>(writer)], bits);
  require_codes(zeros, bits, "zeros");
  Words v2 = pack_rows(zeros, bits);
  switch (writer) {
    case ZeroWriter::kField:
      return write_fields(zeros, bits);
    case ZeroWriter::kSmear:
      return write_smeared(zeros, bits);
    case ZeroWriter::kBorrow:
      return v2.unaryExpr([bits](std::uint32_t word) { return word - one_in_every_field(bits); });
    case ZeroWriter::kLegacy3Bit:
      return tabulate<std::uint32_t>(v2.rows(), v2.cols(), [&](Index group, Index word) {
        return v2(group, word) - kLegacy3BitOffsets[word % kLegacy3BitOffsets.size()];
      });
    case ZeroWriter::kV2:
      break;
  }
  return v2;
}

Codes read_zero_points(const Words& qzeros, int bits, ZeroReader reader) {
  require(is_defined_at(reader, bits), "the zero-point reader '{}' does not exist at {} bits",
          kReaderNames[static_cast<int>(reader)], bits);
  Codes fields = unpack_rows(qzeros, bits);
  switch (reader) {
    case ZeroReader::kPlain:
      return fields.array() + 1;
    case ZeroReader::kWrap:
      return fields.unaryExpr([bits](int field) { return (field + 1) & top_code(bits); });
    case ZeroReader::kWrap16:
      return fields.unaryExpr([](int field) { return (field + 1) & top_code(kNibbleBits); });
    case ZeroReader::kCarry:
      return unpack_rows(qzeros.unaryExpr([bits](std::uint32_t word) { return word + one_in_every_field(bits); }),
                         bits);
    case ZeroReader::kLegacy3Bit:
      return unpack_rows(tabulate<std::uint32_t>(qzeros.rows(), qzeros.cols(),
                                                 [&](Index group, Index word) {
                                                   return qzeros(group, word) +
                                                          kLegacy3BitOffsets[word % kLegacy3BitOffsets.size()];
                                                 }),
                         bits);
    case ZeroReader::kV2:
      break;
  }
  return fields;
}

}  // namespace quantcheck
