// Reading and writing whole files, with errors that name the path.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace quantcheck {

std::ifstream open_file(const std::filesystem::path& path);
std::string read_file(const std::filesystem::path& path);
nlohmann::ordered_json read_json(const std::filesystem::path& path);

// Readers see the old file or the new one, never a part. Missing folders are created.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);
void write_json(const std::filesystem::path& path, const nlohmann::ordered_json& document);

// Throws for a syntax error, or for nesting so deep that copying the result would overflow the stack.
nlohmann::ordered_json parse_json(std::string_view text);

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
