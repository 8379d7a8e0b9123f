#include "properties/judges/hessian.hpp"

#include "properties/contracts/common.hpp"
#include "properties/judges/exact.hpp"

namespace quantcheck {
namespace {

ScalarRole channels_scalar() { return {"k", "input channels"}; }
ScalarRole revive_scalar() {
  return {"revive_dead", "if 1, a zero on the diagonal counts as 1, as in the original GPTQ"};
}
TensorRole hessian_tensor(Role role) {
  return {"hessian", role, kF32, {"k", "k"}, "symmetric, in the original channel order"};
}
Axis channels_axis() { return size_axis("k", {1, 2, 31, 64, 97, 130}, {520}, hessian_range()); }

Damping damping_of(const Scalars& scalars) {
  return {scalars.real("damping"), scalars.real("min_damping"), scalars.flag("revive_dead"),
          scalars.small("max_attempts")};
}

// A non-finite activation spoils its channel's row and column, the diagonal among them.
Floats spoiled_hessian(Data& data) {
  Floats hessian = data.hessian();
  Floats diagonal = hessian.diagonal().transpose();
  data.spoil(diagonal, 0);
  hessian.diagonal() = diagonal.transpose();
  return hessian;
}

Contract hessian_accumulate() {
  return {.name = "hessian.accumulate",
          .summary = "Adds a batch of activations X to a Hessian: H = keep * H + weight * X^T X.",
          .scalars = {channels_scalar(),
                      {"tokens", "rows of X"},
                      {"keep", "multiplies the old H"},
                      {"weight", "multiplies X^T X"}},
          .tensors = {{"activations", kInput, kF16, {"tokens", "k"}, "X"}, hessian_tensor(kInOut), status_tensor()},
          .axes = {channels_axis(),
                   size_axis("tokens", {1, 7, 64, 129}, {2048}, {kMostRows}),
                   {"keep", {1.0, 0.0, 0.75}},
                   {"weight", {1.0, 0.4}},
                   hessian_axis(),
                   defect_axis({"nan", "infinity"})},
          .derive = derive_as_chosen,
          .generate = [](Data& data) -> TensorMap {
            Floats activations = data.activations(data.choices().integer("tokens"));
            data.spoil(activations, 0);
            return {{"activations", as_f16(activations)}, {"hessian", as_f32(data.hessian())}};
          },
          .reference = [](const Problem& problem) -> TensorMap {
            const auto factor = [&](std::string_view name) { return static_cast<float>(problem.scalars.real(name)); };
            return {{"hessian", as_f32(accumulate_hessian(problem.floats("hessian"), problem.floats("activations"),
                                                          factor("keep"), factor("weight")))}};
          },
          .judge =
              [](const Problem& problem, const TensorMap& outputs) {
                judge_accumulation(problem.doubles("hessian"), problem.doubles("activations"),
                                   problem.scalars.real("keep"), problem.scalars.real("weight"),
                                   to_matrix<double>(tensor_named(outputs, "hessian")));
                return Certainty();
              },
          .judged_by = "the worst-case error of an fp32 sum in any order"};
}

Contract hessian_order() {
  Axis channels = channels_axis();
  channels.values.emplace_back(300);
  return {.name = "hessian.order",
          .summary = "Activation order: channels by falling diagonal, equal ones in their own order.",
          .scalars = {channels_scalar(), revive_scalar()},
          .tensors = {hessian_tensor(kInput), perm_tensor(kOutput), status_tensor()},
          .axes = {channels, {"revive_dead", {0, 1}}, hessian_axis(), defect_axis({"nan", "infinity"})},
          .derive = derive_as_chosen,
          .generate = [](Data& data) -> TensorMap { return {{"hessian", as_f32(spoiled_hessian(data))}}; },
          .reference = [](const Problem& problem) -> TensorMap {
            return {{"perm", as_i32(activation_order(
                                 hessian_diagonal(problem.floats("hessian"), problem.scalars.flag("revive_dead"))))}};
          }};
}

Certainty judge_factor_outputs(const Problem& problem, const TensorMap& outputs) {
  const Damping damping = damping_of(problem.scalars);
  const Doubles hessian = problem.doubles("hessian");
  const Indices perm = problem.indices("perm");
  if (tensor_named(outputs, "status").at(0) == static_cast<int>(DataFault::kNotInvertible)) {
    judge_failed_attempts(hessian, perm, damping, damping.max_attempts);
    return {};
  }
  expect_status(outputs, DataFault::kNone);
  const int failures = to_vector<int>(tensor_named(outputs, "failed_attempts"))[0];
  expect(failures >= 0 && failures < damping.max_attempts,
         "failed_attempts is {} of at most {} attempts, yet status is 0", failures, damping.max_attempts);
  expect_finite("factor", tensor_named(outputs, "factor"));
  judge_failed_attempts(hessian, perm, damping, failures);
  judge_factor(hessian, perm, damping, failures, to_matrix<double>(tensor_named(outputs, "factor")));
  return {};
}

Contract hessian_factor() {
  const Damping exl2;
  Axis kinds = hessian_axis();
  kinds.values.emplace_back("indefinite");
  return {.name = "hessian.factor",
          .summary = "The Cholesky factor of the inverse of the sorted Hessian, with more damping after each failure.",
          .scalars = {channels_scalar(),
                      {"damping", "each attempt adds this share of the diagonal's mean to the diagonal"},
                      {"min_damping", "and at least this much"},
                      revive_scalar(),
                      {"max_attempts", "after as many failures, status is QC_DATA_NOT_INVERTIBLE"}},
          .tensors = {hessian_tensor(kInput),
                      perm_tensor(kInput),
                      factor_tensor(kOutput),
                      {"failed_attempts", kOutput, kI32, {"1"}, "before the one that succeeded"},
                      status_tensor()},
          .axes = {channels_axis(),
                   {"damping", {exl2.share, kGptqDamping.share}},
                   {"min_damping", {exl2.floor, 0.0}},
                   {"revive_dead", {0, 1}},
                   {"max_attempts", {exl2.max_attempts, 1, 100}},
                   kinds,
                   act_order_axis(),
                   defect_axis({"nan", "infinity"})},
          .derive = derive_as_chosen,
          .generate = [](Data& data) -> TensorMap {
            return {{"hessian", as_f32(spoiled_hessian(data))}, {"perm", as_i32(data.row_order())}};
          },
          .reference = [](const Problem& problem) -> TensorMap {
            const InverseFactor<float> factor =
                factor_inverse(problem.floats("hessian"), problem.indices("perm"), damping_of(problem.scalars));
            return {{"factor", as_f32(factor.upper)}, {"failed_attempts", as_i32(Indices{factor.failed_attempts})}};
          },
          .judge = judge_factor_outputs,
          .judged_by = "its residual, and whether each attempt could have ended as reported",
          .judges_status = true,
          .may_synchronise = true,
          .quick_cases = 96};
}

}  // namespace

std::vector<Contract> hessian_contracts() {
  return {with_stage(Stage::kAccumulatesHessian, hessian_accumulate()),
          with_stage(Stage::kOrdersChannels, hessian_order()), with_stage(Stage::kFactorsHessian, hessian_factor())};
}

}  // namespace quantcheck
