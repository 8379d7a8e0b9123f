// The safetensors format: a 64-bit header length, a JSON header, then the tensors' bytes end to end.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "io/files.hpp"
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

  enum class Truncation : std::uint8_t { kRefused, kAllowed };

  explicit SafetensorsFile(std::filesystem::path path, Truncation truncation = Truncation::kRefused);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  [[nodiscard]] Tensor read(const std::string& name) const;
  // Along the first axis, whose steps must be whole bytes.
  [[nodiscard]] Tensor read_rows(const std::string& name, Index first, Index count) const;
  [[nodiscard]] TensorMap read_all() const;
  // In pieces that stay in the cache. All but the last are multiples of 3 x 4096 bytes.
  void scan(const std::string& name, const std::function<void(std::span<const std::byte>)>& use) const;
  // How many of its bytes lie past the end of the file.
  [[nodiscard]] Index missing_bytes(const Entry& entry) const;

 private:
  void parse_header(const std::string& text);
  void require_exact_cover(Truncation truncation) const;
  [[nodiscard]] std::ifstream open_at(const std::string& name) const;

  std::filesystem::path path_;
  Metadata metadata_;
  std::map<std::string, Entry> entries_;
  Index data_start_ = 0;
  Index data_bytes_ = 0;
};

// For files that are too large for memory. Tensors may come in any order.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const std::filesystem::path& path, const TensorSpecs& specs, const Metadata& metadata,
                    Durability durability = Durability::kSurvivesPowerLoss);

  void write(const std::string& name, const Tensor& tensor);
  // For a tensor that is too large for memory itself. Several threads may call this at once.
  void write_part(const std::string& name, Index offset, std::span<const std::byte> bytes);
  void commit();  // Once all have been written.

 private:
  AtomicFile file_;
  std::map<std::string, SafetensorsFile::Entry> entries_;
  std::map<std::string, Index> written_bytes_;
  std::mutex mutex_;
  Index data_start_ = 0;
};

std::string serialize_safetensors(const TensorMap& tensors, const Metadata& metadata);

// Empty if it is no safetensors file.
Metadata metadata_if_any(const std::filesystem::path& path);
// Throws an error that names the key if it is missing.
const std::string& metadata_named(const Metadata& metadata, std::string_view key);

}  // namespace quantcheck
