// fp16 and bf16 arithmetic, single and paired. A single value is treated as a pair whose high half means nothing.
// fp32 has more than twice the precision, so a sum or a product rounded twice is still correctly rounded.
#include "simulator/instructions/float_math.hpp"
#include "simulator/instructions/float_statement.hpp"
#include "simulator/instructions/half_vectors.hpp"

namespace quantcheck::sim {
namespace {

template <class Format, class Function, int kSources, HalfOperation kOperation = HalfOperation::kOther>
struct Halfwise {
  static void run(const Instruction& instruction, RegisterFile registers, LaneMask /*lanes*/) {
    if constexpr (kOperation != HalfOperation::kOther) {
      static const HalfShortcut shortcut = half_shortcut(kOperation);
      const auto source = [&](int s) { return registers.at<uint32_t>(instruction.source(s)); };
      if (shortcut != nullptr &&
          shortcut(source(0), source(1), source(kSources - 1), registers.at<uint32_t>(instruction.result())))
        return;
    }
    by_way_of_floats(instruction, registers);
  }

  // Apart, so that the shortcut does not pay for this one's stack frame.
  [[gnu::noinline]] static void by_way_of_floats(const Instruction& instruction, RegisterFile registers) {
    static const HalfCodec codec = std::is_same_v<Format, Half> ? half_codec() : bfloat_codec();
    std::array<WidenedHalves, kSources> values;
    for (int s = 0; s < kSources; ++s) codec.widen(registers.at<uint32_t>(instruction.source(s)), values[s]);
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
#pragma omp simd
      for (int i = 0; i < kHalvesPerRegister; ++i) values[0][i] = Function()(values[kIndex][i]...);
    }(std::make_index_sequence<kSources>());
    codec.narrow(values[0], registers.at<uint32_t>(instruction.result()));
  }
};

class HalfStatement : public FloatStatement {
 public:
  HalfStatement(Decoder& d, int sources) : FloatStatement(d) {
    d.take("rn");
    read_sources(sources);
  }

  template <HalfOperation kOperation = HalfOperation::kOther, class Function, class... Sources>
  Register apply(Function /*function*/, Sources... sources) {
    constexpr int kCount = sizeof...(Sources);
    const Register result = decoder().temporary();
    decoder().emit_compute(type().kind == Type::kBFloat ? compiled<Halfwise<BFloat, Function, kCount>>()
                                                        : compiled<Halfwise<Half, Function, kCount, kOperation>>(),
                           {result}, {sources...});
    return result;
  }

  void finish(Register result) const { assign(result); }
};

// add, sub and mul.
void decode_half_binary(Decoder& d) {
  HalfStatement s(d, 2);
  if (d.opcode() == "add")
    return s.finish(s.apply<HalfOperation::kAdd>([](float a, float b) { return a + b; }, s[0], s[1]));
  if (d.opcode() == "sub")
    return s.finish(s.apply<HalfOperation::kSubtract>([](float a, float b) { return a - b; }, s[0], s[1]));
  s.finish(s.apply<HalfOperation::kMultiply>([](float a, float b) { return a * b; }, s[0], s[1]));
}

void decode_half_fma(Decoder& d) {
  const bool relu = d.take("relu");
  HalfStatement s(d, 3);
  const Register result =
      s.type().kind == Type::kBFloat
          ? s.apply([](float a, float b, float c) { return BFloat::fused(a, b, c); }, s[0], s[1], s[2])
          : s.apply<HalfOperation::kFusedMultiplyAdd>([](float a, float b, float c) { return Half::fused(a, b, c); },
                                                      s[0], s[1], s[2]);
  s.finish(relu ? s.apply([](float x) { return x <= 0 ? 0 : x; }, result) : result);
}

// min and max.
void decode_half_extreme(Decoder& d) {
  const bool keeps_nan = d.take("NaN");
  HalfStatement s(d, 2);
  const Register result = d.opcode() == "min" ? s.apply([](float a, float b) { return minimum(a, b); }, s[0], s[1])
                                              : s.apply([](float a, float b) { return maximum(a, b); }, s[0], s[1]);
  d.last().hides = Hides::kInHalves;
  s.finish(keeps_nan
               ? s.apply([](float x, float a, float b) { return a != a || b != b ? a + b : x; }, result, s[0], s[1])
               : result);
}

// abs and neg.
void decode_half_sign(Decoder& d) {
  HalfStatement s(d, 1);
  s.finish(d.opcode() == "abs" ? s.apply([](float x) { return std::abs(x); }, s[0])
                               : s.apply([](float x) { return -x; }, s[0]));
}

// ex2 and tanh.
void decode_half_transcendental(Decoder& d) {
  d.require_one_of({"approx"});
  HalfStatement s(d, 1);
  s.finish(d.opcode() == "ex2" ? s.apply([](float x) { return power_of_two(x); }, s[0])
                               : s.apply([](float x) { return static_cast<float>(std::tanh(double{x})); }, s[0]));
}

}  // namespace

void add_half_opcodes(OpcodeTable& table) {
  table.insert({{"add", decode_half_binary},
                {"sub", decode_half_binary},
                {"mul", decode_half_binary},
                {"fma", decode_half_fma},
                {"min", decode_half_extreme},
                {"max", decode_half_extreme},
                {"abs", decode_half_sign},
                {"neg", decode_half_sign},
                {"ex2", decode_half_transcendental},
                {"tanh", decode_half_transcendental}});
}

}  // namespace quantcheck::sim
