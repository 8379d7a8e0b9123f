#include "quant/convert/factoring.hpp"

#include "checkpoint/values.hpp"
#include "device/engine/operation.hpp"

namespace quantcheck::quant {
namespace {

Tensor permuted_on_host(const Tensor& hessian, const Indices& order) {
  Tensor sorted(hessian.spec());
  view_of<float>(sorted) = view_of<float>(hessian)(order, order);
  return sorted;
}

}  // namespace

Factor factor_hessian(Engine& engine, const Tensor& hessian, const Factoring& how) {
  const Index k = hessian.shape()[0];
  const Tensor unchanged = to_tensor(DType::kI32, identity_order(k));
  Factor factor{.perm = unchanged, .diagonal = Tensor({DType::kF32, {k}})};
  view_of<float>(factor.diagonal) = view_of<float>(hessian).diagonal().transpose();
  const Scalars shared{{"k", k}, {"revive_dead", how.damping.revive_dead ? 1 : 0}};
  const bool on_host = how.act_order && k * k > how.most_entries_to_permute;
  if (on_host) {
    std::vector<float> keys = to_vector<float>(factor.diagonal);
    if (how.damping.revive_dead) std::ranges::replace(keys, 0.0F, 1.0F);
    factor.perm = to_tensor(DType::kI32, activation_order(keys));
    if (how.order_only) return factor;
  }
  const Buffer entries =
      on_host ? engine.upload(permuted_on_host(hessian, to_vector<int>(factor.perm))) : engine.upload(hessian);
  const Buffer perm = engine.upload(unchanged);
  if (how.act_order && !on_host) {
    Operation(engine, "hessian.order", shared).run_for_status({reads("hessian", entries), writes("perm", perm)});
    factor.perm = engine.download(perm);
    require_permutation(to_vector<int>(factor.perm), k, "the output of hessian.order");
  }
  if (how.order_only) return factor;
  Scalars scalars{
      {"damping", how.damping.share}, {"min_damping", how.damping.floor}, {"max_attempts", how.damping.max_attempts}};
  scalars.insert(shared.begin(), shared.end());
  const Buffer upper = engine.allocate(hessian.spec());
  const Buffer failures = engine.allocate({DType::kI32, {1}});
  Operation(engine, "hessian.factor", scalars)
      .run_for_status({reads("hessian", entries), reads("perm", perm), writes("factor", upper),
                       writes("failed_attempts", failures)});
  factor.upper = engine.download(upper);
  factor.retries = static_cast<int>(engine.download(failures).at(0));
  return factor;
}

}  // namespace quantcheck::quant
