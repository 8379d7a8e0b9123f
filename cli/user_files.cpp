#include "cli/user_files.hpp"

#include "cli/terminal.hpp"
#include "device/compiler/compiler.hpp"
#include "device/simulation/cards.hpp"

namespace quantcheck::cli {
namespace {

CompilerOptions compiler_options(const Provenance& provenance, RunnerOptions runner) {
  runner.plugins.clear();
  if (!provenance.architecture.empty()) return {runner.installation, provenance.nvcc_options, provenance.architecture};
  const Runner probe(runner);
  const bool for_gpu = probe.device() == DeviceKind::kGpu;
  return {runner.installation, provenance.nvcc_options, for_gpu ? target_of(probe.gpu().architecture) : "sm_80"};
}

// ptxas names the target when it lacks an instruction.
std::string with_advice(std::string message, const Provenance& provenance) {
  if (provenance.architecture.empty() && message.find(".target") != std::string::npos)
    message += "\nFor a later architecture, name a card, such as --card h100.";
  return message;
}

void add_plugin(UserFiles& files, const std::string& plugin, std::vector<std::string> made_from) {
  if (files.made_from.emplace(plugin, std::move(made_from)).second) files.plugins.push_back(plugin);
}

}  // namespace

UserFiles build_plugins(const Provenance& provenance, const RunnerOptions& runner) {
  UserFiles files;
  const auto attempt = [&](const std::string& source, const auto& step) {
    replace_progress("Compiling " + source);
    try {
      step();
    } catch (const CompileError& error) {
      files.broken.push_back(
          {source, {FindingKind::kDoesNotCompile, with_advice(error.what(), provenance), Status::kBadInput}});
    }
    replace_progress("");
  };
  for (const std::string& file : provenance.files) {
    if (!is_source_file(file)) add_plugin(files, file, {file});
  }
  if (std::ranges::none_of(provenance.files, is_source_file)) return files;

  const Compiler compiler(compiler_options(provenance, runner));
  std::vector<std::pair<std::string, std::filesystem::path>> adapters;
  std::vector<std::string> shared_sources;
  std::vector<std::filesystem::path> shared_objects;
  for (const std::string& source : provenance.files) {
    if (!is_source_file(source)) continue;
    attempt(source, [&] {
      const CompiledSource compiled = compiler.compile(source);
      if (compiled.is_plugin) {
        adapters.emplace_back(source, compiled.object);
      } else {
        shared_sources.push_back(source);
        shared_objects.push_back(compiled.object);
      }
    });
  }
  if (adapters.empty() && files.broken.empty()) {
    files.broken.push_back({shared_sources[0],
                            {FindingKind::kBadInput,
                             "no source includes <quantcheck/kernel.hpp>; `quantcheck new CONTRACT` writes an adapter",
                             Status::kBadInput}});
  }
  for (const auto& adapter : adapters) {
    std::vector<std::filesystem::path> objects = shared_objects;
    std::vector<std::string> sources = shared_sources;
    objects.insert(objects.begin(), adapter.second);
    sources.insert(sources.begin(), adapter.first);
    attempt(adapter.first, [&] { add_plugin(files, compiler.link(objects), sources); });
  }
  return files;
}

void set_aside_unloadable(UserFiles& files, const RunnerOptions& runner) {
  RunnerOptions alone = runner;
  alone.plugins.clear();
  const Runner without_any(alone);  // What fails here is no plug-in's fault.
  std::erase_if(files.plugins, [&](const std::string& plugin) {
    alone.plugins = {plugin};
    try {
      const Runner trial(alone);
      return false;
    } catch (const InputError& error) {
      files.broken.push_back(
          {files.made_from.at(plugin).front(), {FindingKind::kDoesNotLoad, error.what(), Status::kBadInput}});
      return true;
    }
  });
}

}  // namespace quantcheck::cli
