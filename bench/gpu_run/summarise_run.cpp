// Prints the table "On a GPU" of docs/performance.md from a run's benchmark results.
// Usage: summarise_run RESULTS.json...
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <iostream>
#include <set>
#include <span>

#include "bench/results.hpp"

namespace quantcheck::bench {
namespace {

constexpr Index kSquareSide = 8192;
constexpr const char* kFourBitKernel = "gptq.matmul.wgmma";
constexpr const char* kUnmeasured = "Not measured on a GPU";

struct Target {
  std::string what;
  std::string against;
  std::string target;
  std::string kernel;
  std::vector<Index> rows;  // None for a kernel that is no product.
  std::string mode;
  std::string figure;
};

std::vector<Target> targets() {
  return {{"4 bits, M = 1; 16", "cuBLAS fp16", "3.3x", kFourBitKernel, {1, 16}, "cold", "speedup"},
          {"The same, as a lone launch", "cuBLAS fp16", "", kFourBitKernel, {1, 16}, "lone", "speedup"},
          {"The same, in a chain",
           "A kernel that only reads the weights",
           "",
           kFourBitKernel,
           {1, 16},
           "cold",
           "share_of_floor"},
          {"4 bits, M = 64; 128", "cuBLAS fp16", "2.2x; 1.3x", kFourBitKernel, {64, 128}, "cold", "speedup"},
          {"4 bits, M = 256; 1024; 4096", "cuBLAS fp16", "0.9x", kFourBitKernel, {256, 1024, 4096}, "cold", "speedup"},
          {"4 bits with `mma.sync`, M = 1; 16", "cuBLAS fp16", "", "gptq.matmul.mma", {1, 16}, "cold", "speedup"},
          {"Block FP8, M = 4096", "cuBLASLt's FP8", "0.85x", "fp8.matmul.wgmma", {4096}, "cold", "speedup_over_peer"},
          {"EXL2 GPTQ of 4096 x 4096, factor given",
           "Upstream's two launches for every row",
           "5x",
           "exl2.gptq.cuda",
           {},
           "cold",
           "speedup_over_peer"}};
}

bool is_measured_square(const Row& row) {
  return row.device == DeviceKind::kGpu && row.size.k == kSquareSide && row.size.n == kSquareSide;
}

std::string describe_ratio(double ratio, const Row& row) {
  const bool has_simpler_peer = row.has("peer_is_simpler") && row["peer_is_simpler"] != 0;
  return fmt::format("{:.2f}x{}{}", ratio, row.is_held() ? "" : " (stream not held)",
                     has_simpler_peer ? " (over tensor-wide scales)" : "");
}

std::string figure_of(const Target& target, const std::vector<Row>& rows) {
  std::vector<std::string> figures;
  for (const Index m : target.rows.empty() ? std::vector<Index>{0} : target.rows) {
    const auto found = std::ranges::find_if(rows, [&](const Row& row) {
      const bool has_size =
          target.rows.empty() ? row.device == DeviceKind::kGpu : is_measured_square(row) && row.size.m == m;
      return has_size && row.kernel == target.kernel && row.mode == target.mode && row.has(target.figure);
    });
    figures.push_back(found == rows.end() ? kUnmeasured : describe_ratio((*found)[target.figure], *found));
  }
  if (std::ranges::count(figures, kUnmeasured) == std::ssize(figures)) return kUnmeasured;
  return fmt::format("{}", fmt::join(figures, "; "));
}

// Each other product that was measured in one run with ours. Its name is its author's text.
void add_peers(const std::vector<Row>& rows, std::vector<std::string>& lines) {
  for (const Row& ours : rows) {
    if (ours.kernel != kFourBitKernel || !is_measured_square(ours) || ours.mode != "cold") continue;
    for (const Row& peer : rows) {
      const bool is_ours =
          peer.kernel.ends_with(".wgmma") || peer.kernel == "gptq.matmul.mma" || peer.kernel.starts_with("baseline.");
      if (is_ours || peer.size != ours.size || peer.mode != ours.mode) continue;
      std::string name = peer.kernel;
      std::ranges::replace_if(name, [](char c) { return c == '`' || c == '|' || c == '\n'; }, ' ');
      lines.push_back(fmt::format("| 4 bits, M = {} | `{}` | Ahead | {} |", ours.size.m, name,
                                  describe_ratio(peer["seconds"] / ours["seconds"], ours)));
    }
  }
}

void summarise(std::span<char*> files) {
  std::vector<Row> rows;
  std::vector<std::string> peers;
  std::set<std::string> remarks;
  for (const char* file : files) {
    const Run run = read_run(file);
    rows.insert(rows.end(), run.rows.begin(), run.rows.end());
    add_peers(run.rows, peers);
    for (const auto& [kernel, status] : run.not_passed)
      remarks.insert(fmt::format("`{}` did not pass, and has no figure in that step.", kernel));
  }
  for (const Row& row : rows) {
    if (row.device == DeviceKind::kGpu) remarks.insert("Measured on: " + row.hardware + ".");
  }
  if (peers.empty())
    peers.push_back(fmt::format("| 4 bits, M = 1; 16 | vLLM's Marlin, in the same run | Ahead | {} |", kUnmeasured));

  std::cout << "| What | Against | Target | Figure |\n|---|---|---|---|\n";
  for (const Target& target : targets())
    std::cout << fmt::format("| {} | {} | {} | {} |\n", target.what, target.against, target.target,
                             figure_of(target, rows));
  for (const std::string& line : peers) std::cout << line << "\n";
  for (const std::string& remark : remarks) std::cout << "\n" << remark << "\n";
}

}  // namespace
}  // namespace quantcheck::bench

int main(int count, char** words) {
  try {
    quantcheck::bench::summarise(std::span(words, count).subspan(1));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return static_cast<int>(quantcheck::Status::kBadInput);
  }
}
