#include <cuda.h>
#include <cuda_runtime_api.h>
#include <quantcheck/sim.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <deque>

#include "device/backend.hpp"
#include "device/cuda_libraries.hpp"
#include "device/gpu_clocks.hpp"
#include "device/library.hpp"
#include "device/stream_hold.hpp"

namespace quantcheck {
namespace {

// Calls the runtime's function of that name, and throws if it fails.
#define QUANTCHECK_CUDA(function, ...) check(QUANTCHECK_FIND(runtime_, function)(__VA_ARGS__))

// The stand-in for PyTorch brings a function of its own into a plug-in. It is not the user's to cover.
bool is_ours(std::string_view function) { return function.find("c10::sum_slices<") != std::string_view::npos; }

// Many times what the host needs to queue a sample.
constexpr std::chrono::nanoseconds kHoldPatience = std::chrono::milliseconds(200);
// The simulator finishes a launch before the host goes on, so its hold always runs out. A few polls rehearse that.
constexpr std::chrono::nanoseconds kSimulatedHoldPatience = std::chrono::microseconds(4);

class CudaBackend : public Backend {
 public:
  // The stream does not wait for the default one, so a kernel that uses that instead is not saved by accident.
  CudaBackend(const std::string& runtime, int ordinal) : ordinal_(ordinal), runtime_(runtime) {
    int count = 0;
    QUANTCHECK_CUDA(cudaGetDeviceCount, &count);
    require(ordinal < count, "there is no CUDA device {}: the last is {}", ordinal, count - 1);
    QUANTCHECK_CUDA(cudaSetDevice, ordinal);
    QUANTCHECK_CUDA(cudaStreamCreateWithFlags, &stream_, cudaStreamNonBlocking);
  }

  void select() override { QUANTCHECK_CUDA(cudaSetDevice, ordinal_); }

  std::byte* allocate(Index bytes) override {
    void* memory = nullptr;
    const cudaError_t error = QUANTCHECK_FIND(runtime_, cudaMalloc)(&memory, bytes);
    if (error == cudaErrorMemoryAllocation) {
      QUANTCHECK_FIND(runtime_, cudaGetLastError)();  // The next launch would be blamed for it.
      throw std::bad_alloc();
    }
    check(error);
    return static_cast<std::byte*>(memory);
  }
  void free(std::byte* memory) noexcept override { QUANTCHECK_FIND(runtime_, cudaFree)(memory); }

  void upload(std::byte* to, std::span<const std::byte> from) override {
    QUANTCHECK_CUDA(cudaMemcpyAsync, to, from.data(), from.size(), cudaMemcpyHostToDevice, stream_);
    QUANTCHECK_CUDA(cudaStreamSynchronize, stream_);
  }
  void download(std::span<std::byte> to, const std::byte* from) override {
    QUANTCHECK_CUDA(cudaMemcpyAsync, to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream_);
    QUANTCHECK_CUDA(cudaStreamSynchronize, stream_);
  }
  void fill(std::byte* to, Index bytes, std::byte value) override {
    QUANTCHECK_CUDA(cudaMemsetAsync, to, static_cast<int>(value), bytes, stream_);
    QUANTCHECK_CUDA(cudaStreamSynchronize, stream_);
  }

  void copy(std::byte* to, const std::byte* from, Index bytes) override {
    QUANTCHECK_CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice, stream_);
  }

  [[nodiscard]] void* stream() const override { return stream_; }
  void* second_stream() override {
    if (second_stream_ == nullptr) {
      QUANTCHECK_CUDA(cudaStreamCreateWithFlags, &second_stream_, cudaStreamNonBlocking);
      QUANTCHECK_CUDA(cudaEventCreateWithFlags, &meeting_, cudaEventDisableTiming);
    }
    return second_stream_;
  }

  void clear_error() override { QUANTCHECK_FIND(runtime_, cudaGetLastError)(); }

  void synchronise() override {
    QUANTCHECK_CUDA(cudaDeviceSynchronize);
    QUANTCHECK_CUDA(cudaGetLastError);
  }

  Work capture(const Work& enqueue) override {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    QUANTCHECK_CUDA(cudaStreamBeginCapture, stream_, cudaStreamCaptureModeGlobal);
    enqueue();
    QUANTCHECK_CUDA(cudaStreamEndCapture, stream_, &graph);
    QUANTCHECK_CUDA(cudaGraphInstantiateWithFlags, &executable, graph, 0);
    QUANTCHECK_CUDA(cudaGraphDestroy, graph);
    const std::shared_ptr<CUgraphExec_st> owner(executable, QUANTCHECK_FIND(runtime_, cudaGraphExecDestroy));
    return [this, owner] { QUANTCHECK_CUDA(cudaGraphLaunch, owner.get(), stream_); };
  }

  Work capture_side_by_side(const Work& first, const Work& second) override {
    second_stream();
    const auto hand_over = [&](cudaStream_t from, cudaStream_t to) {
      QUANTCHECK_CUDA(cudaEventRecord, meeting_, from);
      QUANTCHECK_CUDA(cudaStreamWaitEvent, to, meeting_, 0);
    };
    return capture([&] {
      hand_over(stream_, second_stream_);
      first();
      second();
      hand_over(second_stream_, stream_);
    });
  }

  Timing time(const Work& enqueue) override {
    prepare_timing();
    return time_queue([&] { enqueue_between_events(enqueue); });
  }

  // If `enqueue` throws, the hold ends by running out.
  Timing time_held(const Work& enqueue) override {
    prepare_timing();
    hold_stream();
    Timing timing = time_queue([&] {
      enqueue_between_events(enqueue);
      std::atomic_ref(hold_flags_->is_released).store(1);
    });
    timing.was_held = std::atomic_ref(hold_flags_->has_run_out).load() == 0;
    return timing;
  }

  void end_sample(Timing& timing) override {
    if (!clocks_) return;
    clocks_->read_into(timing);
    // All processes share the L2 cache. A card that cannot keep lines there refuses the call, which does no harm.
    if (QUANTCHECK_FIND(runtime_, cudaCtxResetPersistingL2Cache)() != cudaSuccess) clear_error();
  }

  Counts count(const Work& enqueue, const std::vector<const std::byte*>& watched) override {
    if (!simulated_) return {};
    QUANTCHECK_FIND(runtime_, qc_sim_collect_coverage)();
    Counts counts;
    add_totals(counts, -1, watched);
    QUANTCHECK_FIND(runtime_, qc_sim_count_traffic)(1);
    enqueue();
    QUANTCHECK_FIND(runtime_, qc_sim_count_traffic)(0);
    synchronise();
    add_totals(counts, 1, watched);
    QUANTCHECK_FIND(runtime_, qc_sim_collect_coverage)();
    for (std::size_t i = 0; const qc_sim_coverage* raw = QUANTCHECK_FIND(runtime_, qc_sim_get_coverage)(i); ++i) {
      if (raw->blocks != 0) counts.functions.push_back({raw->entry, raw->ptx});
    }
    return counts;
  }

  void describe(const std::byte* memory, Index bytes, const std::string& name) override {
    if (simulated_) QUANTCHECK_FIND(runtime_, qc_sim_describe)(memory, bytes, name.c_str());
  }
  void mark_undefined(const std::byte* memory, Index bytes) override {
    if (simulated_) QUANTCHECK_FIND(runtime_, qc_sim_mark_undefined)(memory, bytes);
  }
  void configure(std::uint64_t seed, std::uint64_t instruction_budget) override {
    if (!simulated_) return;
    QUANTCHECK_FIND(runtime_, qc_sim_set_seed)(seed);
    QUANTCHECK_FIND(runtime_, qc_sim_set_instruction_budget)(instruction_budget);
  }

  std::string find_escaped_work(void* stream) override {
    if (!simulated_) return {};
    QUANTCHECK_CUDA(cudaStreamSynchronize, static_cast<cudaStream_t>(stream));
    const char* name = QUANTCHECK_FIND(runtime_, qc_sim_get_unawaited_work)();
    return name == nullptr ? "" : name;
  }

  bool wrote_undescribed_memory() override {
    return simulated_ && QUANTCHECK_FIND(runtime_, qc_sim_take_undescribed_writes)() != 0;
  }

  std::vector<Finding> take_findings() override {
    std::vector<Finding> findings;
    if (!simulated_) return findings;
    while (const qc_sim_finding* raw = QUANTCHECK_FIND(runtime_, qc_sim_get_finding)(findings.size())) {
      Finding finding{.message = raw->message,
                      .severity = static_cast<Status>(raw->severity),
                      .kernel = raw->kernel,
                      .source = raw->source,
                      .block = std::to_array(raw->block),
                      .thread = std::to_array(raw->thread),
                      .address = raw->address,
                      .other_source = raw->other_source,
                      .ended_launch = raw->ended_launch != 0};
      set_kind_by_name(finding, raw->kind);
      findings.push_back(std::move(finding));
    }
    QUANTCHECK_FIND(runtime_, qc_sim_clear_findings)();
    return findings;
  }

  std::vector<FunctionCoverage> take_coverage() override {
    std::vector<FunctionCoverage> functions;
    if (!simulated_) return functions;
    QUANTCHECK_FIND(runtime_, qc_sim_collect_coverage)();
    auto* const get_coverage = QUANTCHECK_FIND(runtime_, qc_sim_get_coverage);
    for (std::size_t i = 0; const qc_sim_coverage* raw = get_coverage(i); ++i) {
      if (raw->blocks == 0 || is_ours(raw->function)) continue;
      FunctionCoverage& function =
          functions.emplace_back(FunctionCoverage{raw->function, static_cast<Index>(raw->blocks)});
      for (std::size_t j = 0; j < raw->missed_count; ++j)
        function.missed[static_cast<Index>(raw->missed_blocks[j])] = raw->missed[j];
    }
    return functions;
  }

  std::map<std::string, std::vector<std::string>> list_functions() override {
    std::map<std::string, std::vector<std::string>> by_file;
    if (!simulated_) return by_file;
    QUANTCHECK_FIND(runtime_, qc_sim_collect_coverage)();
    for (std::size_t i = 0; const qc_sim_coverage* raw = QUANTCHECK_FIND(runtime_, qc_sim_get_coverage)(i); ++i) {
      if (!is_ours(raw->function)) by_file[raw->library].emplace_back(raw->function);
    }
    return by_file;
  }

  CardProperties describe_card() override {
    cudaDeviceProp card{};
    QUANTCHECK_CUDA(cudaGetDeviceProperties, &card, ordinal_);
    return {card.name,
            card.major,
            card.minor,
            card.multiProcessorCount,
            static_cast<Index>(card.sharedMemPerBlockOptin),
            static_cast<Index>(card.totalGlobalMem)};
  }

  void launch_ptx(const PtxLaunch& launch) override {
    cudaKernel_t kernel = load_ptx(launch.entry, launch.ptx);
    QUANTCHECK_CUDA(cudaFuncSetAttribute, kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, launch.shared_bytes);
    std::vector<std::uint64_t> words = launch.parameters;
    std::vector<void*> parameters(words.size());
    std::ranges::transform(words, parameters.begin(), [](std::uint64_t& word) { return &word; });
    std::deque<CUtensorMap> maps;
    for (const TensorMapParameter& map : launch.tensor_maps) {
      encode(map, words.at(map.parameter), maps.emplace_back());
      parameters[map.parameter] = &maps.back();
    }
    std::array<cudaLaunchAttribute, 2> attributes{
        {{.id = cudaLaunchAttributeCooperative}, {.id = cudaLaunchAttributeClusterDimension}}};
    attributes[0].val.cooperative = launch.cooperative ? 1 : 0;
    attributes[1].val.clusterDim = {launch.cluster[0], launch.cluster[1], launch.cluster[2]};
    QUANTCHECK_CUDA(cudaFuncSetAttribute, kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    const auto extent = [](const std::array<unsigned, 3>& sides) { return dim3(sides[0], sides[1], sides[2]); };
    const cudaLaunchConfig_t config{extent(launch.grid),
                                    extent(launch.block),
                                    static_cast<std::size_t>(launch.shared_bytes),
                                    stream_,
                                    attributes.data(),
                                    launch.cluster[0] == 0 ? 1U : 2U};
    QUANTCHECK_CUDA(cudaLaunchKernelExC, &config, kernel, parameters.data());
  }

  void reset() override { QUANTCHECK_FIND(runtime_, cudaDeviceReset)(); }

 private:
  void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    std::string message = fmt::format("{} ({})", QUANTCHECK_FIND(runtime_, cudaGetErrorString)(error),
                                      QUANTCHECK_FIND(runtime_, cudaGetErrorName)(error));
    if (simulated_ && error == cudaErrorStreamCaptureInvalidated)
      message += fmt::format(": {}", QUANTCHECK_FIND(runtime_, qc_sim_get_capture_error)());
    throw DeviceError(message);
  }

  void encode(const TensorMapParameter& map, std::uint64_t address, CUtensorMap& result) {
    void* function = nullptr;
    QUANTCHECK_CUDA(cudaGetDriverEntryPointByVersion, "cuTensorMapEncodeTiled", &function, CUDA_VERSION,
                    cudaEnableLegacyStream, nullptr);
    const std::vector<std::uint32_t> steps(map.sizes.size(), 1);
    const CUresult error = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
        &result, static_cast<CUtensorMapDataType>(map.element), map.sizes.size(), std::bit_cast<void*>(address),
        map.sizes.data(), map.pitches.data(), map.box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
        static_cast<CUtensorMapSwizzle>(map.swizzle), CU_TENSOR_MAP_L2_PROMOTION_NONE,
        map.fills_with_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (error != CUDA_SUCCESS)
      throw DeviceError(fmt::format("the driver refuses the tensor map in parameter {}", map.parameter));
  }

  cudaKernel_t load_ptx(const std::string& entry, const std::string& ptx) {
    // The driver may read the text as late as the first launch, so it gets the copy that stays.
    auto& [text, kernel] = *ptx_kernels_.try_emplace({entry, ptx}).first;
    if (kernel != nullptr) return kernel;
    cudaLibrary_t library = nullptr;
    QUANTCHECK_CUDA(cudaLibraryLoadData, &library, text.second.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    QUANTCHECK_CUDA(cudaLibraryGetKernel, &kernel, library, entry.c_str());
    return kernel;
  }

  // The device must be idle, since an earlier hold has the same flags.
  void hold_stream() {
    if (hold_flags_ == nullptr) {
      void* memory = nullptr;
      QUANTCHECK_CUDA(cudaHostAlloc, &memory, sizeof(HoldFlags), cudaHostAllocMapped);
      hold_flags_ = static_cast<HoldFlags*>(memory);
    }
    *hold_flags_ = {};
    void* flags = nullptr;
    QUANTCHECK_CUDA(cudaHostGetDevicePointer, &flags, hold_flags_, 0);
    std::uint64_t patience = (simulated_ ? kSimulatedHoldPatience : kHoldPatience).count();
    std::array<void*, 2> parameters{static_cast<void*>(&flags), &patience};
    QUANTCHECK_CUDA(cudaLaunchKernel, load_ptx(kHoldEntry, kHoldPtx), dim3(1), dim3(1), parameters.data(), 0, stream_);
  }

  void enqueue_between_events(const Work& enqueue) {
    QUANTCHECK_CUDA(cudaEventRecord, start_, stream_);
    enqueue();
    QUANTCHECK_CUDA(cudaEventRecord, stop_, stream_);
  }

  // `fill_queue` records both events.
  Timing time_queue(const Work& fill_queue) {
    Timing timing = Backend::time([&] {
      fill_queue();
      QUANTCHECK_CUDA(cudaEventSynchronize, stop_);
    });
    timing.work_left = wait_for_other_streams(timing.host_seconds);
    float milliseconds = 0;
    QUANTCHECK_CUDA(cudaEventElapsedTime, &milliseconds, start_, stop_);
    timing.seconds = std::chrono::duration<double>(std::chrono::duration<double, std::milli>(milliseconds)).count();
    return timing;
  }

  // Leaves the device idle.
  void prepare_timing() {
    synchronise();
    if (start_ != nullptr) return;
    QUANTCHECK_CUDA(cudaEventCreate, &start_);
    QUANTCHECK_CUDA(cudaEventCreate, &stop_);
    if (simulated_) return;
    std::array<char, 32> bus{};
    QUANTCHECK_CUDA(cudaDeviceGetPCIBusId, bus.data(), bus.size(), ordinal_);
    clocks_.emplace(bus.data());
  }

  // Returns whether any had work. The simulator knows; on a GPU it shows as a wait that an idle one does not cause.
  bool wait_for_other_streams(double own_seconds) {
    constexpr double kIdleWaitSeconds = 100e-6;
    constexpr double kIgnoredShare = 0.05;
    const bool known = simulated_ && QUANTCHECK_FIND(runtime_, qc_sim_has_unawaited_work)() != 0;
    const double waited = Backend::time([&] { synchronise(); }).seconds;
    return simulated_ ? known : waited > kIdleWaitSeconds + kIgnoredShare * own_seconds;
  }

  void add_totals(Counts& counts, double sign, const std::vector<const std::byte*>& watched) {
    const auto add = [&](double& sum, std::uint64_t total) { sum += sign * static_cast<double>(total); };
    qc_sim_counts totals{.struct_size = sizeof(totals)};
    QUANTCHECK_FIND(runtime_, qc_sim_get_counts)(&totals);
    add(counts.launches, totals.launches);
    add(counts.library_calls, totals.library_calls);
    add(counts.warp_instructions, totals.warp_instructions);
    add(counts.bank_conflicts, totals.bank_conflicts);
    for (const std::byte* buffer : watched) {
      qc_sim_reads reads{.struct_size = sizeof(reads)};
      check(static_cast<cudaError_t>(QUANTCHECK_FIND(runtime_, qc_sim_get_reads)(buffer, &reads)));
      add(counts.bytes_read, reads.bytes);
      add(counts.sectors_read, reads.sectors);
    }
  }

  int ordinal_;
  Library runtime_;
  bool simulated_ = QUANTCHECK_FIND(runtime_, qc_sim_abi) != nullptr;
  cudaStream_t stream_ = nullptr;
  cudaStream_t second_stream_ = nullptr;
  cudaEvent_t meeting_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  HoldFlags* hold_flags_ = nullptr;
  std::optional<GpuClocks> clocks_;                                          // Only a real GPU has them.
  std::map<std::pair<std::string, std::string>, cudaKernel_t> ptx_kernels_;  // By entry and text.
};

#undef QUANTCHECK_CUDA

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(int ordinal) {
  // A machine with CUDA 12 alone has the runtime that its plug-ins loaded. No function called here differs in it.
  const auto is_loaded = [](const char* name) { return dlopen(name, RTLD_NOW | RTLD_NOLOAD) != nullptr; };
  const char* usual = Installation::kCudaLibraries[0];
  const char* older = Installation::kCuda12Libraries[0];
  return std::make_unique<CudaBackend>(!is_loaded(usual) && is_loaded(older) ? older : usual, ordinal);
}

std::unique_ptr<Backend> make_simulator_backend(const std::string& path) {
  require_valid_settings(Library(path));
  return std::make_unique<CudaBackend>(path, 0);
}

// Asks the driver, because loading the real runtime would rule out the simulator's.
Gpu find_gpu() {
  constexpr int kMajorAttribute = cudaDevAttrComputeCapabilityMajor;  // The driver has the same numbers.
  constexpr int kMinorAttribute = cudaDevAttrComputeCapabilityMinor;
  if (dlopen(Installation::kDriver, RTLD_NOW) == nullptr) return {};
  const Library driver(Installation::kDriver);
  if (QUANTCHECK_FIND(driver, qc_sim_abi) != nullptr) return {};  // It is our own stand-in.
  std::array<char, 256> name{};
  int first = 0;
  int major = 0;
  int minor = 0;
  auto* const get_attribute = driver.find<int(int*, int, int)>("cuDeviceGetAttribute");
  const bool found =
      driver.find<int(unsigned)>("cuInit")(0) == 0 && driver.find<int(int*, int)>("cuDeviceGet")(&first, 0) == 0 &&
      driver.find<int(char*, int, int)>("cuDeviceGetName")(name.data(), name.size(), first) == 0 &&
      get_attribute(&major, kMajorAttribute, first) == 0 && get_attribute(&minor, kMinorAttribute, first) == 0;
  return found ? Gpu{name.data(), 10 * major + minor} : Gpu{};
}

}  // namespace quantcheck
