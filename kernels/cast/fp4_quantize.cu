// Quantizes to MXFP4, MXFP8 or NVFP4. The lanes that hold a block find its maximum among themselves.
#include "kernels/cast/narrow_floats.cuh"
#include "kernels/cast/scale_layout.cuh"

namespace kernels::cast {
namespace {

// A value times the multiplier, or over the divisor, is what gets rounded.
struct Fp4Scale {
  uint32_t stored;
  float multiplier;
  float divisor;  // 0 if it multiplies.
};

// The sign bit of a value that is zero.
enum class SignOfZero : uint8_t { kKept, kPlus, kMinus };

struct Fp4Rounding {
  NarrowType type;
  bool ties_toward_zero;
  SignOfZero sign_of_zero;

  [[nodiscard]] __device__ uint32_t code(float steps) const {
    bool is_negative = signbit(steps);
    if (steps == 0 && sign_of_zero != SignOfZero::kKept) is_negative = sign_of_zero == SignOfZero::kMinus;
    return type.magnitude_code(steps, ties_toward_zero) | (is_negative ? type.sign_bit : 0);
  }
};

enum class PowerRule : uint8_t { kFloor, kEven, kCeiling };

struct MxScales {
  static constexpr int kChannels = 32;

  PowerRule rule;

  __device__ void load_global_scale() {}

  [[nodiscard]] __device__ Fp4Scale fit(float maximum, const NarrowType& type) const {
    int exponent = 0;
    if (rule == PowerRule::kCeiling) {
      exponent = e8m0_above(maximum / type.largest);
    } else {
      // Half a last place of the element carries into the exponent where the maximum would round up.
      const uint32_t carry = rule == PowerRule::kEven ? 1U << (kSingleFractionBits - 1 - type.fraction_bits) : 0;
      const int largest_exponent = exponent_field(type.largest) - exponent_field(1);
      exponent = max(exponent_field(__uint_as_float(__float_as_uint(maximum) + carry)) - largest_exponent, 0);
    }
    // The reciprocal of a power of two is exact.
    return {static_cast<uint32_t>(exponent), e8m0_value(kLargestE8m0 - exponent), 0};
  }
};

struct NvScales {
  static constexpr int kChannels = 16;

  const float* global_scale;
  bool global_divides;
  bool is_model_opt;  // Otherwise it follows vLLM, which multiplies by reciprocals.
  float given;
  float reciprocal;

  __device__ void load_global_scale() {
    given = *global_scale;
    reciprocal = 1 / given;
  }

  [[nodiscard]] __device__ Fp4Scale fit(float maximum, const NarrowType& type) const {
    if (is_model_opt) {
      const float wanted = global_divides ? given * (maximum / type.largest) : maximum / (type.largest * given);
      const uint32_t stored = e4m3_type().code(wanted == 0 ? 1 : fmaxf(wanted, e4m3_value(1)));
      return {stored, 0, global_divides ? e4m3_value(stored) / given : e4m3_value(stored) * given};
    }
    const float wanted = (global_divides ? given : reciprocal) * (maximum * (1 / e2m1_type().largest));
    const uint32_t stored = e4m3_type().code(wanted);
    const float step = e4m3_value(stored) * (global_divides ? reciprocal : given);
    return {stored, step == 0 ? 0 : 1 / step, 0};
  }
};

struct Fp4Outputs {
  View<uint8_t> codes;
  uint8_t* scales;
  ScaleLayout layout;

  __device__ void store_codes(int row, int channel, const Quad<uint8_t>& quad, bool has_nibbles) const {
    if (!has_nibbles) return codes.store(row, channel, quad);
    const uint32_t nibbles = quad[0] | quad[1] << 4 | quad[2] << 8 | quad[3] << 12;
    *reinterpret_cast<uint16_t*>(&codes(row, channel / 2)) = nibbles;
  }
};

constexpr int kFp4Steps = 4;

// The grid also covers the padding of swizzled scales, so one launch writes everything.
template <class Scales>
__global__ void __launch_bounds__(kBlockThreads)
    quantize_fp4_blocks(WideInput input, Scales scales, Fp4Rounding rounding, Fp4Outputs outputs) {
  constexpr int kLanes = Scales::kChannels / kQuad;
  const RowPart<kFp4Steps> part(input);
  if (part.row >= outputs.layout.stored_rows()) return;
  if (part.row < input.rows) scales.load_global_scale();

#pragma unroll
  for (int step = 0; step < kFp4Steps; ++step) {
    if (!part.has_step(input, step)) break;
    uint32_t stored = 0;
    if (part.row < input.rows) {
      const Quad<float> values = input.widen(part.bits[step]);
      const Fp4Scale scale = scales.fit(lanes_maximum<kLanes>(largest_magnitude(values)), rounding.type);
      Quad<uint8_t> codes;
#pragma unroll
      for (int i = 0; i < kQuad; ++i)
        codes[i] = rounding.code(scale.divisor == 0 ? values[i] * scale.multiplier : values[i] / scale.divisor);
      if (part.has_quad(input, step)) {
        outputs.store_codes(part.row, part.channel(step), codes, rounding.type.sign_bit == e2m1_type().sign_bit);
        stored = scale.stored;
      }
    }
    const int column = part.channel(step) / Scales::kChannels;
    if (lane_of_thread() % kLanes == 0 && column < outputs.layout.stored_columns())
      outputs.scales[outputs.layout.position(part.row, column)] = stored;
  }
}

template <class Scales>
void quantize_to_fp4(const qc::Call& call, Scales scales, bool ties_toward_zero, SignOfZero sign_of_zero) {
  const WideInput input(call.tensor("activations"));
  const Fp4Rounding rounding{call.text("x_dtype") == "e2m1" ? e2m1_type() : e4m3_type(), ties_toward_zero,
                             sign_of_zero};
  const ScaleLayout layout{input.rows, input.channels / Scales::kChannels, has_swizzled_scales(call)};
  launch_flat(call, quantize_fp4_blocks<Scales>, RowPart<kFp4Steps>::threads_for(layout.stored_rows(), input), input,
              scales, rounding, Fp4Outputs{view<uint8_t>(call, "x"), call.data<uint8_t>("x_scale"), layout});
}

template <PowerRule kRule>
void run_mx_quantize(const qc::Call& call) {
  quantize_to_fp4(call, MxScales{kRule}, false, SignOfZero::kKept);
}

void run_mx_model_opt(const qc::Call& call) {
  quantize_to_fp4(call, MxScales{PowerRule::kCeiling}, true, SignOfZero::kMinus);
}

template <bool kIsModelOpt>
void run_nvfp4_quantize(const qc::Call& call) {
  const NvScales scales{call.data<const float>("x_global_scale"), call.integer("global_divides") != 0, kIsModelOpt};
  quantize_to_fp4(call, scales, false, kIsModelOpt ? SignOfZero::kPlus : SignOfZero::kKept);
}

const qc::Registration kMxFloor({.name = "mxfp4.quantize.cuda",
                                 .contract = "mxfp4.quantize",
                                 .accepts = "x_dtype=e2m1,e4m3",
                                 .arithmetic = "scale_rule=floor",
                                 .run = run_mx_quantize<PowerRule::kFloor>});
const qc::Registration kMxEven({.name = "mxfp4.quantize.even",
                                .contract = "mxfp4.quantize",
                                .arithmetic = "scale_rule=even",
                                .run = run_mx_quantize<PowerRule::kEven>});
const qc::Registration kMxCeiling({.name = "mxfp4.quantize.rceil",
                                   .contract = "mxfp4.quantize",
                                   .arithmetic = "scale_rule=rceil",
                                   .run = run_mx_quantize<PowerRule::kCeiling>});
const qc::Registration kMxModelOpt({.name = "mxfp4.quantize.modelopt",
                                    .contract = "mxfp4.quantize",
                                    .arithmetic = "scale_rule=rceil ties=toward_zero zero_sign=minus",
                                    .run = run_mx_model_opt});
const qc::Registration kNvQuantize({.name = "nvfp4.quantize.cuda",
                                    .contract = "nvfp4.quantize",
                                    .run = run_nvfp4_quantize<false>});
const qc::Registration kNvModelOpt(
    {.name = "nvfp4.quantize.modelopt",
     .contract = "nvfp4.quantize",
     .arithmetic = "scale=divided quotient=divided least_scale=1/512 empty_scale=one zero_sign=plus",
     .run = run_nvfp4_quantize<true>});

}  // namespace
}  // namespace kernels::cast
