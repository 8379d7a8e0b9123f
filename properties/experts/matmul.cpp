// moe.matmul: any dense product, with a layer for each expert.
#include "properties/contracts/common.hpp"
#include "properties/experts/arithmetic.hpp"
#include "properties/experts/layouts.hpp"
#include "properties/experts/routing.hpp"
#include "properties/experts/stack.hpp"
#include "properties/products/contract.hpp"
#include "properties/spoiled_rows.hpp"

namespace quantcheck {
namespace {

Scalars dense_choices_of(Scalars choices) {
  std::string declaration = dense_declaration(choices.text("arithmetic"), ExpertOperation::kProduct);
  Arithmetic own("", kF16);
  apply_expert_keys(choices.text("arithmetic"), ExpertOperation::kProduct, own);
  // A sum that is rounded before its router weight must not overflow. The products that have SwiGLU are those whose
  // probes have huge scales, and they leave them out for a sum that is rounded before its bias.
  if (own.router_weights == Arithmetic::RouterWeights::kAfterRounding && choices.contains("swiglu"))
    declaration += " bias=after_rounding";
  choices["arithmetic"] = declaration;
  return choices;
}

// --- Cases.

// With the most rows, y then has over 2^31 elements.
constexpr Index kFarColumns = 139264;

// A case may be large in its experts, its routes or its layer, but not in all.
void limit_grouped_work(Scalars& choices, const Acceptance& rules) {
  constexpr Index kOrdinaryWeights = Index{1} << 17;
  constexpr Index kLargeWeights = Index{1} << 20;
  constexpr Index kColumnsInPeriod = 3 * kColumnUnit;
  constexpr Index kOrdinaryRoutes = 270;
  const bool is_large = choices.flag("keep_shape");
  const Index channels = choices.integer("k");
  const Index columns = choices.integer("n");
  const Index weights = channels * (is_large && 2 * channels * columns > kLargeWeights ? kColumnsInPeriod : columns);
  lower_to(choices, rules, "experts", std::max<Index>(2, (is_large ? kLargeWeights : kOrdinaryWeights) / weights));
  const Index most_routes = is_large ? std::min(kMostRows, kLargeWeights / channels) : kOrdinaryRoutes;
  lower_to(choices, rules, "top_k", std::max<Index>(2, most_routes / std::max<Index>(1, choices.integer("m"))));
  if (is_large && choices.integer("m") > most_routes && choices.text("probe") == "fractions")
    choices["probe"] = "cover";
}

bool derive_grouped(const ExpertStack& stack, Scalars& choices, const Acceptance& rules) {
  constexpr Index kMostWeightsOfMany = Index{1} << 25;
  constexpr Index kMostActivationsOfMany = Index{1} << 21;
  const bool may_limit = take_leave_to_limit(choices);
  Scalars own = dense_choices_of(choices);
  if (!stack.derive(own, rules)) return false;
  if (may_limit) limit_grouped_work(own, rules);
  lower_to(own, rules, "top_k", own.integer("experts"));
  derive_layout(own, rules);
  if (own.integer("top_k") > own.integer("experts")) return false;

  // Once more, for the rows that the layout has settled.
  const Scalars kept{
      {"arithmetic", choices.at("arithmetic")}, {"keep_shape", choices.at("keep_shape")}, {"rows", choices.at("rows")}};
  own["keep_shape"] = 1;
  own["rows"] = "given";
  if (!stack.derive(own, rules)) return false;
  for (const auto& [name, value] : kept) own[name] = value;
  choices = std::move(own);
  const Index channels = choices.integer("k");
  return choices.flag("keep_shape") ||
         (choices.integer("experts") * channels * choices.integer("n") <= kMostWeightsOfMany &&
          choices.integer("m") * channels <= kMostActivationsOfMany);
}

// The dense product's scalars, notes and x.
Problem dense_part_of(const Contract& dense, const Scalars& scalars, const TensorMap& inputs, Notes notes) {
  notes.arithmetic = dense_declaration(notes.arithmetic, ExpertOperation::kProduct);
  Problem part{dense.completed(scalars), {}, std::move(notes)};
  for (const auto& [name, tensor] : inputs) {
    if (dense.is_of_activations(name)) part.inputs[name] = tensor;
  }
  const Index rows = scalars.integer("m");
  part.scalars.insert({{"batch", 1}, {"sequence", rows}, {"batch_stride", rows * part.scalars.integer("row_stride")}});
  return part;
}

// Sets every byte of those rows of x that no route reads, and of their scales.
void fill_unread_rows(const Contract& dense, const Indices& expert_of_row, const Scalars& scalars, std::byte byte,
                      TensorMap& inputs) {
  const Index tokens = scalars.integer("m");
  std::vector<bool> is_read(tokens);
  for (Index row = 0; row < std::ssize(expert_of_row); ++row) {
    if (expert_of_row[row] >= 0) is_read[row / scalars.integer("top_k")] = true;
  }
  for (auto& [name, tensor] : inputs) {
    // The scale of a single row may be the whole tensor's.
    const bool has_rows =
        name == dense.activations || (dense.is_of_activations(name) && tokens > 1 && tensor.shape().front() == tokens);
    for (Index token = 0; has_rows && token < tokens; ++token) {
      const Index bytes = tensor.spec().bytes() / tokens;
      if (!is_read[token]) std::ranges::fill(tensor.bytes().subspan(token * bytes, bytes), byte);
    }
  }
}

// A row that shows one channel after a rotation depends on its expert's scales.
void fit_rows_to_experts(const ExpertStack& stack, Data& data, const Scalars& choices, const Indices& expert_of_row,
                         TensorMap& inputs) {
  const Contract& dense = stack.dense();
  const Problem part = dense_part_of(dense, choices, inputs, {});
  for (const int expert : used_experts(expert_of_row)) {
    const Tensor own = dense.as_product()
                           .draw_activations(choices, stack.expert(part, inputs, expert), true, data.random.next())
                           .at(dense.activations);
    const Index bytes = own.spec().bytes() / choices.integer("m");
    for (Index token = 0; token < choices.integer("m"); ++token) {
      if (expert_of_row[token * choices.integer("top_k")] == expert)
        std::ranges::copy(own.bytes().subspan(token * bytes, bytes),
                          inputs.at(dense.activations).bytes().begin() + token * bytes);
    }
  }
}

TensorMap generate_grouped(const ExpertStack& stack, Data& data) {
  constexpr std::byte kNanInEveryType{0xff};
  const Scalars choices = dense_choices_of(data.choices());
  TensorMap inputs = draw_layout(data);
  const Indices expert_of_row = read_layout(choices, inputs);
  inputs.merge(stack.draw(data, choices, used_experts(expert_of_row)));
  if (stack.dense().stages.contains(Stage::kScalesRotations) && choices.text("probe") == "one_hot")
    fit_rows_to_experts(stack, data, choices, expert_of_row, inputs);
  fill_unread_rows(stack.dense(), expert_of_row, choices, kNanInEveryType, inputs);
  return inputs;
}

// --- Judging.

// The routes of a token that is not finite count as padding.
Indices experts_of_rows(const Problem& problem) {
  Indices experts = read_layout(problem.scalars, problem.inputs);
  const Tensor& x = problem.input("x");
  const Index top_k = problem.scalars.integer("top_k");
  for (Index row = 0; row < std::ssize(experts); ++row) {
    if (experts[row] >= 0 && !std::isfinite(x.at(row / top_k * x.shape().back()))) experts[row] = kPaddingRow;
  }
  return experts;
}

Product read_rows(const ExpertStack& stack, const Problem& problem, const Indices& expert_of_row,
                  const Indices& columns = {}) {
  const Scalars& scalars = problem.scalars;
  Problem part = dense_part_of(stack.dense(), scalars, problem.inputs, problem.notes);
  fill_unread_rows(stack.dense(), expert_of_row, scalars, std::byte{}, part.inputs);
  Product product = stack.read(std::move(part), problem.inputs, expert_of_row, columns);
  apply_expert_keys(problem.notes.arithmetic, ExpertOperation::kProduct, product.arithmetic);
  const int top_k = scalars.small("top_k");
  for (int row = 0; row < std::ssize(expert_of_row); ++row) product.token_of_row.push_back(row / top_k);
  if (scalars.flag("mul_topk_weights")) product.router_weights = to_vector<double>(problem.input("topk_weights"));
  return product;
}

Index result_columns(const Scalars& scalars) { return scalars.integer(scalars.contains("out_n") ? "out_n" : "n"); }

Marks mark_rows(const Problem& problem) {
  Arithmetic arithmetic("", kF16);
  apply_expert_keys(problem.notes.arithmetic, ExpertOperation::kProduct, arithmetic);
  const Index columns = result_columns(problem.scalars);
  std::vector<Mark> marks;
  for (const int expert : experts_of_rows(problem)) {
    Mark mark = expert >= kAbsentRow ? Mark::kJudged : Mark::kFree;
    if (expert == kDroppedRow && !arithmetic.writes_dropped_rows) mark = Mark::kUntouched;
    marks.insert(marks.end(), columns, mark);
  }
  return {{"y", std::move(marks)}};
}

// The first and the last columns of a few routes. All others must only have been written.
void judge_few_routes(const ExpertStack& stack, const Problem& problem, const Tensor& y) {
  constexpr Index kRoutes = 4;
  constexpr Index kColumnsAtEachEnd = 128;  // A whole run of a rotation.
  const Indices all = experts_of_rows(problem);
  const Index width = y.shape().back();
  Indices live;
  for (int row = 0; row < std::ssize(all); ++row) {
    if (all[row] < 0) continue;
    live.push_back(row);
    for (Index i = row * width; i < (row + 1) * width; ++i) {
      if (std::isnan(y.at(i))) expect(false, "y{} is NaN, as it was before the call", y.spec().position(i));
    }
  }
  Indices few(all.size(), kPaddingRow);
  for (Index i = 0; i < kRoutes && !live.empty(); ++i) {
    const int row = live[i * (std::ssize(live) - 1) / (kRoutes - 1)];
    few[row] = all[row];
  }
  Indices columns = identity_order(width);
  std::erase_if(columns, [&](int n) {
    return n >= kColumnsAtEachEnd && n / kColumnsAtEachEnd != (width - 1) / kColumnsAtEachEnd;
  });
  judge_product(read_rows(stack, problem, few, columns),
                tabulate<double>(std::ssize(few), std::ssize(columns), [&](Index row, Index i) {
                  return few[row] < 0 ? 0 : y.at(row * width + columns[i]);
                }));
}

// --- The contract.

ProductAbilities grouped_abilities(const ExpertStack& stack) {
  ProductAbilities abilities = stack.dense().as_product();
  abilities.read = [stack](const Problem& problem) { return read_rows(stack, problem, experts_of_rows(problem)); };
  abilities.arithmetic = expert_arithmetic(stack.dense().as_product(), ExpertOperation::kProduct);
  abilities.draw_activations = [stack](const Scalars& given, const Problem& layer, bool exact, std::uint64_t seed) {
    const Contract& dense = stack.dense();
    const Scalars choices = dense_choices_of(given);
    const Problem first = stack.expert(dense_part_of(dense, layer.scalars, {}, {}), layer.inputs, 0);
    TensorMap tokens = dense.as_product().draw_activations(choices, first, exact, seed);
    Tensor& x = tokens.at(dense.activations);
    x = x.reshaped({choices.integer("m"), x.shape().back()});
    return tokens;
  };
  abilities.read_activations = nullptr;
  abilities.keep_rows = nullptr;
  abilities.split = nullptr;
  abilities.first_accepts += " layout=routed";
  if (abilities.narrowing)
    abilities.narrowing = [dense = abilities.narrowing](const Scalars& choices) {
      return dense(dense_choices_of(choices));
    };
  return abilities;
}

std::vector<ScalarRole> grouped_product_scalars(const Contract& dense) {
  std::vector<ScalarRole> scalars = dense.scalars;
  std::erase_if(scalars,
                [](const ScalarRole& scalar) { return scalar.name.starts_with("batch") || scalar.name == "sequence"; });
  std::ranges::find(scalars, Purpose::kRows, &ScalarRole::purpose)->meaning = "rows of x, from 0";
  return joined(scalars, layout_scalars());
}

std::vector<TensorRole> grouped_product_tensors(const ExpertStack& stack) {
  std::vector<TensorRole> tensors = joined(stack.tensors(), layout_tensors());
  for (TensorRole tensor : stack.dense().tensors) {
    if (tensor.name == stack.dense().activations) {
      tensor.shape = {"m", tensor.shape.back()};
      tensor.outer_strides = {"row_stride"};
      tensor.meaning = "activations; rows that no route reads hold garbage";
    } else if (tensor.role == kOutput) {
      tensor.shape.front() = "routes";
      tensor.meaning = "in route order; rows of dropped routes must not be written, and padding rows are free";
    } else if (!stack.dense().is_of_activations(tensor.name)) {
      continue;
    }
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

// Routes are no copies of each other, so large cases repeat only columns.
std::vector<Axis> grouped_product_axes(const ExpertStack& stack) {
  SizeRange columns = std::ranges::find(stack.dense().axes, "n", &Axis::name)->range;
  columns.most = kMostExpertColumns;
  return joined(joined(stack.axes_without({"m", "k", "n"}), layout_axes()),
                {size_axis("m", {1, 0, 2, 5, 16, 33, 130}, {}, {kMostRows}),
                 size_axis("k", {1, 40, 128, 136, 400}, {1088, 4096}, {kMostExpertChannels}),
                 size_axis("n", {1, 34, 128, 133}, {520}, columns)});
}

// The dense product's tests of data need fewer cases here, since they share its arithmetic.
std::vector<Variation> grouped_variations(const Contract& dense) {
  constexpr Index kTokens = 5;
  std::vector<Variation> variations =
      joined(many_experts_variations({{kManyExperts, 1}, {"m", kTokens}, {"k", 1}, {"n", 1}, {"rows", "given"}}),
             last_tile_variations(dense, {"k"}, {{"rows", "given"}, {"dropped", 0}, {"absent_blocks", 0}}));
  for (Variation variation : dense.variations) {
    variation.cases = static_cast<int>(ceil_div(variation.cases, 2));
    if (!variation.choices.contains(kSpoiledRows)) variations.push_back(std::move(variation));
  }
  return variations;
}

// As many weights as DeepSeek-V3's experts have, and then a y of more than 2^31 elements.
std::vector<Scalars> far_grouped_cases() {
  const Scalars plain{
      {"top_k", 1}, {"routing", "last_expert"}, {"dropped", 0}, {"absent_blocks", 0}, {kManyExperts, 1}};
  std::vector<Scalars> cases{{{"experts", 512}, {"m", 1}, {"k", 512}, {"n", kMostExpertColumns}},
                             {{"experts", 2}, {"m", kMostRows}, {"n", kFarColumns}, {kOnlyLastRows, 1}}};
  for (Scalars& choices : cases) choices.insert(plain.begin(), plain.end());
  return cases;
}

// The most columns, and in each layout the most blocks of rows.
std::vector<Scalars> longest_grouped_cases() {
  std::vector<Scalars> cases{{{"n", kFarColumns}, {"experts", 1}},
                             {{"m", kMostRows}, {"layout", "routed"}, {"experts", 8}, {"top_k", 8}, {kManyExperts, 1}},
                             {{"m", kMostRows}, {"layout", "contiguous"}},
                             {{"m", kMostRows}, {"layout", "masked"}}};
  for (Scalars& choices : cases)
    choices.insert({{"block_size", 16}, {"probe", "cover"}, {"dropped", 0}, {"absent_blocks", 0}});
  return cases;
}

}  // namespace

Contract grouped_product(const DenseProduct& dense) {
  const ExpertStack stack(dense, "");
  Contract contract = with_product_judge(
      {.name = "moe.matmul",
       .summary = "Each route's row of x times its expert's weights, in the format that the kernel declares.",
       .scalars = grouped_product_scalars(*dense),
       .tensors = grouped_product_tensors(stack),
       .axes = grouped_product_axes(stack),
       .derive = [stack](Scalars& choices, const Acceptance& rules) { return derive_grouped(stack, choices, rules); },
       .generate = [stack](Data& data) { return generate_grouped(stack, data); },
       .marks = mark_rows,
       .product = grouped_abilities(stack),
       .experts = ExpertAbilities{.weights = stack.weights(),
                                  .use = [](const Problem& problem) -> ExpertAbilities::Use {
                                    const Indices experts = experts_of_rows(problem);
                                    return {std::ssize(used_experts(experts)),
                                            std::ranges::count_if(experts, [](int expert) { return expert >= 0; }),
                                            problem.scalars.integer("k") * problem.scalars.integer("n")};
                                  },
                                  .judge_sample = [stack](const Problem& problem,
                                                          const Tensor& y) { judge_few_routes(stack, problem, y); }},
       .stages = dense->stages,
       .with_activations = dense->with_activations,
       .variations = grouped_variations(*dense),
       .large_choices = dense->large_choices,
       .large_cases = far_grouped_cases(),
       .longest_cases = longest_grouped_cases(),
       .usual_rules = dense->usual_rules,
       .constants = dense->constants,
       .judged_by = dense->judged_by,
       .quick_cases = 96,
       .arithmetic_keys = with_expert_keys(dense->arithmetic_keys, ExpertOperation::kProduct),
       .telling_variations = dense->telling_variations});
  contract.keep_sample = nullptr;
  contract.stages.insert(Stage::kFollowsRoutes);
  for (const TensorRole& tensor : layout_tensors()) contract.with_activations.push_back(tensor.name);
  for (Scalars& choices : contract.large_choices) choices[kMayLimit] = 1;
  return contract;
}

}  // namespace quantcheck
