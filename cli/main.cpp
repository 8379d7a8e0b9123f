#include <CLI/CLI.hpp>

#include "cli/commands.hpp"
#include "cli/interruption.hpp"
#include "cli/subjects.hpp"
#include "cli/terminal.hpp"
#include "device/engine/engine.hpp"
#include "device/runner/runner_service.hpp"
#include "io/temporary.hpp"
#include "reference/errors.hpp"

namespace quantcheck::cli {
namespace {

// An empty value is nearly always a shell variable that was not set. Taken for an absent flag, it would drop a check.
void refuse_empty_values(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    const bool may_be_empty = option->check_lname("prompt") || option->check_lname("workers");
    if (option->get_expected_min() == 0 || may_be_empty) continue;
    option->check([](const std::string& value) { return value.empty() ? "its value is empty" : ""; });
  }
  for (CLI::App* inner : command.get_subcommands({})) refuse_empty_values(*inner);
}

int run_command(int count, char** arguments) {
  CLI::App app("The test oracle for LLM weight-quantization kernels. It needs no GPU.", "quantcheck");
  app.set_version_flag("--version", "QuantCheck " QUANTCHECK_VERSION);
  app.footer(
      "Exit status: 0 all is right, 1 a fault was found, 2 bad usage or input, 3 something could not be checked.");
  app.require_subcommand(0, 1);
  int status = 0;
  char** const end = arguments + count;
  char** const own_end = std::find(arguments, end, std::string_view("--"));
  trailing_arguments().assign(own_end == end ? end : own_end + 1, end);
  for (const auto add :
       {add_check_command, add_declare_command, add_replay_command, add_list_command, add_new_command, add_sim_command,
        add_golden_command, add_checkpoint_commands, add_bench_command, add_compare_command, add_convert_command,
        add_infer_command, add_perplexity_command, add_worker_command, add_doctor_command})
    add(app, status);
  add_help_examples(app);
  refuse_empty_values(app);
  app.add_subcommand("runner")->group("")->callback([] { serve_as_runner(Installation::of_this_process()); });
  std::vector<std::string> own(arguments + 1, own_end);
  own_arguments() = own;
  // A runner's end is its kernel's verdict, so its signals stay as they are.
  if (own != std::vector<std::string>{"runner"}) clean_up_when_interrupted();
  spell_out_convert_flags(own);
  try {
    app.parse(std::vector<std::string>(own.rbegin(), own.rend()));
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    std::ostringstream complaint;
    const int code = app.exit(error, help, complaint);
    print_text(help.str());
    print_error(complaint.str());
    return code == 0 ? 0 : static_cast<int>(Status::kBadInput);
  }
  require(!app.get_subcommands().empty(), "a command is missing\n\n{}", app.help());
  return status;
}

int complain(const char* cause, Status status) {
  // A signal may have caused the error, and then that is how the program ends.
  Temporary::hold().unlock();
  print_error(fmt::format("quantcheck: {}\n", cause));
  return static_cast<int>(status);
}

}  // namespace
}  // namespace quantcheck::cli

int main(int count, char** arguments) {
  using quantcheck::Status;
  using quantcheck::cli::complain;
  try {
    return quantcheck::cli::run_command(count, arguments);
  } catch (const quantcheck::Unsupported& error) {
    return complain(error.what(), Status::kUnchecked);
  } catch (const quantcheck::KernelFault& fault) {
    return complain(fault.what(), fault.severity);
  } catch (const std::bad_alloc&) {
    return complain("out of memory", Status::kUnchecked);
  } catch (const std::exception& error) {
    return complain(error.what(), Status::kBadInput);
  }
}
