// fp32 and fp64 arithmetic. Approximate instructions are computed accurately, which is within their bounds.
#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/float_statement.hpp"

namespace quantcheck::sim {
namespace {

class RoundedStatement : public FloatStatement {
 public:
  RoundedStatement(Decoder& d, int sources)
      : FloatStatement(d), rounding_(take_rounding(d).value_or(Rounding::kNearest)) {
    read_sources(sources);
  }

  // make<T>() emits the plain operation.
  template <class Make>
  void finish(Make make) {
    assign(with_rounding(decoder(), rounding_, [&] { return for_float(type(), make); }));
  }

 private:
  Rounding rounding_;
};

// add, sub and mul.
void decode_float_binary(Decoder& d) {
  RoundedStatement s(d, 2);
  s.finish([&]<class T>() {
    if (d.opcode() == "add") return d.apply([](T a, T b) { return a + b; }, s[0], s[1]);
    if (d.opcode() == "sub") return d.apply([](T a, T b) { return a - b; }, s[0], s[1]);
    return d.apply([](T a, T b) { return a * b; }, s[0], s[1]);
  });
}

void decode_float_fma(Decoder& d) {
  RoundedStatement s(d, 3);
  s.finish([&]<class T>() { return d.apply([](T a, T b, T c) { return std::fma(a, b, c); }, s[0], s[1], s[2]); });
}

void decode_float_div(Decoder& d) {
  const bool approximate = d.take_one_of({"full", "approx"}) == 1;
  RoundedStatement s(d, 2);
  s.finish([&]<class T>() {
    if (!approximate) return d.apply([](T a, T b) { return a / b; }, s[0], s[1]);
    // Documented: the reciprocal of a divisor above 2^126 is taken as zero.
    return d.apply([](float a, float b) { return std::abs(b) > 0x1p126F ? a * std::copysign(0.0F, b) : a / b; }, s[0],
                   s[1]);
  });
}

// min and max.
void decode_float_extreme(Decoder& d) {
  const bool keeps_nan = d.take("NaN");
  if (d.operand_count() != 3) d.refuse();
  RoundedStatement s(d, 2);
  s.finish([&]<class T>() {
    const Register result = d.opcode() == "min" ? d.apply([](T a, T b) { return minimum(a, b); }, s[0], s[1])
                                                : d.apply([](T a, T b) { return maximum(a, b); }, s[0], s[1]);
    d.last().hides = Hides::kInValue;
    return keeps_nan ? d.apply([](T x, T a, T b) { return a != a || b != b ? a + b : x; }, result, s[0], s[1]) : result;
  });
}

// abs and neg.
void decode_float_sign(Decoder& d) {
  RoundedStatement s(d, 1);
  s.finish([&]<class T>() {
    return d.opcode() == "abs" ? d.apply([](T x) { return std::abs(x); }, s[0]) : d.apply([](T x) { return -x; }, s[0]);
  });
}

void decode_copysign(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(3);
  d.assign(type, for_width(type, [&]<class T>() {
             return d.apply(
                 [](T sign, T magnitude) -> T {
                   constexpr T kMagnitude = ~T{0} >> 1;
                   return (sign & ~kMagnitude) | (magnitude & kMagnitude);
                 },
                 d.source(1, type), d.source(2, type));
           }));
}

void decode_testp(Decoder& d) {
  constexpr auto kBit = [](int category) { return 1U << category; };
  constexpr uint32_t kNormal = kBit(FP_NORMAL) | kBit(FP_ZERO);  // PTX counts zero as normal.
  constexpr uint32_t kFinite = kNormal | kBit(FP_SUBNORMAL);
  constexpr std::array kCategories{kFinite,      kBit(FP_INFINITE), kFinite | kBit(FP_INFINITE),
                                   kBit(FP_NAN), kNormal,           kBit(FP_SUBNORMAL)};
  const Register wanted =
      d.constant(kCategories[d.require_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"})]);
  const Type type = d.take_type();
  d.expect_operands(2);
  const Register result = for_float(type, [&]<class T>() {
    return d.apply([](T x, uint32_t categories) { return (categories >> std::fpclassify(x)) & 1; }, d.source(1, type),
                   wanted);
  });
  d.last().hides = Hides::kInPredicate;
  d.assign(kPred, result);
}

// rcp, sqrt and rsqrt.
void decode_float_root(Decoder& d) {
  // fp64 has .ftz only on these first guesses, which the mathematics library then refines on normal numbers.
  if (d.take("approx") && d.peek_type() == kF64) d.take("ftz");
  RoundedStatement s(d, 1);
  s.finish([&]<class T>() {
    if (d.opcode() == "rcp") return d.apply([](T x) { return 1 / x; }, s[0]);
    if (d.opcode() == "sqrt") return d.apply([](T x) { return std::sqrt(x); }, s[0]);
    return d.apply([](T x) { return static_cast<T>(1 / std::sqrt(double{x})); }, s[0]);
  });
}

// ex2, lg2, sin, cos and tanh.
void decode_transcendental(Decoder& d) {
  d.require_one_of({"approx"});
  RoundedStatement s(d, 1);
  if (s.type() != kF32) d.refuse();
  s.finish([&]<class>() {
    if (d.opcode() == "ex2") return d.apply([](float x) { return power_of_two(x); }, s[0]);
    if (d.opcode() == "lg2") return d.apply([](float x) { return binary_logarithm(x); }, s[0]);
    if (d.opcode() == "sin") return d.apply([](float x) { return static_cast<float>(std::sin(double{x})); }, s[0]);
    if (d.opcode() == "cos") return d.apply([](float x) { return static_cast<float>(std::cos(double{x})); }, s[0]);
    return d.apply([](float x) { return static_cast<float>(std::tanh(double{x})); }, s[0]);
  });
}

}  // namespace

void add_float_opcodes(OpcodeTable& table) {
  table.insert({{"add", decode_float_binary},   {"sub", decode_float_binary},   {"mul", decode_float_binary},
                {"fma", decode_float_fma},      {"mad", decode_float_fma},      {"div", decode_float_div},
                {"min", decode_float_extreme},  {"max", decode_float_extreme},  {"abs", decode_float_sign},
                {"neg", decode_float_sign},     {"copysign", decode_copysign},  {"testp", decode_testp},
                {"rcp", decode_float_root},     {"sqrt", decode_float_root},    {"rsqrt", decode_float_root},
                {"ex2", decode_transcendental}, {"lg2", decode_transcendental}, {"sin", decode_transcendental},
                {"cos", decode_transcendental}, {"tanh", decode_transcendental}});
}

}  // namespace quantcheck::sim
