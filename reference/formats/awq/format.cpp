// AWQ's checkpoints, in its three layouts.
#include "reference/algorithm/half_rtn.hpp"
#include "reference/formats/awq/layout.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {
namespace {

class AwqFormat : public WeightFormat {
 public:
  explicit AwqFormat(std::string given_name) : WeightFormat({.name = std::move(given_name), .family = Family::kAwq}) {}

  [[nodiscard]] Multiples shard_multiples(const StoredLayer& /*layer*/) const override { return {1, kNibblesPerWord}; }

  [[nodiscard]] Claim claim(const FoundLayer& found) const override {
    return found.has_shared_names() ? Claim::kSharedNames : Claim::kNone;
  }

  [[nodiscard]] TensorMap quantize(const Floats& weights, const Floats& hessian,
                                   const LayerOptions& options) const override {
    require(!options.act_order || hessian.size() != 0, "act_order needs a hessian");
    require(options.single_bits() == awq::kBits && !options.symmetric.value_or(false) && hessian.size() == 0,
            "AWQ has 4 bits, is not symmetric, and takes no hessian");
    const Index group_size = options.single_group_size();
    return store(awq::quantize_rtn(weights.unaryExpr(&round_to_half), group_size), group_size, options);
  }

 protected:
  template <class Packed>
  static TensorMap stored_tensors(const StoredLayer& layer, const Packed& packed) {
    return {{"qweight", as_i32(packed.qweight)},
            {"qzeros", as_i32(packed.qzeros)},
            {"scales", to_tensor(layer.scale_type, packed.scales)}};
  }
};

class AwqGemmFormat : public AwqFormat {
 public:
  AwqGemmFormat() : AwqFormat("awq") {}

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override {
    return {{"qweight", DType::kI32, {"k", "n/8"}, "codes, interleaved along the rows", Content::kPackedCodes, 1},
            {"qzeros", DType::kI32, {"groups", "n/8"}, "zero points, likewise", Content::kPackedZeroPoints, 1},
            {"scales", layer.scale_type, {"groups", "n"}, "the step between two codes", Content::kValues, 1}};
  }

  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    return {{.bits = awq::kBits,
             .k = {found.extent("qweight", 0)},
             .n = {found.extent("qweight", 1) * kNibblesPerWord, found.extent("scales", 1)},
             .groups = {found.extent("scales", 0), found.extent("qzeros", 0)},
             .multiples = {1, kNibblesPerWord}}};
  }

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& /*layer*/, const TensorMap& stored) const override {
    return awq::unpack_gemm({words_in(stored, "qweight"), words_in(stored, "qzeros"), floats_in(stored, "scales")});
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    return stored_tensors(layer, awq::pack_gemm(values));
  }
};

// Both GEMV layouts pad their groups.
class AwqPaddedFormat : public AwqFormat {
 public:
  using AwqFormat::AwqFormat;

  [[nodiscard]] Scalars sizes(const StoredLayer& layer) const override {
    Scalars all = AwqFormat::sizes(layer);
    all["padded_groups"] = awq::padded_groups(layer.k, layer.k / layer.groups);
    return all;
  }

 protected:
  // With the padding, the shapes fit several group sizes.
  static std::vector<Reading> for_each_group_size(const FoundLayer& found, Index k, Index n, Index row_multiple) {
    std::vector<Reading> all;
    for (const Index size : {found.stated_group_size.value_or(0), Index{128}, Index{64}, Index{32}, k}) {
      if (awq::is_gemv_group_size(size) && k % size == 0)
        all.push_back({awq::kBits, {k}, {n}, {k / size}, {row_multiple, 1}});
    }
    return all;
  }
};

class AwqGemvFormat : public AwqPaddedFormat {
 public:
  AwqGemvFormat() : AwqPaddedFormat("awq_gemv") {}

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override {
    return {{"qweight", DType::kI32, {"n", "k/8"}, "codes, packed along k", Content::kPackedCodes, 0},
            {"qzeros", DType::kI32, {"n", "padded_groups/8"}, "zero points, likewise", Content::kPackedZeroPoints, 0},
            {"scales", layer.scale_type, {"n", "padded_groups"}, "the step between two codes", Content::kValues, 0}};
  }

  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    if (found.has_type("qweight", DType::kI16)) return {};
    return for_each_group_size(found, found.extent("qweight", 1) * kNibblesPerWord, found.extent("qweight", 0), 1);
  }

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override {
    return awq::unpack_gemv({words_in(stored, "qweight"), words_in(stored, "qzeros"), floats_in(stored, "scales")},
                            layer.k / layer.groups);
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    return stored_tensors(layer, awq::pack_gemv(values));
  }
};

class AwqGemvFastFormat : public AwqPaddedFormat {
 public:
  AwqGemvFastFormat() : AwqPaddedFormat("awq_gemv_fast") {}

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override {
    return {{"qweight", DType::kI16, {"n/4", "k"}, "codes, in tiles of 64 rows by 4 columns", Content::kPackedCodes, 0},
            {"qzeros", layer.scale_type, {"padded_groups", "n"}, "offsets: -scale * zero point", Content::kValues, 1},
            {"scales", layer.scale_type, {"padded_groups", "n"}, "the step between two codes", Content::kValues, 1}};
  }

  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    if (!found.has_type("qweight", DType::kI16)) return {};
    const Index n = found.extent("qweight", 0) * awq::kFastTileColumns;
    return for_each_group_size(found, found.extent("qweight", 1), n, awq::kFastTileRows);
  }

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override {
    return awq::unpack_gemv_fast(packed_in(stored), layer.k / layer.groups);
  }

  [[nodiscard]] Floats dequantize(const StoredLayer& layer, const TensorMap& stored) const override {
    return awq::dequantize_gemv_fast(packed_in(stored), layer.k / layer.groups);
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    const awq::GemvFast packed = awq::pack_gemv_fast(values);
    return {{"qweight", as_i16(packed.qweight)},
            {"qzeros", to_tensor(layer.scale_type, packed.offsets)},
            {"scales", to_tensor(layer.scale_type, packed.scales)}};
  }

 private:
  static awq::GemvFast packed_in(const TensorMap& stored) {
    return {words_in(stored, "qweight"), floats_in(stored, "qzeros"), floats_in(stored, "scales")};
  }
};

}  // namespace

const WeightFormat& awq_format() {
  static const AwqGemmFormat format;
  return format;
}

const WeightFormat& awq_gemv_format() {
  static const AwqGemvFormat format;
  return format;
}

const WeightFormat& awq_gemv_fast_format() {
  static const AwqGemvFastFormat format;
  return format;
}

}  // namespace quantcheck
