// A benchmark's results. On disk they are Google Benchmark's JSON, in which one entry for each row carries our fields.
#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

#include "bench/shapes.hpp"
#include "device/device_kind.hpp"
#include "device/finding.hpp"

namespace quantcheck::bench {

using Document = nlohmann::ordered_json;

constexpr const char* kResultsFormat = "quantcheck-bench";
constexpr int kResultsVersion = 1;
constexpr const char* kFp8Contract = "fp8.matmul";  // Its peer is cuBLASLt.

struct Row {
  std::string name;  // The same in every run: "gptq.matmul.mma/16x4096x4096/cold".
  std::string kernel;
  std::string contract;  // Empty for a baseline.
  DeviceKind device = DeviceKind::kCpu;
  std::string hardware;
  std::string mode;  // "cold", "lone", "warm" or "graph"; on the simulator, "counts".
  Size size;
  std::map<std::string, double> figures;  // docs/benchmarks.md lists them.
  // The rows that it is related to, by their names without the mode. Each may be empty.
  std::string dense;
  std::string floor;
  std::string peer;

  [[nodiscard]] bool has(const std::string& figure) const { return figures.contains(figure); }
  [[nodiscard]] double operator[](const std::string& figure) const { return figures.at(figure); }
  [[nodiscard]] bool is_counted() const { return mode == "counts"; }
  [[nodiscard]] bool is_baseline() const { return contract.empty(); }
  // The host's rate of launching had no part in its time.
  [[nodiscard]] bool is_held() const { return has("held") && figures.at("held") != 0; }
  // Whose dense product its speed-up is over.
  [[nodiscard]] const char* dense_library() const {
    return device == DeviceKind::kGpu ? "cuBLAS fp16" : "OpenBLAS fp32";
  }
};

struct Measurement {
  Row row;
  std::vector<Document> entries;  // Google Benchmark's: each repetition, and the aggregates.
};

Document results_document(const Document& context, const std::vector<Measurement>& measurements);

struct Run {
  std::vector<Row> rows;
  std::map<std::string, Status> not_passed;  // The kernels that were wrong or unchecked.
};

// Throws an InputError that names the file and the field.
Run read_run(const std::filesystem::path& path);

std::string describe_seconds(double seconds);  // "12.3 us"
// Its figures as phrases, such as "12.3 us" and "2.9x cuBLAS".
std::vector<std::string> describe_figures(const Row& row);

}  // namespace quantcheck::bench
