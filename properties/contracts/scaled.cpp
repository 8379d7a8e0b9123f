#include "properties/contracts/scaled.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>

#include "properties/contracts/common.hpp"
#include "properties/products/contract.hpp"
#include "properties/scaled/layers.hpp"

namespace quantcheck::scaled {
namespace {

// Choices.
constexpr const char* kWindow = "window";
constexpr const char* kScaleShift = "scale_shift";
constexpr const char* kBlockPeriod = "block_period";  // A large case repeats its columns after a multiple of this.

// Every layer that is read refers to its table.
using SharedFormat = std::shared_ptr<const Format>;

std::vector<ScalarRole> layer_scalars(const Format& format) {
  const auto side = [](Index size) { return size == kWholeAxis ? "-1, for all" : std::to_string(size); };
  return joined(matrix_scalars(),
                {{"bits", fmt::format("of a code: {}", format.bits)},
                 {"group_size", fmt::format("the rows of a block: {}", side(format.block_rows)), Purpose::kGroupSize},
                 {"groups", "the blocks along k; the last may be short", Purpose::kGroupCount},
                 {"block_columns", fmt::format("the columns of a block: {}", side(format.block_columns))},
                 {"padded_n", "n, rounded up to whole blocks; the last may be short"}});
}

std::vector<Axis> layer_axes(const Format& format) {
  return {{"bits", {format.bits}}, {"group_size", {format.block_rows}}, {"block_columns", {format.block_columns}}};
}

bool derive_layer(Scalars& choices, const Acceptance& rules) {
  derive_groups(choices, rules, 1, 1);
  const Index block = std::max<Index>(1, choices.integer("block_columns"));
  choices["padded_n"] = round_up(choices.integer("n"), block);
  choices[kBlockPeriod] = std::lcm(block, kColumnUnit);
  return true;
}

// Gives each axis a size with a whole block and a short one, and large cases a period of whole blocks.
Contract with_sizes_for(const Format& format, Contract contract) {
  // Below this, several of the usual sizes have more than one block.
  constexpr Index kLongSide = 128;
  for (const auto& [name, side] : {std::pair("k", format.block_rows), std::pair("n", format.block_columns)}) {
    Axis& axis = *std::ranges::find(contract.axes, name, &Axis::name);
    if (side >= kLongSide) axis.values.emplace_back(side + side / 4);
  }
  std::ranges::find(contract.axes, "n", &Axis::name)->range.unit_choice = kBlockPeriod;
  contract.stages.insert(Stage::kReadsNarrowOperands);
  return contract;
}

// --- The product.

Arithmetic arithmetic_of(const Scalars& choices, const std::string& dtype) {
  return {choices.text("arithmetic"), float_dtype(dtype)};
}
Arithmetic arithmetic_of(const Scalars& choices) { return arithmetic_of(choices, choices.text("dtype")); }

std::vector<Window> windows_of(const Format& format, const Scalars& choices) {
  const int shift = choices.contains(kScaleShift) ? choices.small(kScaleShift) : 0;
  return find_windows(format, arithmetic_of(choices), shift).usable;
}

// Another arithmetic or type may have fewer windows.
Window window_of(const Format& format, const Scalars& choices) {
  const std::vector<Window> windows = windows_of(format, choices);
  require(!windows.empty(), "no value of the format can be judged with dtype={}", choices.text("dtype"));
  return windows[choices.integer(kWindow) % std::ssize(windows)];
}

Axis window_axis(const Format& format) {
  std::size_t most = 1;
  for (const DType dtype : {kF16, kBF16})
    most = std::max(most, find_windows(format, Arithmetic("weights=rounded_once", dtype)).usable.size());
  Axis axis{kWindow};
  for (Index i = 0; std::cmp_less(i, most); ++i) axis.values.emplace_back(i);
  return axis;
}

std::string other_type(const Scalars& choices) { return choices.text("dtype") == "f16" ? "bf16" : "f16"; }

// Levels with many bits would leave a row of x few terms. The cover needs no more, so it is exact for all levels that a
// 16-bit type holds. Other probes keep hundreds of terms, whose sum is still bounded far below the output's rounding.
Index budgeted_quanta(const Window& window, ProbeKind probe) {
  constexpr Index kOfAnyHalves = Index{1} << 19;
  constexpr Index kOfLongRows = Index{1} << 14;
  if (probe == ProbeKind::kCover && window.quanta <= kOfAnyHalves) return window.quanta;
  return std::min(window.quanta, kOfLongRows);
}

bool derive_probed_layer(const Format& format, Scalars& choices, const Acceptance& rules) {
  const std::vector<Window> windows = windows_of(format, choices);
  if (windows.empty()) {
    const std::string other = other_type(choices);
    require(
        !rules.broken_rule({{"dtype", other}}) && !find_windows(format, arithmetic_of(choices, other)).usable.empty(),
        "with dtype={} and the declared arithmetic, no scale of the format brings any of its values into range",
        choices.text("dtype"));
    return false;
  }
  if (choices.contains(kScaleShift) && !arithmetic_of(choices).has_bfloat_range()) return false;
  // Offsets are terms too. And where all levels are near the largest, a gate must still stay finite in fp16.
  const Window& window = windows[choices.integer(kWindow) % std::ssize(windows)];
  const Index headroom = 1 + (format.zeros == Zeros::kOffset ? 1 : 0) + (choices.flag("swiglu") ? 1 : 0);
  choices[kLevelQuanta] = headroom * budgeted_quanta(window, parse_probe(choices.text("probe")));
  choices[kLevelSteps] = window.steps;
  return derive_layer(choices, rules);
}

TensorMap with_scaled_x(const Format& format, const Scalars& choices, TensorMap inputs) {
  const int exponent = window_of(format, choices).x_exponent;
  Tensor& x = inputs.at("x");
  for (Index i = 0; exponent != 0 && i < x.size(); ++i) x.set(i, std::ldexp(x.at(i), exponent));
  return inputs;
}

std::vector<std::string> describe_left_out(const Format& format, const Scalars& choices) {
  std::vector<std::string> ways;
  for (const std::string& dtype : {choices.text("dtype"), other_type(choices)}) {
    const Windows windows = find_windows(format, arithmetic_of(choices, dtype));
    // A type without any window has no case of its own to say so.
    if (windows.left_out.empty() || (dtype != choices.text("dtype") && !windows.usable.empty())) continue;
    ways.push_back(
        fmt::format("with dtype={}, {} of the magnitudes of the format's values are too large or too small to be "
                    "judged, such as {}",
                    dtype, windows.left_out.size(), static_cast<float>(windows.left_out.front())));
  }
  return ways;
}

std::vector<Variation> scale_variations(const Format& format) {
  constexpr int kCases = 3;
  constexpr Index kBeyondHalf = 40;
  if (range_of_scales(format.scale_type).largest <= kHalfMax) return {};
  return {{"scales above the range of fp16", {{"dtype", "bf16"}, {kScaleShift, kBeyondHalf}}, kCases},
          {"scales below the range of fp16", {{"dtype", "bf16"}, {kScaleShift, -kBeyondHalf}}, kCases}};
}

ProductFormat product_format(const SharedFormat& format) {
  return {.name = "scaled.matmul",
          .weights = "plain codes and scales, in a format that the kernel declares",
          .scalars = layer_scalars(*format),
          .tensors = layer_tensors(*format),
          .matrices = {"codes", "scales", "zeros", "offsets"},
          .axes = joined(layer_axes(*format), {window_axis(*format)}),
          .element = format->element(),
          .has_zero_points = format->zeros == Zeros::kInteger,
          .own_codes = OwnCodes::kNone,
          .derive = [format](Scalars& choices,
                             const Acceptance& rules) { return derive_probed_layer(*format, choices, rules); },
          .generate =
              [format](Data& data, const Probe& probe) {
                const Window window = window_of(*format, data.choices());
                return store_layer(*format,
                                   draw_probed_layer(*format, data, probe, window, arithmetic_of(data.choices())));
              },
          .read = [format](const Problem& problem) { return read_layer(*format, problem); }};
}

Contract product_in(const std::string& declaration) {
  const auto format = std::make_shared<const Format>(parse_format(declaration));
  ProductFormat weights = product_format(format);
  std::erase_if(weights.matrices, [&](const std::string& name) {
    return std::ranges::count(weights.tensors, name, &TensorRole::name) == 0;
  });
  Contract contract = with_sizes_for(*format, make_product_contract(weights));
  contract.variations = joined(contract.variations, scale_variations(*format));
  contract.generate = [format, plain = contract.generate](Data& data) {
    return with_scaled_x(*format, data.choices(), plain(data));
  };

  ProductAbilities product = contract.as_product();
  product.draw_activations = [format, plain = product.draw_activations](const Scalars& choices, const Problem& layer,
                                                                        bool exact, std::uint64_t seed) {
    return with_scaled_x(*format, choices, plain(choices, layer, exact, seed));
  };
  product.narrowing = [format, plain = product.narrowing](const Scalars& choices) {
    return joined(plain(choices), describe_left_out(*format, choices));
  };
  contract.product = std::move(product);
  return contract;
}

// --- The dequantizer.

TensorMap expand_layer(const Problem& problem, const ScaledMatrix& layer) {
  const DType dtype = float_dtype(problem.scalars.text("dtype"));
  return {{"weight", to_tensor(dtype, dequantize(layer, format_of(dtype)))}};
}

Contract dequantizer_in(const std::string& declaration) {
  const auto format = std::make_shared<const Format>(parse_format(declaration));
  const auto read = [format](const Problem& problem) { return read_layer(*format, problem); };
  const TensorRole weight{"weight", kOutput, kF16, {"k", "n"}, "formed in fp32, and then rounded", "", "dtype"};
  return with_sizes_for(
      *format, {.name = "scaled.dequantize",
                .summary = "Expands plain codes and scales, in a format that the kernel declares.",
                .scalars = joined(layer_scalars(*format), {{"dtype", "of the result: f16 or bf16"}}),
                .tensors = joined(layer_tensors(*format), {weight}),
                .axes = joined(joined(layout_shape_axes(), layer_axes(*format)), {{"dtype", {"f16", "bf16"}}}),
                .derive = derive_layer,
                .generate = [format](Data& data) { return store_layer(*format, draw_any_layer(*format, data)); },
                .reference = [read](const Problem& problem) { return expand_layer(problem, read(problem)); },
                .dequantizer = {{read, expand_layer}},
                .quick_cases = 32});
}

Contract example_of(Contract (*in_format)(const std::string&), const std::string& format) {
  Contract contract = in_format(format);
  contract.in_format = in_format;
  contract.format = format;
  return contract;
}

}  // namespace

// The examples are the formats of the built-in kernels.
std::vector<Contract> contracts() {
  return {example_of(product_in, "element=nf4 block=128x1 scale=f32"),
          example_of(dequantizer_in, "element=uint3 zeros=integer block=32x16 scale=f16")};
}

}  // namespace quantcheck::scaled
