// Reading and writing whole files, with errors that name the path.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/temporary.hpp"

namespace quantcheck {

std::ifstream open_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);
std::string read_start(const std::filesystem::path& path, std::size_t most_bytes);
// Under any of their names, and whether or not it exists yet.
bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other);
nlohmann::ordered_json read_json(const std::filesystem::path& path);

enum class Durability : std::uint8_t {
  kSurvivesPowerLoss,
  kLeftToTheSystem,  // As with cp. For a large file that is easily made again, where the wait would be most of the
                     // time.
};

// Readers see the old file or the new one, never a part. Missing folders are created. A link to a file stays, and that
// file is replaced. A device or a pipe is written in place, without that promise.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path, Durability durability = Durability::kSurvivesPowerLoss);
  ~AtomicFile();  // Without commit(), leaves nothing behind.
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write_at(std::int64_t offset, std::string_view content);
  void commit();

 private:
  void require_done(bool done) const;

  std::filesystem::path path_;
  Durability durability_;
  std::optional<Temporary> partial_;  // Empty if it is written in place.
  std::FILE* file_ = nullptr;
  std::int64_t position_ = 0;
};

void write_file_atomically(const std::filesystem::path& path, std::string_view content);
std::string serialize_json(const nlohmann::ordered_json& document);
void write_json(const std::filesystem::path& path, const nlohmann::ordered_json& document);

// Each of our JSON files names its kind in a field "format". Empty for any other file.
std::string json_format_of(const std::filesystem::path& path);

// Both throw for a syntax error, or beyond the limits of docs/checkpoints.md.
nlohmann::ordered_json parse_json(std::string_view text);
// For tables of tensors, whose keys are too many to be kept in order.
nlohmann::json parse_json_table(std::string_view text);

// Must be called in a catch block. Rethrows an input error with `place` before its message.
[[noreturn]] void rethrow_in(std::string_view place);

// Runs `read`, and says where it was reading if the input turns out to be bad.
template <class Read>
auto reading(std::string_view place, Read read) {
  try {
    return read();
  } catch (...) {
    rethrow_in(place);
  }
}

// Members of a JSON object. Each throws an error that names the field if it is missing or of another type.
const nlohmann::ordered_json& json_field(const nlohmann::ordered_json& object, const std::string& key);
std::string json_text(const nlohmann::ordered_json& object, const std::string& key);
std::int64_t json_integer(const nlohmann::ordered_json& object, const std::string& key);
std::vector<std::int64_t> json_integers(const nlohmann::ordered_json& object, const std::string& key);

}  // namespace quantcheck
