// setp, set and selp.
#include "simulator/instructions/float_modifiers.hpp"

namespace quantcheck::sim {
namespace {

// A comparison is the set of outcomes for which it holds.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };

uint32_t take_comparison(Decoder& d, Type& type) {
  constexpr std::array<uint32_t, 6> kOrdered{kEqual,         kLess | kGreater, kLess,
                                             kLess | kEqual, kGreater,         kGreater | kEqual};
  if (const auto choice = d.take_one_of({"eq", "ne", "lt", "le", "gt", "ge"})) return kOrdered[*choice];
  if (const auto choice = d.take_one_of({"equ", "neu", "ltu", "leu", "gtu", "geu"}))
    return kOrdered[*choice] | kUnordered;
  if (d.take("num")) return kLess | kEqual | kGreater;
  if (d.take("nan")) return kUnordered;
  if (!type.is_integer()) d.refuse();
  type.kind = Type::kUnsigned;
  return kOrdered[2 + d.require_one_of({"lo", "ls", "hi", "hs"})];
}

class Comparison {
 public:
  Comparison(Decoder& d, Type type)
      : d_(d),
        type_(type),
        outcomes_(take_comparison(d, type_)),
        flush_(d.take("ftz")),
        combiner_(d.take_one_of({"and", "or", "xor"})) {
    d.expect_operands(combiner_ ? 4 : 3);
  }

  // `high` picks the half of a pair; `inverted` negates the comparison before it is combined.
  Register test(bool high, bool inverted) {
    const Register a = operand(1, high);
    const Register b = operand(2, high);
    const Register wanted = d_.constant(inverted ? ~outcomes_ : outcomes_);
    const auto compare = [&]<class T>() {
      return d_.apply(
          [](T x, T y, uint32_t outcomes) {
            const uint32_t ordered = (x < y ? kLess : 0) | (x == y ? kEqual : 0) | (x > y ? kGreater : 0);
            return ((ordered == 0 ? uint32_t{kUnordered} : ordered) & outcomes) != 0;
          },
          a, b, wanted);
    };
    const Register holds = type_.is_float() ? for_float(type_, compare) : for_integer(type_, compare);
    d_.last().hides = Hides::kInPredicate;
    if (!combiner_) return holds;
    const Register other = d_.source(3, kPred);
    if (*combiner_ == 0) return d_.apply([](uint32_t x, uint32_t y) { return x & y; }, holds, other);
    if (*combiner_ == 1) return d_.apply([](uint32_t x, uint32_t y) { return x | y; }, holds, other);
    return d_.apply([](uint32_t x, uint32_t y) { return x ^ y; }, holds, other);
  }

 private:
  Register operand(int index, bool high) {
    if (!type_.is_float()) return d_.integer(index, type_);
    const Register value = flush_if(d_, flush_, type_, d_.source(index, type_));
    return type_.is_half() ? half_to_float(d_, type_, value, high) : value;
  }

  Decoder& d_;
  Type type_;
  uint32_t outcomes_;
  bool flush_;
  std::optional<int> combiner_;
};

void decode_setp(Decoder& d) {
  const Type type = d.take_type();
  Comparison comparison(d, type);
  const auto results = d.elements(0);
  const Register first = comparison.test(false, false);
  // The second result is for the high half of a pair, and otherwise the opposite of the first.
  if (results.size() > 1) d.assign(results[1], kPred, comparison.test(type.paired, !type.paired));
  d.assign(results[0], kPred, first);
}

Register select(Decoder& d, Type type, Register if_true, Register if_false, Register condition) {
  return for_width(type, [&]<class T>() {
    return d.apply([](T a, T b, uint32_t c) { return c != 0 ? a : b; }, if_true, if_false, condition);
  });
}

// Gives 1.0 in a floating type, and all ones in an integer type.
void decode_set(Decoder& d) {
  constexpr uint32_t kHalfOne = 0x3c00;
  constexpr auto kFloatOne = std::bit_cast<uint32_t>(1.0F);
  const Type result_type = d.take_type();
  const Type type = d.take_type();
  if (result_type.is_wide()) d.refuse();
  Comparison comparison(d, type);
  uint32_t truth = result_type.is_float() ? kFloatOne : ~0U;
  if (result_type.is_half()) truth = result_type.kind == Type::kBFloat ? kFloatOne >> 16 : kHalfOne;
  const auto value = [&](bool high) {
    return select(d, kB32, d.constant(truth), d.constant(0), comparison.test(high, false));
  };
  const Register low = value(false);
  d.assign(result_type, type.paired ? join_halves(d, low, value(true)) : low);
}

void decode_selp(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(4);
  d.assign(type, select(d, type, d.source(1, type), d.source(2, type), d.source(3, kPred)));
}

}  // namespace

void add_compare_opcodes(OpcodeTable& table) {
  table.insert({{"setp", decode_setp}, {"set", decode_set}, {"selp", decode_selp}});
}

}  // namespace quantcheck::sim
