#include "reference/files.hpp"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "reference/errors.hpp"

namespace quantcheck {

using nlohmann::ordered_json;

std::ifstream open_file(const std::filesystem::path& path) {
  std::error_code error;
  const bool regular = std::filesystem::is_regular_file(path, error);
  require(regular, "{}: {}", path.string(), error ? error.message() : "not a regular file");
  std::ifstream stream(path, std::ios::binary);
  if (!stream) reject("{}: {}", path.string(), std::strerror(errno));
  return stream;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream content;
  content << open_file(path).rdbuf();
  return std::move(content).str();
}

ordered_json parse_json(std::string_view text) {
  static constexpr int kMaxDepth = 64;
  return ordered_json::parse(text, [](int depth, ordered_json::parse_event_t, ordered_json&) {
    if (depth > kMaxDepth) reject("JSON is nested deeper than {} levels", kMaxDepth);
    return true;
  });
}

ordered_json read_json(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  return reading(path.string(), [&] { return parse_json(text); });
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  std::error_code ignored;  // A folder that cannot be made shows up as the failure to open the file.
  std::filesystem::create_directories(path.parent_path(), ignored);
  // Renaming would replace a device or a pipe, such as /dev/stdout, instead of writing to it.
  const bool in_place = std::filesystem::is_other(path, ignored) || std::filesystem::is_symlink(path, ignored);
  const std::string target = in_place ? path.string() : fmt::format("{}.{}.partial", path.string(), getpid());
  std::FILE* file = std::fopen(target.c_str(), "wb");
  if (file == nullptr) reject("cannot write {}: {}", path.string(), std::strerror(errno));
  bool written = std::fwrite(content.data(), 1, content.size(), file) == content.size() && std::fflush(file) == 0;
  written = written && (in_place || fsync(fileno(file)) == 0);
  written = std::fclose(file) == 0 && written;
  if (written && (in_place || std::rename(target.c_str(), path.c_str()) == 0)) return;
  const std::string cause = std::strerror(errno);
  if (!in_place) std::filesystem::remove(target, ignored);
  reject("cannot write {}: {}", path.string(), cause);
}

void write_json(const std::filesystem::path& path, const ordered_json& document) {
  write_file_atomically(path, document.dump(2, ' ', false, ordered_json::error_handler_t::replace) + "\n");
}

void rethrow_in(std::string_view place) {
  try {
    throw;
  } catch (const DataError& error) {
    throw DataError(error.fault(), fmt::format("{}: {}", place, error.what()));
  } catch (const InputError& error) {
    reject("{}: {}", place, error.what());
  } catch (const Unsupported& error) {
    throw Unsupported(fmt::format("{}: {}", place, error.what()));
  } catch (const ordered_json::exception& error) {
    // The library's messages start with an identifier in brackets.
    const std::string_view message = error.what();
    reject("{}: invalid JSON:{}", place, message.substr(message.find(']') + 1));
  }
}

const ordered_json& json_field(const ordered_json& object, const std::string& key) {
  require(object.is_object(), "expected an object with the field '{}', found {}", key, object.type_name());
  require(object.contains(key), "field '{}' is missing", key);
  return object.at(key);
}

std::string json_text(const ordered_json& object, const std::string& key) {
  const ordered_json& value = json_field(object, key);
  require(value.is_string(), "field '{}' must be a string", key);
  return value;
}

std::int64_t json_integer(const ordered_json& object, const std::string& key) {
  const ordered_json& value = json_field(object, key);
  require(value.is_number_integer(), "field '{}' must be an integer", key);
  return value;
}

std::vector<std::int64_t> json_integers(const ordered_json& object, const std::string& key) {
  const ordered_json& value = json_field(object, key);
  require(value.is_array() && std::ranges::all_of(value, &ordered_json::is_number_integer),
          "field '{}' must be a list of integers", key);
  return value;
}

}  // namespace quantcheck
