// EXL2's checkpoints.
#include "reference/formats/exl2/format.hpp"

#include "reference/algorithm/exl2_quantize.hpp"
#include "reference/formats/bit_stream.hpp"

namespace quantcheck {
namespace {

class Exl2Format : public WeightFormat {
 public:
  Exl2Format()
      : WeightFormat({.name = "exl2",
                      .method = "exl2",
                      .has_common_fields = false,
                      .describes_itself = true,
                      .padding = {1, kWordBits}}) {}

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& /*layer*/) const override {
    using enum Content;
    return {{"q_weight", DType::kI32, {"word_rows", "padded_n"}, "codes, packed down the columns", kPackedCodes, 1},
            {"q_scale",
             DType::kI32,
             {"groups", "padded_n/8"},
             "scale codes less one, packed along the rows",
             kPackedCodes,
             1},
            {"q_scale_max", DType::kF16, {"groups"}, "each group's maximum"},
            {"q_groups", DType::kI16, {"groups*2"}, "each group's width, then its first row in q_weight", kIndices},
            {"q_invperm", DType::kI32, {"k"}, "the sorted row of each input channel", kIndices}};
  }

  [[nodiscard]] Scalars sizes(const StoredLayer& layer) const override {
    return {{"k", layer.k}, {"padded_n", layer.n}, {"groups", layer.groups}, {"word_rows", layer.word_rows}};
  }

  // Its rows are sorted, so they cannot be divided at all.
  [[nodiscard]] Multiples shard_multiples(const StoredLayer& layer) const override { return {layer.k, kWordBits}; }

  [[nodiscard]] Claim claim(const FoundLayer& found) const override {
    const bool has_any =
        found.has("q_weight") || found.has("q_invperm") || found.has("q_groups") || found.has("q_scale_max");
    return has_any ? Claim::kOwnNames : Claim::kNone;
  }

  [[nodiscard]] StoredLayer outline(const FoundLayer& found) const override {
    return {.format = this, .word_rows = found.extent("q_weight", 0)};
  }

  // Only the values of q_groups show its widths and its group sizes.
  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    return {{.k = {found.extent("q_invperm", 0)},
             .n = {found.extent("q_weight", 1), found.extent("q_scale", 1) * kNibblesPerWord},
             .groups = {found.extent("q_scale_max", 0), found.extent("q_scale", 0)},
             .multiples = padding,
             .group_size = 0}};
  }

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& /*layer*/, const TensorMap& stored) const override {
    return exl2::to_affine(decode_exl2(stored));
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& /*layer*/, const ScaledMatrix& /*values*/) const override {
    reject("EXL2's scales are codes themselves, so it cannot hold another format's layer");
  }

  [[nodiscard]] std::optional<ProductForm> own_product(const StoredLayer& layer, const TensorMap& stored,
                                                       Index /*rows*/, Index columns) const override {
    const exl2::Groups groups = exl2::read_group_table(indices_in(stored, "q_groups"), layer.word_rows);
    ProductForm form{"exl2.matmul", with_exl2_storage(exl2_scalars(groups, columns), groups), stored};
    form.scalars["prescale"] = 1.0;
    return form;
  }

  [[nodiscard]] TensorMap quantize(const Floats& weights, const Floats& hessian,
                                   const LayerOptions& options) const override {
    exl2::Setting setting{options.bits, options.proportions, options.group_sizes};
    if (setting.bits.empty()) setting.bits = {LayerOptions::kUsualBits};
    // One group size serves all widths.
    if (setting.group_sizes.size() <= 1) setting.group_sizes.assign(setting.bits.size(), options.single_group_size());
    const exl2::Groups groups = exl2::lay_out_groups(setting, weights.rows());
    if (hessian.size() == 0)
      return tensors_of(exl2::pack(exl2::quantize_rtn(weights, identity_order(weights.rows()), groups).layer));
    const InverseFactor<float> factor = factor_inverse(hessian, activation_order(hessian_diagonal(hessian, false)));
    return tensors_of(exl2::pack(exl2::quantize_gptq(weights, factor, groups).layer));
  }

  [[nodiscard]] NamedValues unpack(const StoredLayer& /*layer*/, const TensorMap& stored) const override {
    const exl2::Layer layer = decode_exl2(stored);
    Indices bits;
    Indices rows;
    for (const exl2::Group& group : layer.groups) {
      bits.push_back(group.bits);
      rows.push_back(static_cast<int>(group.rows));
    }
    return {.tensors = {{"codes", as_u8(layer.codes)},
                        {"scale_codes", as_u8(layer.scale_codes)},
                        {"scale_max", as_f16(layer.scale_max)},
                        {"perm", as_i32(layer.perm)},
                        {"group_bits", as_i32(bits)},
                        {"group_rows", as_i32(rows)}}};
  }

  [[nodiscard]] TensorMap pack(const TensorMap& fields, const LayerOptions& /*options*/) const override {
    const auto bits = to_vector<Index>(tensor_named(fields, "group_bits"));
    const auto rows = to_vector<Index>(tensor_named(fields, "group_rows"));
    require(bits.size() == rows.size(), "group_bits has {} items, and group_rows {}", bits.size(), rows.size());
    const Codes codes = to_matrix<int>(matrix_named(fields, "codes"));
    const exl2::Layer layer{exl2::lay_out_groups(bits, rows, std::vector<Index>(bits.size(), 1), codes.rows()),
                            indices_in(fields, "perm"), codes, to_matrix<int>(matrix_named(fields, "scale_codes")),
                            to_vector<float>(tensor_named(fields, "scale_max"))};
    return tensors_of(exl2::pack(layer));
  }
};

}  // namespace

exl2::Layer decode_exl2(const TensorMap& stored) {
  return exl2::unpack({words_in(stored, "q_weight"), words_in(stored, "q_scale"),
                       to_vector<float>(tensor_named(stored, "q_scale_max")), indices_in(stored, "q_groups"),
                       indices_in(stored, "q_invperm")});
}

TensorMap tensors_of(const exl2::Packed& packed) {
  return {{"q_weight", as_i32(packed.q_weight)},
          {"q_scale", as_i32(packed.q_scale)},
          {"q_scale_max", as_f16(packed.q_scale_max)},
          {"q_groups", as_i16(packed.q_groups)},
          {"q_invperm", as_i32(packed.q_invperm)}};
}

Scalars exl2_scalars(const exl2::Groups& groups, Index columns) {
  const auto [bits, sizes, counts] = exl2::Runs(groups);
  return {{"k", exl2::total_rows(groups)}, {"n", columns},           {"bits", bits},
          {"group_sizes", sizes},          {"group_counts", counts}, {"groups", std::ssize(groups)}};
}

Scalars with_exl2_storage(Scalars scalars, const exl2::Groups& groups) {
  scalars.insert({{"padded_n", exl2::padded_columns(scalars.integer("n"))}, {"word_rows", exl2::total_words(groups)}});
  return scalars;
}

const WeightFormat& exl2_format() {
  static const Exl2Format format;
  return format;
}

}  // namespace quantcheck
