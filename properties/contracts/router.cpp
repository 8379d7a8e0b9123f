#include "properties/contracts/router.hpp"

#include <algorithm>

#include "properties/contracts/common.hpp"
#include "reference/algorithm/transformer.hpp"

namespace quantcheck {
namespace {

// One token's softmax, and how far fp32 arithmetic can take it (docs/judges.md).
class RouterSoftmax {
 public:
  explicit RouterSoftmax(Eigen::VectorXd logits) : logits_(std::move(logits)), shares_(softmax(logits_)) {
    // The argument of an exponential is rounded a few times, before or after the largest logit is subtracted. Each such
    // error becomes a relative one of the power. The exponential and a quotient add a few roundings of their own.
    constexpr double kArgumentRoundings = 4;
    constexpr double kOwnRoundings = 8;
    const Eigen::ArrayXd magnitudes = logits_.array().abs() + std::abs(logits_.maxCoeff());
    errors_ = (kRoundoff * (kArgumentRoundings * magnitudes + kOwnRoundings)).expm1();
  }

  // The largest logits first, and among equals the lower expert.
  [[nodiscard]] Indices best(Index count) const {
    Indices order = identity_order(logits_.size());
    std::ranges::stable_sort(order, std::greater(), [&](int expert) { return logits_[expert]; });
    order.resize(count);
    return order;
  }

  // A kernel may compare the rounded shares, and not the logits.
  [[nodiscard]] bool may_prefer(int taken, int left) const {
    return shares_[taken] * (1 + errors_[taken]) + kUnderflow >= shares_[left] * (1 - errors_[left]);
  }

  [[nodiscard]] double weight(int expert, const Indices& summed) const {
    return shares_[expert] / shares_(summed).sum();
  }

  [[nodiscard]] double weight_error(int expert, const Indices& summed) const {
    const double total = shares_(summed).sum();
    const double of_total = shares_(summed).dot(errors_(summed)) / total + compound(static_cast<double>(summed.size()));
    return weight(expert, summed) * (errors_[expert] + of_total) / (1 - of_total) + kUnderflow / total;
  }

 private:
  Eigen::VectorXd logits_;
  Eigen::VectorXd shares_;
  Eigen::VectorXd errors_;  // Of each share, relative, without that of the sum that they all have.
};

// The experts whose weights add up to 1.
Indices summed_experts(const Scalars& scalars, const Indices& taken) {
  return scalars.flag("renormalize") ? taken : identity_order(scalars.integer("experts"));
}

TensorMap route_by_reference(const Problem& problem) {
  const Doubles logits = problem.doubles("logits");
  const Index top_k = problem.scalars.integer("top_k");
  require(top_k >= 1 && top_k <= problem.scalars.integer("experts"), "top_k must be from 1 to experts");
  Codes ids(logits.rows(), top_k);
  Doubles weights(logits.rows(), top_k);
  for (Index token = 0; token < logits.rows(); ++token) {
    const RouterSoftmax router(logits.row(token));
    const Indices taken = router.best(top_k);
    const Indices summed = summed_experts(problem.scalars, taken);
    for (Index choice = 0; choice < top_k; ++choice) {
      ids(token, choice) = taken[choice];
      weights(token, choice) = router.weight(taken[choice], summed);
    }
  }
  return {{"topk_ids", as_i32(ids)}, {"topk_weights", as_f32(weights)}};
}

void expect_best_experts(const RouterSoftmax& router, const Eigen::VectorXd& logits, const Indices& taken,
                         Index token) {
  std::vector<bool> is_taken(logits.size());
  for (Index choice = 0; choice < std::ssize(taken); ++choice) {
    const int expert = taken[choice];
    expect(expert >= 0 && expert < logits.size(), "topk_ids[{}, {}] is {}, and there are {} experts", token, choice,
           expert, logits.size());
    expect(!is_taken[expert], "topk_ids[{}, {}] is {}, which that token has already", token, choice, expert);
    is_taken[expert] = true;
  }
  for (int left = 0; left < logits.size(); ++left) {
    if (is_taken[left]) continue;
    for (const int expert : taken) {
      expect(router.may_prefer(expert, left),
             "topk_ids gives token {} the expert {}, whose logit is {}, and not {}, whose logit is {}", token, expert,
             logits[expert], left, logits[left]);
    }
  }
}

Certainty judge_routes(const Problem& problem, const TensorMap& outputs) {
  const Doubles logits = problem.doubles("logits");
  const Codes ids = codes_in(outputs, "topk_ids");
  const Doubles weights = to_matrix<double>(tensor_named(outputs, "topk_weights"));
  for (Index token = 0; token < logits.rows(); ++token) {
    const RouterSoftmax router(logits.row(token));
    const Indices taken(ids.row(token).begin(), ids.row(token).end());
    expect_best_experts(router, logits.row(token), taken, token);
    const Indices summed = summed_experts(problem.scalars, taken);
    for (Index choice = 0; choice < std::ssize(taken); ++choice) {
      const double exact = router.weight(taken[choice], summed);
      const double error = router.weight_error(taken[choice], summed);
      expect(std::abs(weights(token, choice) - exact) <= error,
             "topk_weights[{}, {}] is {}, and no rounding takes expert {}'s outside {} to {}", token, choice,
             weights(token, choice), taken[choice], exact - error, exact + error);
    }
  }
  return {};
}

// Far from 0, a softmax overflows or vanishes unless the largest logit is subtracted first.
double draw_logit(const std::string& kind, Random& random) {
  constexpr double kSpread = 2;
  constexpr double kCloseSpread = 0x1p-12;
  constexpr double kWideSpread = 64;
  constexpr double kFar = 128;
  const double value = random.normal();
  if (kind == "ties") return std::rint(value);
  if (kind == "close") return 1 + kCloseSpread * value;
  if (kind == "wide") return kWideSpread * value;
  if (kind == "large") return kFar + kSpread * value;
  if (kind == "negative") return -kFar + kSpread * value;
  return kSpread * value;
}

TensorMap generate_logits(Data& data) {
  const Scalars& choices = data.choices();
  const std::string& kind = choices.text("values");
  const Doubles logits = tabulate<double>(choices.integer("m"), choices.integer("experts"),
                                          [&](Index, Index) { return draw_logit(kind, data.random); });
  return {{"logits", to_tensor(float_dtype(choices.text("dtype")), logits)}};
}

}  // namespace

Contract router_contract() {
  constexpr Index kMostRouterExperts = 1024;
  Contract contract{
      .name = "moe.route",
      .summary = "Gives each token the experts with the largest logits, weighted by their softmax.",
      .scalars = {rows_scalar("tokens, from 0"),
                  {"experts", "how many there are"},
                  {"top_k", "how many a token gets, at most all"},
                  {"renormalize", "if 1, the softmax is of the token's own experts, and otherwise of all"},
                  {"dtype", "of the logits: f16, bf16 or f32"}},
      .tensors = {{"logits", kInput, kF16, {"m", "experts"}, "the router's output", "", "dtype"},
                  {"topk_ids", kOutput, kI32, {"m", "top_k"}, "each token's experts, in any order"},
                  {"topk_weights", kOutput, kF32, {"m", "top_k"}, "their weights"}},
      .axes = {size_axis("m", {1, 0, 2, 9, 33}, {130}, {kMostTokens, SizeRange::kAlways}),
               size_axis("experts", {1, 2, 8, 33, 60, 128, 257, 512}, {}, {kMostRouterExperts}),
               {"top_k", {1, 2, 6, 8, 40}},
               {"renormalize", {0, 1}},
               {"dtype", {"f16", "bf16", "f32"}},
               {"values", {"normal", "ties", "close", "wide", "large", "negative"}}},
      .derive =
          [](Scalars& choices, const Acceptance& /*rules*/) {
            choices["top_k"] = std::min(choices.integer("top_k"), choices.integer("experts"));
            return true;
          },
      .generate = generate_logits,
      .reference = route_by_reference,
      .judge = judge_routes,
      .has_fresh_inputs = true,
      .judged_by = "the worst-case error of an fp32 softmax; of experts that it cannot tell apart, any may be taken"};
  return with_independent_rows(std::move(contract), "logits");
}

}  // namespace quantcheck
