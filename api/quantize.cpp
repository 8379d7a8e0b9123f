// qc_quantize: each format's reference algorithm, from a weight matrix to its stored tensors.
#include "api/layers.hpp"
#include "reference/algorithm/exl2_quantize.hpp"
#include "reference/algorithm/exl3_quantize.hpp"
#include "reference/algorithm/gptq_quantize.hpp"
#include "reference/algorithm/half_grids.hpp"
#include "reference/algorithm/viterbi.hpp"
#include "reference/random.hpp"

namespace quantcheck::api {
namespace {

using nlohmann::ordered_json;

constexpr int kUsualBits = 4;
constexpr Index kUsualGroupSize = 128;

// `hessian` is empty for rounding to nearest.
TensorMap quantize_affine(const Floats& weights, const Floats& hessian, const ordered_json& given) {
  const Layout layout = layout_named(json_text(given, "layout"));
  const bool act_order = option_or(given, "act_order", false);
  require(!act_order || hessian.size() != 0, "act_order needs a hessian");
  const gptq::Options options{option_or(given, "bits", kUsualBits), option_or(given, "group_size", kUsualGroupSize),
                              option_or(given, "symmetric", !is_awq(layout))};
  if (is_awq(layout)) {
    require(options.bits == kUsualBits && !options.symmetric && hessian.size() == 0,
            "AWQ has 4 bits, is not symmetric, and takes no hessian");
    return store_affine(awq::quantize_rtn(weights.unaryExpr(&round_to_half), options.group_size), options.group_size,
                        given);
  }
  if (hessian.size() == 0) return store_affine(gptq::quantize_rtn(weights, options).layer, options.group_size, given);
  const Indices perm = act_order ? activation_order(hessian_diagonal(hessian, true)) : identity_order(weights.rows());
  return store_affine(
      gptq::quantize(weights, hessian_diagonal(hessian, false), factor_inverse(hessian, perm, kGptqDamping), options)
          .layer,
      options.group_size, given);
}

TensorMap quantize_exl2(const Floats& weights, const Floats& hessian, const ordered_json& given) {
  const auto per_width = [&](const char* name, std::size_t widths, Index usual) {
    const bool is_list = given.contains(name) && given.at(name).is_array();
    return is_list ? json_integers(given, name) : std::vector<Index>(widths, option_or(given, name, usual));
  };
  const std::vector<Index> bits = per_width("bits", 1, kUsualBits);
  const exl2::Groups groups = exl2::lay_out_groups(
      {bits, option_or(given, "proportions", std::vector{1.0}), per_width("group_size", bits.size(), kUsualGroupSize)},
      weights.rows());
  if (hessian.size() == 0) return store_exl2(exl2::quantize_rtn(weights, identity_order(weights.rows()), groups).layer);
  return store_exl2(
      exl2::quantize_gptq(weights, factor_inverse(hessian, activation_order(hessian_diagonal(hessian, false))), groups)
          .layer);
}

TensorMap quantize_exl3(const Floats& weights, const Floats& hessian, const ordered_json& given) {
  const int bits = option_or(given, "bits", kUsualBits);
  exl3::require_width(bits);
  require(weights.rows() == exl3::padded(weights.rows()) && weights.cols() == exl3::padded(weights.cols()),
          "EXL3 needs multiples of {} rows and columns: pad the weights with zeros", exl3::kRunValues);
  Random random(seed_option(given));
  const auto signs = [&](Index count) {
    return tabulate<float>(1, count, [&](Index, Index) { return random.sign(); });
  };
  const exl3::Codebook codebook = codebook_option(given);
  const exl3::Encoder encoder{codebook, [&](const Floats& tiles) { return exl3::encode_tiles(tiles, bits, codebook); }};
  const exl3::FinalHessian finalised = exl3::finalise(hessian, signs(weights.rows()));
  const exl3::Layer unscaled =
      exl3::regularise(weights, finalised, signs(weights.cols()), exl3::OutputScales::kAuto).layer;
  const exl3::Layer layer = exl3::with_global_scale(unscaled, exl3::search_scale(unscaled.inner, encoder).best);
  return store_exl3(exl3::encode_with_feedback(layer.inner, finalised, encoder), bits, codebook, layer.input_scales,
                    layer.output_scales);
}

TensorMap quantize_layer(const ordered_json& options, const TensorMap& tensors) {
  const Floats weights = to_matrix<float>(matrix_named(tensors, "weight"));
  require_finite(weights, "weight");
  const Floats hessian = tensors.contains("hessian") ? to_matrix<float>(matrix_named(tensors, "hessian")) : Floats();
  if (hessian.size() != 0) require_shape(hessian, weights.rows(), weights.rows(), "the hessian of a [k, n] weight");
  const Layout layout = layout_named(json_text(options, "layout"));
  if (layout == Layout::kExl3) return quantize_exl3(weights, hessian, options);
  return layout == Layout::kExl2 ? quantize_exl2(weights, hessian, options)
                                 : quantize_affine(weights, hessian, options);
}

}  // namespace

extern "C" const qc_answer* qc_quantize(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) {
    return Reply{.tensors = quantize_layer(given, copy_tensors(tensors, count))};
  });
}

}  // namespace quantcheck::api
