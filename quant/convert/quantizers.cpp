#include "quant/convert/quantizers.hpp"

#include "checkpoint/values.hpp"
#include "quant/model/product_form.hpp"
#include "quant/runtime.hpp"
#include "reference/algorithm/exl2_scales.hpp"
#include "reference/random.hpp"

namespace quantcheck::quant {
namespace {

using enum DType;

// Runs a packing contract whose outputs are those of the layer's tensors that `tensors` still lacks.
void pack_into(Engine& engine, const char* contract, Scalars scalars, Operands operands, Quantized& result) {
  std::map<std::string, Buffer> outputs;
  for (const auto& [leaf, spec] : result.layer.tensors()) {
    if (!result.tensors.contains(leaf)) outputs[leaf] = engine.allocate(spec);
  }
  for (const auto& [leaf, buffer] : outputs) operands.push_back(writes(leaf.c_str(), buffer));
  Operation(engine, contract, std::move(scalars)).run(operands);
  for (const auto& [leaf, buffer] : outputs) result.tensors[leaf] = engine.download(buffer);
}

Quantized quantize_exl2(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target) {
  const Index k = weights.shape()[0];
  const Index n = weights.shape()[1];
  const exl2::Groups groups = exl2::lay_out_groups(target.setting, k);
  const Index count = std::ssize(groups);
  const exl2::Search search;
  Scalars scalars = exl2_scalars(groups, n);
  scalars.insert({{"error_norm", search.error_norm},
                  {"min_factor", search.min_factor},
                  {"max_factor", search.max_factor},
                  {"grid_steps", search.grid_steps},
                  {"scale_range", search.scale_range},
                  {"scale_bits", search.scale_bits}});
  const Buffer perm = engine.upload(factor.perm);
  const Buffer codes = engine.allocate({kU8, {k, n}});
  const Buffer scale_codes = engine.allocate({kU8, {count, n}});
  const Buffer scale_max = engine.allocate({kF32, {count}});
  const Buffer sorted = engine.allocate({kF16, {k, n}});
  {
    const Buffer wide = engine.upload(as_floats(weights));
    Operation(engine, factor.feeds_back() ? "exl2.gptq" : "exl2.rtn", scalars)
        .run_for_status({reads("weight", wide), reads("perm", perm),
                         reads("factor", upload_if_any(engine, factor.upper)), writes("codes", codes),
                         writes("quantized", sorted), writes("scale_codes", scale_codes),
                         writes("scale_max", scale_max), writes("best_index", engine.allocate({kI32, {count}})),
                         writes("scales", engine.allocate({kF16, {count, n}}))});
  }
  Quantized result{target.layer_for(k, n), {}, Tensor(weights.spec())};
  const Tensor rows = engine.download(sorted);
  for (Index row = 0; row < k; ++row)
    view_of<std::uint16_t>(result.weights).row(view_of<int>(factor.perm)(row)) = view_of<std::uint16_t>(rows).row(row);
  if (target.packs) {
    pack_into(
        engine, "exl2.pack", with_exl2_storage(exl2_scalars(groups, n), groups),
        {reads("codes", codes), reads("scale_codes", scale_codes), reads("scale_max", scale_max), reads("perm", perm)},
        result);
  }
  return result;
}

// GPTQ's and AWQ's codes and grids, on the device.
struct AffineCodes {
  AffineCodes(Engine& engine, const StoredLayer& layer)
      : scalars{{"k", layer.k}, {"n", layer.n}, {"group_size", layer.group_size}, {"groups", layer.groups}},
        codes(engine.allocate({kU8, {layer.k, layer.n}})),
        zeros(engine.allocate({kU8, {layer.groups, layer.n}})),
        scales(engine.allocate({is_gptq(layer.format) ? kF32 : kF16, {layer.groups, layer.n}})),
        g_idx(to_tensor(kI32, consecutive_groups(layer.k, layer.group_size))) {}

  [[nodiscard]] Scalars scalars_with(Scalars more) const {
    more.insert(scalars.begin(), scalars.end());
    return more;
  }
  [[nodiscard]] Operands outputs_and(Operands more) const {
    more.insert(more.end(), {writes("codes", codes), writes("zeros", zeros), writes("scales", scales)});
    return more;
  }

  Scalars scalars;
  Buffer codes;
  Buffer zeros;
  Buffer scales;
  Tensor g_idx;
};

void run_gptq(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target, AffineCodes& affine) {
  constexpr Index kBlockSize = 128;
  const Buffer wide = engine.upload(as_floats(weights));
  const Buffer quantized = engine.allocate(wide.spec);
  Scalars scalars = affine.scalars_with({{"bits", target.bits}, {"symmetric", target.symmetric ? 1 : 0}});
  if (!factor.feeds_back())
    return Operation(engine, "gptq.rtn", scalars)
        .run_for_status(affine.outputs_and({reads("weight", wide), writes("quantized", quantized)}));
  scalars.insert({{"static_groups", 0}, {"block_size", kBlockSize}});
  const Buffer g_idx = engine.allocate(affine.g_idx.spec());
  Operation(engine, "gptq.quantize", scalars)
      .run_for_status(affine.outputs_and({reads("weight", wide), reads("perm", engine.upload(factor.perm)),
                                          reads("factor", engine.upload(factor.upper)),
                                          reads("diagonal", engine.upload(factor.diagonal)),
                                          writes("quantized", quantized), writes("g_idx", g_idx)}));
  affine.g_idx = engine.download(g_idx);
}

// With the scales as they are stored, which GPTQ's own output has not been rounded to.
Tensor expand(const Tensor& codes, const Tensor& zeros, const Tensor& half_scales, const Tensor& g_idx) {
  const Tensor scales = as_floats(half_scales);
  Tensor weights({kF16, codes.shape()});
  for (Index row = 0; row < codes.shape()[0]; ++row) {
    const int group = view_of<int>(g_idx)(row);
    if (group < 0 || group >= scales.shape()[0])
      throw KernelFault("for gptq.quantize", {FindingKind::kWrongResult, fmt::format("g_idx[{}] is {}", row, group)});
    const auto levels =
        view_of<std::uint8_t>(codes).row(row).cast<float>() - view_of<std::uint8_t>(zeros).row(group).cast<float>();
    view_of<Half>(weights).row(row) = levels.cwiseProduct(view_of<float>(scales).row(group)).cast<Half>();
  }
  if (!is_all_finite(weights)) throw DataError(DataFault::kOutOfRange, "a quantized weight is too large for fp16");
  return weights;
}

Quantized quantize_affine(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target) {
  const Index k = weights.shape()[0];
  const bool gptq = is_gptq(target.format);
  const bool is_v1 = target.format == &gptq_format();
  Quantized result{target.layer_for(k, weights.shape()[1])};
  AffineCodes affine(engine, result.layer);
  if (gptq) {
    run_gptq(engine, weights, factor, target, affine);
    result.tensors["g_idx"] = affine.g_idx;
  } else {
    Operation(engine, "awq.rtn", affine.scalars)
        .run_for_status(affine.outputs_and({reads("weight", engine.upload(weights))}));
  }
  const Tensor& scales = result.tensors["scales"] = as_halves(engine.download(affine.scales));
  result.weights = expand(engine.download(affine.codes), engine.download(affine.zeros), scales, affine.g_idx);
  if (!target.packs) return result;
  pack_into(
      engine, gptq ? "gptq.pack" : "awq.pack_gemm",
      gptq ? affine.scalars_with({{"bits", target.bits}, {"zero_writer", is_v1 ? "field" : "v2"}}) : affine.scalars,
      {reads("codes", affine.codes), reads("zeros", affine.zeros)}, result);
  return result;
}

Floats random_signs(Index count, std::uint64_t seed) {
  Random random(seed);
  return tabulate<float>(1, count, [&](Index, Index) { return random.sign(); });
}

Floats padded_for_exl3(const Tensor& tensor) {
  const Tensor wide = as_floats(tensor);
  Floats padded = Floats::Zero(exl3::padded(wide.shape()[0]), exl3::padded(wide.shape()[1]));
  padded.topLeftCorner(wide.shape()[0], wide.shape()[1]) = view_of<float>(wide);
  return padded;
}

// Nearly all the work is the encoder's. The rest is the reference's, on the host.
Quantized quantize_exl3(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target) {
  Quantized result{target.layer_for(weights.shape()[0], weights.shape()[1]), {}, Tensor(weights.spec())};
  const StoredLayer& stored = result.layer;
  const std::string codebook(name_of(target.codebook));
  const auto encode = [&](const Floats& tiles) {
    const Buffer states = engine.allocate({kI16, {tiles.rows(), tiles.cols()}});
    Operation(engine, "exl3.encode",
              {{"tiles", tiles.rows()}, {"k", tiles.cols()}, {"bits", target.bits}, {"codebook", codebook}})
        .run({reads("values", engine.upload(to_tensor(kF32, tiles))), writes("states", states)});
    return to_matrix<int>(engine.download(states));
  };
  const exl3::Encoder encoder{target.codebook, encode};
  exl3::Layer layer =
      regularise(padded_for_exl3(weights), factor.finalised, random_signs(stored.n, target.seed), target.output_scales)
          .layer;
  const double scale = search_scale(layer.inner, encoder).best;
  layer = with_global_scale(std::move(layer), scale);
  const Codes states = encode_with_feedback(layer.inner, factor.finalised, encoder);
  layer.inner = exl3::from_tiles(exl3::decode(states, target.codebook), stored.n);
  view_of<Half>(result.weights) = dequantize(layer).topLeftCorner(weights.shape()[0], weights.shape()[1]).cast<Half>();

  result.tensors = {{"suh", to_tensor(kF16, layer.input_scales).reshaped({stored.k})},
                    {"svh", to_tensor(kF16, layer.output_scales).reshaped({stored.n})}};
  if (stored.tensors().contains(codebook))
    result.tensors[codebook] = to_tensor(kI32, std::vector{multiplier_of(target.codebook)}).reshaped({});
  const Buffer on_device = engine.upload(to_tensor(kI16, states))
                               .viewed_as({stored.k / exl3::kTileSide, stored.n / exl3::kTileSide, exl3::kTileValues});
  pack_into(engine, "exl3.pack", {{"k", stored.k}, {"n", stored.n}, {"bits", target.bits}},
            {reads("states", on_device)}, result);
  return result;
}

}  // namespace

Factor finalise_for_exl3(const Tensor& hessian, Index channels, double damping, std::uint64_t seed) {
  Factor factor{.finalised = exl3::finalise(hessian.size() == 0 ? Floats() : padded_for_exl3(hessian),
                                            random_signs(exl3::padded(channels), seed), damping)};
  factor.retries = factor.finalised.retries;
  return factor;
}

Quantized quantize(Engine& engine, const Tensor& weights, const Factor& factor, const Target& target) {
  if (target.format == &exl3_format()) return quantize_exl3(engine, weights, factor, target);
  return (target.format == &exl2_format() ? quantize_exl2 : quantize_affine)(engine, weights, factor, target);
}

}  // namespace quantcheck::quant
