// The problem that a kernel is measured on, and how its outputs are judged there.
#pragma once

#include <memory>

#include "bench/shapes.hpp"
#include "properties/contract.hpp"

namespace quantcheck::bench {

// Other values for some inputs, and the judge of what follows from them, which throws a Mismatch.
struct Round {
  TensorMap inputs;
  std::function<void(const TensorMap& outputs)> judge;
};

struct Workload {
  Job job;  // For warming up. The inputs that the rounds replace are decoys, so a kernel that remembers its answer goes
            // wrong.
  std::optional<Round> timed;
  std::optional<Round> exact;  // For products: activations whose sums cannot round, however long they are.

  std::vector<std::string> weights;  // The inputs that are rotated.
  double weight_bytes = 0;
  double bytes = 0;       // Of all tensors: the least that must pass through memory.
  double operations = 0;  // Of a product.
  // Of the dense product that has as many weights and operations. Experts count only if they are used.
  Size dense_size;
};

// A Workload's job takes long to make, so one maker serves all M and all kernels that need the same weights.
class WorkloadMaker {
 public:
  // `settings` give axes other values than the usual 4 bits in groups of 128.
  WorkloadMaker(std::map<std::string, std::string> settings, std::uint64_t seed)
      : settings_(std::move(settings)), seed_(seed) {}

  // Throws Unsupported if the kernel's rules, or the format, have no case of that size.
  // `imposed` are choices that go before the settings.
  Workload make(const KernelInfo& kernel, const Size& size, const Scalars& imposed = {});
  // What to impose on `peer`, so that it gets the same kind of problem as `kernel`. It throws likewise.
  [[nodiscard]] Scalars choices_to_follow(const KernelInfo& peer, const KernelInfo& kernel, const Size& size) const;

 private:
  struct Layer;

  [[nodiscard]] Scalars choose(const Contract& contract, const KernelInfo& kernel, const Size& size,
                               const Scalars& imposed = {}) const;
  Workload make_for_experts(const Contract& contract, const Scalars& choices, DeviceKind device);
  std::shared_ptr<const Layer> layer_for(const Contract& contract, const Scalars& choices);

  std::map<std::string, std::string> settings_;
  std::uint64_t seed_;
  std::vector<std::shared_ptr<const Layer>> layers_;  // All of one contract and size.
};

// The axes that `--set` may name.
std::vector<Axis> settable_axes(const Contract& contract);
// Throws an InputError that lists the values.
Scalar parse_setting(const Axis& axis, const std::string& text);

// The jobs of the baselines (bench/baselines).
Workload dense_workload(const Size& size, DType dtype);
Workload copy_workload();
Workload read_workload(Index bytes);

}  // namespace quantcheck::bench
