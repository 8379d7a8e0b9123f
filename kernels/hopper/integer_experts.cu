// moe.matmul for GPTQ and AWQ.
#include "kernels/experts/integer_stacks.cuh"
#include "kernels/experts/integer_steps.cuh"
#include "kernels/hopper/integer_operands.cuh"

namespace kernels::wgmma {
namespace {

struct IntegerExpertRun : ExpertCall {
  using ExpertCall::ExpertCall;

  template <class T, class Kind>
  void multiply_integers() const {
    wgmma::multiply_integers<T, Kind, true>(own_call(), product);
  }
};

template <class Stacks>
qc::Kernel integer_expert_product(const char* name, const char* accepts = nullptr) {
  using Experts = IntegerExperts<Stacks, IntegerExpertRun>;
  return {.name = name,
          .contract = "moe.matmul",
          .accepts = accepts,
          .arithmetic = kIntegerArithmetic,
          .plan = [](const qc::Call& call) { return Experts(call).plan(); },
          .prepare = [](const qc::Call& call) { Experts(call).prepare(); },
          .run =
              [](const qc::Call& call) {
                const Experts experts(call);
                IntegerExpertRun run = experts.start();
                experts.finish(run);
              },
          .format = Stacks::kFormat,
          .architectures = kArchitectures};
}

const qc::Registration kGptqStacks(integer_expert_product<GptqExperts>("moe.matmul.gptq.wgmma", "bits=4,8"));
const qc::Registration kAwqStacks(integer_expert_product<AwqExperts>("moe.matmul.awq.wgmma"));

}  // namespace
}  // namespace kernels::wgmma
