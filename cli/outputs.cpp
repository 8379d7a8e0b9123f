#include "cli/outputs.hpp"

#include <nlohmann/json.hpp>

#include "checkpoint/checkpoint.hpp"

namespace quantcheck::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMarkKey = "quantcheck";

bool is_of_kind(const fs::path& file, const OutputKind& kind) {
  constexpr std::size_t kHeadBytes = 512;
  switch (kind.form) {
    case OutputKind::kJson:
      return json_format_of(file) == kind.mark;
    case OutputKind::kMarkup: {
      const std::string head = read_start(file, kHeadBytes);
      return head.starts_with('<') && head.find(kind.mark) != std::string::npos;
    }
    case OutputKind::kSafetensors:
      break;
  }
  const Metadata metadata = metadata_if_any(file);
  return metadata.contains(kMarkKey) && metadata.at(kMarkKey) == kind.mark;
}

// Nothing is stored in a device or a pipe, and the shell has already opened the standard streams for writing.
bool is_stream(const fs::path& path) {
  std::error_code absent;
  return fs::is_other(path, absent) || path == "/dev/stdout" || path == "/dev/stderr";
}

void require_outside_model(const OutputFile& output, const fs::path& model) {
  const fs::path folder = fs::is_regular_file(model) ? fs::absolute(model).parent_path() : model;
  // A file that is named alone may lie among anything, such as earlier outputs.
  const bool is_harmless = folder != model && fs::path(output.path()).extension() == ".safetensors";
  const bool is_inside = is_same_file(fs::absolute(output.path()).parent_path(), folder);
  require(!is_inside || !is_weights_or_config(output.path()) || is_harmless,
          "{}: {} would be taken for a part of the model in {}", output.flag(), output.path(), folder.string());
}

}  // namespace

void require_writable(const fs::path& path, const std::string& flag) {
  require(!fs::is_directory(path), "{}: {} is a folder", flag, path.string());
  fs::path existing = fs::absolute(path);
  while (!fs::exists(existing)) existing = existing.parent_path();
  const bool is_target = existing == fs::absolute(path);
  require((is_target || fs::is_directory(existing)) && access(existing.c_str(), W_OK) == 0, "{}: cannot write {}", flag,
          path.string());
}

Metadata OutputFile::marked(Metadata metadata) const {
  metadata[kMarkKey] = kind_.mark;
  return metadata;
}

void OutputFile::require_replaceable() const {
  // Missing folders are made, so "new/../old" would come to name the old file.
  const fs::path file = is_stream(path_) ? fs::path(path_) : fs::weakly_canonical(fs::absolute(path_));
  require_writable(path_, flag());
  if (is_stream(file) || !fs::exists(file) || fs::is_empty(file)) return;
  require(is_of_kind(file, kind_),
          "{}: {} exists, and is no earlier output of this kind. Remove it, or name another file", flag(), path_);
}

void OutputFile::write(std::string_view content) const {
  if (path_.empty()) return;
  require_replaceable();
  write_file_atomically(path_, content);
}

void OutputFile::write_json(const nlohmann::ordered_json& document) const {
  if (!path_.empty()) write(serialize_json(document));
}

void require_safe(const CommandFiles& files) {
  std::vector<const OutputFile*> earlier;
  for (const OutputFile* output : files.outputs) {
    const std::string& path = output->path();
    if (path.empty() || is_stream(path)) continue;
    for (const std::vector<std::string>* inputs : {&files.inputs, &files.models}) {
      for (const std::string& input : *inputs)
        require(!is_same_file(path, input), "{}: {} is also an input or an output of this command", output->flag(),
                path);
    }
    for (const OutputFile* other : earlier)
      require(!is_same_file(path, other->path()), "{} and {} both name {}", other->flag(), output->flag(), path);
    output->require_replaceable();
    for (const std::string& model : files.models) require_outside_model(*output, model);
    earlier.push_back(output);
  }
}

}  // namespace quantcheck::cli
