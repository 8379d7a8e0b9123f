// Faults of a kernel that gets plain codes, and packs and unpacks them in a layout of its own.
#include <algorithm>

#include "properties/diagnosis/known_faults.hpp"

namespace quantcheck {
namespace {

// Null unless the kernel has declared their format.
const Tensor* plain_codes(const Witness& witness) {
  return witness.contract->format.empty() || !witness.has("codes") ? nullptr : &witness.problem.input("codes");
}

// Each code becomes change(its bits, their number, its place along the axis).
using FieldChange = std::function<int(int field, int bits, Index place)>;

Alteration change_fields(const Witness& witness, std::string detail, const FieldChange& change, bool along_k = true) {
  const bool is_signed = plain_codes(witness)->dtype() == DType::kI8;
  return {.detail = std::move(detail), .layer = [=](ScaledMatrix& layer) {
            const int mask = top_code(layer.bits);
            layer.codes = tabulate<int>(layer.codes.rows(), layer.codes.cols(), [&](Index k, Index n) {
              const int field = change(layer.codes(k, n) & mask, layer.bits, along_k ? k : n) & mask;
              return is_signed ? field - 2 * (field & middle_code(layer.bits)) : field;
            });
          }};
}

Alterations codes_reordered(const Witness& witness) {
  if (plain_codes(witness) == nullptr) return {};
  const std::vector<std::pair<const char*, Indices>> orders{
      {"swaps each pair of codes", {1, 0}},
      {"reverses each four codes", {3, 2, 1, 0}},
      {"reverses each eight codes", {7, 6, 5, 4, 3, 2, 1, 0}},
      {"takes each eight codes in the order 0 2 4 6 1 3 5 7", {0, 2, 4, 6, 1, 3, 5, 7}},
      {"takes each eight codes in the order 0 4 1 5 2 6 3 7", {0, 4, 1, 5, 2, 6, 3, 7}}};
  Alterations forms;
  for (const bool along_k : {true, false}) {
    for (const auto& [what, order] : orders) {
      const auto reorder = [along_k, run = order](ScaledMatrix& layer) {
        const Codes given = layer.codes;
        const Index length = std::ssize(run);
        layer.codes = tabulate<int>(given.rows(), given.cols(), [&](Index k, Index n) {
          Index& place = along_k ? k : n;
          place += run[place % length] - place % length;
          // Packers fill a short word with zeros.
          return k < given.rows() && n < given.cols() ? given(k, n) : 0;
        });
      };
      forms.push_back({.detail = fmt::format("{} along {}", what, along_k ? "k" : "n"), .layer = reorder});
    }
  }
  return forms;
}

Alterations codes_cut_at_words(const Witness& witness) {
  if (plain_codes(witness) == nullptr) return {};
  Alterations forms;
  for (const int word : {kWordBits, kByteBits}) {
    const FieldChange cut = [word](int field, int bits, Index place) {
      return field & top_code(std::min<int>(bits, word - place * bits % word));
    };
    const std::string detail =
        fmt::format("loses the bits of a code that lie in the next {}", word == kWordBits ? "word" : "byte");
    for (const bool along_k : {true, false}) forms.push_back(change_fields(witness, detail, cut, along_k));
  }
  return forms;
}

Alterations code_bit_lost(const Witness& witness) {
  if (plain_codes(witness) == nullptr) return {};
  Alterations forms;
  for (int bit = 0; bit < witness.problem.scalars.integer("bits"); ++bit) {
    forms.push_back(change_fields(witness, fmt::format("loses bit {} of each code", bit),
                                  [bit](int field, int, Index) { return field & ~(1 << bit); }));
  }
  return forms;
}

Alterations other_code_read(const Witness& witness) {
  if (plain_codes(witness) == nullptr) return {};
  // A table may be shorter than its codes allow. Without one, the last code has all bits set.
  const int last = witness.has("table") ? static_cast<int>(witness.problem.input("table").shape().back()) - 1 : -1;
  return {
      change_fields(witness, "has its values in reverse order", [last](int field, int, Index) { return last - field; }),
      change_fields(witness, "takes the value of the next code", [](int field, int, Index) { return field + 1; }),
      change_fields(witness, "takes the value of the previous code", [](int field, int, Index) { return field - 1; }),
      change_fields(witness, "inverts each code's highest bit",
                    [](int field, int bits, Index) { return field ^ middle_code(bits); })};
}

Alterations sign_lost(const Witness& witness) {
  if (plain_codes(witness) == nullptr) return {};
  return {{.detail = "reads codes as unsigned",
           .layer =
               [](ScaledMatrix& layer) {
                 layer.codes = layer.codes.unaryExpr([&](int code) { return code & top_code(layer.bits); });
               }},
          {.detail = "drops the sign of the scales",
           .layer = [](ScaledMatrix& layer) { layer.scales = layer.scales.cwiseAbs(); }}};
}

Alterations blocks_transposed(const Witness& witness) {
  if (plain_codes(witness) == nullptr) return {};
  return {{.detail = "takes the scales to have a row for each output", .layer = [](ScaledMatrix& layer) {
             const Floats misread = layer.scales.reshaped<Eigen::RowMajor>(layer.scales.cols(), layer.scales.rows());
             layer.scales = misread.transpose();
           }}};
}

}  // namespace

std::vector<KnownFault> packing_faults() {
  return {{"nibble_order", codes_reordered}, {"straddle_ignored", codes_cut_at_words},
          {"wrong_sign", sign_lost},         {"code_bit_lost", code_bit_lost},
          {"other_code", other_code_read},   {"scales_transposed", blocks_transposed}};
}

}  // namespace quantcheck
