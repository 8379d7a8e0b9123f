// record_instructions record FILE   runs every probe that the CUDA device can, and saves operands and results.
// record_instructions replay FILE   runs a recording's operands again, and compares; under `quantcheck sim`, that
//                                   holds the simulator to the GPU that made the recording.
// record_instructions ptx           prints the probes.
#include <cuda_runtime_api.h>

#include <array>

#include "io/files.hpp"
#include "io/safetensors.hpp"
#include "recorder/cuda_errors.hpp"
#include "recorder/probes.hpp"
#include "reference/errors.hpp"

namespace quantcheck::recorder {
namespace {

constexpr const char* kRecordingFormat = "quantcheck-instructions 1";

class ProbeRunner {
 public:
  ProbeRunner() {
    must(cudaGetDeviceProperties(&device_, 0));
    must(cudaMalloc(&operands_, sizeof(std::uint64_t) * kProbeThreads * kProbeSources));
    must(cudaMalloc(&results_, sizeof(std::uint64_t) * kProbeThreads));
  }

  [[nodiscard]] std::string device_name() const { return device_.name; }
  [[nodiscard]] bool can_run(const Probe& probe) const {
    return probe.architecture <= 10 * device_.major + device_.minor;
  }

  // Each probe is a module of its own, for the first architecture that has its instruction.
  Tensor run(const Probe& probe, const Tensor& operands) {
    require(can_run(probe), "'{}' needs sm_{}, which {} is not; `quantcheck sim` has --card", probe.statement,
            probe.architecture, device_name());
    require(operands.spec() == TensorSpec{DType::kU64, {kProbeThreads, kProbeSources}}, "operands cannot be {}",
            operands.spec().describe());
    Tensor results({DType::kU64, {kProbeThreads}});
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    std::array<void*, 2> arguments{static_cast<void*>(&operands_), static_cast<void*>(&results_)};
    const std::string text = probe_module({&probe, 1});
    must(cudaLibraryLoadData(&library, text.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    must(cudaLibraryGetKernel(&kernel, library, "probe0"));
    must(cudaMemcpy(operands_, operands.bytes().data(), operands.bytes().size(), cudaMemcpyHostToDevice));
    must(cudaMemset(results_, 0, results.bytes().size()));
    must(cudaLaunchKernel(kernel, 1, kProbeThreads, arguments.data(), 0, nullptr));
    must(cudaMemcpy(results.bytes().data(), results_, results.bytes().size(), cudaMemcpyDeviceToHost));
    must(cudaLibraryUnload(library));
    return results;
  }

 private:
  cudaDeviceProp device_{};
  void* operands_ = nullptr;
  void* results_ = nullptr;
};

std::string operands_name(const Probe& probe) { return "operands " + probe.signature(); }

int record(const std::string& path) {
  ProbeRunner runner;
  TensorMap tensors;
  int recorded = 0;
  for (const Probe& probe : all_probes()) {
    if (!runner.can_run(probe)) continue;
    tensors[probe.statement] = runner.run(probe, tensors[operands_name(probe)] = edge_operands(probe));
    ++recorded;
  }
  write_file_atomically(
      path, serialize_safetensors(tensors, {{"format", kRecordingFormat}, {"device", runner.device_name()}}));
  fmt::print("Recorded {} of {} forms of instruction on {}\n", recorded, all_probes().size(), runner.device_name());
  return 0;
}

int replay(const std::string& path) {
  const SafetensorsFile file(path);
  require(metadata_named(file.metadata(), "format") == kRecordingFormat, "{} is not a recording in the format '{}'",
          path, kRecordingFormat);
  ProbeRunner runner;
  int replayed = 0;
  int different = 0;
  for (const Probe& probe : all_probes()) {
    if (!file.entries().contains(probe.statement)) continue;
    const Tensor operands = file.read(operands_name(probe));
    const Tensor recorded = file.read(probe.statement);
    const Tensor results = runner.run(probe, operands);
    require(recorded.spec() == results.spec(), "{}: the results of '{}' cannot be {}", path, probe.statement,
            recorded.spec().describe());
    ++replayed;
    for (Index thread = 0; thread < kProbeThreads; ++thread) {
      if (probe.agrees(results.bits_at(thread), recorded.bits_at(thread), operands, thread)) continue;
      const auto source = [&](int number) { return operands.bits_at(thread * kProbeSources + number); };
      fmt::print("{} on {:#x}, {:#x}, {:#x}, {:#x} gives {:#x}; recorded is {:#x}\n", probe.statement, source(0),
                 source(1), source(2), source(3), results.bits_at(thread), recorded.bits_at(thread));
      ++different;
      break;
    }
  }
  fmt::print("{} of {} forms differ from {}; {} are not in the recording\n", different, replayed,
             metadata_named(file.metadata(), "device"), all_probes().size() - replayed);
  return different == 0 && replayed > 0 ? 0 : 1;
}

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 2 && arguments[0] == "record") return record(arguments[1]);
  if (arguments.size() == 2 && arguments[0] == "replay") return replay(arguments[1]);
  require(arguments == std::vector<std::string>{"ptx"}, "usage: record_instructions record FILE | replay FILE | ptx");
  fmt::print("{}", probe_module(all_probes()));
  return 0;
}

}  // namespace
}  // namespace quantcheck::recorder

int main(int count, char** arguments) {
  try {
    return quantcheck::recorder::run({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "record_instructions: %s\n", error.what());
    return 2;
  }
}
