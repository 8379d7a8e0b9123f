// Faults in reading the codes and scales of FP8, int8, FP4 and GGUF operands.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/operand.hpp"

namespace quantcheck {
namespace {

using MatrixChange = std::function<void(ScaledMatrix&)>;

bool has_quantized_x(const Witness& witness) {
  const Scalars& scalars = witness.problem.scalars;
  return witness.contract->product && scalars.contains("x_quantized") && scalars.flag("x_quantized");
}

// The change in the weights, in x, and in both. `detail` has a {} for which.
void add_for_operands(Alterations& forms, const Witness& witness, const std::string& detail,
                      const MatrixChange& change) {
  forms.push_back({.detail = fmt::format(fmt::runtime(detail), "the weights"), .layer = change});
  if (!has_quantized_x(witness)) return;
  forms.push_back({.detail = fmt::format(fmt::runtime(detail), "x"), .scaled_activations = change});
  forms.push_back(
      {.detail = fmt::format(fmt::runtime(detail), "both operands"), .layer = change, .scaled_activations = change});
}

Alterations for_operands(const Witness& witness, const std::vector<std::pair<std::string, MatrixChange>>& changes) {
  Alterations forms;
  for (const auto& [detail, change] : changes) add_for_operands(forms, witness, detail, change);
  return forms;
}

bool has_global_scales(const Witness& witness) { return witness.has("weight_global_scale"); }

Alterations global_scale_left_out(const Witness& witness) {
  if (!has_global_scales(witness)) return {};
  return for_operands(witness,
                      {{"leaves out the global scale of {}", [](ScaledMatrix& matrix) { matrix.global_scale = 1; }}});
}

Alterations global_scale_squared(const Witness& witness) {
  if (!has_global_scales(witness)) return {};
  return for_operands(witness, {{"applies the global scale of {} twice",
                                 [](ScaledMatrix& matrix) { matrix.global_scale *= matrix.global_scale; }}});
}

Alterations scale_inverted(const Witness& witness) {
  Alterations forms = for_operands(witness, {{"divides by the scales of {}", [](ScaledMatrix& matrix) {
                                                matrix.scales = matrix.scales.cwiseInverse().eval();
                                              }}});
  if (has_global_scales(witness))
    add_for_operands(forms, witness, "divides by the global scale of {}",
                     [](ScaledMatrix& matrix) { matrix.global_scale = 1 / matrix.global_scale; });
  return forms;
}

Alterations scale_left_out(const Witness& witness) {
  return for_operands(witness,
                      {{"leaves out the scales of {}", [](ScaledMatrix& matrix) { matrix.scales.setOnes(); }}});
}

Alterations subnormal_scales_lost(const Witness& witness) {
  if (!has_global_scales(witness)) return {};
  return for_operands(witness, {{"takes the subnormal e4m3 scales of {} for 0", [](ScaledMatrix& matrix) {
                                   const auto least = static_cast<float>(kE4M3Float.smallest_normal());
                                   matrix.scales = (matrix.scales.array() < least).select(0, matrix.scales);
                                 }}});
}

// As stored, the scales are the transpose of the matrix's.
Alterations scales_read_by_columns(const Witness& witness) {
  return for_operands(witness, {{"reads the scales of {} column by column", [](ScaledMatrix& matrix) {
                                   const Floats stored = matrix.scales.transpose();
                                   matrix.scales = stored.reshaped<Eigen::RowMajor>(stored.cols(), stored.rows());
                                 }}});
}

Alterations swizzle_ignored(const Witness& witness) {
  const Scalars& scalars = witness.problem.scalars;
  if (!scalars.contains("scale_layout") || scalars.text("scale_layout") != "128x4" || !witness.has("weight_scale"))
    return {};
  if (witness.contract->experts) return {};
  const Index block = has_global_scales(witness) ? kNvfp4Block : kMxfp4Block;
  const Index columns = scalars.integer("k") / block;
  std::vector<std::vector<std::string>> choices{{"weight"}};
  if (has_quantized_x(witness)) choices.insert(choices.end(), {{"x"}, {"weight", "x"}});

  Alterations forms;
  for (const std::vector<std::string>& operands : choices) {
    for (const Index stride : {columns, round_up(columns, swizzle::kTileColumns)}) {
      const auto misread = [=](Problem& problem) {
        for (const std::string& operand : operands) {
          Tensor& scales = problem.inputs.at(operand + "_scale");
          const Tensor given = scales;
          for (Index row = 0; row < problem.input(operand).shape()[0]; ++row) {
            for (Index column = 0; column < columns; ++column)
              scales.bytes()[swizzle::position(row, column, columns)] = given.bytes()[row * stride + column];
          }
        }
      };
      forms.push_back({.detail = fmt::format("reads the 128 x 4 scales of {} as plain rows",
                                             operands.size() > 1 ? "both operands" : operands.front()),
                       .inputs = misread});
    }
  }
  return forms;
}

Alterations e8m0_off_by_one(const Witness& witness) {
  const Scalars& scalars = witness.problem.scalars;
  const bool in_blocks = scalars.contains("weight_type") && scalars.text("weight_type") == "mxfp4";
  const auto is_e8m0 = [](const auto& input) { return input.second.dtype() == DType::kF8E8M0; };
  if (!in_blocks && std::ranges::none_of(witness.problem.inputs, is_e8m0)) return {};
  return for_operands(
      witness,
      {{"takes the e8m0 scales of {} for twice their value", [](ScaledMatrix& matrix) { matrix.scales *= 2; }},
       {"takes the e8m0 scales of {} for half their value", [](ScaledMatrix& matrix) { matrix.scales /= 2; }}});
}

// AMD's types have a bias that is one higher, and no -0: that code is their NaN.
Alterations other_fp8(const Witness& witness) {
  using Kind = Element::Kind;
  const auto read_as = [](Kind kind) {
    return [kind](ScaledMatrix& matrix) {
      if (matrix.bits == kByteBits && !matrix.element.is_integer()) matrix.element = Element(kind);
    };
  };
  const auto halved = [](ScaledMatrix& matrix) {
    require(matrix.scale_type == DType::kF8E4M3 || (matrix.bits == kByteBits && !matrix.element.is_integer()),
            "it has no FP8");
    matrix.scales /= 2;
  };
  const auto scales_as_e5m2 = [](ScaledMatrix& matrix) {
    require(matrix.scale_type == DType::kF8E4M3, "its scales are no FP8");
    matrix.scales =
        matrix.scales
            .unaryExpr([](float scale) { return static_cast<float>(kE5M2Float.value(kE4M3Float.code(scale))); })
            .eval();
  };
  return for_operands(witness, {{"reads the codes of {} as e4m3", read_as(Kind::kE4M3)},
                                {"reads the codes of {} as e5m2", read_as(Kind::kE5M2)},
                                {"reads the FP8 of {} with the bias of AMD's fnuz types", halved},
                                {"reads the scales of {} as e5m2", scales_as_e5m2}});
}

// The low four bits of code k come from channel source(k).
MatrixChange nibbles_from(Index block, const std::function<Index(Index i)>& source) {
  return [=](ScaledMatrix& matrix) {
    require(matrix.bits >= kNibbleBits && matrix.bits < kByteBits && matrix.codes.rows() % block == 0,
            "it has no such blocks of nibbles");
    const Codes given = matrix.codes;
    const int low = top_code(kNibbleBits);
    matrix.codes = tabulate<int>(given.rows(), given.cols(), [&](Index k, Index n) {
      return (given(k, n) & ~low) | (given(k - k % block + source(k % block), n) & low);
    });
  };
}

// GGUF puts a block's first half into the low nibbles, where FP4 checkpoints have the even channels.
Alterations nibbles_in_other_halves(const Witness& witness) {
  std::vector<std::pair<std::string, MatrixChange>> changes;
  for (const Index block : {16, 32}) {
    const Index half = block / 2;
    changes.emplace_back(fmt::format("takes the low nibbles of {{}} for the first half of each {}", block),
                         nibbles_from(block, [=](Index i) { return i % half * 2 + i / half; }));
    changes.emplace_back("takes the low nibbles of {} for the even channels",
                         nibbles_from(block, [=](Index i) { return i / 2 + i % 2 * half; }));
  }
  for (const Index block : {32, 64, 128})
    changes.emplace_back("takes the high nibbles of {} for the low ones",
                         nibbles_from(block, [=](Index i) { return i ^ (block / 2); }));
  Alterations forms;
  for (const auto& [detail, change] : changes) {
    // Q8_1 has no nibbles.
    if (witness.has("x_scale")) {
      add_for_operands(forms, witness, detail, change);
    } else {
      forms.push_back({.detail = fmt::format(fmt::runtime(detail), "the weights"), .layer = change});
    }
  }
  return forms;
}

Alterations x_zero_point_misused(const Witness& witness) {
  if (!witness.has("x_zero_point")) return {};
  return {{.detail = "ignores the zero point of x", .scaled_activations = [](ScaledMatrix& x) { x.zeros.setZero(); }},
          {.detail = "adds the zero point of x", .scaled_activations = [](ScaledMatrix& x) { x.zeros = -x.zeros; }},
          {.detail = "takes the first token's zero point for all", .scaled_activations = [](ScaledMatrix& x) {
             if (x.zeros.size() != 0) x.zeros.setConstant(x.zeros(0, 0));
           }}};
}

Alterations minimum_misused(const Witness& /*witness*/) {
  return {{.detail = "leaves out each block's minimum", .layer = [](ScaledMatrix& layer) { layer.offsets.setZero(); }},
          {.detail = "gives each block's minimum the wrong sign",
           .layer = [](ScaledMatrix& layer) { layer.offsets = -layer.offsets; }}};
}

// The weights' own are among the layout's faults.
Alterations other_scale_of_x(const Witness& witness) {
  Alterations forms;
  if (!has_quantized_x(witness)) return forms;
  const auto from = [&](const std::string& whence, const std::function<std::pair<Index, Index>(Index, Index)>& place) {
    for (const bool wraps : {false, true}) {
      forms.push_back({.detail = "gives x the scale of " + whence, .scaled_activations = [=](ScaledMatrix& x) {
                         const Floats given = x.scales;
                         const auto within = [wraps](Index i, Index size) {
                           return wraps ? (i + size) % size : std::clamp<Index>(i, 0, size - 1);
                         };
                         x.scales = tabulate<float>(given.rows(), given.cols(), [&](Index group, Index m) {
                           const auto [row, column] = place(group, m);
                           return given(within(row, given.rows()), within(column, given.cols()));
                         });
                       }});
    }
  };
  for (const Index step : {1, -1}) {
    const std::string side = step > 0 ? "the next " : "the previous ";
    from(side + "block", [=](Index group, Index m) { return std::pair(group + step, m); });
    from(side + "token", [=](Index group, Index m) { return std::pair(group, m + step); });
  }
  from("the other block of its pair", [](Index group, Index m) { return std::pair(group ^ 1, m); });
  from("the other token of its pair", [](Index group, Index m) { return std::pair(group, m ^ 1); });
  from("the first block", [](Index, Index m) { return std::pair(Index{0}, m); });
  from("the first token", [](Index group, Index) { return std::pair(group, Index{0}); });
  return forms;
}

}  // namespace

std::vector<KnownFault> operand_faults() {
  constexpr Stage kOperands = Stage::kReadsNarrowOperands;
  return {{"global_scale_missing", global_scale_left_out, kOperands},
          {"global_scale_twice", global_scale_squared, kOperands},
          {"scale_reciprocal", scale_inverted, kOperands},
          {"scale_missing", scale_left_out, kOperands},
          {"scales_flushed", subnormal_scales_lost, kOperands},
          {"scales_unswizzled", swizzle_ignored, kOperands},
          {"scales_transposed", scales_read_by_columns, kOperands},
          {"e8m0_bias", e8m0_off_by_one, kOperands},
          {"wrong_fp8_flavour", other_fp8, kOperands},
          {"nibble_halves", nibbles_in_other_halves, kOperands},
          {"activation_zero_point", x_zero_point_misused, kOperands},
          {"offset_missing", minimum_misused, kOperands},
          {"neighbours_scale", other_scale_of_x, kOperands},
          {"sums_not_promoted", sums_not_promoted, kOperands}};
}

}  // namespace quantcheck
