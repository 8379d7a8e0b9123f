#include "simulator/runtime/device.hpp"

#include <cfenv>
#include <cstdlib>
#include <utility>

#include "simulator/checks/launch_check.hpp"
#include "simulator/machine/harmless_races.hpp"

namespace quantcheck::sim {
namespace {

thread_local cudaError_t latest_error = cudaSuccess;

cudaError_t error_for(const Finding& finding, bool in_kernel) {
  if (finding.error != 0) return static_cast<cudaError_t>(finding.error);
  if (finding.severity == QC_SIM_UNSUPPORTED) return cudaErrorNotSupported;
  if (finding.severity == QC_SIM_BAD_INPUT) return cudaErrorInvalidPtx;
  if (!in_kernel) return cudaErrorInvalidValue;
  if (finding.kind == "assertion") return cudaErrorAssert;
  if (finding.kind == "misaligned") return cudaErrorMisalignedAddress;
  if (finding.kind == "bad_address_space") return cudaErrorInvalidAddressSpace;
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
  std::atexit([] {
    instance().catch_up();
    instance().report.write_counts();
  });
}

cudaError_t Device::call(const char* function, const std::function<void(Device&)>& body) {
  const std::scoped_lock lock(mutex_);
  const DefaultFloatEnvironment environment;
  if (fault_ != cudaSuccess) return fault_;
  Streams::current_function = function;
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

void Device::catch_up() {
  call("a launch", [](Device& device) { device.streams.queue.drain(); });
}

cudaError_t Device::last_error(bool clear) {
  if (fault_ != cudaSuccess) return fault_;
  return clear ? std::exchange(latest_error, cudaSuccess) : latest_error;
}

cudaError_t Device::call_as_driver(const std::function<cudaError_t()>& body) {
  const cudaError_t before = latest_error;
  const cudaError_t result = body();
  latest_error = before;
  return result;
}

void Device::reset() {
  catch_up();
  streams.queue.clear();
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
      kDefaultSharedBytes -
      std::min(kDefaultSharedBytes, kernel.module->program(kernel.name).resources.static_shared_bytes));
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

void Device::launch(cudaStream_t stream, const Symbol& kernel, KernelCall call, void** arguments) {
  const Program* program = nullptr;
  try {
    program = &kernel.module->program(kernel.name);
  } catch (const Abort& abort) {
    Finding finding = abort.finding();
    finding.kernel = readable_name(kernel.name);
    throw Abort(finding);
  }
  if (rehearsal.is_on()) rehearsal.list(kernel.demangled_name, call.shape);
  check_launch(*program, call.shape, settings.card, dynamic_shared_limit(kernel));
  settle_clusters(*program, call.shape, settings.card, kernel.clusters);
  if (call.cooperative) check_all_resident(*program, call.shape, settings.card);
  require_argument(arguments != nullptr || program->parameters.empty());
  if (rehearsal.is_dry()) return;
  for (const VariableSlot& parameter : program->parameters) {
    const auto* bytes = static_cast<const std::byte*>(arguments[call.arguments.size()]);
    call.arguments.emplace_back(bytes, bytes + parameter.size);
  }
  call.program = {kernel.module, program};
  // Earlier cards run launches one after another, whatever they ask for.

  call.programmatic = call.programmatic && settings.card.architecture >= kHopper && !rehearsal.is_sample();
  streams.submit(stream, {.name = program->name, .kernel = std::make_shared<const KernelCall>(std::move(call))});
}

std::unique_ptr<Launch> Device::make_launch(const KernelCall& call) {
  auto launch = std::make_unique<Launch>(call.program.get(), call.shape, settings.card, &memory);
  launch->seed = settings.seed;
  launch->instruction_budget = settings.instruction_budget;
  launch->counts_traffic = settings.counts_traffic;
  rehearsal.limit(*launch);
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    Region& region =
        launch->parameters.emplace_back(call.program->parameters[i].name, Space::kParameter,
                                        kParameterBase + window_address(i, kVariableShift), call.arguments[i].size());
    std::ranges::copy(call.arguments[i], region.data());
    region.set_known(0, region.size);
  }
  return launch;
}

std::vector<Footprint> Device::run(const std::vector<ConcurrentCall>& calls) {
  Wave wave;
  std::vector<std::shared_ptr<Region>> grid_barriers;
  for (const auto& [call, predecessor] : calls) {
    wave.push_back({make_launch(*call), predecessor});
    if (call->cooperative)
      wave.back().launch->shape.grid_barrier = grid_barriers.emplace_back(allocate_grid_barrier())->base;
  }
  if (!pool_) pool_.emplace(settings.threads);
  Journal journal;
  std::vector<LaunchResult> results = run_wave(wave, *pool_, journal);
  if (!rehearsal.is_sample()) excuse_harmless_races(wave, results, *pool_, journal);

  for (std::size_t i = 0; i < calls.size(); ++i) {
    const LaunchResult& result = results[i];
    std::fwrite(result.printed.data(), 1, result.printed.size(), stdout);
    ++report.counts.launches;
    report.counts.warp_instructions += result.statements;
    report.counts.bank_conflicts += wave[i].launch->bank_conflicts;
    for (const Finding& finding : result.findings) report.add(finding);
  }
  if (const auto aborted = std::ranges::find(results, true, &LaunchResult::aborted); aborted != results.end())
    fail(aborted->findings.back());

  std::vector<Footprint> footprints;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    rehearsal.after_launch(*calls[i].call, results[i]);
    footprints.push_back(std::move(results[i].footprint));
    footprints.back().program = calls[i].call->program;
  }
  return footprints;
}

}  // namespace quantcheck::sim
