// Memory and a stream, on the host or behind a CUDA runtime.
#pragma once

#include <functional>
#include <memory>
#include <stdexcept>

#include "device/measurements.hpp"
#include "device/subject.hpp"

namespace quantcheck {

// After this, the process cannot use the device again.
class DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One entry of a PTX text, with each parameter in the low bytes of a word.
// A parameter that is a tensor map. Its word is the tensor's address; the rest is as for cuTensorMapEncodeTiled.
struct TensorMapParameter {
  std::size_t parameter = 0;
  int element = 0;
  std::vector<std::uint64_t> sizes;
  std::vector<std::uint64_t> pitches;
  std::vector<std::uint32_t> box;
  int swizzle = 0;
  bool fills_with_nan = false;
};

struct PtxLaunch {
  std::string ptx;
  std::string entry;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  int shared_bytes = 0;
  bool cooperative = false;
  std::vector<std::uint64_t> parameters;
  std::array<unsigned, 3> cluster{};  // Zeros for none.
  std::vector<TensorMapParameter> tensor_maps;
};

// What launch code asks about its device.
struct CardProperties {
  std::string name;
  int major = 0;
  int minor = 0;
  int multiprocessors = 0;
  Index block_shared_bytes = 0;
  Index memory_bytes = 0;
};

class Backend {
 public:
  using Work = std::function<void()>;

  Backend() = default;
  virtual ~Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  virtual std::byte* allocate(Index bytes) = 0;  // Aligned to 256 bytes.
  virtual void free(std::byte* memory) noexcept = 0;
  // These three have ended when they return.
  virtual void upload(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void fill(std::byte* to, Index bytes, std::byte value) = 0;

  // Within the device, in the order of the stream.
  virtual void copy(std::byte* to, const std::byte* from, Index bytes) = 0;
  // Makes it the calling thread's device. A process with several must, before it uses one.
  virtual void select() {}

  [[nodiscard]] virtual void* stream() const { return nullptr; }
  [[nodiscard]] virtual void* second_stream() { return nullptr; }
  virtual void synchronise() {}
  virtual void clear_error() {}  // Such as a launch that was refused.
  // Records what `enqueue` puts on the stream, and returns a function that does it. Work sent elsewhere is left out.
  virtual Work capture(const Work& enqueue) { return enqueue; }
  // Likewise for two pieces of work that nothing orders: one on the stream, and one on the second stream.
  virtual Work capture_side_by_side(const Work& first, const Work& second);
  // Waits for all that `enqueue` starts, on any stream.
  virtual Timing time(const Work& enqueue);
  // Likewise, but a stream first waits until `enqueue` has returned, unless that takes too long.
  virtual Timing time_held(const Work& enqueue) { return time(enqueue); }
  // After a benchmark's sample: adds the clocks, and gives up what the work has reserved in the cache.
  virtual void end_sample(Timing& /*timing*/) {}

  // Only the simulator makes use of these.
  virtual void describe(const std::byte* /*memory*/, Index /*bytes*/, const std::string& /*name*/) {}
  virtual void mark_undefined(const std::byte* /*memory*/, Index /*bytes*/) {}
  virtual void configure(std::uint64_t /*seed*/, std::uint64_t /*instruction_budget*/) {}
  // Waits for that stream, and names some work that this did not wait for; or gives nothing.
  virtual std::string find_escaped_work(void* /*stream*/) { return {}; }
  // Whether any memory that outlives the work, and was never described, has been written since the last call.
  virtual bool wrote_undescribed_memory() { return false; }
  virtual std::vector<Finding> take_findings() { return {}; }
  // Of the functions that were launched since the last call.
  virtual std::vector<FunctionCoverage> take_coverage() { return {}; }
  // The __global__ functions that are loaded, by the file that has them.
  virtual std::map<std::string, std::vector<std::string>> list_functions() { return {}; }
  virtual Counts count(const Work& /*enqueue*/, const std::vector<const std::byte*>& /*watched*/) { return {}; }
  virtual CardProperties describe_card() { return {}; }
  virtual void launch_ptx(const PtxLaunch& /*launch*/) {}
  // Forgets a kernel's fault, and frees all memory.
  virtual void reset() {}
};

std::unique_ptr<Backend> make_host_backend();
// Over whichever libcudart the process has loaded.
std::unique_ptr<Backend> make_cuda_backend(int ordinal = 0);
// Over the simulator at this path, which stays apart from any runtime that the process has, or loads later.
std::unique_ptr<Backend> make_simulator_backend(const std::string& path);

struct Gpu {
  std::string name;      // Empty if there is none.
  int architecture = 0;  // 90 for sm_90.
};

Gpu find_gpu();  // The first.

}  // namespace quantcheck
