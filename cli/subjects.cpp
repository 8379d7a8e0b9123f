#include "cli/subjects.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>

#include "reference/errors.hpp"

namespace quantcheck::cli {
namespace {

bool names_a_file(const std::string& subject) {
  return subject.ends_with(".so") || subject.ends_with(".cu") || subject.find('/') != std::string::npos;
}

bool matches_kernel(const std::string& glob, const KernelInfo& kernel) {
  return matches_glob(glob, kernel.name) || matches_glob(glob, kernel.contract);
}

std::string plugin_path(const std::string& subject) {
  require(std::filesystem::is_regular_file(subject), "{}: there is no such file", subject);
  require(!subject.ends_with(".cu"), "{} is source; build it as a plug-in first (see docs/plugins.md)", subject);
  return std::filesystem::canonical(subject);
}

}  // namespace

bool matches_glob(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

CLI::Option* add_seed_flag(CLI::App& command, std::uint64_t& seed, const std::string& description) {
  const auto parse = [&seed](const std::string& text) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
    require(error == std::errc() && end == text.data() + text.size(),
            "--seed must be a whole number from 0 to 2^64 - 1, not '{}'", text);
  };
  return command.add_option_function<std::string>("--seed", parse, description)
      ->type_name("N")
      ->default_str(std::to_string(seed));
}

void SubjectFlags::add_device_flags(CLI::App& command) {
  command.add_option("--device", device, "auto, gpu, sim or cpu; auto is the GPU if there is one, and otherwise sim")
      ->envname("QUANTCHECK_DEVICE")
      ->capture_default_str();
  constexpr int kDay = 86400;
  command.add_option("--timeout", timeout_seconds, "Seconds after which a case counts as a hang")
      ->check(CLI::Range(1, kDay))
      ->capture_default_str();
}

void SubjectFlags::add_all(CLI::App& command) {
  command.add_option(
      "subjects", subjects,
      "Globs over the built-in kernels' names or contracts, and plug-ins (.so); by default all built-in kernels");
  command.add_option("--only", only, "Keep only the kernels, a plug-in's too, that match this glob");
  add_device_flags(command);
}

Selection select_subjects(const SubjectFlags& flags, const std::vector<std::string>& companions) {
  const std::string& device = flags.device;
  require(device == "auto" || device == "gpu" || device == "sim" || device == "cpu",
          "--device or QUANTCHECK_DEVICE must be auto, gpu, sim or cpu, not '{}'", device);
  RunnerOptions options{Installation::of_this_process(), device, {}, std::chrono::seconds(flags.timeout_seconds)};
  const std::vector<std::string> builtin = options.installation.builtin_kernels();
  const auto load = [&](const std::vector<std::string>& plugins) {
    for (const std::string& plugin : plugins) {
      if (std::ranges::count(options.plugins, plugin) == 0) options.plugins.push_back(plugin);
    }
  };
  std::vector<std::string> globs;
  std::vector<std::string> files;
  for (const std::string& subject : flags.subjects.empty() ? std::vector<std::string>{"*"} : flags.subjects) {
    const bool is_file = names_a_file(subject);
    (is_file ? files : globs).push_back(is_file ? plugin_path(subject) : subject);
    load(is_file ? std::vector{files.back()} : builtin);
  }
  load(companions);

  Selection selection{std::make_unique<Runner>(options)};
  const auto& loaded = selection.runner->subjects();
  const auto is_named = [&](const std::string& glob, const KernelInfo& kernel) {
    return std::ranges::count(builtin, kernel.plugin) != 0 && matches_kernel(glob, kernel);
  };
  for (const std::string& glob : globs) {
    require(std::ranges::any_of(loaded, [&](const auto& subject) { return is_named(glob, subject->info()); }),
            "no built-in kernel matches '{}'; `quantcheck list` shows them", glob);
  }
  for (const auto& subject : loaded) {
    const KernelInfo& kernel = subject->info();
    const bool asked_for = std::ranges::count(files, kernel.plugin) != 0 ||
                           std::ranges::any_of(globs, [&](const std::string& glob) { return is_named(glob, kernel); });
    if (asked_for && matches_kernel(flags.only, kernel)) selection.subjects.push_back(subject.get());
  }
  require(!selection.subjects.empty(), "none of those kernels matches '{}'", flags.only);
  return selection;
}

}  // namespace quantcheck::cli
