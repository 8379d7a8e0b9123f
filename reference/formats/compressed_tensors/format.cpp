// The packed integers of compressed-tensors, which it calls `pack-quantized`. Its other formats are FP8's and FP4's.
#include <algorithm>
#include <numeric>

#include "reference/algorithm/min_max.hpp"
#include "reference/formats/registry.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

// Where a run of fields lies in 32-bit words. Unlike GPTQ's, it need not fill its last word.
struct FieldRun {
  int bits;
  bool is_padded;  // No field then crosses from one word into the next.
  Index first_word = 0;
  Index word_stride = 1;

  [[nodiscard]] Index first_bit(Index field) const {
    if (!is_padded) return field * bits;
    const int in_word = kWordBits / bits;
    return field / in_word * kWordBits + field % in_word * bits;
  }
  [[nodiscard]] Index words_for(Index fields) const { return ceil_div(first_bit(fields - 1) + bits, kWordBits); }
  [[nodiscard]] Index word_of(Index bit) const { return first_word + bit / kWordBits * word_stride; }

  [[nodiscard]] int read(const Tensor& words, Index field) const {
    const Index bit = first_bit(field);
    const std::uint64_t pair = (words.bits_at(word_of(bit + bits - 1)) << kWordBits) | words.bits_at(word_of(bit));
    return static_cast<int>(pair >> (bit % kWordBits)) & top_code(bits);
  }

  // The field must be 0 before.
  void write(Words& words, Index field, int value) const {
    const Index bit = first_bit(field);
    const std::uint64_t pair = static_cast<std::uint64_t>(value) << (bit % kWordBits);
    words.data()[word_of(bit)] |= static_cast<std::uint32_t>(pair);
    words.data()[word_of(bit + bits - 1)] |= static_cast<std::uint32_t>(pair >> kWordBits);
  }
};

FieldRun packing_of(const StoredLayer& layer) { return {layer.bits, layer.row.has_padded_words}; }

// An output's codes run along a row, and a group's zero points down a column.
FieldRun run_of_codes(const StoredLayer& layer, Index output) {
  return {layer.bits, layer.row.has_padded_words, output * packing_of(layer).words_for(layer.k), 1};
}
FieldRun run_of_zero_points(const StoredLayer& layer, Index group) {
  return {layer.bits, layer.row.has_padded_words, group, layer.groups};
}

// Codes and zero points are stored without a sign, as GPTQ's are, and so they are in a ScaledMatrix.
class PackedIntegerFormat : public RowFormat {
 public:
  PackedIntegerFormat()
      : RowFormat({.name = "compressed-tensors"},
                  {.bits = LayerOptions::kUsualBits, .blocks = {1, LayerOptions::kUsualGroupSize}}) {}

  [[nodiscard]] RowNames names(Convention convention) const override {
    require(convention == Convention::kCompressedTensors, "{} has no convention '{}'", name, name_of(convention));
    return {"weight_packed", "weight_scale"};
  }

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override {
    std::vector<TensorForm> forms = RowFormat::tensors(layer);
    forms.push_back({kShapeName, DType::kI64, {"2"}, "N and K", Content::kIndices});
    if (layer.row.zero_type == DType::kI32)
      forms.push_back({kZeroPointsName,
                       DType::kI32,
                       {"zero_words", "groups"},
                       "packed down the columns",
                       Content::kPackedZeroPoints,
                       0});
    if (layer.has_g_idx)
      forms.push_back({kGroupIndexName, DType::kI32, {"k"}, "the group of each channel", Content::kIndices});
    return forms;
  }

  [[nodiscard]] Scalars sizes(const StoredLayer& layer) const override {
    Scalars all = RowFormat::sizes(layer);
    all["code_words"] = packing_of(layer).words_for(layer.k);
    all["zero_words"] = packing_of(layer).words_for(layer.n);
    return all;
  }

  [[nodiscard]] Multiples shard_multiples(const StoredLayer& layer) const override {
    const Index fields = kWordBits / (layer.row.has_padded_words ? layer.bits : std::gcd(layer.bits, kWordBits));
    return {fields, layer.row.zero_type == DType::kI32 ? fields : RowFormat::shard_multiples(layer).columns};
  }

  [[nodiscard]] ScaledMatrix decode_outputs(const StoredLayer& layer, const TensorMap& stored, Index first,
                                            Index count) const override {
    ScaledMatrix matrix{.bits = layer.bits,
                        .codes = Codes(layer.k, count),
                        .zeros = zero_points(layer, stored, first, count),
                        .scales = spread_over_outputs(layer, tensor_named(stored, "weight_scale"), first, count),
                        .g_idx = consecutive_groups(layer.k, layer.group_size),
                        .scale_type = layer.scale_type};
    const Tensor& words = tensor_named(stored, "weight_packed");
    for (Index i = 0; i < count; ++i) {
      const FieldRun run = run_of_codes(layer, first + i);
      for (Index k = 0; k < layer.k; ++k) matrix.codes(k, i) = run.read(words, k);
    }
    if (layer.has_g_idx) {
      // Upstream fills it with -1 until there is an order.
      Indices g_idx = indices_in(stored, kGroupIndexName);
      if (std::ranges::count(g_idx, -1) == 0) matrix.g_idx = std::move(g_idx);
    }
    require_consistent(matrix);
    return matrix;
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    require_codes(values.codes, layer.bits, "codes");
    require_codes(values.zeros, layer.bits, "the zero points");
    Words words = Words::Zero(layer.n, packing_of(layer).words_for(layer.k));
    for (Index n = 0; n < layer.n; ++n) {
      const FieldRun run = run_of_codes(layer, n);
      for (Index k = 0; k < layer.k; ++k) run.write(words, k, values.codes(k, n));
    }
    TensorMap stored{{"weight_packed", as_i32(words)},
                     {"weight_scale", gather_by_blocks(layer, values.scales, values.block_columns, "weight_scale")},
                     {kShapeName, to_tensor(DType::kI64, Shape{layer.n, layer.k})}};
    if (layer.has_g_idx) stored[kGroupIndexName] = as_i32(values.g_idx);
    if (layer.row.zero_type) {
      stored[kZeroPointsName] = encode_zero_points(layer, values);
    } else {
      require((values.zeros.array() == middle_code(layer.bits)).all(),
              "a symmetric layer stores no zero points, so all must be {}", middle_code(layer.bits));
    }
    return stored;
  }

  [[nodiscard]] TensorMap write(const StoredLayer& layer, const Floats& weights, DType type,
                                const Indices& g_idx) const override {
    ScaledMatrix values = quantize_min_max(weights, scheme_of(layer), type, g_idx);
    values.codes.array() += middle_code(layer.bits);
    values.zeros.array() += middle_code(layer.bits);
    return encode(layer, values);
  }

 protected:
  void read_codes(const FoundLayer& found, StoredLayer& layer) const override {
    const Index words = found.extent("weight_packed", 1);
    if (found.stated_scheme && found.stated_scheme->element == Element::Kind::kInteger)
      layer.bits = found.stated_scheme->bits;
    const bool has_shape = found.stored_shape.size() == 2 && std::ranges::all_of(found.stored_shape, [](Index side) {
                             return side > 0 && side <= kLargestLayerSide;
                           });
    layer.n = has_shape ? found.stored_shape[0] : found.extent("weight_packed", 0);
    layer.k = has_shape ? found.stored_shape[1] : words * kWordBits / layer.bits;
    layer.has_g_idx = found.has(kGroupIndexName);
    if (!found.stored_shape.empty() && !has_shape) layer.k = 0;

    // Narrow layers fit several packings, so the config's goes first. Padding changes nothing at 1, 2, 4 and 8 bits.
    std::vector<FieldRun> packings{{layer.bits, found.expects_padded_words}, {layer.bits, !found.expects_padded_words}};
    for (const bool is_padded : {false, true}) {
      for (const int bits : {4, 8, 2, 3, 1, 5, 6, 7}) packings.push_back({bits, is_padded});
    }
    const auto fitting =
        std::ranges::find(packings, words, [&](const FieldRun& packing) { return packing.words_for(layer.k); });
    if (fitting == packings.end()) return;
    layer.bits = fitting->bits;
    layer.row.has_padded_words = fitting->is_padded && kWordBits % fitting->bits != 0;
  }

  [[nodiscard]] TensorForm codes_form(const StoredLayer& /*layer*/) const override {
    return {"weight_packed", DType::kI32, {"n", "code_words"}, "packed along the rows", Content::kPackedCodes, 0};
  }

 private:
  static Codes zero_points(const StoredLayer& layer, const TensorMap& stored, Index first, Index count) {
    if (!layer.row.zero_type) return Codes::Constant(layer.groups, count, middle_code(layer.bits));
    const Tensor& tensor = tensor_named(stored, kZeroPointsName);
    if (layer.row.zero_type == DType::kI8)
      return spread_over_outputs(layer, tensor, first, count).cast<int>().array() + middle_code(layer.bits);
    return tabulate<int>(layer.groups, count, [&](Index group, Index i) {
      return run_of_zero_points(layer, group).read(tensor, first + i);
    });
  }

  static Tensor encode_zero_points(const StoredLayer& layer, const ScaledMatrix& values) {
    if (layer.row.zero_type == DType::kI8) {
      const Floats with_sign = (values.zeros.array() - middle_code(layer.bits)).cast<float>();
      return gather_by_blocks(layer, with_sign, values.block_columns, kZeroPointsName);
    }
    Words words = Words::Zero(packing_of(layer).words_for(layer.n), layer.groups);
    for (Index group = 0; group < layer.groups; ++group) {
      for (Index n = 0; n < layer.n; ++n) run_of_zero_points(layer, group).write(words, n, values.zeros(group, n));
    }
    return as_i32(words);
  }
};

}  // namespace

const WeightFormat& compressed_tensors_format() {
  static const PackedIntegerFormat format;
  return format;
}

}  // namespace quantcheck
