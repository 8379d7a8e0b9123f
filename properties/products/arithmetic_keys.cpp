// T is the type of x and y. One rounding to it errs by at most 2^-11 of the value in fp16, and 2^-8 in bf16. The values
// of each key are in the order of its enumeration.
#include "properties/products/arithmetic_keys.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <sstream>

namespace quantcheck {
namespace {

constexpr Index kFewestInnerBits = 11;
constexpr Index kShortestRun = 16;  // The depth of the shallowest instruction.

// A sum of integers is exact until it is converted, so fp32's bound holds for i32.
template <FloatFormat Arithmetic::* kMember>
void set_sum_format(Arithmetic& arithmetic, Index value) {
  arithmetic.*kMember = std::array{kSingleFormat, kHalfFormat, kBFloatFormat, arithmetic.io, kSingleFormat}.at(value);
}

// The first value rounds to the type of y, and the second does not round.
template <FloatFormat Arithmetic::* kMember>
void set_held_format(Arithmetic& arithmetic, Index value) {
  arithmetic.*kMember = value == 0 ? arithmetic.io : kSingleFormat;
}

// `io` is the tightest of the 16-bit ones, since it never has less range or precision than y.
std::vector<KeyValue> sum_values(const std::string& sums) {
  const auto held_in = [&](const char* type, const char* loss) {
    return fmt::format("{} are held in {}. Each addition may lose {}, so the error grows with K.", sums, type, loss);
  };
  return {{"f32", kNoLooseness, sums + " are held in fp32."},
          {"f16", kNarrowSumLooseness + kLoose, held_in("fp16, and overflow past 65504", "2^-11 of the sum")},
          {"bf16", kNarrowSumLooseness + 2 * kLoose, held_in("bf16", "2^-8 of the sum")},
          {"io", kNarrowSumLooseness, held_in("the type of y", "2^-11 of the sum in fp16, or 2^-8 in bf16")}};
}

ProductKey accumulator_key() {
  return {{"accumulator", "the narrowest type that holds a sum within a thread or a tensor core",
           sum_values("The running sums"), "f32"},
          set_sum_format<&Arithmetic::accumulator>};
}

ProductKey reduction_key() {
  return {{"reduction", "the narrowest type that holds a sum between slices of K",
           sum_values("The sums of slices of K"), "f32"},
          set_sum_format<&Arithmetic::reduction>};
}

ProductKey weights_key() {
  return {{"weights",
           "how a weight is formed from its code, zero point and scale",
           {{"rounded", kNoLooseness,
             "Each weight is rounded to the type of x, as are its scale and level before. A rounding moves it by at "
             "most 2^-11 in fp16, or 2^-8 in bf16."},
            {"exact", kNoLooseness, "No weight is rounded, so this costs nothing."},
            {"rounded_offset", kNoLooseness,
             "The zero point times the scale is rounded to the type of x, and then the weight. The first error is up "
             "to 2^-11 of that product in fp16, or 2^-8 in bf16, even where the weight is 0."},
            {"rounded_once", kNoLooseness,
             "Each weight is formed in fp32, and rounded once to the type of x. That moves it by at most 2^-11 in "
             "fp16, or 2^-8 in bf16."},
            {"rounded_table", kNoLooseness,
             "The table's values are rounded to the type of x, and nothing else. That moves a weight by at most 2^-11 "
             "in fp16, or 2^-8 in bf16."},
            {"rounded_scale", kNoLooseness,
             "The scales are rounded to the type of x, and nothing else. That moves all weights of a group alike, by "
             "at most 2^-11 in fp16, or 2^-8 in bf16."}},
           "rounded"},
          set_choice<&Arithmetic::weights>};
}

ProductKey zero_point_key() {
  return {{"zero_point",
           "whether the zero point is subtracted from each code, or from the sum",
           {{"subtracted", kNoLooseness, "The zero point is subtracted from each code."},
            {"factored",
             kSlightlyLoose,
             "The zero point is taken out of the sum. Rounding errors then grow with code + zero point, and not with "
             "their difference, so an outlier in x costs precision even where its weight is 0.",
             {"weights=exact"}},
            {"biased",
             kLoose,
             "The zero point is taken out of the sum, with 1024 (in bf16, 128) added to it and to each code. For 4-bit "
             "codes, the sums lose about 7 (or 4) more of their bits than under zero_point=factored.",
             {"weights=exact"}}},
           "subtracted"},
          set_choice<&Arithmetic::zero_point>};
}

ProductKey rounding_key() {
  return {{"rounding",
           "of every rounding to 16 bits",
           {{"nearest_even", kNoLooseness, "Roundings to 16 bits go to the nearest value."},
            {"nearest_away", kOneMoreRounding,
             "Ties go away from zero. No error gets larger, but those of ties do not cancel."},
            {"toward_zero", kSlightlyLoose,
             "Roundings to 16 bits truncate. Each may lose twice as much as one to the nearest, and all of them shrink "
             "the magnitude."}},
           "nearest_even"},
          [](Arithmetic& arithmetic, Index value) { arithmetic.io.rounding = static_cast<Rounding>(value); }};
}

ProductKey subnormals_key() {
  return {{"subnormals",
           "whether 16-bit subnormals count as 0",
           {{"kept", kNoLooseness, "Subnormals keep their values."},
            {"flushed", kOneMoreRounding,
             "16-bit subnormals count as 0. In fp16, a scale below 2^-14 then loses its whole group."}},
           "kept"},
          [](Arithmetic& arithmetic, Index value) { arithmetic.io.flushes_subnormals = value == 1; }};
}

ProductKey bias_key() {
  return {{"bias",
           "whether the sum is rounded before the bias is added",
           {{"before_rounding", kNoLooseness, "The bias is added in fp32."},
            {"after_rounding", kOneMoreRounding,
             "The sum is rounded to the type of y before the bias is added. That is one more rounding, which matters "
             "where the bias cancels the sum."}},
           "before_rounding"},
          set_choice<&Arithmetic::bias_after_rounding>};
}

ProductKey swiglu_key() {
  return {{"swiglu",
           "whether gate and up are rounded before SwiGLU",
           {{"before_rounding", kNoLooseness, "SwiGLU works on the fp32 sums, so this costs nothing."},
            {"after_rounding", kOneMoreRounding,
             "Gate, up and silu(gate) are each rounded to the type of y. That is three more roundings."}},
           "before_rounding"},
          set_choice<&Arithmetic::swiglu_after_rounding>};
}

// A shorter run is tighter than the default.
ProductKey promote_key() {
  constexpr Index kLongestTried = 512;
  ProductKey key{{"promote",
                  "after how many channels the tensor core's sum moves to fp32",
                  {},
                  "never",
                  fmt::format("never or a multiple of {}", kShortestRun),
                  true},
                 set_choice<&Arithmetic::promote>};
  int looseness = kNoLooseness;
  for (Index run = kLongestTried; run >= kShortestRun; run /= 2)
    key.values.push_back(
        {std::to_string(run), --looseness,
         fmt::format("The tensor core's sum moves to fp32 after each {} channels, so only that many terms meet in it.",
                     run)});
  key.values.push_back({"never", kNoLooseness, "All of K stays in the tensor core's sum."});
  key.read_number = [](const DeclaredPair& pair) {
    const Index run = pair.value() == "never" ? Arithmetic::kNever : pair.number(1, Arithmetic::kNever).value_or(1);
    require(run % kShortestRun == 0, "in the arithmetic '{}', promote must be never or a multiple of {}", pair.text,
            kShortestRun);
    return run;
  };
  return key;
}

// Known tensor cores keep 14 bits. The probes cannot tell neighbouring widths apart, so few others are tried.
ProductKey inner_bits_key() {
  const ProductKey promote = promote_key();
  std::vector<std::string> runs;
  runs.reserve(promote.values.size());
  for (const KeyValue& run : promote.values) runs.push_back("promote=" + run.name);
  const auto keeping = [&](int bits, int looseness) {
    return KeyValue{std::to_string(bits), looseness,
                    fmt::format("The tensor core's own sum keeps {} bits. It cuts each term by up to 2^-{} of the "
                                "largest, so small terms beside large ones are lost.",
                                bits, bits - 1),
                    runs};
  };
  return {{"inner_bits",
           "the significant bits that the tensor core's own sum keeps",
           {{"24", kNoLooseness, "The tensor core sums as fp32 does.", {"promote=never"}},
            keeping(14, kNarrowCoreLooseness),
            keeping(12, 2 * kNarrowCoreLooseness)},
           "24",
           fmt::format("from {} to {}", kFewestInnerBits, kSingleFormat.precision)},
          set_choice<&Arithmetic::inner_bits>,
          [](const DeclaredPair& pair) {
            const std::optional<Index> bits = pair.number(kFewestInnerBits, kSingleFormat.precision);
            require(bits.has_value(), "in the arithmetic '{}', inner_bits must be from {} to {}", pair.text,
                    kFewestInnerBits, kSingleFormat.precision);
            return bits.value_or(0);
          }};
}

ProductKey global_scale_key() {
  const std::vector<std::string> rounded_forms{"weights=rounded_once", "weights=rounded"};
  return {{"global_scale",
           "where rounded weights get their global scale",
           {{"after_sum", kNoLooseness, "The global scale multiplies the finished sums."},
            {"in_weight", kOneMoreRounding,
             "The global scale is part of each weight that is rounded, so even a weight with few bits is moved.",
             rounded_forms},
            {"in_scale", kOneMoreRounding,
             "The global scale multiplies each block's scale in fp32, and so is part of each weight that is rounded.",
             rounded_forms}},
           "after_sum"},
          set_choice<&Arithmetic::global_scale>};
}

ProductKey range_key() {
  return {{"range",
           "the range that x and the scales may use",
           {{"bf16", kNoLooseness, "x and the scales may use all of bf16's range."},
            {"f16", kLoose,
             "x and the scales must stay within the range of fp16. That costs no precision, but results beyond it are "
             "wrong, and are no longer checked."}},
           "bf16"},
          set_choice<&Arithmetic::needs_half_range>};
}

ProductKey block_sums_key() {
  return {{"block_sums",
           "with Q8_1, which sum of x multiplies zero points and minimums",
           {{"codes", kNoLooseness, "Zero points and minimums are multiplied by the sum of x's codes."},
            {"stored", kSlightlyLoose + kOneMoreRounding,
             "Zero points and minimums are multiplied by the fp16 sum that a block of x stores, so that term errs by "
             "2^-11 or more, even where the codes cancel it."}},
           "codes"},
          set_choice<&Arithmetic::uses_stored_sums>};
}

ProductKey scale_products_key() {
  return {{"scale_products",
           "with Q8_1, the type of a block's scale times that of x",
           {{"f32", kNoLooseness, "Scales are multiplied in fp32."},
            {"f16",
             kSlightlyLoose + kOneMoreRounding,
             "A block's scale and minimum, or their products with x's, are rounded to fp16. That moves the block's "
             "share of the sum by up to 2^-11, and by more where they are subnormal.",
             {"", "block_sums=stored"}}},
           "f32"},
          set_choice<&Arithmetic::rounds_scale_products>};
}

ProductKey with_integer_sums(ProductKey key) {
  key.values.push_back({"i32", kNoLooseness, "The sums are integers, which are held to fp32's bound."});
  return key;
}

}  // namespace

const ProductKeys& common_product_keys() {
  static const ProductKeys keys{weights_key(),  zero_point_key(), accumulator_key(), reduction_key(),
                                rounding_key(), subnormals_key(), bias_key(),        swiglu_key()};
  return keys;
}

const ProductKeys& narrow_product_keys() {
  static const ProductKeys keys = [] {
    ProductKey weights = weights_key();
    weights.usual = "exact";
    return ProductKeys{weights,
                       zero_point_key(),
                       with_integer_sums(accumulator_key()),
                       with_integer_sums(reduction_key()),
                       rounding_key(),
                       subnormals_key(),
                       bias_key(),
                       inner_bits_key(),
                       promote_key(),
                       global_scale_key(),
                       range_key(),
                       block_sums_key(),
                       scale_products_key()};
  }();
  return keys;
}

const ProductKeys& rotated_product_keys() {
  static const ProductKeys keys = [] {
    ProductKey reduction = reduction_key();
    std::erase_if(reduction.values, [](const KeyValue& value) { return value.name == "bf16"; });
    reduction.apply = [](Arithmetic& arithmetic, Index value) {
      arithmetic.reduction = std::array{kSingleFormat, kHalfFormat, arithmetic.io}.at(value);
    };
    return ProductKeys{
        {{"input",
          "whether x * suh and its rotation are rounded to fp16",
          {{"rounded", kOneMoreRounding, "x * suh and its rotation are each rounded to fp16, by at most 2^-11."},
           {"exact", kNoLooseness, "x stays in fp32 through its rotation, so this costs nothing."}},
          "rounded"},
         [](Arithmetic& arithmetic, Index value) {
           arithmetic.rotated_input = value == 0 ? kHalfFormat : kSingleFormat;
         }},
        {{"sums",
          "whether the sums are rounded to the type of y before their rotation",
          {{"rounded", kOneMoreRounding,
            "The sums are rounded to the type of y before their rotation, which spreads each error over 128 outputs."},
           {"exact", kNoLooseness, "The sums are rotated in fp32, so this costs nothing."}},
          "rounded"},
         set_held_format<&Arithmetic::sums>},
        {{"output",
          "whether the rotated sums, and their product with svh, are rounded too",
          {{"stepwise", kOneMoreRounding,
            "The rotated sums and their product with svh are each rounded to the type of y, before the bias is added."},
           {"once", kNoLooseness, "Only the result is rounded, so this costs nothing."}},
          "stepwise"},
         set_held_format<&Arithmetic::rotated_output>},
        reduction};
  }();
  return keys;
}

void apply_declaration(const ProductKeys& keys, const std::string& declaration, Arithmetic& arithmetic) {
  std::istringstream pairs(declaration);
  for (std::string text; pairs >> text;) {
    const DeclaredPair pair(text);
    const auto key = std::ranges::find(keys, pair.key, &ProductKey::name);
    if (key == keys.end()) {
      std::vector<std::string> names(keys.size());
      std::ranges::transform(keys, names.begin(), &ProductKey::name);
      reject("the arithmetic '{}' is unknown; the keys are {}", text, fmt::join(names, ", "));
    }
    key->apply(arithmetic, key->read_number != nullptr ? key->read_number(pair) : pair.choice(key->value_names()));
  }
}

DeclaredKeys keys_without(const ProductKeys& keys, const std::vector<std::string>& left_out) {
  const auto is_left_out = [&](const std::string& text) { return std::ranges::count(left_out, text) != 0; };
  DeclaredKeys kept;
  for (const DeclaredKey& key : keys) {
    if (is_left_out(key.name)) continue;
    std::erase_if(kept.emplace_back(key).values,
                  [&](const KeyValue& value) { return is_left_out(fmt::format("{}={}", key.name, value.name)); });
  }
  return kept;
}

}  // namespace quantcheck
