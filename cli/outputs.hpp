// The files that flags name as outputs. One rule holds for all: an output never replaces an input, nor an existing file
// that is not an earlier output of its kind.
#pragma once

#include <CLI/CLI.hpp>
#include <nlohmann/json_fwd.hpp>

#include "io/safetensors.hpp"

namespace quantcheck::cli {

// How an earlier output shows what it is.
struct OutputKind {
  enum Form : std::uint8_t {
    kJson,         // `mark` is its field "format".
    kMarkup,       // `mark` is in its head.
    kSafetensors,  // `mark` is its metadata "quantcheck".
  };

  Form form;
  const char* mark;
};

class OutputFile {
 public:
  OutputFile(const char* flag, OutputKind kind) : flag_(flag), kind_(kind) {}
  static OutputFile json(const char* format) { return {"--json", {OutputKind::kJson, format}}; }

  CLI::Option* add_to(CLI::App& command, const std::string& help) { return command.add_option(flag_, path_, help); }

  [[nodiscard]] const std::string& path() const { return path_; }  // Empty if the flag is not given.
  [[nodiscard]] std::string flag() const { return flag_.substr(flag_.find("--")); }
  [[nodiscard]] const char* mark() const { return kind_.mark; }
  [[nodiscard]] Metadata marked(Metadata metadata) const;

  // Throws an InputError if it cannot be written, or if something else is there.
  void require_replaceable() const;
  // Both do nothing without the flag. They look again at what is there, since a run may be long.
  void write(std::string_view content) const;
  void write_json(const nlohmann::ordered_json& document) const;

 private:
  std::string flag_;
  OutputKind kind_;
  std::string path_;
};

struct CommandFiles {
  std::vector<const OutputFile*> outputs;
  std::vector<std::string> inputs;  // Empty ones are passed over.
  // Folders, or files in them, that are read or written as a model. A new file can change what such a folder means.
  std::vector<std::string> models;
};

// Throws an InputError now, and not after a long run, if an output would break the rule or cannot be written.
void require_safe(const CommandFiles& files);
void require_writable(const std::filesystem::path& path, const std::string& flag);

}  // namespace quantcheck::cli
