#include "properties/products/tensor_parallel.hpp"

#include <numeric>

namespace quantcheck {
namespace {

Problem problem_of_rank(const ProductFormat& format, Problem problem, const Shard& shard, bool by_rows) {
  format.shard(problem, shard, by_rows);
  Scalars& scalars = problem.scalars;
  problem.notes.split = Split();
  if (by_rows) {
    scalars["k"] = scalars.integer("k") / shard.ranks;
    set_activations(problem, slice_columns(problem.doubles("x"), shard, "x"));
    // The results are added up, so only one rank may add the bias.
    if (shard.rank == 0) return problem;
    scalars["bias_dtype"] = "none";
    problem.inputs.erase("bias");
    return problem;
  }
  for (const char* extent : {"n", "out_n"}) scalars[extent] = scalars.integer(extent) / shard.ranks;
  if (scalars.text("bias_dtype") == "none") return problem;
  problem.inputs["bias"] =
      to_tensor(problem.input("bias").dtype(), slice_columns(problem.doubles("bias"), shard, "the bias"))
          .reshaped({scalars.integer("n")});
  return problem;
}

}  // namespace

Axis parallel_axis(bool shardable) {
  constexpr int kCasesPerSplit = 4;
  if (!shardable) return {"parallel", {"none"}};
  std::vector<Scalar> names;
  for (const Split& split : all_splits()) names.emplace_back(split.name());
  return {"parallel", names, Axis::kSpecial, {}, kCasesPerSplit};
}

bool derive_parallel(const ProductFormat& format, Scalars& choices, const Acceptance& rules) {
  if (choices.text("parallel") == "none") return true;
  const Split split = parse_split(choices.text("parallel"));
  // Only the cover probe stays exact when each rank rounds its own result.
  const bool is_asked_for = choices.flag("keep_shape");
  if (choices.text("probe") != "cover" || (choices.text("rows") != "needed" && !is_asked_for) ||
      (split.by_rows && choices.flag("swiglu")))
    return false;
  const std::string extent = split.by_rows ? "k" : "n";
  const Index multiple = split.by_rows ? std::lcm(format.shard_multiple, choices.integer("group_size"))
                                       : format.shard_multiple * (choices.flag("swiglu") ? 2 : 1);
  choices[extent] = ceil_div(choices.integer(extent), split.ranks);
  choices[extent] = rules.round_up(choices, extent, multiple) * split.ranks;
  constexpr Index kMostWeights = Index{1} << 17;
  return is_asked_for || choices.integer("k") * choices.integer("n") <= kMostWeights;
}

std::vector<Problem> problems_of_ranks(const ProductFormat& format, const Problem& whole) {
  const Split split = whole.notes.split.value_or(Split());
  std::vector<Problem> problems;
  if (split.ranks == 1) return problems;
  for (Index rank = 0; rank < split.ranks; ++rank)
    problems.push_back(
        problem_of_rank(format, whole, {rank, split.ranks, whole.scalars.flag("swiglu")}, split.by_rows));
  return problems;
}

void expect_shards_agree(const ProductFormat& format, const Problem& whole, const RunProblem& run) {
  const Split split = whole.notes.split.value_or(Split());
  if (split.ranks == 1 || format.shard == nullptr) return;
  Doubles y = Doubles::Zero(whole.scalars.integer("m"), whole.scalars.integer("out_n"));
  const std::vector<Problem> problems = problems_of_ranks(format, whole);
  for (Index rank = 0; rank < split.ranks; ++rank) {
    const TensorMap outputs = run(problems[rank]);
    if (outputs.empty()) return;
    const Doubles part = to_matrix<double>(outputs.at("y"));
    y.middleCols(split.by_rows ? 0 : rank * part.cols(), part.cols()) += part;
  }
  Product problem = read_product(format, whole);
  Arithmetic& arithmetic = problem.arithmetic;
  if (split.by_rows && arithmetic.reduction.precision > arithmetic.io.precision) arithmetic.reduction = arithmetic.io;
  try {
    judge_product(problem, y.unaryExpr([&](double value) { return arithmetic.io.round(value); }));
  } catch (const Mismatch& mismatch) {
    expect(false, "put together from its shards ({}), {}", split.name(), mismatch.what());
  }
}

}  // namespace quantcheck
