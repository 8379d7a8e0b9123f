#include "bench/comparison.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "reference/errors.hpp"

namespace quantcheck::bench {
namespace {

void require_same_hardware(const std::vector<Row>& before, const std::vector<Row>& after) {
  for (const Row& old : before) {
    const auto other = std::ranges::find_if(
        after, [&](const Row& row) { return (row.device == DeviceKind::kCpu) == (old.device == DeviceKind::kCpu); });
    require(other == after.end() || (other->device == old.device && other->hardware == old.hardware),
            "runs on different hardware cannot be compared: the first is from '{}', and the second from '{}'",
            old.hardware, other == after.end() ? "" : other->hardware);
  }
}

Change judge_ratio(double ratio, double doubt, double threshold) {
  const double change = std::log(ratio);
  const double margin = std::log1p(threshold);
  if (std::abs(change) + doubt <= margin) return Change::kSame;
  if (std::abs(change) - doubt <= margin) return Change::kTooNoisy;
  return change < 0 ? Change::kFaster : Change::kSlower;
}

Change compare_times(const Row& before, const Row& after, double threshold) {
  if (before.is_held() != after.is_held()) return Change::kTimedDifferently;
  // A median's standard error is 0.93 of the interquartile range over the root of the count. This is two of them.
  constexpr double kDoubtPerSpread = 1.86;
  const auto error = [](const Row& row) { return row["spread"] / std::sqrt(row["samples"]); };
  const double doubt = kDoubtPerSpread * std::hypot(error(before), error(after));
  const double ratio = after["seconds"] / before["seconds"];
  const Change change = judge_ratio(ratio, doubt, threshold);
  if (change == Change::kSame || !before.has("baseline_seconds") || !after.has("baseline_seconds")) return change;
  // If the baseline moved with it, the machine may have changed and not the kernel.
  const double drift = after["baseline_seconds"] / before["baseline_seconds"];
  return judge_ratio(ratio / drift, doubt, threshold) == change ? change : Change::kTooNoisy;
}

void compare_counts(const Row& before, const Row& after, double threshold, std::vector<Difference>& differences) {
  const std::size_t first = differences.size();
  for (const std::string figure : {"instructions_per_weight", "bytes_over_minimum", "sector_efficiency",
                                   "bank_conflicts", "spill_bytes", "launches"}) {
    if (!before.has(figure) || !after.has(figure)) continue;
    const auto [least, most] = std::minmax({before[figure], after[figure]});
    if (most <= least * (1 + threshold)) continue;
    const bool better = (after[figure] > before[figure]) == (figure == "sector_efficiency");
    differences.push_back(
        {before.name, figure, before[figure], after[figure], better ? Change::kBetter : Change::kWorse});
  }
  if (differences.size() != first) return;
  const std::string shown = "instructions_per_weight";
  differences.push_back({before.name, shown, before[shown], after[shown], Change::kSame});
}

std::string markdown_text(const std::string& text) {
  std::string escaped;
  for (const char c : text) {
    if (std::string_view("\\`*_[]<>|&~@#$!").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c == '\n' || c == '\r' ? ' ' : c;
  }
  return escaped;
}

}  // namespace

std::vector<Difference> compare_rows(const std::vector<Row>& before, const std::vector<Row>& after, double threshold) {
  require_same_hardware(before, after);
  std::vector<Difference> differences;
  for (const Row& old : before) {
    if (old.is_baseline()) continue;
    const auto found =
        std::ranges::find_if(after, [&](const Row& row) { return row.name == old.name && row.mode == old.mode; });
    if (found == after.end()) {
      differences.push_back({.row = old.name, .change = Change::kMissing});
    } else if (old.is_counted()) {
      compare_counts(old, *found, threshold, differences);
    } else {
      differences.push_back(
          {old.name, "time", old["seconds"], (*found)["seconds"], compare_times(old, *found, threshold)});
    }
  }
  for (const Row& row : after) {
    if (!row.is_baseline() && std::ranges::count(before, row.name, &Row::name) == 0)
      differences.push_back({.row = row.name, .change = Change::kNew});
  }
  return differences;
}

std::vector<Difference> compare_runs(const Run& before, const Run& after, double threshold) {
  std::vector<Difference> differences = compare_rows(before.rows, after.rows, threshold);
  for (const auto& [kernel, status] : after.not_passed)
    differences.push_back({.row = kernel, .change = status == Status::kFault ? Change::kWrong : Change::kUnchecked});
  for (const auto& [kernel, status] : before.not_passed) {
    if (after.not_passed.contains(kernel)) continue;
    differences.push_back({.row = kernel, .change = status == Status::kFault ? Change::kWasWrong : Change::kUnchecked});
  }
  return differences;
}

Status status_of(const std::vector<Difference>& differences) {
  using enum Change;
  const auto count = [&](Change change) { return std::ranges::count(differences, change, &Difference::change); };
  if (count(kSlower) + count(kWorse) + count(kMissing) + count(kWrong) != 0) return Status::kFault;
  if (count(kTooNoisy) + count(kWasWrong) + count(kUnchecked) + count(kTimedDifferently) != 0)
    return Status::kUnchecked;
  return count(kNew) == std::ssize(differences) ? Status::kUnchecked : Status::kPassed;
}

const char* change_name(Change change) {
  constexpr std::array kNames{"same",    "faster", "slower", "better",       "worse",     "too noisy to tell",
                              "missing", "new",    "wrong",  "wrong before", "unchecked", "held in one run only"};
  return kNames.at(static_cast<std::size_t>(change));
}

std::string markdown_table(const std::vector<Difference>& differences) {
  constexpr double kPercent = 100;
  std::string table = "| Row | Figure | Before | After | Change | Verdict |\n|---|---|--:|--:|--:|---|\n";
  std::map<Change, int> totals;
  for (const Difference& difference : differences) {
    const auto cell = [&](const std::optional<double>& value) {
      if (!value) return std::string();
      return difference.figure == "time" ? describe_seconds(*value) : fmt::format("{:.5g}", *value);
    };
    const double before = difference.before.value_or(0);
    table +=
        fmt::format(status_of({difference}) == Status::kFault ? fmt::runtime("| {} | {} | {} | {} | {} | **{}** |\n")
                                                              : fmt::runtime("| {} | {} | {} | {} | {} | {} |\n"),
                    markdown_text(difference.row), difference.figure, cell(difference.before), cell(difference.after),
                    before == 0 ? "" : fmt::format("{:+.1f}%", kPercent * (difference.after.value_or(0) / before - 1)),
                    change_name(difference.change));
    ++totals[difference.change];
  }
  std::vector<std::string> summary;
  summary.reserve(totals.size());
  for (const auto& [change, count] : totals) summary.push_back(fmt::format("{} {}", count, change_name(change)));
  if (totals.contains(Change::kTimedDifferently))
    table +=
        "\nWithout a held stream, a time may be the host's for launching. It cannot be compared with a held one.\n";
  return fmt::format("{}\n{}\n", table,
                     summary.empty() ? "Neither run has a row." : fmt::format("{}.", fmt::join(summary, ", ")));
}

}  // namespace quantcheck::bench
