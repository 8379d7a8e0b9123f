#include "bench/benchmark_group.hpp"

#include <benchmark/benchmark.h>

#include <deque>
#include <sstream>

#include "bench/attempt.hpp"

namespace quantcheck::bench {
namespace {

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double position = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<std::size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

// A row while it is being measured.
struct Lane {
  std::size_t contender;
  Mode mode;
  Measurement measurement;
  std::vector<double> seconds;
  std::map<std::string, std::vector<double>> counters;
};

class BenchmarkGroup {
 public:
  BenchmarkGroup(const std::vector<Contender>& contenders, const GroupOptions& options, Ptxas& ptxas)
      : contenders_(&contenders), ptxas_(&ptxas) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      blaming(i, [&] { attempts_.emplace_back(contenders[i], options); });
      for (const Mode mode : attempts_[i].modes()) {
        Row row = contenders[i].row;
        row.mode = contenders[i].meter == Meter::kCounts ? "counts" : mode_name(mode);
        row.name += "/" + row.mode;
        lanes_.push_back({i, mode, {row}});
      }
    }
  }

  std::vector<Measurement> run(Document& context) {
    const Document report = interleave();
    // Counts depend on neither the host nor the day, and their file should not either.
    if (std::ranges::any_of(lanes_, [](const Lane& lane) { return !lane.measurement.row.is_counted(); }))
      context.update(report.at("context"));
    for (std::size_t i = 0; i < attempts_.size(); ++i) blaming(i, [&] { attempts_[i].judge_again(); });
    for (const Document& entry : report.at("benchmarks"))
      lanes_.at(entry.at("family_index")).measurement.entries.push_back(entry);
    std::vector<Measurement> measurements;
    for (Lane& lane : lanes_) {
      summarise(lane);
      measurements.push_back(std::move(lane.measurement));
    }
    return measurements;
  }

 private:
  template <class Step>
  static void blaming(std::size_t contender, Step step) {
    try {
      step();
    } catch (const TimingFailure& failure) {
      throw Disqualified(contender, failure.outcome);
    }
  }

  Document interleave() {
    std::array<std::string, 2> flags{"quantcheck", "--benchmark_enable_random_interleaving=true"};
    std::array arguments{flags[0].data(), flags[1].data()};
    int count = arguments.size();
    benchmark::Initialize(&count, arguments.data());
    benchmark::ClearRegisteredBenchmarks();
    for (Lane& lane : lanes_) {
      // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library's registry owns what this allocates.
      benchmark::RegisterBenchmark(lane.measurement.row.name.c_str(),
                                   [this, &lane](benchmark::State& state) { repeat(lane, state); })
          ->Iterations(1)
          ->Repetitions(attempts_[lane.contender].samples())
          ->UseManualTime()
          ->Unit(benchmark::kMicrosecond);
    }
    std::ostringstream text;
    benchmark::JSONReporter reporter;
    reporter.SetOutputStream(&text);
    benchmark::RunSpecifiedBenchmarks(&reporter, "all");
    if (failure_) std::rethrow_exception(failure_);
    return Document::parse(text.str());
  }

  // No exception may pass through Google Benchmark.
  void repeat(Lane& lane, benchmark::State& state) {
    std::map<std::string, double> counters;
    while (state.KeepRunning()) {
      if (failure_) continue;
      try {
        blaming(lane.contender,
                [&] { lane.seconds.push_back(attempts_[lane.contender].sample(lane.mode, *ptxas_, counters)); });
        state.SetIterationTime(lane.seconds.back());
      } catch (...) {
        failure_ = std::current_exception();
      }
    }
    for (const auto& [name, value] : counters) lane.counters[name].push_back(value);
  }

  void summarise(Lane& lane) const {
    constexpr double kMedian = 0.5;
    constexpr double kQuartile = 0.25;
    Row& row = lane.measurement.row;
    for (const auto& [name, values] : lane.counters) row.figures[name] = quantile(values, kMedian);
    if (row.is_counted()) return;
    // One sample that the host paced is enough to spoil the row.
    if (row.has("held")) row.figures["held"] = std::ranges::min(lane.counters.at("held"));
    const Workload& workload = (*contenders_)[lane.contender].workload;
    const double median = quantile(lane.seconds, kMedian);
    row.figures.insert(
        {{"seconds", median},
         {"spread", (quantile(lane.seconds, 1 - kQuartile) - quantile(lane.seconds, kQuartile)) / median},
         {"samples", lane.seconds.size()},
         {"bytes_per_second", workload.bytes / median}});
    if (workload.operations != 0) row.figures["operations_per_second"] = workload.operations / median;
  }

  const std::vector<Contender>* contenders_;
  Ptxas* ptxas_;
  std::deque<Attempt> attempts_;
  std::deque<Lane> lanes_;
  std::exception_ptr failure_;
};

}  // namespace

const char* mode_name(Mode mode) {
  return std::array{"cold", "warm", "graph", "lone"}.at(static_cast<std::size_t>(mode));
}

std::vector<Measurement> run_group(const std::vector<Contender>& contenders, const GroupOptions& options, Ptxas& ptxas,
                                   Document& context) {
  return BenchmarkGroup(contenders, options, ptxas).run(context);
}

}  // namespace quantcheck::bench
