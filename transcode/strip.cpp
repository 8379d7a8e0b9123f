#include "transcode/strip.hpp"

#include <cstring>

#include "checkpoint/columns.hpp"
#include "checkpoint/values.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/exl2/layout.hpp"
#include "reference/formats/exl3/format.hpp"
#include "reference/formats/gptq/format.hpp"
#include "reference/formats/marlin/format.hpp"
#include "reference/formats/marlin/layout.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

using enum DType;

Floats floats_of(const Tensor& tensor) { return view_of<float>(as_floats(tensor)); }
Words words_of(const Tensor& tensor) { return view_of<std::uint32_t>(tensor); }

template <class T>
HostOperand operand_of(const char* name, DType dtype, const Matrix<T>& matrix) {
  return {name, {dtype, {matrix.rows(), matrix.cols()}}, matrix.data()};
}

Scalars word_scalars(const StoredLayer& layer, const Shape& words) {
  const bool is_bit_stream = is_gptq(layer.format) || layer.is(exl2_format());
  return {{"layout", is_bit_stream ? "gptq" : layer.format->name},
          {"bits", layer.bits},
          {"k", layer.k},
          {"n", layer.n},
          {"word_rows", words[0]},
          {"word_columns", words[1]}};
}

Tensor unpack_codes(const StoredLayer& layer, const std::byte* words, Index word_rows) {
  const Shape shape{word_rows, layer.k * layer.n * layer.bits / kWordBits / word_rows};
  return run_on_host("codes.unpack", word_scalars(layer, shape), {{"words", {kI32, shape}, words}}, "codes",
                     {kU8, {layer.k, layer.n}});
}

Tensor unpack_codes(const StoredLayer& layer, const Tensor& qweight) {
  return unpack_codes(layer, qweight.bytes().data(), qweight.shape()[0]);
}

Tensor pack_codes(const StoredLayer& layer, const Tensor& codes, const char* leaf) {
  const TensorSpec spec = layer.tensors().at(leaf);
  return run_on_host("codes.pack", word_scalars(layer, spec.shape), {{"codes", codes}}, "words", spec);
}

// Each group is a bit stream of its own width, and its rows are sorted.
Strip unpack_exl2(const StoredLayer& layer, const TensorMap& tensors) {
  const exl2::Groups groups = exl2::read_group_table(to_vector<int>(tensors.at("q_groups")), layer.word_rows);
  const Indices channel_of = inverse_order(to_vector<int>(tensors.at("q_invperm")));
  const Codes scale_fields = unpack_rows(words_of(tensors.at("q_scale")), exl2::kStoredScaleBits);
  Strip strip{Tensor({kU8, {layer.k, layer.n}}), Floats(layer.groups, layer.n), Floats(layer.groups, layer.n),
              Indices(layer.k)};

  const std::byte* words = tensors.at("q_weight").bytes().data();
  for (int g = 0; g < layer.groups; ++g) {
    const StoredLayer group{.format = &exl2_format(), .bits = groups[g].bits, .k = groups[g].rows, .n = layer.n};
    const Tensor codes = unpack_codes(group, words, group.k * group.bits / kWordBits);
    words += group.k * group.n * group.bits / kByteBits;
    for (Index row = 0; row < group.k; ++row) {
      const int channel = channel_of[groups[g].first_row + row];
      view_of<std::uint8_t>(strip.codes).row(channel) = view_of<std::uint8_t>(codes).row(row);
      strip.g_idx[channel] = g;
    }

    std::array<float, 1 << exl2::kStoredScaleBits> scale_of{};
    const auto largest = static_cast<float>(tensors.at("q_scale_max").at(g));
    for (int field = 0; field < std::ssize(scale_of); ++field)
      scale_of[field] = exl2::decode_scale(field + 1, largest, exl2::kStoredScaleBits, 1);
    strip.scales.row(g) = scale_fields.row(g).unaryExpr([&](int field) { return scale_of[field]; });
    strip.zeros.row(g).setConstant(static_cast<float>(middle_code(group.bits)));
  }
  return strip;
}

// With the groups of the rows, and the zero points of a symmetric layer.
Strip blank_strip(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip{.zeros = Floats::Constant(layer.groups, layer.n, static_cast<float>(middle_code(layer.bits))),
              .g_idx = Indices(layer.k)};
  if (layer.has_g_idx) {
    std::copy_n(view_of<int>(tensors.at("g_idx")).data(), layer.k, strip.g_idx.begin());
  } else {
    strip.g_idx = consecutive_groups(layer.k, layer.group_size);
  }
  return strip;
}

Strip unpack_int8(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip = blank_strip(layer, tensors);
  strip.codes = Tensor({kU8, {layer.k, layer.n}});
  view_of<std::uint8_t>(strip.codes) = view_of<std::uint8_t>(tensors.at("weight")).array() + middle_code(kByteBits);
  strip.scales = floats_of(tensors.at("wide_scales"));
  return strip;
}

Strip unpack_marlin_strip(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip = blank_strip(layer, tensors);
  strip.codes = unpack_codes(layer, tensors.at(MarlinNames(layer).weights));
  strip.scales = marlin::restore_scales(floats_of(tensors.at(MarlinNames(layer).scales)));
  return strip;
}

Strip unpack_awq_gemv(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip = blank_strip(layer, tensors);
  strip.codes = unpack_codes(layer, tensors.at("qweight"));
  strip.scales = floats_of(tensors.at("scales")).leftCols(layer.groups).transpose();
  strip.zeros =
      unpack_rows(words_of(tensors.at("qzeros")), layer.bits).leftCols(layer.groups).transpose().cast<float>();
  return strip;
}

// All but the zero points of the formats that keep a row of scales for each group.
Strip codes_and_scales(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip = blank_strip(layer, tensors);
  strip.codes = unpack_codes(layer, tensors.at("qweight"));
  strip.scales = floats_of(tensors.at("scales")).topRows(layer.groups);
  return strip;
}

Strip unpack_awq_gemv_fast(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip = codes_and_scales(layer, tensors);
  strip.zeros = floats_of(tensors.at("qzeros")).topRows(layer.groups);
  strip.has_offsets = true;
  return strip;
}

Strip unpack_awq_strip(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip = codes_and_scales(layer, tensors);
  strip.zeros = unpack_rows(deinterleave_nibbles(words_of(tensors.at("qzeros"))), layer.bits).cast<float>();
  return strip;
}

Strip unpack_gptq_strip(const StoredLayer& layer, const TensorMap& tensors) {
  Strip strip = codes_and_scales(layer, tensors);
  strip.zeros = read_zero_points(words_of(tensors.at("qzeros")), layer.bits, layer.reader).cast<float>();
  return strip;
}

Strip strip_of(ScaledMatrix values) {
  Strip strip{Tensor({kU8, {values.codes.rows(), values.codes.cols()}}), values.zeros.cast<float>(),
              std::move(values.scales), std::move(values.g_idx)};
  view_of<std::uint8_t>(strip.codes) = values.codes.cast<std::uint8_t>();
  return strip;
}

Strip unpack_slice(const StoredLayer& layer, const TensorMap& tensors) {
  // These go through the CPU's kernels. Any other format is as right, but only as quick as its reference.
  static const std::map<const WeightFormat*, Strip (*)(const StoredLayer&, const TensorMap&)> quick{
      {&gptq_format(), unpack_gptq_strip},
      {&gptq_v2_format(), unpack_gptq_strip},
      {&awq_format(), unpack_awq_strip},
      {&awq_gemv_format(), unpack_awq_gemv},
      {&awq_gemv_fast_format(), unpack_awq_gemv_fast},
      {&marlin_format(), unpack_marlin_strip},
      {&exl2_format(), unpack_exl2},
      {&int8_format(), unpack_int8}};
  if (quick.contains(layer.format)) return quick.at(layer.format)(layer, tensors);
  return strip_of(decode(layer, tensors));
}

// An offset is a rounded product. Whether the nearest zero point gives the same weights is for the proof to say.
Codes zero_points_of(const Strip& strip, int bits) {
  if (!strip.has_offsets) return strip.zeros.cast<int>();
  const auto steps = (strip.scales.array() == 0).select(0, -strip.zeros.array() / strip.scales.array());
  return steps.round().max(0).min(top_code(bits)).cast<int>();
}

Tensor int8_levels(const Strip& strip, const Codes& zeros, Index first_column) {
  Tensor weight({kI8, strip.codes.shape()});
  Eigen::RowVectorXi levels;
  for (Index k = 0; k < std::ssize(strip.g_idx); ++k) {
    levels = view_of<std::uint8_t>(strip.codes).row(k).cast<int>() - zeros.row(strip.g_idx[k]);
    const auto beyond = std::ranges::find_if(levels, [](int level) { return !std::in_range<std::int8_t>(level); });
    if (beyond != levels.end())
      reject("weight [{}, {}] is {} steps from its zero point, which int8 cannot hold", k,
             first_column + (beyond - levels.begin()), *beyond);
    view_of<std::int8_t>(weight).row(k) = levels.cast<std::int8_t>();
  }
  return weight;
}

// [columns, K]. The CPU's kernel rounds to fp16, and so serves no other type.
Floats unrounded_weights(const Strip& strip) {
  const auto codes = view_of<std::uint8_t>(strip.codes);
  return tabulate<float>(codes.cols(), codes.rows(), [&](Index n, Index k) {
    const auto code = static_cast<float>(codes(k, n));
    const float scale = strip.scales(strip.g_idx[k], n);
    const float zero = strip.zeros(strip.g_idx[k], n);
    return strip.has_offsets ? std::fma(code, scale, zero) : scale * (code - zero);
  });
}

bool have_same_bits(const Floats& one, const Floats& other) {
  return one.size() == other.size() && std::memcmp(one.data(), other.data(), one.size() * sizeof(float)) == 0;
}

}  // namespace

Strip Strip::columns(Index first, Index count) const {
  return {slice_columns(codes, first, count), zeros.middleCols(first, count), scales.middleCols(first, count), g_idx,
          has_offsets};
}

Tensor Strip::dequantized(DType type) const {
  if (type != kF16) return to_tensor(type, unrounded_weights(*this));
  const Index k = codes.shape()[0];
  const Index n = codes.shape()[1];
  const Scalars scalars{{"k", k}, {"n", n}, {"groups", scales.rows()}, {"has_offsets", has_offsets ? 1 : 0}};
  return run_on_host("codes.dequantize", scalars,
                     {{"codes", codes},
                      operand_of("zeros", kF32, zeros),
                      operand_of("scales", kF32, scales),
                      {"g_idx", {kI32, {k}}, g_idx.data()}},
                     "weight", {kF16, {n, k}});
}

bool Strip::is_identical_to(const Strip& other) const {
  return has_offsets == other.has_offsets && g_idx == other.g_idx && have_same_bits(zeros, other.zeros) &&
         have_same_bits(scales, other.scales) && codes.spec() == other.codes.spec() &&
         std::memcmp(codes.bytes().data(), other.codes.bytes().data(), codes.bytes().size()) == 0;
}

Strip side_by_side(const Strip& left, const Strip& right) {
  const auto joined = [](const Floats& one, const Floats& other) {
    Floats both(one.rows(), one.cols() + other.cols());
    both << one, other;
    return both;
  };
  return {join_columns({&left.codes, &right.codes}), joined(left.zeros, right.zeros), joined(left.scales, right.scales),
          left.g_idx, left.has_offsets};
}

Strip PackedLayer::unpack(Index first, Index count) const {
  if (const RowFormat* rows = row_format_of(form)) return strip_of(rows->decode_outputs(form, tensors_, first, count));
  const Index start = first / kColumnGranule * kColumnGranule;
  StoredLayer slice = form;
  slice.n = std::min(form.n, round_up(first + count, kColumnGranule)) - start;
  Strip strip = unpack_slice(slice, slice_packed(form, tensors_, start, slice.n));
  if (slice.n != count) strip = strip.columns(first - start, count);
  return strip;
}

Tensor PackedLayer::dequantized(Index first, Index count, DType type) const {
  if (form.format->has_integer_codes) return unpack(first, count).dequantized(type);
  if (const RowFormat* rows = row_format_of(form))
    return to_tensor<float>(type, rows->weights_of_outputs(form, tensors_, first, count).transpose());
  const TensorMap slice = slice_packed(form, tensors_, first, count);
  if (!form.is(exl3_format())) {
    // No kernel for the CPU knows the format, so its reference does the work.
    StoredLayer part = form;
    part.n = count;
    return to_tensor<float>(type, dequantize(decode(part, slice), kSingleFormat).transpose());
  }
  const Tensor suh = to_tensor(kF16, exl3_input_scales(slice)).reshaped({form.k});
  const Tensor svh = to_tensor(kF16, exl3_output_scales(slice)).reshaped({count});
  const Scalars scalars{
      {"k", form.k}, {"n", count}, {"bits", form.bits}, {"codebook", std::string(name_of(form.codebook))}};
  Tensor halves =
      run_on_host("exl3.dequantize", scalars, {{"trellis", slice.at("trellis")}, {"suh", suh}, {"svh", svh}}, "weight",
                  {kF16, {count, form.k}});
  // EXL3 defines its weights by roundings to fp16, so the other types start from those.
  if (type == kF16) return halves;
  return to_tensor(type, floats_of(halves));
}

Floats PackedLayer::zeros_by(ZeroReader reader, Index first, Index count) const {
  const Words words = view_of<std::uint32_t>(tensors_.at("qzeros"))
                          .middleCols(first * form.bits / kWordBits, count * form.bits / kWordBits);
  return read_zero_points(words, form.bits, reader).cast<float>();
}

TensorMap pack_strip(StoredLayer layer, const Strip& strip, Index first_column) {
  const Shape whole{layer.n, layer.k};
  layer.n = strip.scales.cols();
  const Codes zeros = zero_points_of(strip, layer.bits);
  if (layer.is(compressed_tensors_format())) {
    TensorMap tensors =
        encode(layer, {layer.bits, view_of<std::uint8_t>(strip.codes).cast<int>(), zeros, strip.scales, strip.g_idx});
    tensors[kShapeName] = to_tensor(kI64, whole);
    return tensors;
  }
  if (layer.is(int8_format()))
    return {{"weight", int8_levels(strip, zeros, first_column)}, {"wide_scales", to_tensor(kF32, strip.scales)}};
  if (layer.is(marlin_format())) {
    require((zeros.array() == middle_code(layer.bits)).all(), "Marlin stores no zero points, so all must be {}",
            middle_code(layer.bits));
    const auto [weights, scales] = MarlinNames(layer);
    return {{weights, pack_codes(layer, strip.codes, weights)},
            {scales, to_tensor(layer.scale_type, marlin::permute_scales(strip.scales))}};
  }

  const bool to_awq = layer.is(awq_format());
  require(to_awq || is_gptq(layer.format), "no layer can be repacked to {}", layer.format->name);
  TensorMap tensors;
  tensors["qzeros"] = to_tensor(
      kI32, to_awq ? interleave_nibbles(pack_rows(zeros, layer.bits)) : encode_zeros(layer, zeros, first_column));
  tensors["qweight"] = pack_codes(layer, strip.codes, "qweight");
  tensors["scales"] = to_tensor(layer.scale_type, strip.scales);
  if (layer.has_g_idx && first_column == 0) tensors["g_idx"] = to_tensor(kI32, strip.g_idx);
  return tensors;
}

}  // namespace quantcheck
