// GGUF's blocks, times 16-bit activations or the Q8_1 blocks that llama.cpp makes of them.
#include <cstring>

#include "properties/contracts/common.hpp"
#include "properties/products/narrow/contract.hpp"
#include "reference/formats/gguf/quantize.hpp"

namespace quantcheck {
namespace {

constexpr Index kSuperBlock = 256;

const gguf::BlockType& q8_1_type() { return gguf::block_type("q8_1"); }

const gguf::BlockType& weight_type_of(const Scalars& scalars) {
  const gguf::BlockType& type = gguf::block_type(scalars.text("weight_type"));
  require(std::ranges::count(gguf::weight_types(), type.id, &gguf::BlockType::id) != 0, "{} is only for activations",
          type.name);
  return type;
}

WeightSpan gguf_span(const Scalars& choices) {
  constexpr double kLargestInTables = 127;
  constexpr double kLargestFactor = 64;  // Q6_K's reach 128, but its codes are half as large once they are centred.
  const gguf::BlockType& type = weight_type_of(choices);
  const bool has_wide_table = type.name.starts_with("iq");
  return {has_wide_table ? kLargestInTables : std::ldexp(1.0, type.bits), type.size == kSuperBlock ? kLargestFactor : 1,
          type.size};
}

void store_half(std::span<std::byte> block, Index at, double value) {
  const std::uint16_t bits = half_bits(static_cast<float>(value));
  std::memcpy(&block[at], &bits, sizeof(bits));
}

// The d, or the m, of each block: [n, blocks in a row].
Floats draw_block_scales(Data& data, const NarrowProbe& probe, Index row_blocks, bool powers_of_two) {
  constexpr double kLargestWeight = 16;
  constexpr double kUsualWeight = 0.125;
  constexpr FloatFormat kShort{3, kHalfFormat.smallest_normal, kHalfMax};
  Random& random = data.random;
  const Index columns = data.choices().integer("n");
  if (probe.is_exact()) {
    Floats scales = NarrowProbe::kWeightUnit * probe.multiples(random, columns, row_blocks, powers_of_two);
    for (float& scale : std::span(scales.data(), scales.size())) scale *= static_cast<float>(random.sign());
    return scales;
  }

  const WeightSpan span = gguf_span(data.choices());
  const bool is_dense = probe.kind() == ProbeKind::kDense;
  const double largest = (is_dense ? kUsualWeight : kLargestWeight) / (span.level * span.factor);
  const bool is_short = probe.wants_short_scales(random);
  return tabulate<float>(columns, row_blocks, [&](Index, Index) {
    // One-hot rows also meet scales that are 0 or subnormal.
    const double rare = is_dense || is_short || !random.one_in(4) ? largest : std::abs(data.scale());
    const double usual = largest * (1 + 3 * random.uniform()) / 4;
    const double magnitude = std::min(rare, usual);
    return random.sign() * (is_short ? kShort.round(magnitude) : magnitude);
  });
}

// Every bit of a block belongs to one field, so random bytes are a valid block once their scales are finite.
TensorMap draw_gguf_weights(Data& data, const NarrowProbe& probe) {
  const gguf::BlockType& type = weight_type_of(data.choices());
  const Index columns = data.choices().integer("n");
  if (const ModelLayer* own = data.own_codes(); own != nullptr && own->narrow)
    return {{"weight", pick_rows(own->narrow->blocks, identity_order(columns))}};
  if (data.is_real() && gguf::can_quantize(type))
    return {{"weight", gguf::quantize(type, data.weights(type.bits).transpose())}};

  const Index row_blocks = data.choices().integer("k") / type.size;
  const bool has_e8m0 = type.name == "mxfp4";
  const Floats scales = draw_block_scales(data, probe, row_blocks, has_e8m0);
  const Floats minimums = draw_block_scales(data, probe, type.second_at ? row_blocks : 0, false);
  const Index period = probe.period() / type.size;

  Tensor weights({kU8, {columns, row_blocks * type.bytes}});
  for (Index n = 0; n < columns; ++n) {
    const auto block_at = [&](Index i) {
      return weights.bytes().subspan((n * row_blocks + i) * type.bytes, type.bytes);
    };
    for (Index i = 0; i < period; ++i) {
      for (std::byte& byte : block_at(i)) byte = static_cast<std::byte>(data.random.next());
      if (type.second_at) store_half(block_at(i), *type.second_at, minimums(n, i));
      if (has_e8m0) {
        // Its table is doubled, so its scale is half of what the byte says.
        block_at(i)[type.scale_at] =
            static_cast<std::byte>(e8m0_code(2 * std::max(std::abs(scales(n, i)), half_value(1))));
      } else {
        store_half(block_at(i), type.scale_at, scales(n, i));
      }
    }
    for (Index i = period; i < row_blocks; ++i) std::ranges::copy(block_at(i - period), block_at(i).begin());
  }
  return {{"weight", std::move(weights)}};
}

// Q8_1's s, from the d that the block holds.
double block_sum(const ScaledMatrix& x, Index block, Index m) {
  const Index size = q8_1_type().size;
  return round_to_half(round_to_half(x.scales(block, m)) *
                       static_cast<float>(x.codes.col(m).segment(block * size, size).sum()));
}

TensorMap draw_q8_1(Data& data, const NarrowProbe& probe) {
  const gguf::BlockType& type = q8_1_type();
  const Index rows = data.choices().integer("m");
  ScaledMatrix x = probe.activations(data, {Element::Kind::kInteger, 1, type.size, kF16}, false, rows);
  // llama.cpp's quantizer never gives -128, and kernels may rely on that.
  x.codes = x.codes.cwiseMax(-INT8_MAX);
  const Index row_blocks = x.scales.rows();
  Tensor blocks({kU8, {rows, row_blocks * type.bytes}});
  for (Index m = 0; m < rows; ++m) {
    for (Index i = 0; i < row_blocks; ++i) {
      const std::span<std::byte> block = blocks.bytes().subspan((m * row_blocks + i) * type.bytes, type.bytes);
      store_half(block, type.scale_at, x.scales(i, m));
      store_half(block, type.second_at.value_or(0), block_sum(x, i, m));
      for (Index k = 0; k < type.size; ++k)
        block.last(type.size)[k] = static_cast<std::byte>(x.codes(i * type.size + k, m));
    }
  }
  return {{"x", std::move(blocks)}};
}

bool derive_gguf(Scalars& choices, const Acceptance& rules) {
  const gguf::BlockType& type = weight_type_of(choices);
  const Index channels = rules.round_up(choices, "k", type.size);
  choices["bits"] = type.bits;
  choices["row_bytes"] = type.row_bytes(channels);
  choices["x_columns"] = choices.flag("x_quantized") ? q8_1_type().row_bytes(channels) : channels;
  choices[kColumnPeriod] = kColumnUnit;
  choices[kRowPeriod] = 1;
  return true;
}

}  // namespace

NarrowFamily gguf_family() {
  std::vector<Scalar> types;
  for (const gguf::BlockType& type : gguf::weight_types()) types.emplace_back(std::string(type.name));
  return {
      .name = "gguf.matmul",
      .summary = "Q8_1 or 16-bit x times GGUF's blocks, with an optional bias.",
      .scalars = {{"weight_type", "q4_0, q4_k and so on"},
                  {"row_bytes", "of the weights"},
                  {"x_dtype", "f16, bf16, or q8_1: blocks of 36 bytes"}},
      .tensors = {{"weight", kInput, kU8, {"n", "row_bytes"}, "a row of blocks for each output"}},
      .axes = {{"weight_type", types}, {"x_dtype", {"f16", "q8_1", "bf16"}}},
      .derive = derive_gguf,
      .span = gguf_span,
      .weights = {[](const Problem& problem) {
                    return gguf::decode(weight_type_of(problem.scalars), problem.input("weight"));
                  },
                  draw_gguf_weights},
      .activations = {[](const Problem& problem) { return gguf::decode(q8_1_type(), problem.input("x")); }, draw_q8_1},
      .own_keys = {"zero_point", "block_sums", "scale_products"},
      .first_accepts = "weight_type=q4_0 x_dtype=f16",
      .quick_cases = 160};
}

}  // namespace quantcheck
