// Sweeps the tilings of Hopper's products, and writes the table of the fastest (docs/hopper-kernels.md).
// Usage: tune_wgmma TABLE SECONDS FAMILY...
//
// On a GPU it times Llama's layers until the seconds are spent. With QUANTCHECK_DEVICE=sim it judges every candidate on
// one small layer instead, with all of the simulator's checks.
#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <iostream>
#include <limits>

#include "bench/workload.hpp"
#include "device/architectures.hpp"
#include "device/cuda_libraries.hpp"
#include "device/plugin.hpp"
#include "device/process.hpp"
#include "device/runner/local_timed_kernel.hpp"
#include "device/simulation/cards.hpp"
#include "io/files.hpp"

namespace quantcheck::bench {
namespace {

// One kernel stands for all that run the same main loop on as many bytes.
struct Family {
  std::string kernel;
  std::map<std::string, std::string> settings;
  Index highest_block;
};

const Family& family_named(const std::string& name) {
  static const std::map<std::string, Family> kFamilies{
      {"int4", {"gptq.matmul.wgmma", {}, 256}},
      {"int8", {"gptq.matmul.wgmma", {{"bits", "8"}}, 256}},
      {"fp4", {"nvfp4.matmul.wgmma", {{"x_dtype", "bf16"}}, 256}},
      {"fp8", {"fp8.matmul.wgmma", {{"weight_scaling", "block"}, {"x_dtype", "e4m3"}}, 128}},
      {"w8a16", {"fp8.matmul.wgmma", {{"weight_scaling", "block"}, {"x_dtype", "bf16"}}, 128}},
      {"w8a8", {"w8a8.matmul.wgmma", {}, 256}}};
  require(kFamilies.contains(name), "a family is int4, int8, fp4, fp8, w8a16 or w8a8, not '{}'", name);
  return kFamilies.at(name);
}

// One line of the table serves these M.
struct RowRange {
  Index least;
  Index most;
  Index measured;
};

constexpr std::array kRowRanges{RowRange{1, 8, 1},         RowRange{9, 16, 16},          RowRange{17, 32, 32},
                                RowRange{33, 64, 64},      RowRange{65, 128, 128},       RowRange{129, 256, 256},
                                RowRange{257, 2047, 1024}, RowRange{2048, 1 << 20, 4096}};

// Each is the end of a line of the table: rows, columns, stages and slices.
std::vector<std::string> candidates_for(const Family& family, Index m) {
  constexpr Index kLeastSharingRows = 128;
  constexpr int kMostClusterBlocks = 8;
  const Index fitting =
      std::clamp<Index>(static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(m))), 8, family.highest_block);
  std::vector<std::string> tilings;
  for (Index rows = std::min(fitting, kLeastSharingRows); rows <= fitting; rows *= 2) {
    for (int sharers = 1; sharers <= (rows >= kLeastSharingRows ? 2 : 1); ++sharers) {
      for (const int stages : {3, 4, 8, 12}) {
        for (int slices = 1; slices * sharers <= kMostClusterBlocks; slices *= 2)
          tilings.push_back(fmt::format("{} {} {} {}", rows, sharers * 128, stages, slices));
      }
    }
  }
  return tilings;
}

// One product on the device, to be run with one tiling after another. Its prepared data suits them all.
class Point {
 public:
  Point(Backend& backend, const LoadedKernel& kernel, const Workload& workload, bool is_simulated)
      : backend_(&backend), timed_(workload.timed.value_or(Round())), exact_(workload.exact.value_or(Round())) {
    require(timed_.judge && exact_.judge, "{} is no product", kernel.info.name);
    constexpr double kRotationBytes = 0x1p28;  // Five times an H100's L2.
    const auto copies = is_simulated ? 1 : static_cast<Index>(std::ceil(kRotationBytes / workload.weight_bytes));
    kernel_ = make_local_timed_kernel(backend, kernel.raw, workload.job, {workload.weights, copies});
  }

  void start_timing() { start(timed_); }
  void start_judging() { start(exact_); }

  // Of one call in a chain, with cold weights.
  double seconds(const std::string& tiling) {
    constexpr double kSampleSeconds = 0.001;
    constexpr double kMostCalls = 64;
    constexpr int kSamples = 3;
    const double once = run_once(tiling);
    const auto calls = static_cast<Index>(std::clamp(kSampleSeconds / once, 2.0, kMostCalls));
    double least = std::numeric_limits<double>::infinity();
    for (int sample = 0; sample < kSamples; ++sample) {
      const Timing timing = kernel_->time(Mode::kCold, calls, Queuing::kHeld);
      if (timing.was_held) least = std::min(least, timing.seconds / static_cast<double>(calls));
    }
    return least;
  }

  // Throws if the results are wrong, or the simulator finds anything.
  void judge(const std::string& tiling) {
    run_once(tiling);
    const TensorMap outputs = kernel_->outputs();
    for (const Finding& finding : backend_->take_findings()) throw Mismatch(finding.message);
    exact_.judge(outputs);
  }

 private:
  void start(const Round& round) {
    for (const auto& [name, value] : round.inputs) kernel_->replace(name, value);
  }

  double run_once(const std::string& tiling) {
    setenv("QUANTCHECK_WGMMA_TILINGS", fmt::format("any 0 0 0 {} {}", kRowRanges.back().most, tiling).c_str(), 1);
    return kernel_->time(Mode::kCold, 1, Queuing::kFree).seconds;
  }

  Backend* backend_;
  Round timed_;
  Round exact_;
  std::unique_ptr<TimedKernel> kernel_;
};

class Tuner {
 public:
  Tuner(std::filesystem::path path, double seconds)
      : path_(std::move(path)), end_(std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds)) {
    const Installation installation = Installation::of_this_process();
    for (const auto& [name, value] : simulator_settings(installation, "h100")) setenv(name.c_str(), value.c_str(), 1);
    const auto [device, gpu] =
        load_cuda_libraries(installation, parse_device_choice(variable_or("QUANTCHECK_DEVICE", "gpu")));
    is_simulated_ = device == DeviceKind::kSim;
    kernels_ = load_plugin(installation.libraries() / "hopper_kernels.so", device);
    const std::string unsuited = is_simulated_ ? "" : why_not_on(kernels_.front().info.architectures, gpu.architecture);
    require(unsuited.empty(), "{}", unsuited);
    backend_ = make_cuda_backend();
    table_ = fmt::format(
        "# The fastest tiling of each measured shape; docs/hopper-kernels.md explains the fields. Other shapes go by a "
        "rule.\n"
        "# {}\n# family k n least_m most_m rows columns stages slices\n",
        is_simulated_ ? "A rehearsal on the simulator, which measures nothing." : "Measured on: " + gpu.name);
  }

  void sweep(const std::vector<std::string>& families) {
    for (const Size& layer : layers()) {
      for (const std::string& name : families) {
        WorkloadMaker maker(family_named(name).settings, 1);
        for (const RowRange& range : kRowRanges) {
          // Greater M have no other candidates.
          if (is_simulated_ && range.measured > family_named(name).highest_block) break;
          if (std::chrono::steady_clock::now() > end_) return give_up();
          sweep_point(name, maker, {range.measured, layer.k, layer.n}, range);
        }
      }
    }
  }

 private:
  // The most valuable first.
  [[nodiscard]] std::vector<Size> layers() const {
    // It is deep enough to go round the most stages, and wide enough for two blocks to share x.
    if (is_simulated_) return {{0, 2048, 256}};
    std::vector<Size> all;
    for (const char* family : {"square", "8b", "70b"}) {
      for (const Size& layer : family_layers(family)) {
        if (std::ranges::count(all, layer) == 0) all.push_back(layer);
      }
    }
    return all;
  }

  void give_up() const {
    if (is_simulated_) throw Unsupported("the time ran out before all tilings were judged");
    std::cout << "The time is spent. The other shapes keep the rule.\n";
  }

  void sweep_point(const std::string& name, WorkloadMaker& maker, const Size& size, const RowRange& range) {
    const Family& family = family_named(name);
    const LoadedKernel& kernel =
        *std::ranges::find(kernels_, family.kernel, [](const LoadedKernel& each) { return each.info.name; });
    Point point(*backend_, kernel, maker.make(kernel.info, size), is_simulated_);
    const std::vector<std::string> candidates = candidates_for(family, size.m);
    const std::string place = name + " at " + size.describe();
    const std::vector<std::string> judged = is_simulated_ ? candidates : std::vector{fastest(point, candidates, place)};
    point.start_judging();
    for (const std::string& tiling : judged) {
      try {
        point.judge(tiling);
      } catch (const Mismatch& mismatch) {
        throw Mismatch(fmt::format("{}, with the tiling {}: {}", place, tiling, mismatch.what()));
      }
    }
    std::cout << place << ": " << judged.size() << " of " << candidates.size() << " tilings judged right\n"
              << std::flush;
    table_ += fmt::format("{} {} {} {} {} {}\n", name, size.k, size.n, range.least, range.most, judged.back());
    // After every line, since the run may be cut off.
    write_file_atomically(path_, table_);
  }

  static std::string fastest(Point& point, const std::vector<std::string>& candidates, const std::string& place) {
    point.start_timing();
    std::multimap<double, std::string> by_time;
    for (const std::string& tiling : candidates) by_time.emplace(point.seconds(tiling), tiling);
    if (std::isinf(by_time.begin()->first)) throw Unsupported(place + ": the stream could not be held");
    for (const auto& [seconds, tiling] : by_time)
      std::cout << fmt::format("  {}, {}: {:.2f} us\n", place, tiling, seconds * 1e6);
    return by_time.begin()->second;
  }

  std::filesystem::path path_;
  std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<double>> end_;
  bool is_simulated_ = false;
  std::vector<LoadedKernel> kernels_;
  std::unique_ptr<Backend> backend_;
  std::string table_;
};

void tune(const std::vector<std::string>& arguments) {
  require(arguments.size() >= 3 && std::ranges::all_of(arguments[1], isdigit),
          "usage: tune_wgmma TABLE SECONDS FAMILY...");
  const std::vector<std::string> families(arguments.begin() + 2, arguments.end());
  std::ranges::for_each(families, family_named);
  Tuner(arguments[0], std::stod(arguments[1])).sweep(families);
}

}  // namespace
}  // namespace quantcheck::bench

int main(int count, char** words) {
  const auto end_with = [](const std::exception& error, quantcheck::Status status) {
    std::cerr << error.what() << "\n";
    return static_cast<int>(status);
  };
  try {
    quantcheck::bench::tune({words + 1, words + count});
    return 0;
  } catch (const quantcheck::InputError& error) {
    return end_with(error, quantcheck::Status::kBadInput);
  } catch (const quantcheck::Unsupported& error) {
    return end_with(error, quantcheck::Status::kUnchecked);
  } catch (const std::exception& error) {
    return end_with(error, quantcheck::Status::kFault);
  }
}
