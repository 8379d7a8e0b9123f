// PTX's data types and state spaces.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace quantcheck::sim {

struct Type {
  enum Kind : std::uint8_t { kBits, kUnsigned, kSigned, kFloat, kBFloat, kPredicate };

  Kind kind = kBits;
  int bits = 32;        // A pair counts as one value.
  bool paired = false;  // Two 16-bit floats.

  [[nodiscard]] constexpr int bytes() const { return bits / 8; }
  [[nodiscard]] constexpr bool is_wide() const { return bits == 64; }
  [[nodiscard]] constexpr bool is_signed() const { return kind == kSigned; }
  [[nodiscard]] constexpr bool is_integer() const { return kind == kBits || kind == kUnsigned || kind == kSigned; }
  [[nodiscard]] constexpr bool is_float() const { return kind == kFloat || kind == kBFloat; }
  [[nodiscard]] constexpr bool is_half() const { return is_float() && (paired || bits == 16); }
  bool operator==(const Type&) const = default;
};

constexpr Type kB16{Type::kBits, 16};
constexpr Type kB32{Type::kBits, 32};
constexpr Type kB64{Type::kBits, 64};
constexpr Type kF32{Type::kFloat, 32};
constexpr Type kF64{Type::kFloat, 64};
constexpr Type kPred{Type::kPredicate, 1};

// kClusterShared is only a way to address: it reaches the shared memory of any block of the cluster.
enum class Space : std::uint8_t { kGeneric, kGlobal, kConstant, kShared, kLocal, kParameter, kClusterShared };

// Both take a name without its dot.
std::optional<Type> parse_type(std::string_view name);
std::optional<Space> parse_space(std::string_view name);

}  // namespace quantcheck::sim
