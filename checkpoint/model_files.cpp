#include "checkpoint/model_files.hpp"

#include <nlohmann/json.hpp>

#include <set>

#include "reference/errors.hpp"

namespace quantcheck {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& path) {
  require(fs::exists(path), "{}: there is no such file or folder", path.string());
  return fs::is_directory(path) ? path : fs::absolute(path).parent_path();
}

const char* other_container(const fs::path& path) {
  const fs::path extension = path.extension();
  if (extension == ".gguf") return "GGUF";
  const bool is_pickle = extension == ".bin" || extension == ".pt" || extension == ".pth" || extension == ".ckpt";
  return is_pickle && path.filename() != "training_args.bin" ? "a PyTorch pickle" : nullptr;
}

ModelFiles::ModelFiles(const fs::path& path) {
  std::set<fs::path> listed{path};
  if (fs::is_directory(path)) listed = {fs::directory_iterator(path), fs::directory_iterator()};
  std::set<fs::path> shards;
  for (const fs::path& file : listed) {
    // Archives made on macOS hold a hidden "._" twin of each file.
    if (file != path && file.filename().string().starts_with('.')) continue;
    if (file.extension() == ".safetensors" || (file == path && other_container(file) == nullptr)) shards.insert(file);
    if (file != path && file.string().ends_with(".safetensors.index.json")) read_index(file);
  }
  std::set<fs::path> indexed;
  for (const auto& [tensor, shard] : index_) indexed.insert(path / shard);
  // An index that names none of the files was left over from the unquantized model.
  if (!shards.empty() && std::ranges::none_of(shards, [&](const fs::path& file) { return indexed.contains(file); }))
    index_.clear();
  for (const fs::path& file : shards) {
    if (index_.empty() || indexed.contains(file)) open(file);
  }
  for (const fs::path& file : listed) {
    if (shards.empty() && other_container(file) != nullptr)
      throw Unsupported(
          fmt::format("{} is {}, and only safetensors can be read", file.string(), other_container(file)));
  }
}

void ModelFiles::read_index(const fs::path& path) {
  constexpr std::uintmax_t kMostBytes = 100'000'000;
  require(index_.empty(), "{} has more than one index", path.parent_path().string());
  require(!fs::is_regular_file(path) || fs::file_size(path) <= kMostBytes, "{}: an index may have at most {} bytes",
          path.string(), kMostBytes);
  const std::string text = read_file(path);
  reading(path.string(), [&] {
    const nlohmann::json document = parse_json_table(text);
    require(document.contains("weight_map") && document.at("weight_map").is_object(),
            "the field 'weight_map' must be an object");
    for (const auto& entry : document.at("weight_map").items()) {
      require(entry.value().is_string(), "the file of '{}' must be a string", entry.key());
      const std::string shard = entry.value();
      require(shard.find_first_of(std::string_view("/\\\0", 3)) == std::string::npos && !shard.empty() && shard != "..",
              "the file of '{}' must lie beside the index, and '{}' may lead outside the folder", entry.key(), shard);
      index_[entry.key()] = shard;
    }
  });
}

void ModelFiles::open(const fs::path& path) {
  const SafetensorsFile& file = files_.emplace_back(path, SafetensorsFile::Truncation::kAllowed);
  for (const auto& [name, entry] : file.entries()) {
    const auto [place, is_new] = tensors_.try_emplace(name, Location{&file, &entry});
    if (is_new) continue;
    const auto listed = index_.find(name);
    require(listed != index_.end(), "the tensor '{}' is in both {} and {}; name one file instead of the folder", name,
            place->second.file->path().string(), path.string());
    if (listed->second == path.filename()) place->second = {&file, &entry};
  }
}

}  // namespace quantcheck
