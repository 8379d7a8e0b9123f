#include "io/safetensors.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <tuple>

#include "io/files.hpp"
#include "reference/errors.hpp"

namespace quantcheck {
namespace {

constexpr Index kLengthBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::size_t kMostAxes = 16;
constexpr const char* kMetadataKey = "__metadata__";

SafetensorsFile::Entry parse_entry(const nlohmann::ordered_json& fields) {
  const TensorSpec spec{parse_dtype(json_text(fields, "dtype")), json_integers(fields, "shape")};
  require(spec.shape.size() <= kMostAxes, "its shape has more than {} axes", kMostAxes);
  const std::vector<Index> offsets = json_integers(fields, "data_offsets");
  require(offsets.size() == 2 && offsets[0] >= 0 && offsets[0] <= offsets[1],
          "field 'data_offsets' must be a start and an end");
  require(offsets[1] - offsets[0] == spec.bytes(), "{} needs {} bytes, but 'data_offsets' spans {}", spec.describe(),
          spec.bytes(), offsets[1] - offsets[0]);
  return {spec, offsets[0]};
}

// Returns all that comes before the data.
std::string lay_out(const TensorSpecs& specs, const Metadata& metadata,
                    std::map<std::string, SafetensorsFile::Entry>& entries) {
  // Widest types first, so that every tensor is aligned in a mapped file.
  std::vector<std::pair<std::string, TensorSpec>> order(specs.begin(), specs.end());
  std::ranges::stable_sort(order, std::greater{}, [](const auto& named) { return dtype_size(named.second.dtype); });
  std::vector<std::string> members;
  const auto add = [&](const std::string& key, const nlohmann::ordered_json& value) {
    members.push_back(nlohmann::ordered_json(key).dump() + ":" + value.dump());
  };
  if (!metadata.empty()) add(kMetadataKey, metadata);
  Index offset = 0;
  for (const auto& [name, spec] : order) {
    add(name,
        {{"dtype", dtype_name(spec.dtype)}, {"shape", spec.shape}, {"data_offsets", {offset, offset + spec.bytes()}}});
    entries[name] = {spec, std::exchange(offset, offset + spec.bytes())};
  }
  std::string text = fmt::format("{{{}}}", fmt::join(members, ","));
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

std::string_view text_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path path, Truncation truncation) : path_(std::move(path)) {
  std::ifstream stream = open_file(path_);
  reading(path_.string(), [&] {
    const auto file_bytes = static_cast<Index>(std::filesystem::file_size(path_));
    require(file_bytes >= kLengthBytes, "truncated: {} bytes are too few for a safetensors file", file_bytes);
    std::uint64_t length = 0;
    stream.read(reinterpret_cast<char*>(&length), kLengthBytes);
    require(std::string_view(reinterpret_cast<const char*>(&length), kLengthBytes) != "version ",
            "it is a Git LFS pointer; `git lfs pull` fetches the file itself");
    require(length <= kMaxHeaderBytes, "not a safetensors file: its header would be {} bytes long, and the limit is {}",
            length, kMaxHeaderBytes);
    data_start_ = kLengthBytes + static_cast<Index>(length);
    require(data_start_ <= file_bytes, "truncated: the header ends at byte {}, the file at {}", data_start_,
            file_bytes);
    std::string header(length, '\0');
    stream.read(header.data(), std::ssize(header));
    parse_header(header);
    data_bytes_ = file_bytes - data_start_;
    require_exact_cover(truncation);
  });
}

void SafetensorsFile::parse_header(const std::string& text) {
  const auto header = reading("header", [&] { return parse_json_table(text); });
  require(header.is_object(), "the header must be a JSON object");
  for (const auto& item : header.items()) {
    constexpr std::size_t kMostFields = 16;
    if (item.key() != kMetadataKey) {
      require(item.value().size() <= kMostFields, "tensor '{}' has too many fields", item.key());
      entries_[item.key()] = reading("tensor '" + item.key() + "'", [&] { return parse_entry(item.value()); });
      continue;
    }
    for (const auto& pair : item.value().items()) {
      require(pair.value().is_string(), "{}: field '{}' must be a string", kMetadataKey, pair.key());
      metadata_[pair.key()] = pair.value();
    }
  }
}

void SafetensorsFile::require_exact_cover(Truncation truncation) const {
  std::vector<std::tuple<Index, Index, std::string>> spans;
  spans.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) spans.emplace_back(entry.offset, entry.offset + entry.spec.bytes(), name);
  std::ranges::sort(spans);
  Index covered = 0;
  for (const auto& [begin, end, name] : spans) {
    require(begin == covered, "tensor '{}' starts at byte {}, but the one before it ends at {}", name, begin, covered);
    require(end <= data_bytes_ || truncation == Truncation::kAllowed,
            "truncated: tensor '{}' ends at byte {} of the data, which has {}", name, end, data_bytes_);
    covered = end;
  }
  require(covered >= data_bytes_, "{} bytes follow the last tensor", data_bytes_ - covered);
}

Index SafetensorsFile::missing_bytes(const Entry& entry) const {
  return std::clamp<Index>(entry.offset + entry.spec.bytes() - data_bytes_, 0, entry.spec.bytes());
}

std::ifstream SafetensorsFile::open_at(const std::string& name) const {
  const auto found = entries_.find(name);
  require(found != entries_.end(), "{}: tensor '{}' is missing", path_.native(), name);
  require(missing_bytes(found->second) == 0, "{}: tensor '{}' is truncated", path_.native(), name);
  std::ifstream stream = open_file(path_);
  stream.seekg(data_start_ + std::min(found->second.offset, data_bytes_));
  return stream;
}

Tensor SafetensorsFile::read(const std::string& name) const {
  std::ifstream stream = open_at(name);
  Tensor tensor(entries_.at(name).spec);
  stream.read(reinterpret_cast<char*>(tensor.bytes().data()), std::ssize(tensor.bytes()));
  require(stream.good(), "{}: tensor '{}' could not be read", path_.native(), name);
  return tensor;
}

Tensor SafetensorsFile::read_rows(const std::string& name, Index first, Index count) const {
  std::ifstream stream = open_at(name);
  TensorSpec spec = entries_.at(name).spec;
  spec.shape.at(0) = first;
  stream.seekg(spec.bytes(), std::ios::cur);
  spec.shape[0] = count;
  Tensor rows(spec);
  stream.read(reinterpret_cast<char*>(rows.bytes().data()), std::ssize(rows.bytes()));
  require(stream.good(), "{}: tensor '{}' could not be read", path_.native(), name);
  return rows;
}

void SafetensorsFile::scan(const std::string& name, const std::function<void(std::span<const std::byte>)>& use) const {
  constexpr Index kPieceBytes = Index{48} * 4096;
  thread_local std::vector<std::byte> piece(kPieceBytes);
  std::ifstream stream = open_at(name);
  for (Index left = entries_.at(name).spec.bytes(); left > 0; left -= kPieceBytes) {
    stream.read(reinterpret_cast<char*>(piece.data()), std::min(left, kPieceBytes));
    require(stream.good(), "{}: tensor '{}' could not be read", path_.native(), name);
    use(std::span(piece).first(std::min(left, kPieceBytes)));
  }
}

TensorMap SafetensorsFile::read_all() const {
  TensorMap tensors;
  for (const auto& [name, entry] : entries_) tensors[name] = read(name);
  return tensors;
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, const TensorSpecs& specs,
                                     const Metadata& metadata, Durability durability)
    : file_(path, durability) {
  const std::string header = lay_out(specs, metadata, entries_);
  data_start_ = std::ssize(header);
  file_.write_at(0, header);
}

void SafetensorsWriter::write(const std::string& name, const Tensor& tensor) {
  if (!entries_.contains(name) || entries_.at(name).spec != tensor.spec())
    throw std::logic_error(fmt::format("the header has no place for '{}', {}", name, tensor.spec().describe()));
  write_part(name, 0, tensor.bytes());
}

void SafetensorsWriter::write_part(const std::string& name, Index offset, std::span<const std::byte> bytes) {
  const std::scoped_lock lock(mutex_);
  file_.write_at(data_start_ + entries_.at(name).offset + offset,
                 {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  written_bytes_[name] += std::ssize(bytes);
}

void SafetensorsWriter::commit() {
  for (const auto& [name, entry] : entries_) {
    if (written_bytes_[name] != entry.spec.bytes())
      throw std::logic_error(fmt::format("'{}' was not written exactly once", name));
  }
  file_.commit();
}

std::string serialize_safetensors(const TensorMap& tensors, const Metadata& metadata) {
  TensorSpecs specs;
  for (const auto& [name, tensor] : tensors) specs[name] = tensor.spec();
  std::map<std::string, SafetensorsFile::Entry> entries;
  const std::string header = lay_out(specs, metadata, entries);
  std::string data;
  for (const auto& [name, entry] : entries) {
    data.resize(std::max<Index>(std::ssize(data), entry.offset + entry.spec.bytes()));
    std::ranges::copy(text_of(tensors.at(name)), data.begin() + entry.offset);
  }
  return header + data;
}

Metadata metadata_if_any(const std::filesystem::path& path) {
  try {
    return SafetensorsFile(path, SafetensorsFile::Truncation::kAllowed).metadata();
  } catch (const InputError&) {
    return {};
  }
}

const std::string& metadata_named(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  require(found != metadata.end(), "metadata field '{}' is missing", key);
  return found->second;
}

}  // namespace quantcheck
