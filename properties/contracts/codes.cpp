// The steps with which `dequantize`, `repack` and `inspect --against` go through a model: any layout's words to plain
// codes and back, and codes to the weights of a checkpoint.
#include <numeric>

#include "properties/contracts/common.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/marlin/layout.hpp"

namespace quantcheck {
namespace {

// GEMV-fast stores 16-bit elements, which are two to a word here.
constexpr int kHalfWordBits = 16;

struct WordLayout {
  // The rows and the columns of codes that lie in whole words.
  Index row_multiple;
  Index column_multiple;
  std::function<Index(Index k, Index n)> word_rows;
  std::function<Words(const Codes&)> pack;
  std::function<Codes(const Words&)> unpack;
};

Words join_halves(const Words& halves) {
  return tabulate<std::uint32_t>(halves.rows(), halves.cols() / 2, [&](Index row, Index i) {
    return halves(row, 2 * i) | halves(row, 2 * i + 1) << kHalfWordBits;
  });
}

Words split_halves(const Words& words) {
  return tabulate<std::uint16_t>(words.rows(), 2 * words.cols(),
                                 [&](Index row, Index i) { return words(row, i / 2) >> (i % 2 * kHalfWordBits); })
      .cast<std::uint32_t>();
}

WordLayout word_layout_of(const Scalars& scalars) {
  const std::string& name = scalars.text("layout");
  const int bits = scalars.small("bits");
  require(bits >= 1 && bits <= kByteBits, "codes have 1 to 8 bits, not {}", bits);
  if (name == "gptq")
    return {kWordBits / std::gcd(bits, kWordBits), 1, [=](Index k, Index) { return k * bits / kWordBits; },
            [=](const Codes& codes) { return pack_columns(codes, bits); },
            [=](const Words& words) { return unpack_columns(words, bits); }};
  if (name == "marlin")
    return {marlin::kTileRows, marlin::kTileColumns, [](Index k, Index) { return k / marlin::kTileRows; },
            [=](const Codes& codes) { return marlin::pack_weights(codes, bits); },
            [=](const Words& words) { return marlin::unpack_weights(words, bits); }};

  require(bits == awq::kBits, "AWQ has 4 bits, not {}", bits);
  if (name == "awq")
    return {1, kNibblesPerWord, [](Index k, Index) { return k; },
            [](const Codes& codes) { return interleave_nibbles(pack_rows(codes, awq::kBits)); },
            [](const Words& words) { return unpack_rows(deinterleave_nibbles(words), awq::kBits); }};
  if (name == "awq_gemv")
    return {kNibblesPerWord, 1, [](Index, Index n) { return n; },
            [](const Codes& codes) { return pack_rows(codes.transpose(), awq::kBits); },
            [](const Words& words) -> Codes { return unpack_rows(words, awq::kBits).transpose(); }};
  require(name == "awq_gemv_fast", "there is no layout '{}'", name);
  return {awq::kFastTileRows, awq::kFastTileColumns, [](Index, Index n) { return n / awq::kFastTileColumns; },
          [](const Codes& codes) { return join_halves(awq::pack_fast_codes(codes)); },
          [](const Words& words) { return awq::unpack_fast_codes(split_halves(words)); }};
}

bool derive_words(Scalars& choices, const Acceptance& rules) {
  const std::string& name = choices.text("layout");
  const Index bits = choices.integer("bits");
  if (name != "gptq" && bits != kNibbleBits && (name != "marlin" || bits != kByteBits)) return false;
  const WordLayout layout = word_layout_of(choices);
  const Index k = rules.round_up(choices, "k", layout.row_multiple);
  const Index n = rules.round_up(choices, "n", layout.column_multiple);
  if (k == 0 || n == 0) return false;
  choices["word_rows"] = layout.word_rows(k, n);
  choices["word_columns"] = k * n * bits / kWordBits / layout.word_rows(k, n);
  return true;
}

Codes random_codes(Data& data, Index rows, int bits) {
  return tabulate<int>(rows, data.choices().integer("n"), [&](Index, Index) { return data.random.below(1 << bits); });
}

Codes any_codes(Data& data) { return random_codes(data, data.choices().integer("k"), data.choices().small("bits")); }

TensorRole words_tensor(Role role) {
  return {"words", role, kI32, {"word_rows", "word_columns"}, "the layout's qweight, as 32-bit words"};
}

Contract codes_pack() {
  return {.name = "codes.pack",
          .summary = "Packs plain codes into the qweight of any layout, apart from its scales and zero points.",
          .scalars =
              joined(matrix_scalars(), {{"layout", "gptq (also EXL2's order), awq, awq_gemv, awq_gemv_fast or marlin"},
                                        {"bits", "2 to 8 for gptq, 4 or 8 for marlin, and otherwise 4"},
                                        {"word_rows", "the rows of qweight"},
                                        {"word_columns", "the words in each"}}),
          .tensors = {codes_tensor(kInput), words_tensor(kOutput)},
          .axes = joined(layout_shape_axes(), {{"layout", {"gptq", "awq", "awq_gemv", "awq_gemv_fast", "marlin"}},
                                               {"bits", {4, 2, 3, 5, 6, 8}}}),
          .derive = derive_words,
          .generate = [](Data& data) -> TensorMap { return {{"codes", as_u8(any_codes(data))}}; },
          .reference = [](const Problem& problem) -> TensorMap {
            return {{"words", as_i32(word_layout_of(problem.scalars).pack(problem.codes("codes")))}};
          }};
}

Contract codes_unpack() {
  Contract contract = codes_pack();
  contract.name = "codes.unpack";
  contract.summary = "Unpacks the qweight of any layout to plain codes.";
  contract.tensors = {words_tensor(kInput), codes_tensor(kOutput)};
  contract.generate = [](Data& data) -> TensorMap {
    return {{"words", as_i32(word_layout_of(data.choices()).pack(any_codes(data)))}};
  };
  contract.reference = [](const Problem& problem) -> TensorMap {
    return {{"codes", as_u8(word_layout_of(problem.scalars).unpack(problem.words("words")))}};
  };
  return contract;
}

TensorMap generate_affine(Data& data) {
  const ScaledMatrix layer = data.affine_layer(data.choices().small("bits"));
  TensorMap inputs{{"codes", as_u8(layer.codes)},
                   {"zeros", as_f32(Floats(layer.zeros.cast<float>()))},
                   {"scales", as_f32(layer.scales)},
                   {"g_idx", as_i32(layer.g_idx)}};
  if (!data.choices().flag("has_offsets")) return inputs;
  const Floats products = layer.scales.cwiseProduct(layer.zeros.cast<float>()).cwiseMin(kHalfMax).cwiseMax(-kHalfMax);
  inputs["zeros"] = as_f32(Floats(-products.unaryExpr(&round_to_half)));
  return inputs;
}

TensorMap expand_transposed(const Problem& problem) {
  ScaledMatrix layer{kByteBits, problem.codes("codes"), {}, problem.floats("scales"), problem.indices("g_idx")};
  const Floats zeros = problem.floats("zeros");
  require_finite(zeros, "zeros");
  layer.zeros = zeros.cwiseMax(0).cwiseMin(1 << kByteBits).cast<int>();
  if (!problem.scalars.flag("has_offsets")) {
    require(layer.zeros.cast<float>() == zeros, "zero points are whole numbers from 0 to 256");
    return {{"weight", as_f16(Floats(dequantize(layer).transpose()))}};
  }
  require_consistent(layer);
  return {{"weight", as_f16(tabulate<float>(layer.codes.cols(), layer.codes.rows(), [&](Index n, Index k) {
             const int group = layer.g_idx[k];
             return std::fma(static_cast<float>(layer.codes(k, n)), layer.scales(group, n), zeros(group, n));
           }))}};
}

Contract codes_dequantize() {
  return {.name = "codes.dequantize",
          .summary = "Expands plain codes to fp16, with a row for each output, as an unquantized checkpoint has them.",
          .scalars = joined(grouped_scalars(), {{"bits", "up to 8"},
                                                {"has_offsets", "if 1, `zeros` holds offsets, as in AWQ's GEMV-fast"}}),
          .tensors = {codes_tensor(kInput),
                      {"zeros", kInput, kF32, {"groups", "n"}, "true zero points, or offsets"},
                      {"scales", kInput, kF32, {"groups", "n"}, "the step between two codes"},
                      g_idx_tensor(kInput),
                      {"weight",
                       kOutput,
                       kF16,
                       {"n", "k"},
                       "scale * (code - zero point), or scale * code + offset; in fp32, and then rounded"}},
          .axes = joined(layout_shape_axes(),
                         {{"bits", {4, 2, 8}}, {"has_offsets", {0, 1}}, group_size_axis(true), act_order_axis()}),
          .derive = [](Scalars& choices, const Acceptance& rules) { return derive_groups(choices, rules, 1, 1); },
          .generate = generate_affine,
          .reference = expand_transposed};
}

}  // namespace

std::vector<Contract> codes_contracts() { return {codes_pack(), codes_unpack(), codes_dequantize()}; }

}  // namespace quantcheck
