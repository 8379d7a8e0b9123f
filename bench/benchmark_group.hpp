// A benchmark group measures some kernels on one size, with their samples interleaved by Google Benchmark, so that a
// drift of the clocks touches all alike.
#pragma once

#include "bench/ptxas.hpp"
#include "bench/results.hpp"
#include "bench/workload.hpp"
#include "device/runner/timed_kernel.hpp"

namespace quantcheck::bench {

enum class Meter : std::uint8_t {
  kGpuEvents,
  kHostClock,
  kCounts,         // The simulator's.
  kSimulatorTime,  // How long the host takes to simulate.
};

struct Contender {
  Row row;  // Without its mode and its figures.
  Meter meter;
  Workload workload;
  std::function<std::unique_ptr<TimedKernel>(const Job&, const Rotation&)> open;
};

struct GroupOptions {
  std::vector<Mode> modes{Mode::kCold};
  int samples = 11;
  Index rotation_bytes = Index{512} << 20;
};

// The benchmark group has no results, and can be run again without that contender.
class Disqualified : public std::runtime_error {
 public:
  Disqualified(std::size_t which, Outcome why)
      : std::runtime_error("disqualified"), contender(which), outcome(std::move(why)) {}

  std::size_t contender;
  Outcome outcome;  // A refusal, or findings.
};

const char* mode_name(Mode mode);

// Adds what Google Benchmark knows of the host to `context`.
std::vector<Measurement> run_group(const std::vector<Contender>& contenders, const GroupOptions& options, Ptxas& ptxas,
                                   Document& context);

}  // namespace quantcheck::bench
