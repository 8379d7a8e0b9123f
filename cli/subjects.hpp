// From the command line's names and files to kernels that can be run.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/user_files.hpp"
#include "device/runner/runner.hpp"
#include "properties/case_file.hpp"
#include "properties/suppressions.hpp"

namespace quantcheck::cli {

int usual_jobs();  // One for each core.

struct SubjectFlags {
  std::vector<std::string> subjects;  // Globs over the built-in kernels, sources and plug-ins.
  std::string only = "*";
  std::string device_flag = "auto";  // As it was typed.
  std::optional<int> timeout_seconds;
  std::string architecture;
  std::string card;
  std::string suppress;
  int jobs = usual_jobs();
  std::vector<std::string> include_folders;
  std::vector<std::string> definitions;
  std::vector<std::string> nvcc_options;  // All others.
  // The subjects are an earlier run's: a kernel that is gone is no error, and none does not stand for all.
  bool may_select_nothing = false;

  // `then` runs once they are parsed.
  void add_to(CLI::App& command, std::function<void()> then);
  // Throws an InputError for an unknown name.
  [[nodiscard]] DeviceChoice device() const { return parse_device_choice(device_flag); }
  [[nodiscard]] std::vector<std::string> globs() const;
  [[nodiscard]] std::vector<std::string> inputs() const;  // All that may name a file.
  // Takes an earlier run's card and architecture, unless the command line names its own.
  void default_to_card_of(const Provenance& provenance);
};

struct Selection {
  std::unique_ptr<Runner> runner;
  std::vector<Subject*> subjects;
  Provenance provenance;  // Of the whole run.
  UserFiles files;
  Suppressions suppressions;

  // Empty of files for a built-in kernel.
  [[nodiscard]] Provenance provenance_of(const KernelInfo& kernel) const;
  // The subject that has the name and the files of another selection's; or null.
  [[nodiscard]] Subject* find_same(const Selection& other, const KernelInfo& kernel) const;
};

// Without any subject, all built-in kernels. Throws an InputError for a glob that matches nothing, and leaves files
// that do not build or load in `files.broken`. The runner also loads the plug-ins `companions`, whose kernels are not
// selected.
Selection select_what_loads(const SubjectFlags& flags, const std::vector<std::string>& companions = {});
// Likewise, but throws for a broken file too.
Selection select_subjects(const SubjectFlags& flags, const std::vector<std::string>& companions = {});

// Leaves out each built-in kernel whose `accepts` rules take none of the cases, if another kernel takes those of its
// contract. So stored cases keep their verdict when a kernel with narrower rules is added.
void drop_unneeded_builtins(Selection& selection, const std::vector<const Case*>& cases);

// With `--device auto` on a machine with a GPU: the same kernels, as a machine without one would run them.
std::optional<Selection> select_for_simulator(const Selection& on_gpu, SubjectFlags flags);

bool names_a_file(const std::string& subject);
bool matches_glob(const std::string& glob, const std::string& name);
bool matches_kernel(const std::string& glob, const KernelInfo& kernel);

// CLI11 would let "-1" wrap around.
CLI::Option* add_seed_flag(CLI::App& command, std::uint64_t& seed, const std::string& description);

// What follows "--" on the command line: a program for `sim`, and otherwise options for nvcc. It bypasses the parser,
// which would reinterpret some of it.
std::vector<std::string>& trailing_arguments();
std::vector<std::string>& own_arguments();  // What precedes it.

// The words with which a command names those files, and compiles them as they were compiled.
std::vector<std::string> arguments_for(const Provenance& provenance);
// Only the command line names code. Where a file does, this throws an InputError that gives the user's command with
// `arguments` added.
[[noreturn]] void refuse_code_named_by(const std::string& file, const std::vector<std::string>& arguments);

}  // namespace quantcheck::cli
