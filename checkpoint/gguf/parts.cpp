// Finds a model's files. llama-gguf-split names them NAME-00001-of-00003.gguf and so on, and numbers them inside too.
#include <algorithm>
#include <cstdio>
#include <set>

#include "checkpoint/gguf/model.hpp"
#include "io/files.hpp"

namespace quantcheck::gguf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartKey = "split.no";  // From 0.
constexpr std::string_view kPartCountKey = "split.count";
constexpr std::string_view kTensorCountKey = "split.tensors.count";

struct PartName {
  std::string stem;  // With the folder.
  Index count;

  [[nodiscard]] fs::path of_part(Index index) const {
    return fmt::format("{}-{:05}-of-{:05}.gguf", stem, index + 1, count);
  }
};

std::optional<PartName> parse_part_name(const fs::path& path) {
  constexpr std::size_t kSuffixBytes = std::string_view("-00001-of-00003.gguf").size();
  const std::string& text = path.native();
  if (text.size() < kSuffixBytes) return std::nullopt;
  const std::size_t stem_bytes = text.size() - kSuffixBytes;
  int number = 0;
  int count = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the name is spelled again, and compared.
  std::sscanf(&text[stem_bytes], "-%5d-of-%5d", &number, &count);
  PartName name{text.substr(0, stem_bytes), count};
  if (number < 1 || number > count || name.of_part(number - 1) != path) return std::nullopt;
  return name;
}

std::set<fs::path> files_ending(const fs::path& folder, const char* extension) {
  std::set<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    // Archives made on macOS hold a hidden "._" twin of each file.
    if (file.extension() == extension && !file.filename().string().starts_with('.')) files.insert(file);
  }
  return files;
}

fs::path only_model_in(const fs::path& folder) {
  const auto first_part = [](const fs::path& file) {
    const std::optional<PartName> name = parse_part_name(file);
    return name ? name->of_part(0) : file;
  };
  const std::set<fs::path> files = files_ending(folder, ".gguf");
  require(!files.empty(), "{} holds no .gguf file", folder.string());
  const fs::path& first = *files.begin();
  for (const fs::path& file : files) {
    require(first_part(file) == first_part(first), "{} holds both {} and {}; name one file instead of the folder",
            folder.string(), first.filename().string(), file.filename().string());
  }
  return first;
}

// A merged file keeps the keys, with a count of 0.
bool is_part(const File& file) { return file.integer(kPartCountKey).value_or(0) > 1; }

std::string numbering_of(const File& file) {
  const std::optional<Index> index = file.integer(kPartKey);
  const Index count = file.integer(kPartCountKey).value_or(0);
  if (!is_part(file)) return "a whole model";
  if (!index || *index < 0 || *index >= count) return fmt::format("an unnumbered part of {}", count);
  return fmt::format("part {} of {}", *index + 1, count);
}

// Nothing else in a later part says which model it belongs to.
void check_part(Model& model, const File& file, Index index, Index count) {
  const File& first = model.files.front();
  const Index own_tensors = file.integer(kTensorCountKey).value_or(0);
  const Index first_tensors = first.integer(kTensorCountKey).value_or(0);
  if (file.integer(kPartKey) != index || file.integer(kPartCountKey) != count) {
    model.add(Remark::kDamaged, "foreign_part", file.path.filename(),
              fmt::format("by its keys it is {}, not part {} of {}", numbering_of(file), index + 1, count));
  } else if (own_tensors != first_tensors) {
    model.add(Remark::kDamaged, "foreign_part", file.path.filename(),
              fmt::format("it is of a model with {} tensors, and {} of one with {}", own_tensors,
                          first.path.filename().string(), first_tensors));
  }
}

void open_split_model(Model& model, const PartName& name) {
  constexpr Index kMostParts = 10'000;
  require(name.count <= kMostParts, "{}: it claims {} parts, and the limit is {}", model.path.string(), name.count,
          kMostParts);
  Index tensors = 0;
  for (Index index = 0; index < name.count; ++index) {
    const fs::path path = name.of_part(index);
    if (!fs::exists(path)) {
      model.add(Remark::kDamaged, "missing_part", path.filename(), "there is no such file beside the other parts");
      continue;
    }
    const File& file = model.files.emplace_back(path);
    check_part(model, file, index, name.count);
    tensors += std::ssize(file.tensors);
    require(tensors <= kMostTensors, "{}: its parts have at least {} tensors, and the limit is {}", model.path.string(),
            tensors, kMostTensors);
  }
  if (!model.remarks.empty()) return;
  const Index claimed = model.files.front().integer(kTensorCountKey).value_or(0);
  if (tensors != claimed)
    model.add(Remark::kDamaged, "foreign_part", model.files.front().path.filename(),
              fmt::format("{} is {}, and the parts hold {}", kTensorCountKey, claimed, tensors));
}

bool has_other_parts(const PartName& name, const fs::path& path) {
  const std::set<fs::path> files = files_ending(fs::absolute(path).parent_path(), ".gguf");
  return std::ranges::any_of(files, [&](const fs::path& file) {
    const std::optional<PartName> other = parse_part_name(file);
    return other && file.filename() != path.filename() && other->of_part(0).filename() == name.of_part(0).filename();
  });
}

}  // namespace

bool is_model(const fs::path& path) {
  std::error_code absent;
  if (fs::is_directory(path, absent))
    return !files_ending(path, ".gguf").empty() && files_ending(path, ".safetensors").empty();
  if (!fs::is_regular_file(path, absent)) return false;
  return path.extension() == ".gguf" || read_start(path, kMagic.size()) == kMagic;
}

void open_parts(Model& model) {
  // Links are not followed: in the hub's cache, only they have the parts' names.
  const fs::path path = fs::is_directory(model.path) ? only_model_in(model.path) : model.path;
  File given(path);
  const std::optional<PartName> name = parse_part_name(path);
  if (name && name->count > 1 && (is_part(given) || has_other_parts(*name, path)))
    return open_split_model(model, *name);
  if (is_part(given))
    model.add(Remark::kDamaged, "missing_part", path.filename(),
              fmt::format("it is {}, and the others are found only by names such as NAME-00001-of-00003.gguf",
                          numbering_of(given)));
  model.files.push_back(std::move(given));
}

}  // namespace quantcheck::gguf
