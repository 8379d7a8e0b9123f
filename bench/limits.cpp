#include "bench/limits.hpp"

#include <fmt/format.h>

namespace quantcheck::bench {
namespace {

// A GPU's copy reaches 80% to 90% of its memory's peak. A CPU's also reads what it overwrites, and its caches can be
// larger than the rotation.
constexpr double kMostGpuMemoryShare = 1.5;
constexpr double kMostHostMemoryShare = 8;
// 8-bit inputs double a GPU's rate, and on some so do 16-bit sums. A CPU's matrix units gain more.
constexpr double kMostGpuArithmeticShare = 4.5;
constexpr double kMostHostArithmeticShare = 64;
// A kernel may drop the zero points of a symmetric layer, or narrow its scales, but not half of the codes.
constexpr double kLeastBytesRead = 0.5;

Finding impossible(const Row& row, const std::string& figure) {
  return {FindingKind::kBeyondLimit, fmt::format("{} {}, so it cannot have done all its work", row.name, figure)};
}

}  // namespace

void add_ratios(Row& row, const Yardsticks& yardsticks, const Limits& limits) {
  if (row.is_counted() || row.is_baseline()) return;
  const auto [baseline, floor, peer] = yardsticks;
  if (baseline != nullptr) {
    row.figures["baseline_seconds"] = (*baseline)["seconds"];
    const double speedup = (*baseline)["seconds"] / row["seconds"];
    row.figures.insert(row.size.m != 0 ? std::pair{"speedup", speedup} : std::pair{"products", 1 / speedup});
  }
  if (floor != nullptr) {
    row.figures["floor_seconds"] = (*floor)["seconds"];
    row.figures["share_of_floor"] = (*floor)["seconds"] / row["seconds"];
  }
  if (peer != nullptr) {
    row.figures["peer_seconds"] = (*peer)["seconds"];
    row.figures["speedup_over_peer"] = (*peer)["seconds"] / row["seconds"];
  } else {
    row.figures.erase("peer_is_simpler");
  }
  if (limits.bytes_per_second == 0 || limits.operations_per_second == 0) return;
  row.figures["memory_share"] = row["bytes_per_second"] / limits.bytes_per_second;
  row.figures["arithmetic_share"] =
      row.has("operations_per_second") ? row["operations_per_second"] / limits.operations_per_second : 0;
  row.figures["share_of_limit"] = std::max(row["memory_share"], row["arithmetic_share"]);
}

std::optional<Finding> beyond_limits(const Row& row) {
  if (row.size.m == 0 || row.is_baseline()) return std::nullopt;
  if (row.is_counted() && row["library_calls"] == 0 && row["bytes_over_minimum"] < kLeastBytesRead)
    return impossible(row, fmt::format("reads {:.2f} of its weights", row["bytes_over_minimum"]));
  if (!row.has("share_of_limit")) return std::nullopt;
  const bool on_gpu = row.device == DeviceKind::kGpu;
  if (row.mode != "warm" && row["memory_share"] > (on_gpu ? kMostGpuMemoryShare : kMostHostMemoryShare))
    return impossible(
        row, fmt::format("would read cold weights {:.1f} times as fast as the device copies", row["memory_share"]));
  if (row["arithmetic_share"] > (on_gpu ? kMostGpuArithmeticShare : kMostHostArithmeticShare))
    return impossible(
        row, fmt::format("would multiply {:.1f} times as fast as the device's library", row["arithmetic_share"]));
  return std::nullopt;
}

}  // namespace quantcheck::bench
