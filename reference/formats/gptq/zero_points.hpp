// Who stores a zero point how, and who reads it how (docs/formats/gptq-awq.md, sections 2.1 and 2.2).
// GPTQ v1 stores z - 1, and its implementations disagree about z = 0.
#pragma once

#include <string_view>

#include "reference/matrix.hpp"

namespace quantcheck {

enum class ZeroWriter : std::uint8_t {
  kV2,          // z itself.
  kField,       // (z - 1) mod 2^bits.
  kBorrow,      // A word-wide subtraction: a 0 takes 1 from the next field. Not at 3 bits.
  kSmear,       // As field, and a 0 sets all higher bits of its word.
  kLegacy3Bit,  // GPTQModel up to 6.0.3 at 3 bits, which is not z - 1 at all.
};

enum class ZeroReader : std::uint8_t {
  kV2,          // The field itself.
  kPlain,       // field + 1, so never 0.
  kWrap,        // (field + 1) mod 2^bits.
  kCarry,       // A word-wide addition, which undoes borrow. Not at 3 bits.
  kWrap16,      // (field + 1) mod 16 at every width, as in AutoGPTQ's CUDA kernels.
  kLegacy3Bit,  // Undoes that writer.
};

ZeroWriter parse_zero_writer(std::string_view name);
ZeroReader parse_zero_reader(std::string_view name);
std::string_view name_of(ZeroReader reader);
// The writer whose zero points this reader gets back, as far as it can.
ZeroWriter writer_for(ZeroReader reader);
bool is_defined_at(ZeroWriter writer, int bits);
bool is_defined_at(ZeroReader reader, int bits);

// [G, N] <-> [G, N * bits / 32].
Words write_zero_points(const Codes& zeros, int bits, ZeroWriter writer);
Codes read_zero_points(const Words& qzeros, int bits, ZeroReader reader);

}  // namespace quantcheck
