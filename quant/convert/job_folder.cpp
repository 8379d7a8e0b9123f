#include "quant/convert/job_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <regex>

#include "io/files.hpp"
#include "quant/convert/strategy.hpp"
#include "reference/errors.hpp"

namespace quantcheck::quant {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJobFile = "job.json";
constexpr const char* kWorkFolder = "job-files";
// Apart from job.json, so that a damaged job can still be cleared.
constexpr const char* kClaimsFile = "written.json";
constexpr int kClaimsVersion = 2;

uLong extend_checksum(uLong checksum, std::string_view bytes) {
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  const fs::path relative = file.lexically_relative(folder);
  return !relative.empty() && *relative.begin() != "..";
}

// What an AtomicFile was going to become, or else the path itself.
std::string without_partial(const fs::path& file) {
  static const std::regex suffix(R"((\.\d+\.partial)+$)");
  return std::regex_replace(file.string(), suffix, "");
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

}  // namespace

std::string digest_file(const fs::path& path) {
  constexpr std::size_t kPieceBytes = 1 << 18;
  std::ifstream stream = open_file(path);
  std::string piece(kPieceBytes, '\0');
  uLong checksum = 0;
  while (stream.read(piece.data(), kPieceBytes).gcount() > 0)
    checksum = extend_checksum(checksum, std::string_view(piece).substr(0, stream.gcount()));
  return fmt::format("{}-{:08x}", fs::file_size(path), checksum);
}

JobFolder::JobFolder(const fs::path& folder) {
  std::error_code error;
  folder_ = fs::weakly_canonical(fs::absolute(folder), error);
  if (!error) fs::create_directories(folder_, error);
  require(!error, "{}: cannot make the folder: {}", folder.string(), error.message());
  folder_ = fs::canonical(folder_);
  lock_ = open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  try {
    if (lock_ < 0 || flock(lock_, LOCK_EX | LOCK_NB) != 0)
      reject("{}: {}", folder.string(),
             errno == EWOULDBLOCK ? "another process is working on this job" : std::strerror(errno));
    if (fs::exists(claims_file())) reading(claims_file().string(), [&] { read_claims(); });
  } catch (...) {
    close(lock_);
    throw;
  }
}

JobFolder::~JobFolder() { close(lock_); }

fs::path JobFolder::job_file() const { return folder_ / kJobFile; }

fs::path JobFolder::claims_file() const { return folder_ / kWorkFolder / kClaimsFile; }

bool JobFolder::has_job() const { return fs::exists(job_file()); }

void JobFolder::read_claims() {
  const nlohmann::ordered_json document = parse_json(read_file(claims_file()));
  const nlohmann::ordered_json& files = json_field(document, "files");
  if (json_integer(document, "version") != 1) {
    claims_ = files.get<std::map<std::string, std::string>>();
    return;
  }

  // Version 1 has only the names. The job has the digests of a model's files, and a measurement says what it is.
  const nlohmann::json job = has_job() ? nlohmann::json::parse(read_file(job_file()), nullptr, false) : nullptr;
  for (const std::string name : files) {
    const fs::path file = folder_ / name;
    std::string& digest = claims_[name];
    if (job.contains("files")) digest = job.at("files").value(name, "");
    if (digest.empty() && fs::is_regular_file(file) && json_format_of(file) == kMeasurementFormat)
      digest = digest_file(file);
  }
}

// Relative where it can be, so that the folder may be moved or copied.
std::string JobFolder::name_of(const fs::path& file) const {
  return lies_in(file, folder_) ? file.lexically_relative(folder_) : file;
}

std::vector<std::string> JobFolder::foreign_entries() const {
  std::vector<std::string> names;
  for (const fs::path& entry : entries_of(folder_)) {
    const auto is_within = [&](const auto& claimed) {
      return lies_in(folder_ / claimed.first, without_partial(entry));
    };
    if (entry.filename() != kWorkFolder && std::ranges::none_of(claims_, is_within)) names.push_back(entry.filename());
  }
  std::ranges::sort(names);
  return names;
}

void JobFolder::load() {
  const std::string text = read_file(folder_ / kJobFile);
  reading("the job is damaged: " + (folder_ / kJobFile).string(), [&] { state = job_from_json(parse_json(text)); });
  for (const auto& [name, digest] : state.files) {
    const fs::path file = folder_ / name;
    require(fs::exists(file), "the job is damaged: {} is missing", file.string());
    require(digest == digest_file(file), "the job is damaged: {} is not as it was written", file.string());
  }
  remove_leftovers();
}

void JobFolder::clear(const fs::path& destination, const fs::path& measurement) {
  require_replaceable(job_file());
  fs::remove(job_file());
  state = JobState();
  remove_leftovers();
  for (const auto& [name, digest] : claims_) {
    const fs::path file = folder_ / name;
    // A model that an earlier job left elsewhere is its owner's now.
    const bool is_in_reach = lies_in(file, folder_) || file.parent_path() == destination || file == measurement;
    if (is_in_reach && is_own(file)) fs::remove(file);
  }
  // A measurement that this job reads is still the earlier job's.
  std::erase_if(claims_, [&](const auto& claimed) { return !inputs_.contains(folder_ / claimed.first); });
  claim(job_file(), "");
}

void JobFolder::commit() {
  write_json(job_file(), job_to_json(state));
  remove_leftovers();
}

void JobFolder::remove_leftovers() const {
  static const std::regex work_name(R"((tokens|(measure|quantize|module)-\d+)\.safetensors)");
  std::set<fs::path> folders{folder_ / kWorkFolder};
  for (const auto& [name, digest] : claims_) folders.insert((folder_ / name).parent_path());
  for (const fs::path& folder : folders) {
    for (const fs::path& file : entries_of(folder)) {
      const fs::path whole = without_partial(file);
      const bool is_work = folder == folder_ / kWorkFolder && std::regex_match(whole.filename().string(), work_name);
      const bool is_claimed = claims_.contains(name_of(whole)) || whole == claims_file();
      if ((is_work && !state.files.contains(name_of(file))) || (is_claimed && whole != file)) fs::remove(file);
    }
  }
}

fs::path JobFolder::work_file(const std::string& name) const { return folder_ / kWorkFolder / (name + ".safetensors"); }

void JobFolder::keep(const fs::path& file) { state.files[name_of(file)] = digest_file(file); }
void JobFolder::drop(const fs::path& file) { state.files.erase(name_of(file)); }

void JobFolder::drop_work_files() {
  for (const fs::path& file : entries_of(folder_ / kWorkFolder)) drop(file);
}

bool JobFolder::is_own(const fs::path& file) const {
  const auto claimed = claims_.find(name_of(file));
  const bool is_input = std::ranges::any_of(inputs_, [&](const fs::path& input) { return is_same_file(input, file); });
  if (claimed == claims_.end() || is_input || !fs::is_regular_file(fs::symlink_status(file))) return false;
  if (file != job_file()) return claimed->second == digest_file(file);

  // That changes at every step. Even a damaged one begins as a job does.
  const std::string opening = fmt::format(R"({{"format":"{}")", kJobFormat);
  std::string start = read_start(file, 2 * opening.size());
  std::erase_if(start, [](unsigned char c) { return std::isspace(c) != 0; });
  return start.starts_with(opening) || opening.starts_with(start) || json_format_of(file) == kJobFormat;
}

void JobFolder::require_replaceable(const fs::path& file) const {
  require(!fs::exists(fs::symlink_status(file)) || is_own(file),
          "{} is in the way: it is an input, or is not as a job in {} wrote it, so none replaces it", file.string(),
          folder_.string());
}

void JobFolder::claim(const fs::path& file, const std::string& digest) {
  claims_[name_of(file)] = digest;
  write_json(claims_file(), {{"version", kClaimsVersion}, {"files", claims_}});
}

// Whenever the process is killed, a file that exists has the digest that is claimed for it.
void JobFolder::produce(const fs::path& file, const std::function<void(const fs::path&)>& write) {
  require_replaceable(file);
  fs::remove(file);
  claim(file, "");
  const Temporary draft(Temporary::beside(file));
  write(draft.path());
  claim(file, digest_file(draft.path()));
  fs::rename(draft.path(), file);
}

}  // namespace quantcheck::quant
