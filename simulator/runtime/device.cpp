#include "simulator/runtime/device.hpp"

#include <cfenv>
#include <cstdlib>
#include <utility>

#include "simulator/checks/launch_check.hpp"
#include "simulator/machine/grid.hpp"

namespace quantcheck::sim {
namespace {

thread_local cudaError_t latest_error = cudaSuccess;

cudaError_t error_for(const Finding& finding, bool in_kernel) {
  if (finding.severity == QC_SIM_UNSUPPORTED) return cudaErrorNotSupported;
  if (finding.kind == "malformed_ptx") return cudaErrorInvalidPtx;
  if (finding.kind == "bad_launch") return cudaErrorInvalidConfiguration;
  if (finding.kind == "grid_too_large") return cudaErrorCooperativeLaunchTooLarge;
  if (!in_kernel) return cudaErrorInvalidValue;
  if (finding.kind == "assertion") return cudaErrorAssert;
  if (finding.kind == "misaligned") return cudaErrorMisalignedAddress;
  if (finding.kind == "deadlock" || finding.kind == "hang") return cudaErrorLaunchTimeout;
  return finding.address != 0 || finding.kind == "out_of_bounds" ? cudaErrorIllegalAddress : cudaErrorLaunchFailure;
}

// The program may have chosen another rounding mode, or flushing to zero.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace

Device& Device::instance() {
  static auto* const device = new Device();
  return *device;
}

Device::Device() {
  try {
    settings = read_settings();
  } catch (const Abort& abort) {
    report.add(abort.finding());
    fault_ = cudaErrorInitializationError;
  }
  std::atexit([] { instance().report.write_counts(); });
}

cudaError_t Device::call(const char* function, const std::function<void(Device&)>& body) {
  const std::scoped_lock lock(mutex_);
  const DefaultFloatEnvironment environment;
  if (fault_ != cudaSuccess) return fault_;
  try {
    body(*this);
    return cudaSuccess;
  } catch (const Abort& abort) {
    Finding finding = abort.finding();
    if (finding.kernel.empty()) finding.kernel = function;
    report.add(finding);
    latest_error = error_for(finding, false);
  } catch (const ApiError& error) {
    latest_error = error.code;
  } catch (const std::bad_alloc&) {
    latest_error = cudaErrorMemoryAllocation;
  }
  return latest_error;
}

cudaError_t Device::last_error(bool clear) {
  if (fault_ != cudaSuccess) return fault_;
  return clear ? std::exchange(latest_error, cudaSuccess) : latest_error;
}

void Device::reset() {
  streams.forget_work();
  memory.free_numbered();
  if (fault_ != cudaErrorInitializationError) fault_ = cudaSuccess;
  latest_error = cudaSuccess;
}

void Device::fail(const Finding& finding) {
  report.add(finding);
  fault_ = error_for(finding, true);
  throw ApiError(fault_);
}

Span Device::span(const void* pointer, std::uint64_t bytes, std::string_view role) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  Region* region = memory.find(address);
  const auto raise = [&](const char* kind, const std::string& detail) {
    return Abort({.kind = kind, .detail = detail, .address = address});
  };
  if (region == nullptr)
    throw raise("out_of_bounds", fmt::format("{} is {:#x}, which is not device memory", role, address));
  const std::uint64_t offset = address - region->base;
  const auto where = [&] { return region->describe(static_cast<std::int64_t>(offset)); };
  if (region->is_freed()) throw raise("use_after_free", fmt::format("{} is {}, which was freed", role, where()));
  if (offset > region->size || bytes > region->size - offset)
    throw raise("out_of_bounds", fmt::format("{}, {} bytes from {}, is out of bounds", role, bytes, where()));
  return {region, offset};
}

std::uint64_t Device::dynamic_shared_limit(const Symbol& kernel) {
  return kernel.dynamic_shared_limit.value_or(
      kDefaultSharedBytes - std::min(kDefaultSharedBytes, kernel.module->program(kernel.name).static_shared_bytes()));
}

std::shared_ptr<Region> Device::own(Region& region) {
  return {&region, [this](Region* owned) {
            if (!owned->is_freed()) memory.free(*owned);
          }};
}

// Two words: the size of the whole, and the barrier.
std::shared_ptr<Region> Device::allocate_grid_barrier() {
  Region& region = memory.allocate(2 * sizeof(std::uint32_t), "the grid's barrier");
  region.data()[0] = static_cast<std::byte>(region.size);
  region.set_known(0, region.size);
  return own(region);
}

void Device::launch(cudaStream_t stream, const Symbol& kernel, const LaunchShape& shape, void** arguments,
                    bool cooperative) {
  const Program* program = nullptr;
  try {
    program = &kernel.module->program(kernel.name);
  } catch (const Abort& abort) {
    Finding finding = abort.finding();
    finding.kernel = readable_name(kernel.name);
    throw Abort(finding);
  }
  check_launch(*program, shape, dynamic_shared_limit(kernel));
  if (cooperative) check_all_resident(*program, shape, settings.architecture);
  require_argument(arguments != nullptr || program->parameters.empty());
  std::vector<std::vector<std::byte>> values;
  for (const VariableSlot& parameter : program->parameters) {
    const auto* bytes = static_cast<const std::byte*>(arguments[values.size()]);
    values.emplace_back(bytes, bytes + parameter.size);
  }
  const std::shared_ptr<const Program> kept(kernel.module, program);
  streams.submit(stream, program->name, [this, kept, shape, cooperative, values = std::move(values)] {
    const std::shared_ptr<Region> barrier = cooperative ? allocate_grid_barrier() : nullptr;
    streams.footprint().program = kept;
    run(*kept, {shape.grid, shape.block, shape.dynamic_shared_bytes, cooperative ? barrier->base : 0}, values);
  });
}

void Device::run(const Program& program, const LaunchShape& shape,
                 const std::vector<std::vector<std::byte>>& arguments) {
  Launch launch{&program,
                shape,
                settings.architecture,
                &memory,
                {},
                settings.seed,
                settings.instruction_budget,
                settings.counts_traffic,
                settings.sampled_blocks};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    Region& region =
        launch.parameters.emplace_back(program.parameters[i].name, Space::kParameter,
                                       kParameterBase + window_address(i, kVariableShift), arguments[i].size());
    std::ranges::copy(arguments[i], region.data());
    region.set_known(0, region.size);
  }
  if (!pool_) pool_.emplace(settings.threads);
  const LaunchResult result = run_grid(launch, *pool_, streams.footprint());
  std::fwrite(result.printed.data(), 1, result.printed.size(), stdout);
  ++report.counts.launches;
  report.counts.warp_instructions += result.statements;
  report.counts.bank_conflicts += launch.bank_conflicts;
  for (const Finding& finding : result.findings) report.add(finding);
  if (result.aborted) fail(result.findings.back());
}

}  // namespace quantcheck::sim
