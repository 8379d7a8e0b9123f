// Each function adds a command to the parser. When the command has run, `status` holds the exit status.
#pragma once

#include <CLI/CLI.hpp>

namespace quantcheck::cli {

void add_check_command(CLI::App& app, int& status);
void add_declare_command(CLI::App& app, int& status);
void add_replay_command(CLI::App& app, int& status);
void add_list_command(CLI::App& app, int& status);
void add_new_command(CLI::App& app, int& status);
void add_sim_command(CLI::App& app, int& status);
void add_golden_command(CLI::App& app, int& status);
void add_checkpoint_commands(CLI::App& app, int& status);
void add_bench_command(CLI::App& app, int& status);
void add_compare_command(CLI::App& app, int& status);
void add_convert_command(CLI::App& app, int& status);
void add_infer_command(CLI::App& app, int& status);
void add_perplexity_command(CLI::App& app, int& status);
void add_worker_command(CLI::App& app, int& status);
void add_doctor_command(CLI::App& app, int& status);

// To the command and all below it. Throws if one has none.
void add_help_examples(CLI::App& command);

// Replaces `convert`'s flags of two letters with their long forms.
void spell_out_convert_flags(std::vector<std::string>& arguments);

}  // namespace quantcheck::cli
