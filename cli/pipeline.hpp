// What `convert`, `infer` and `perplexity` share: devices, chosen kernels, --verify, and the end of their reports.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/outputs.hpp"
#include "cli/terminal.hpp"
#include "properties/live_judge.hpp"
#include "quant/text.hpp"

namespace quantcheck::cli {

struct PipelineFlags {
  OutputFile json;
  quant::RuntimeOptions runtime{Installation::of_this_process()};
  std::string device_flag = "auto";  // As it was typed. The Pipeline parses it into the runtime's options.
  std::vector<std::string> kernels;
  bool verify = false;

  void add_devices_to(CLI::App& command);  // With the choice of kernels.
  void add_to(CLI::App& command);
  // Files become absolute, so that a job can be resumed from anywhere.
  [[nodiscard]] std::vector<std::string> resolved_kernels() const;
};

class Pipeline {
 public:
  // Compiles the sources among the kernels, and prints the device.
  explicit Pipeline(const PipelineFlags& flags);

  // Prints which kernels ran and what was verified, completes the report and writes it. Returns the exit status.
  int finish(const nlohmann::ordered_json& report, Status status = Status::kPassed);

 private:
  quant::RuntimeOptions options_from(const PipelineFlags& flags);
  nlohmann::ordered_json report_layer_kernels() const;

  OutputFile json_;
  LiveJudge judge_;

 public:
  quant::Runtime runtime;
};

// Above `low`, and up to `high`. The parser's own range lets NaN through.
CLI::Validator real_between(double low, double high);

}  // namespace quantcheck::cli
