#include "cli/subjects.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <thread>

#include "cli/terminal.hpp"
#include "device/compiler/compiler.hpp"
#include "device/cuda_libraries.hpp"
#include "device/simulation/cards.hpp"
#include "properties/case_check.hpp"

namespace quantcheck::cli {
namespace {

Provenance provenance_from(const SubjectFlags& flags) {
  const CardChoice choice = choose_card(flags.card, flags.architecture);
  Provenance provenance{.architecture = choice.architecture, .card = flags.card};
  for (const std::string& subject : flags.subjects) {
    if (!names_a_file(subject)) continue;
    require(std::filesystem::is_regular_file(subject), "{}: there is no such file", subject);
    const std::string path = std::filesystem::canonical(subject);
    if (std::ranges::count(provenance.files, path) == 0) provenance.files.push_back(path);
  }
  for (const std::string& folder : flags.include_folders)
    provenance.nvcc_options.push_back("-I" + std::filesystem::absolute(folder).string());
  for (const std::string& definition : flags.definitions) provenance.nvcc_options.push_back("-D" + definition);
  std::ranges::copy(flags.nvcc_options, std::back_inserter(provenance.nvcc_options));
  return provenance;
}

RunnerOptions runner_options(const SubjectFlags& flags) {
  RunnerOptions options{Installation::of_this_process(), flags.device()};
  if (!flags.card.empty()) {
    require(options.device != DeviceKind::kGpu, "--card names a card to simulate, and the device is gpu");
    if (options.device == kAutoDevice) options.device = DeviceKind::kSim;
  }
  options.card = choose_card(flags.card, flags.architecture).card;
  options.jobs = flags.jobs;
  if (flags.timeout_seconds) options.timeout = std::chrono::seconds(*flags.timeout_seconds);
  return options;
}

std::unique_ptr<Runner> start_runner(RunnerOptions options, const UserFiles& files,
                                     const std::vector<std::string>& companions) {
  for (const std::vector<std::string>* more : {&files.plugins, &companions}) {
    for (const std::string& plugin : *more) {
      if (std::ranges::count(options.plugins, plugin) == 0) options.plugins.push_back(plugin);
    }
  }
  return std::make_unique<Runner>(options);
}

}  // namespace

int usual_jobs() {
  // Each job has runner processes, which may hold large tensors.
  constexpr unsigned kMostUsualJobs = 16;
  return static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, kMostUsualJobs));
}

bool names_a_file(const std::string& subject) {
  return subject.ends_with(".so") || is_source_file(subject) || subject.find('/') != std::string::npos;
}

bool matches_kernel(const std::string& glob, const KernelInfo& kernel) {
  return matches_glob(glob, kernel.name) || matches_glob(glob, kernel.contract);
}

std::vector<std::string>& trailing_arguments() {
  static std::vector<std::string> arguments;
  return arguments;
}

std::vector<std::string>& own_arguments() {
  static std::vector<std::string> arguments;
  return arguments;
}

std::vector<std::string> arguments_for(const Provenance& provenance) {
  std::vector<std::string> words;
  words.reserve(provenance.files.size());
  for (const std::string& file : provenance.files) words.push_back(file.starts_with('-') ? "./" + file : file);
  if (std::ranges::none_of(provenance.files, is_source_file)) return words;

  bool is_for_nvcc = false;
  for (const std::string& option : provenance.nvcc_options) {
    const bool is_ours = option.size() > 2 && (option.starts_with("-I") || option.starts_with("-D"));
    if (!is_ours && !std::exchange(is_for_nvcc, true)) words.emplace_back("--");
    words.push_back(option);
  }
  return words;
}

void refuse_code_named_by(const std::string& file, const std::vector<std::string>& arguments) {
  std::vector<std::string> words{"quantcheck"};
  std::ranges::copy(own_arguments(), std::back_inserter(words));
  std::ranges::copy(arguments, std::back_inserter(words));
  reject(
      "{} is for kernels that are not built in, and only the command line may name code. If you trust it, run:\n  {}",
      file, shell_command(words));
}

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

void SubjectFlags::add_to(CLI::App& command, std::function<void()> then) {
  constexpr int kDay = 86400;
  constexpr int kMostJobs = 256;
  command.add_option("subjects", subjects,
                     "Sources (.cu, .cpp), plug-ins (.so), and globs over the built-in kernels' names or contracts; by "
                     "default all built-in kernels");
  command.add_option("--only", only, "Keep only the kernels, a plug-in's too, that match this glob");
  command.add_option("--device", device_flag, "auto, gpu, sim or cpu; auto is sim, and also the GPU if there is one")
      ->envname("QUANTCHECK_DEVICE")
      ->capture_default_str();
  command.add_option("--timeout", timeout_seconds, "Seconds after which a case counts as a hang")
      ->check(CLI::Range(1, kDay));
  command.add_option("--arch", architecture,
                     "What to compile for, such as sm_90a; by default the card's, the GPU's own, or sm_80");
  command.add_option("--card", card, "The card to simulate: a100, l4 or h100; by default that of --arch");
  command.add_option("--suppress", suppress, "A file of hazards to accept, each with a reason");
  command.add_option("--jobs", jobs, "Cases that run side by side; by default one for each core, up to 16")
      ->envname("QUANTCHECK_JOBS")
      ->check(CLI::Range(1, kMostJobs));
  command.add_option("-I", include_folders, "A folder of headers, for sources")
      ->allow_extra_args(false)
      ->check(CLI::ExistingDirectory);
  command.add_option("-D", definitions, "A macro, for sources")->allow_extra_args(false);
  command.allow_extras();
  command.footer("With sources, any other option goes to nvcc. Those of two words must follow a \"--\".");
  command.callback([this, &command, then = std::move(then)] {
    nvcc_options = command.remaining();
    std::ranges::copy(trailing_arguments(), std::back_inserter(nvcc_options));
    if (!nvcc_options.empty() && std::ranges::none_of(subjects, is_source_file))
      reject("'{}' is no option of {}, and there is no source for nvcc to compile with it", nvcc_options[0],
             command.get_name());
    then();
  });
}

std::vector<std::string> SubjectFlags::globs() const {
  if (subjects.empty() && !may_select_nothing) return {"*"};
  std::vector<std::string> patterns = subjects;
  std::erase_if(patterns, names_a_file);
  return patterns;
}

std::vector<std::string> SubjectFlags::inputs() const {
  std::vector<std::string> files = nvcc_options;
  std::ranges::copy_if(subjects, std::back_inserter(files), names_a_file);
  files.push_back(suppress);
  return files;
}

void SubjectFlags::default_to_card_of(const Provenance& provenance) {
  if (!architecture.empty() || !card.empty()) return;
  architecture = provenance.architecture;
  if (device() != DeviceKind::kGpu) card = provenance.card;
}

Provenance Selection::provenance_of(const KernelInfo& kernel) const {
  const auto found = files.made_from.find(kernel.plugin);
  if (found == files.made_from.end()) return {.architecture = provenance.architecture, .card = provenance.card};
  return {found->second, provenance.nvcc_options, provenance.architecture, provenance.card};
}

Subject* Selection::find_same(const Selection& other, const KernelInfo& kernel) const {
  const auto found = std::ranges::find_if(subjects, [&](const Subject* subject) {
    return subject->info().name == kernel.name &&
           provenance_of(subject->info()).files == other.provenance_of(kernel).files;
  });
  return found == subjects.end() ? nullptr : *found;
}

Selection select_what_loads(const SubjectFlags& flags, const std::vector<std::string>& companions) {
  RunnerOptions options = runner_options(flags);
  const std::vector<std::string> builtin = options.installation.builtin_kernels();
  const std::vector<std::string> globs = flags.globs();
  if (!globs.empty()) options.plugins = builtin;

  Selection selection{.provenance = provenance_from(flags)};
  if (!flags.suppress.empty()) selection.suppressions = load_suppressions(flags.suppress);
  selection.files = build_plugins(selection.provenance, options);
  try {
    selection.runner = start_runner(options, selection.files, companions);
  } catch (const InputError&) {
    set_aside_unloadable(selection.files, options);
    selection.runner = start_runner(options, selection.files, companions);
  }

  const auto& loaded = selection.runner->subjects();
  const auto is_named = [&](const std::string& glob, const KernelInfo& kernel) {
    return std::ranges::count(builtin, kernel.plugin) != 0 && matches_kernel(glob, kernel);
  };
  for (const std::string& glob : globs) {
    require(flags.may_select_nothing ||
                std::ranges::any_of(loaded, [&](const auto& subject) { return is_named(glob, subject->info()); }),
            "no built-in kernel matches '{}'; `quantcheck list` shows them", glob);
  }
  // A glob passes over the built-in kernels for other cards, unless it names no others.
  const auto is_wanted = [&](const std::string& glob, const KernelInfo& kernel) {
    const auto can_run = [&](const auto& other) {
      const KernelInfo& info = other->info();
      return is_named(glob, info) && matches_kernel(flags.only, info) && info.unavailable.empty();
    };
    const bool is_for_other_card = !kernel.architectures.empty() && !kernel.unavailable.empty();
    return is_named(glob, kernel) && !(is_for_other_card && std::ranges::any_of(loaded, can_run));
  };
  for (const auto& subject : loaded) {
    const KernelInfo& kernel = subject->info();
    const bool asked_for = selection.files.made_from.contains(kernel.plugin) ||
                           std::ranges::any_of(globs, [&](const std::string& glob) { return is_wanted(glob, kernel); });
    if (asked_for && matches_kernel(flags.only, kernel)) selection.subjects.push_back(subject.get());
  }
  require(flags.may_select_nothing || !selection.subjects.empty() || !selection.files.broken.empty(),
          "none of those kernels matches '{}'", flags.only);
  return selection;
}

std::optional<Selection> select_for_simulator(const Selection& on_gpu, SubjectFlags flags) {
  if (flags.device() != kAutoDevice || on_gpu.runner->device() != DeviceKind::kGpu) return std::nullopt;
  flags.device_flag = name_of(DeviceKind::kSim);
  Selection usual = select_what_loads(flags);
  if (!flags.architecture.empty() || usual.files.broken.size() <= on_gpu.files.broken.size()) return usual;
  // The source is written for this GPU's architecture, and does not compile for sm_80.
  flags.architecture = target_of(on_gpu.runner->gpu().architecture);
  return select_what_loads(flags);
}

void drop_unneeded_builtins(Selection& selection, const std::vector<const Case*>& cases) {
  const auto takes_a_case = [&](const KernelInfo& kernel) {
    return std::ranges::any_of(cases, [&](const Case* stored) {
      return is_for(*stored, kernel) && !rules_of(kernel, *stored->contract).broken_rule(stored->problem.scalars);
    });
  };
  const Installation& installation = selection.runner->installation();
  const std::vector<Subject*> all = selection.subjects;
  std::erase_if(selection.subjects, [&](const Subject* subject) {
    const KernelInfo& kernel = subject->info();
    const auto stands_in = [&](const Subject* other) {
      const KernelInfo& info = other->info();
      return installation.is_builtin(info.plugin) && info.contract == kernel.contract && takes_a_case(info);
    };
    return installation.is_builtin(kernel.plugin) && !takes_a_case(kernel) && std::ranges::any_of(all, stands_in);
  });
}

Selection select_subjects(const SubjectFlags& flags, const std::vector<std::string>& companions) {
  Selection selection = select_what_loads(flags, companions);
  for (const BrokenFile& file : selection.files.broken) reject("{}: {}", file.path, file.finding.message);
  return selection;
}

}  // namespace quantcheck::cli
