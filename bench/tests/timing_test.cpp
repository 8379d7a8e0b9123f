// Holding the stream, and the samples that are planned around it.
#include "bench/benchmark_group.hpp"
#include "device/cuda_libraries.hpp"
#include "device/host_backend.hpp"
#include "device/runner/local_timed_kernel.hpp"
#include "device/runner/testing.hpp"
#include "device/stream_hold.hpp"

namespace quantcheck::bench {
namespace {

constexpr double kChainedSeconds = 0x1p-15;
constexpr double kLoneSeconds = 0x1p-14;
constexpr int kNever = 1000;

struct Script {
  int late_every = 5;           // So often, the device seems busy after a sample.
  Index queue_length = kNever;  // A hold runs out if more is queued behind it.
  int first_lost_hold = kNever;
  int lost_holds = 0;  // In a row, to a busy host.
};

// Answers as a GPU would: a slow first call, then a fixed time for each.
class ScriptedKernel : public TimedKernel {
 public:
  explicit ScriptedKernel(const Script& script) : script_(script) {}
  void replace(const std::string& /*input*/, const Tensor& /*value*/) override {}
  Timing time(Mode mode, Index calls, Queuing queuing) override {
    const double each = mode == Mode::kLone ? kLoneSeconds : kChainedSeconds;
    const double seconds = timings_++ == 0 ? 1 : each * static_cast<double>(calls);
    const Index queued = mode == Mode::kGraph || mode == Mode::kLone ? 1 : calls;
    const bool was_held = queuing == Queuing::kHeld && !loses_hold() && queued <= script_.queue_length;
    return {seconds, seconds, calls > 1 && timings_ % script_.late_every == 0, 1980, 2619, was_held};
  }
  Counts count() override { return {}; }
  TensorMap outputs() override { return {}; }
  Index bytes() override { return 0; }

 private:
  bool loses_hold() {
    const int since_first = holds_++ - script_.first_lost_hold;
    return since_first >= 0 && since_first < script_.lost_holds;
  }

  Script script_;
  int timings_ = 0;
  int holds_ = 0;
};

std::vector<Measurement> measure_script(const Script& script, std::vector<Mode> modes = {Mode::kCold}) {
  Ptxas unused("");
  Document context;
  const auto open = [=](const Job&, const Rotation& rotation) {
    EXPECT_EQ(rotation.copies, 16);
    return std::make_unique<ScriptedKernel>(script);
  };
  return run_group({{{"k"}, Meter::kGpuEvents, {.weight_bytes = 34e6}, open}}, {std::move(modes)}, unused, context);
}

TEST(BenchmarkGroup, SamplesFillTheirTimeAndGraphsTakeWholeRotations) {
  const std::vector<Measurement> measured = measure_script({}, {Mode::kCold, Mode::kGraph});
  EXPECT_EQ(measured.at(0).row["calls"], 163);
  EXPECT_EQ(measured.at(1).row["calls"], 176);
  for (const Measurement& measurement : measured) {
    EXPECT_EQ(measurement.row["seconds"], kChainedSeconds);
    EXPECT_GE(measurement.row["rotated_bytes"], 512 << 20);
    EXPECT_EQ(measurement.row["processor_mhz"], 1980);
    EXPECT_TRUE(measurement.row.is_held());
  }
}

TEST(BenchmarkGroup, AGpuThatStaysBusyAfterEverySampleDisqualifies) {
  EXPECT_THROW(measure_script({.late_every = 1}), Disqualified);
}

TEST(BenchmarkGroup, ALoneCallHasARowOfItsOwn) {
  const std::vector<Measurement> measured = measure_script({.late_every = kNever}, {Mode::kCold, Mode::kLone});
  EXPECT_EQ(measured.at(0).row["seconds"], kChainedSeconds);
  const Row& lone = measured.at(1).row;
  EXPECT_EQ(lone.name, "k/lone");
  EXPECT_EQ(lone["seconds"], kLoneSeconds);
  EXPECT_EQ(lone["rotated_bytes"], measured.at(0).row["rotated_bytes"]);
  EXPECT_TRUE(lone.is_held());
}

TEST(BenchmarkGroup, ASampleShrinksUntilItFitsTheLaunchQueue) {
  const Row row = measure_script({.queue_length = 50}).at(0).row;
  EXPECT_EQ(row["calls"], 40);
  EXPECT_TRUE(row.is_held());
}

TEST(BenchmarkGroup, AKernelThatWaitsForTheDeviceIsTimedWithoutAHoldAndSaysSo) {
  const Row row = measure_script({.queue_length = 0}).at(0).row;
  EXPECT_EQ(row["calls"], 163);
  EXPECT_EQ(row["held"], 0);
  EXPECT_THAT(describe_figures(row), testing::Contains(testing::HasSubstr("not held")));
}

TEST(BenchmarkGroup, ASampleWhoseHoldRanOutIsTakenAgainOrSpoilsItsRow) {
  EXPECT_EQ(measure_script({.first_lost_hold = 5, .lost_holds = 1}).at(0).row["held"], 1);
  EXPECT_EQ(measure_script({.first_lost_hold = 5, .lost_holds = 2}).at(0).row["held"], 0);
}

// Gives each piece of work the next of these times, and loses the hold of one that has none.
class ListedTimes : public HostBackend {
 public:
  explicit ListedTimes(std::vector<double> seconds) : seconds_(std::move(seconds)) {}
  Timing time_held(const Work& enqueue) override {
    enqueue();
    const double seconds = seconds_.at(taken_++);
    return {.seconds = seconds, .was_held = seconds != 0};
  }

 private:
  std::vector<double> seconds_;
  std::size_t taken_ = 0;
};

TEST(LoneCalls, EachHasItsOwnHoldAndTheNextCopy) {
  std::vector<void*> prepared;
  const qc_kernel kernel{.contract = "", .context = &prepared, .run = [](void* seen, const qc_call* call) -> int32_t {
                           static_cast<std::vector<void*>*>(seen)->push_back(call->prepared);
                           return QC_OK;
                         }};
  ListedTimes backend({100, 2, 3, 1, 1, 0});
  const auto timed = make_local_timed_kernel(backend, kernel, {}, {{}, 2});
  const Timing timing = timed->time(Mode::kLone, 4, Queuing::kHeld);
  EXPECT_EQ(timing.seconds, 4 * 2.5) << "the disturbed call is left out";
  EXPECT_TRUE(timing.was_held);
  EXPECT_NE(prepared.at(0), prepared.at(1));
  EXPECT_EQ(prepared.at(0), prepared.at(2));
  EXPECT_FALSE(timed->time(Mode::kLone, 2, Queuing::kHeld).was_held);
}

// On a GPU, the wait cannot end before the hold does. The simulator's hold runs out in any case.
TEST(StreamHold, WorkThatWaitsForTheDeviceEndsAndIsNotCalledHeld) {
  const DeviceKind device = load_cuda_libraries(built_installation(), device_under_test()).kind;
  const std::unique_ptr<Backend> backend = make_cuda_backend();
  EXPECT_FALSE(backend->time_held([&] { backend->synchronise(); }).was_held);
  EXPECT_EQ(backend->time_held([] {}).was_held, device == DeviceKind::kGpu);
  EXPECT_EQ(describe(backend->take_findings()), "");
}

TEST(StreamHold, ItsKernelRunsOutOnlyIfItIsNotReleased) {
  const std::unique_ptr<Backend> backend = make_simulator_backend(built_installation().simulator());
  std::byte* const on_device = backend->allocate(sizeof(HoldFlags));
  for (const std::uint32_t is_released : {0, 1}) {
    HoldFlags flags{is_released};
    const std::span bytes = std::as_writable_bytes(std::span(&flags, 1));
    backend->upload(on_device, bytes);
    backend->launch_ptx({.ptx = kHoldPtx,
                         .entry = kHoldEntry,
                         .grid = {1, 1, 1},
                         .block = {1, 1, 1},
                         .parameters = {reinterpret_cast<std::uintptr_t>(on_device), 10'000}});
    backend->download(bytes, on_device);
    EXPECT_EQ(flags.has_run_out, 1 - is_released);
  }
  backend->free(on_device);
}

}  // namespace
}  // namespace quantcheck::bench
