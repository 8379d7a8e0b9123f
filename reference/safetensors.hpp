// The safetensors format: a 64-bit header length, a JSON header, then the tensors' bytes end to end.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "reference/tensor.hpp"

namespace quantcheck {

using Metadata = std::map<std::string, std::string, std::less<>>;

// Validates the whole header on opening, and reads tensors on demand.
class SafetensorsFile {
 public:
  struct Entry {
    TensorSpec spec;
    Index offset = 0;  // From the end of the header.
  };

  explicit SafetensorsFile(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  [[nodiscard]] Tensor read(const std::string& name) const;
  [[nodiscard]] TensorMap read_all() const;

 private:
  void parse_header(const std::string& text);
  void require_exact_cover(Index data_bytes) const;

  std::filesystem::path path_;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
  Index data_start_ = 0;
};

std::string serialize_safetensors(const TensorMap& tensors, const Metadata& metadata);

// Throws an error that names the key if it is missing.
const std::string& metadata_named(const Metadata& metadata, std::string_view key);

}  // namespace quantcheck
