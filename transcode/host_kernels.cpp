#include "transcode/host_kernels.hpp"

#include "device/installation.hpp"
#include "device/ordered_work.hpp"
#include "device/steps.hpp"
#include "reference/errors.hpp"

namespace quantcheck {
namespace {

const qc_kernel& host_kernel_for(const std::string& contract) {
  static const std::vector<LoadedKernel> kernels =
      load_plugin(Installation::of_this_process().libraries() / "cpu_kernels.so", DeviceKind::kCpu);
  const auto found =
      std::ranges::find(kernels, contract, [](const LoadedKernel& kernel) { return kernel.info.contract; });
  require(found != kernels.end(), "there is no CPU kernel for {}; install QuantCheck again", contract);
  return found->raw;
}

}  // namespace

Tensor run_on_host(const std::string& contract, Scalars scalars, const std::vector<HostOperand>& inputs,
                   const char* output_name, TensorSpec output_spec) {
  Tensor output(std::move(output_spec));
  Job job{std::move(scalars)};
  for (const HostOperand& input : inputs) job.arguments.push_back({input.name, Role::kInput, input.spec});
  job.arguments.push_back({output_name, Role::kOutput, output.spec()});

  CallFrame frame(job);
  for (std::size_t i = 0; i < inputs.size(); ++i) frame.bind(i, const_cast<void*>(inputs[i].data));
  frame.bind(inputs.size(), output.bytes().data());
  run_step(host_kernel_for(contract), frame);
  return output;
}

void for_each_strip(Index columns, const std::function<void(Index first, Index count)>& work) {
  // More would only wait for the disk, and each holds a few strips in memory.
  constexpr Index kMostThreads = 8;
  const Index strips = ceil_div(columns, kStripColumns);
  const Index threads = std::min({strips, kMostThreads, Index{std::thread::hardware_concurrency()}});
  const auto run = [&](std::size_t i) {
    const Index first = static_cast<Index>(i) * kStripColumns;
    work(first, std::min(kStripColumns, columns - first));
    return true;
  };
  run_in_order(strips, static_cast<int>(threads), run, [](std::size_t /*i*/, bool is_done) { return is_done; });
}

}  // namespace quantcheck
