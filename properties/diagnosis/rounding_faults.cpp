// Faults of the activation quantizers and the swizzles, and rules that a kernel follows without declaring them.
#include <set>

#include "properties/diagnosis/known_faults.hpp"
#include "properties/rounding/layouts.hpp"

namespace quantcheck::rounding {
namespace {

const RoundingAbilities& abilities_of(const Witness& witness) {
  if (!witness.contract->rounding) throw std::logic_error(witness.contract->name + " has no rounding rules");
  return *witness.contract->rounding;
}

Alteration declaring(std::string detail, const std::string& pairs) {
  return {.detail = std::move(detail),
          .inputs = [pairs](Problem& problem) { problem.notes.arithmetic += " " + pairs; }};
}

Alteration undeclared(const std::string& pairs) {
  return declaring(fmt::format("computes with {}, which it does not declare", pairs), pairs);
}

Alterations other_tie_rule(const Witness& /*witness*/) {
  return {declaring("rounds ties to even (ties=even)", "ties=even"),
          declaring("rounds ties toward zero (ties=toward_zero)", "ties=toward_zero"),
          declaring("rounds ties away from zero (ties=away)", "ties=away"),
          declaring("rounds ties up (ties=up)", "ties=up")};
}

// Each other value of one key, and then what the known quantizers declare. An approximation would cover an exact rule
// too, so it comes last.
Alterations other_rounding_rules(const Witness& witness) {
  const std::vector<std::string>& keys = abilities_of(witness).keys;
  Alterations forms;
  std::set<std::string> tried{""};
  const auto add = [&](const std::string& pairs) {
    const std::string own = pairs_with_keys(pairs, keys);
    if (tried.insert(own).second) forms.push_back(undeclared(own));
  };
  for (const std::string& pair : other_declarations(witness.contract->arithmetic_keys)) add(pair);
  for (const DeclaredKey& key : witness.contract->arithmetic_keys) {
    if (key.numbers.empty()) continue;
    for (const std::string& floor : other_declarations({key})) {
      for (const char* quotient : {"quotient=divided", "quotient=reciprocal"})
        add(fmt::format("{} {}", floor, quotient));
    }
  }
  for (const char* pairs :
       {"scale=divided quotient=divided", "scale=reciprocal quotient=reciprocal",
        "scale=from_maximum quotient=from_maximum", "scale_rule=rceil ties=toward_zero zero_sign=minus",
        "scale_rule=rceil least_maximum=1e-4 ties=toward_zero zero_sign=dropped",
        "scale=divided quotient=divided least_scale=1/512 empty_scale=one zero_sign=plus",
        "quotient=divided sum_of=inputs", "quotient=approximate", "scale=approximate quotient=approximate"})
    add(pairs);
  return forms;
}

// The outputs of a quantizer with other rules, or for another problem, in the types that the kernel's have.
Alteration requantized(const Witness& witness, std::string detail, const RuleChange& change,
                       const std::function<void(Problem&)>& alter = {}) {
  return {.detail = std::move(detail), .outputs = [&witness, change, alter](TensorMap& expected) {
            Problem problem = witness.problem;
            if (alter) alter(problem);
            for (const auto& [name, tensor] : abilities_of(witness).quantization(problem, change).outputs_for(problem))
              std::ranges::copy(tensor.bytes(), expected.at(name).bytes().begin());
          }};
}

Alterations codes_overflow(const Witness& witness) {
  return {requantized(witness, "lets a value beyond the largest code overflow",
                      [](RoundingRules& rules) { rules.saturates = false; })};
}

void invert_each(Tensor& scales) {
  for (Index i = 0; i < scales.size(); ++i) scales.set(i, 1 / static_cast<float>(scales.at(i)));
}

Alterations inverted_scale(const Witness& witness) {
  Alterations forms;
  for (const char* name : {"static_scale", "x_global_scale"}) {
    if (!witness.has(name)) continue;
    forms.push_back({.detail = fmt::format("takes {} for its reciprocal", name),
                     .inputs = [name](Problem& problem) { invert_each(problem.inputs.at(name)); }});
  }
  if (witness.has("x_global_scale")) {
    for (Alteration& form : other_choices(witness, {"global_divides"})) forms.push_back(std::move(form));
  }
  if (!witness.outputs.contains("x_scale") || witness.outputs.at("x_scale").dtype() != DType::kF32) return forms;
  // L / A is not always the reciprocal of A / L, so a last place may differ.
  forms.push_back({.detail = "stores the reciprocal of each scale", .outputs = [&witness](TensorMap& expected) {
                     constexpr double kLastPlaces = 4 * kRoundoff;
                     Tensor& scales = expected.at("x_scale");
                     const Tensor& found = witness.outputs.at("x_scale");
                     invert_each(scales);
                     for (Index i = 0; i < scales.size(); ++i) {
                       if (std::abs(found.at(i) / scales.at(i) - 1) <= kLastPlaces) scales.set(i, found.at(i));
                     }
                   }});
  return forms;
}

// Changes the blocks before they are packed.
Alteration with_blocks(const Witness& witness, std::string detail,
                       const std::function<void(const Quantization&, QuantizedBlocks&)>& change) {
  return {.detail = std::move(detail), .outputs = [&witness, change](TensorMap& expected) {
            const Quantization quantization = abilities_of(witness).quantization(witness.problem, {});
            QuantizedBlocks blocks = quantization.unpack(expected);
            change(quantization, blocks);
            expected = quantization.pack(blocks);
          }};
}

// Rounds each value to a code of that type again, under its block's scale times `factor`.
void recount(const Witness& witness, const Quantization& quantization, const NarrowFloat& type, float factor,
             QuantizedBlocks& blocks) {
  const BlockQuantizer& quantizer = *quantization.quantizer;
  const Floats values = unquantized_values(witness.problem);
  quantizer.for_each_block(values.rows(), values.cols(), [&](const BlockPlace& place) {
    const Floats block = place.in(values);
    const BlockScale scale = quantizer.fit(block, {});
    place.in(blocks.codes) = block.unaryExpr(
        [&](float value) { return quantizer.rules.nearest_code(type, quantizer.steps(value, scale) / factor); });
  });
}

bool has_e8m0_scales(const Witness& witness) {
  const Scalars& scalars = witness.problem.scalars;
  if (scalars.contains("block_type")) return scalars.text("block_type") == "mxfp4";
  if (scalars.contains("scale_format")) return scalars.text("scale_format") == "ue8m0";
  return witness.outputs.contains("x_scale") && witness.outputs.at("x_scale").dtype() == DType::kF8E8M0;
}

Alterations written_exponent_off(const Witness& witness) {
  if (!has_e8m0_scales(witness)) return {};
  Alterations forms;
  for (const float factor : {2.0F, 0.5F}) {
    for (const bool codes_too : {false, true}) {
      const auto change = [&witness, factor, codes_too](const Quantization& quantization, QuantizedBlocks& blocks) {
        blocks.scales *= factor;
        if (codes_too) recount(witness, quantization, *quantization.narrow_float, factor, blocks);
      };
      forms.push_back(with_blocks(
          witness,
          fmt::format("{} each exponent one too {}", codes_too ? "takes" : "stores", factor > 1 ? "high" : "low"),
          change));
    }
  }
  return forms;
}

Alterations written_in_other_fp8(const Witness& witness) {
  const DType dtype = witness.outputs.at("x").dtype();
  if (!is_floating(dtype)) return {};
  const char* other = dtype == DType::kF8E4M3 ? "e5m2" : "e4m3";
  const NarrowFloat& other_type = dtype == DType::kF8E4M3 ? kE5M2Float : kE4M3Float;
  const auto codes_alone = [&witness, &other_type](const Quantization& quantization, QuantizedBlocks& blocks) {
    recount(witness, quantization, other_type, 1, blocks);
  };
  return {requantized(witness, fmt::format("quantizes to {}", other), {},
                      [other](Problem& problem) { problem.scalars["x_dtype"] = other; }),
          with_blocks(witness, fmt::format("writes the codes of {} under the right scales", other), codes_alone),
          with_blocks(witness, "gives its codes the exponent bias of AMD's FP8, which is one higher",
                      [&witness](const Quantization& quantization, QuantizedBlocks& blocks) {
                        recount(witness, quantization, *quantization.narrow_float, 0.5F, blocks);
                      })};
}

// The format's channel i of a block gets the code of channel source(i, half a block).
Alterations moved_codes(const Witness& witness, const char* detail, Index (*source)(Index i, Index half)) {
  const Scalars& scalars = witness.problem.scalars;
  const bool has_nibbles = scalars.contains("block_type") ? !scalars.text("block_type").starts_with("q8")
                                                          : scalars.text("x_dtype") == "e2m1";
  if (!has_nibbles) return {};
  return {with_blocks(witness, detail, [source](const Quantization&, QuantizedBlocks& blocks) {
    const Index size = blocks.codes.cols() / blocks.scales.cols();
    const Codes right = blocks.codes;
    blocks.codes = tabulate<int>(right.rows(), right.cols(), [&](Index row, Index k) {
      return right(row, k / size * size + source(k % size, size / 2));
    });
  })};
}

Alterations written_nibble_halves(const Witness& witness) {
  if (witness.problem.scalars.contains("block_type")) {
    return moved_codes(witness, "packs neighbours into a byte, and not a value from each half of the block",
                       [](Index i, Index half) { return 2 * (i % half) + i / half; });
  }
  return moved_codes(witness, "packs a value from each half of the block into a byte, as GGUF does",
                     [](Index i, Index half) { return i / 2 + i % 2 * half; });
}

Alterations written_nibble_order(const Witness& witness) {
  constexpr const char* kDetail = "writes each byte with its nibbles swapped";
  if (witness.problem.scalars.contains("block_type"))
    return moved_codes(witness, kDetail, [](Index i, Index half) { return i ^ half; });
  return moved_codes(witness, kDetail, [](Index i, Index) { return i ^ 1; });
}

Alterations quantizer_option_ignored(const Witness& witness) {
  return other_choices(witness, {"has_cap", "scale_format"});
}

// The scales that a kernel writes, as a matrix before any swizzle.
struct WrittenScales {
  std::string name;
  Index rows = 0;
  Index columns = 0;
  bool is_swizzled = false;
};

std::optional<WrittenScales> written_scales(const Witness& witness) {
  const Scalars& scalars = witness.problem.scalars;
  for (const char* name : {"swizzled", "scales"}) {
    if (witness.outputs.contains(name))
      return WrittenScales{name, scalars.integer("n"), scalars.integer("k"), witness.has("scales")};
  }
  if (!witness.outputs.contains("x_scale")) return std::nullopt;
  const Doubles scales = abilities_of(witness)
                             .quantization(witness.problem, {})
                             .quantizer->blank(scalars.integer("m"), scalars.integer("k"))
                             .scales;
  return WrittenScales{"x_scale", scales.rows(), scales.cols(),
                       scalars.contains("scale_layout") && scalars.text("scale_layout") != "plain"};
}

// Scale [row, column] goes to place(row, column). What no scale goes to keeps the kernel's own bytes.
Alteration misplacing(const Witness& witness, const WrittenScales& written, std::string detail,
                      const std::function<Index(Index, Index)>& place) {
  return {.detail = std::move(detail), .outputs = [&witness, written, place](TensorMap& expected) {
            Tensor& right = expected.at(written.name);
            const Tensor plain = written.is_swizzled ? swizzle::undo(right, written.rows, written.columns) : right;
            const Index item = dtype_size(plain.dtype());
            right = witness.outputs.at(written.name);
            for (Index i = 0; i < plain.size(); ++i) {
              const Index to = place(i / written.columns, i % written.columns);
              require(to < right.size(), "that lies beyond the scales");
              std::ranges::copy(plain.bytes().subspan(i * item, item), right.bytes().begin() + to * item);
            }
          }};
}

Alterations written_unswizzled(const Witness& witness) {
  const std::optional<WrittenScales> written = written_scales(witness);
  if (!written) return {};
  const Index columns = written->columns;
  Alterations forms;
  for (const Index pitch : {columns, round_up(columns, swizzle::kTileColumns)}) {
    if (written->is_swizzled) {
      forms.push_back(misplacing(witness, *written, "writes the scales row by row, and not in the 128 x 4 layout",
                                 [pitch](Index row, Index column) { return row * pitch + column; }));
    } else if (witness.has("swizzled")) {
      forms.push_back({.detail = "reads the swizzled scales row by row",
                       .outputs = [&witness, pitch, columns](TensorMap& expected) {
                         Tensor& scales = expected.at("scales");
                         for (Index i = 0; i < scales.size(); ++i)
                           scales.set(i, witness.problem.input("swizzled").at(i / columns * pitch + i % columns));
                       }});
    }
  }
  return forms;
}

Alterations written_transposed(const Witness& witness) {
  const std::optional<WrittenScales> written = written_scales(witness);
  if (!written) return {};
  const Index rows = written->rows;
  if (!written->is_swizzled) {
    return {misplacing(witness, *written, "writes the scales column by column",
                       [rows](Index row, Index column) { return column * rows + row; })};
  }
  const auto place = [rows](Index row, Index column) {
    const Index tile = column / swizzle::kTileColumns * ceil_div(rows, swizzle::kTileRows) + row / swizzle::kTileRows;
    return tile * swizzle::kTileBytes + swizzle::position(row % swizzle::kTileRows, column % swizzle::kTileColumns, 1);
  };
  return {misplacing(witness, *written, "writes the tiles of scales column by column", place)};
}

}  // namespace
}  // namespace quantcheck::rounding

namespace quantcheck {

std::vector<KnownFault> rounding_faults() {
  using namespace rounding;
  constexpr Stage kQuantizer = Stage::kQuantizesBlocks;
  return {{"tie_rule", other_tie_rule, kQuantizer},
          {"no_saturation", codes_overflow, kQuantizer},
          {"option_ignored", quantizer_option_ignored, kQuantizer},
          {"scale_reciprocal", inverted_scale, kQuantizer},
          {"e8m0_bias", written_exponent_off, kQuantizer},
          {"wrong_fp8_flavour", written_in_other_fp8, kQuantizer},
          {"nibble_halves", written_nibble_halves, kQuantizer},
          {"nibble_order", written_nibble_order, kQuantizer},
          {"scales_unswizzled", written_unswizzled, kQuantizer},
          {"scales_transposed", written_transposed, kQuantizer},
          {"scales_unswizzled", written_unswizzled, Stage::kSwizzlesScales},
          {"scales_transposed", written_transposed, Stage::kSwizzlesScales},
          {"other_arithmetic", other_rounding_rules, Stage::kDeclaresRounding}};
}

}  // namespace quantcheck
