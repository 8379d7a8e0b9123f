#include "io/files.hpp"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "reference/errors.hpp"

namespace quantcheck {

using nlohmann::ordered_json;

namespace {

// Before parsing. Deep nesting would overflow the stack in a copy, and an ordered object's cost is quadratic.
void require_json_limits(std::string_view text, std::int64_t most_keys) {
  constexpr std::size_t kMostDepth = 64;
  std::vector<std::int64_t> keys(1);
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '{' || c == '[') {
      require(keys.size() <= kMostDepth, "JSON is nested deeper than {} levels", kMostDepth);
      keys.push_back(0);
    } else if ((c == '}' || c == ']') && keys.size() > 1) {
      keys.pop_back();
    } else if (c == ':') {
      require(++keys.back() <= most_keys, "a JSON object has more than {} keys", most_keys);
    }
  }
}

}  // namespace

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

std::string read_start(const std::filesystem::path& path, std::size_t most_bytes) {
  std::string start(most_bytes, '\0');
  start.resize(open_file(path).read(start.data(), std::ssize(start)).gcount());
  return start;
}

bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
  if (one.empty() || other.empty()) return false;
  std::error_code error;
  if (std::filesystem::equivalent(one, other, error)) return true;
  const auto resolved = [&](const std::filesystem::path& path) {
    return (std::filesystem::weakly_canonical(std::filesystem::absolute(path), error) / "").lexically_normal();
  };
  return !resolved(one).empty() && resolved(one) == resolved(other);
}

ordered_json parse_json(std::string_view text) {
  constexpr std::int64_t kMostKeys = 20'000;
  require_json_limits(text, kMostKeys);
  return ordered_json::parse(text);
}

nlohmann::json parse_json_table(std::string_view text) {
  constexpr std::int64_t kMostTensors = 500'000;
  require_json_limits(text, kMostTensors);
  return nlohmann::json::parse(text);
}

ordered_json read_json(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  return reading(path.string(), [&] { return parse_json(text); });
}

AtomicFile::AtomicFile(std::filesystem::path path, Durability durability)
    : path_(std::move(path)), durability_(durability) {
  std::error_code ignored;  // What is wrong with the path shows up as the failure to open the file.
  // Renaming would replace a link, a device or a pipe instead of writing to it. /dev/stdout may even lead to a file.
  const bool is_link = std::filesystem::is_symlink(path_, ignored);
  const bool follows = is_link && std::filesystem::is_regular_file(path_, ignored) &&
                       !path_.string().starts_with("/dev/std") && !path_.string().starts_with("/dev/fd/") &&
                       !path_.string().starts_with("/proc/");
  if (follows) path_ = std::filesystem::canonical(path_);
  if (follows || (!is_link && !std::filesystem::is_other(path_, ignored))) partial_.emplace(Temporary::beside(path_));

  const std::unique_lock lock = Temporary::hold();
  std::filesystem::create_directories(path_.parent_path(), ignored);
  file_ = std::fopen(partial_ ? partial_->path().c_str() : path_.c_str(), "wb");
  require_done(file_ != nullptr);
}

AtomicFile::~AtomicFile() {
  if (file_ != nullptr) std::fclose(file_);
}

void AtomicFile::require_done(bool done) const {
  if (!done) reject("cannot write {}: {}", path_.string(), std::strerror(errno));
}

void AtomicFile::write_at(std::int64_t offset, std::string_view content) {
  if (content.empty()) return;
  require_done(offset == position_ || fseeko(file_, offset, SEEK_SET) == 0);
  require_done(std::fwrite(content.data(), 1, content.size(), file_) == content.size());
  position_ = offset + std::ssize(content);
}

void AtomicFile::commit() {
  const bool waits = partial_ && durability_ == Durability::kSurvivesPowerLoss;
  require_done(std::fflush(file_) == 0 && (!waits || fsync(fileno(file_)) == 0));
  require_done(std::fclose(std::exchange(file_, nullptr)) == 0);
  const std::unique_lock lock = Temporary::hold();
  require_done(!partial_ || std::rename(partial_->path().c_str(), path_.c_str()) == 0);
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write_at(0, content);
  file.commit();
}

std::string serialize_json(const ordered_json& document) {
  return document.dump(2, ' ', false, ordered_json::error_handler_t::replace) + "\n";
}

void write_json(const std::filesystem::path& path, const ordered_json& document) {
  write_file_atomically(path, serialize_json(document));
}

std::string json_format_of(const std::filesystem::path& path) {
  // From a stream, the parser gives up on another kind of file at its first byte.
  const nlohmann::json document = nlohmann::json::parse(open_file(path), nullptr, false);
  // A benchmark's results have Google Benchmark's form.
  for (const char* place : {"/format", "/context/format"}) {
    const nlohmann::json::json_pointer field(place);
    if (document.contains(field) && document.at(field).is_string()) return document.at(field);
  }
  return {};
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
