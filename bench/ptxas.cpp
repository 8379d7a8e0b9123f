#include "bench/ptxas.hpp"

#include <regex>

#include "device/process.hpp"
#include "io/files.hpp"
#include "io/scratch_folder.hpp"
#include "reference/errors.hpp"

namespace quantcheck::bench {
namespace {

std::string first_match(const std::string& text, const char* pattern) {
  std::smatch match;
  require(std::regex_search(text, match, std::regex(pattern)), "'{}' was not found in ptxas's input or output",
          pattern);
  return match[1];
}

}  // namespace

std::string Ptxas::run(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), program_);
  const Transcribed run = reading("--ptxas", [&] { return run_and_transcribe({arguments}); });
  require(run.succeeded(), "{} {}: {}", program_, run.ending.describe(), run.text);
  return run.text;
}

std::string Ptxas::version() const { return first_match(run({"--version"}), ", V([0-9.]+)"); }

Resources Ptxas::assemble(const LaunchedFunction& function) const {
  const ScratchFolder scratch;
  write_file_atomically(scratch / "module.ptx", function.ptx);
  const std::string said =
      run({"--verbose", "--gpu-name", first_match(function.ptx, R"(\.target +(sm_\w+))"), "--entry", function.entry,
           "--output-file", scratch / "module.cubin", scratch / "module.ptx"});
  return {std::stoi(first_match(said, "Used ([0-9]+) registers")),
          std::stoi(first_match(said, "([0-9]+) bytes spill stores"))};
}

Resources Ptxas::resources(const std::vector<LaunchedFunction>& functions) {
  Resources total;
  for (const LaunchedFunction& function : functions) {
    const std::size_t key = std::hash<std::string>()(function.entry + function.ptx);
    if (!known_.contains(key)) known_[key] = assemble(function);
    total = {std::max(total.registers, known_[key].registers), total.spill_bytes + known_[key].spill_bytes};
  }
  return total;
}

}  // namespace quantcheck::bench
