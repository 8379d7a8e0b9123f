// The safetensors files of a model: one, or shards with or without an index. Opening reads only their headers.
#pragma once

#include <deque>

#include "io/safetensors.hpp"

namespace quantcheck {

class ModelFiles {
 public:
  struct Location {
    const SafetensorsFile* file;
    const SafetensorsFile::Entry* entry;
  };

  // `path` is a folder, or one file. Throws an InputError for what cannot be read, and Unsupported for other
  // containers.
  explicit ModelFiles(const std::filesystem::path& path);
  ModelFiles(const ModelFiles&) = delete;
  ModelFiles& operator=(const ModelFiles&) = delete;

  [[nodiscard]] const std::deque<SafetensorsFile>& files() const { return files_; }
  [[nodiscard]] const std::map<std::string, Location>& tensors() const { return tensors_; }
  // Each tensor's file, as the index has it; empty without one.
  [[nodiscard]] const std::map<std::string, std::string>& index() const { return index_; }

  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] const TensorSpec& spec(const std::string& name) const { return tensors_.at(name).entry->spec; }
  [[nodiscard]] Tensor read(const std::string& name) const { return tensors_.at(name).file->read(name); }

 private:
  void read_index(const std::filesystem::path& path);
  void open(const std::filesystem::path& path);

  std::deque<SafetensorsFile> files_;
  std::map<std::string, Location> tensors_;
  std::map<std::string, std::string> index_;
};

// transformers refuses a file of weights without it.
inline Metadata weights_metadata() { return {{"format", "pt"}}; }

// The folder that holds a model's configs, if `path` names one of its files.
std::filesystem::path folder_of(const std::filesystem::path& path);
// The container's name if the file holds weights in one that is not safetensors, and otherwise null.
const char* other_container(const std::filesystem::path& path);

}  // namespace quantcheck
