#include "golden/set_folder.hpp"

#include <nlohmann/json.hpp>

#include "io/safetensors.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

// A saved failure is a case too, but cannot be made again.
bool is_golden_case(const fs::path& file) {
  const Metadata metadata = metadata_if_any(file);
  return metadata.contains("format") && metadata.at("format") == kCaseFormat && !metadata.contains("kernel");
}

// Binaries have no header to tell by, so they count only while they hold their case's tensor.
void add_raw_files(const fs::path& case_file, const nlohmann::ordered_json& raw, RawOrder order,
                   std::set<fs::path>& files) {
  const SafetensorsFile stored(case_file, SafetensorsFile::Truncation::kAllowed);
  for (const auto& [tensor, name] : raw.items()) {
    const fs::path file = case_file.parent_path() / name.get<fs::path>().filename();
    const auto entry = stored.entries().find(tensor);
    const bool is_whole = entry != stored.entries().end() && stored.missing_bytes(entry->second) == 0;
    if (is_whole && fs::is_regular_file(file) && read_file(file) == raw_bytes(stored.read(tensor), order))
      files.insert(file);
  }
}

// Inside a folder that exists, whose parent may be read-only or on another disk. A new one appears only when it is
// whole.
fs::path draft_for(const fs::path& folder) { return Temporary::beside(fs::exists(folder) ? folder / ".set" : folder); }

}  // namespace

SetFolder::SetFolder(const fs::path& folder, bool replace)
    : folder_(fs::weakly_canonical(fs::absolute(folder) / "-").parent_path()),
      replace_(replace),
      draft_(draft_for(folder_)) {
  require(!fs::exists(folder_) || fs::is_directory(folder_), "{} is not a folder", folder_.string());
  const fs::path manifest = folder_ / kGoldenManifest;
  if (!fs::exists(manifest)) return;
  require(json_format_of(manifest) == kGoldenSetFormat,
          "{} exists, and is not a golden set's. Remove it, or name another folder", manifest.string());
  require(replace, "{} already holds a golden set; --force replaces it", folder_.string());
}

std::set<fs::path> SetFolder::earlier_files() const {
  const fs::path path = folder_ / kGoldenManifest;
  if (!replace_ || !fs::exists(path)) return {};
  const nlohmann::ordered_json manifest = read_json(path);
  std::set<fs::path> files{path};
  reading(path.string(), [&] {
    const RawOrder order = manifest.value("raw_order", "row") == "row" ? RawOrder::kRowMajor : RawOrder::kColumnMajor;
    for (const nlohmann::ordered_json& entry : json_field(manifest, "cases")) {
      const fs::path file = folder_ / fs::path(json_text(entry, "file")).filename();
      if (!is_golden_case(file)) continue;
      files.insert(file);
      if (entry.contains("raw")) add_raw_files(file, entry.at("raw"), order, files);
    }
  });
  return files;
}

void SetFolder::publish() const {
  const std::set<fs::path> earlier = earlier_files();
  const std::set<fs::path> drafts{fs::directory_iterator(draft()), fs::directory_iterator()};
  for (const fs::path& file : drafts) {
    const fs::path target = folder_ / file.filename();
    require(!fs::exists(target) || earlier.contains(target) || is_golden_case(target),
            "{} exists, and is no part of an earlier golden set. Remove it, or name another folder", target.string());
  }

  const std::unique_lock no_interruption = Temporary::hold();
  if (!fs::exists(folder_)) return fs::rename(draft(), folder_);
  for (const fs::path& file : earlier) fs::remove(file);
  for (const fs::path& file : drafts) fs::rename(file, folder_ / file.filename());
}

std::string raw_bytes(const Tensor& tensor, RawOrder order) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  if (order == RawOrder::kRowMajor || tensor.shape().size() < 2) return std::string(bytes);
  const Index size = dtype_size(tensor.dtype());
  std::string transposed;
  for (Index column = 0; column < tensor.shape().back(); ++column) {
    for (Index i = column; i < tensor.size(); i += tensor.shape().back()) transposed += bytes.substr(i * size, size);
  }
  return transposed;
}

}  // namespace quantcheck
