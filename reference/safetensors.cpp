#include "reference/safetensors.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <tuple>

#include "reference/errors.hpp"
#include "reference/files.hpp"

namespace quantcheck {
namespace {

constexpr Index kLengthBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr const char* kMetadataKey = "__metadata__";

SafetensorsFile::Entry parse_entry(const nlohmann::ordered_json& fields) {
  const TensorSpec spec{parse_dtype(json_text(fields, "dtype")), json_integers(fields, "shape")};
  const std::vector<Index> offsets = json_integers(fields, "data_offsets");
  require(offsets.size() == 2 && offsets[0] >= 0 && offsets[0] <= offsets[1],
          "field 'data_offsets' must be a start and an end");
  require(offsets[1] - offsets[0] == spec.bytes(), "{} needs {} bytes, but 'data_offsets' spans {}", spec.describe(),
          spec.bytes(), offsets[1] - offsets[0]);
  return {spec, offsets[0]};
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::ifstream stream = open_file(path_);
  reading(path_.string(), [&] {
    const auto file_bytes = static_cast<Index>(std::filesystem::file_size(path_));
    require(file_bytes >= kLengthBytes, "truncated: {} bytes are too few for a safetensors file", file_bytes);
    std::uint64_t length = 0;
    stream.read(reinterpret_cast<char*>(&length), kLengthBytes);
    require(length <= kMaxHeaderBytes, "not a safetensors file: its header would be {} bytes long", length);
    data_start_ = kLengthBytes + static_cast<Index>(length);
    require(data_start_ <= file_bytes, "truncated: the header ends at byte {}, the file at {}", data_start_,
            file_bytes);
    std::string header(length, '\0');
    stream.read(header.data(), std::ssize(header));
    parse_header(header);
    require_exact_cover(file_bytes - data_start_);
  });
}

void SafetensorsFile::parse_header(const std::string& text) {
  const auto header = reading("header", [&] { return parse_json(text); });
  require(header.is_object(), "the header must be a JSON object");
  for (const auto& item : header.items()) {
    if (item.key() != kMetadataKey) {
      entries_[item.key()] = reading("tensor '" + item.key() + "'", [&] { return parse_entry(item.value()); });
      continue;
    }
    for (const auto& pair : item.value().items()) {
      metadata_[pair.key()] = reading(kMetadataKey, [&] { return json_text(item.value(), pair.key()); });
    }
  }
}

void SafetensorsFile::require_exact_cover(Index data_bytes) const {
  std::vector<std::tuple<Index, Index, std::string>> spans;
  spans.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) spans.emplace_back(entry.offset, entry.offset + entry.spec.bytes(), name);
  std::ranges::sort(spans);
  Index covered = 0;
  for (const auto& [begin, end, name] : spans) {
    require(begin == covered, "tensor '{}' starts at byte {}, but the one before it ends at {}", name, begin, covered);
    require(end <= data_bytes, "truncated: tensor '{}' ends at byte {} of the data, which has {}", name, end,
            data_bytes);
    covered = end;
  }
  require(covered == data_bytes, "{} bytes follow the last tensor", data_bytes - covered);
}

Tensor SafetensorsFile::read(const std::string& name) const {
  const auto found = entries_.find(name);
  require(found != entries_.end(), "{}: tensor '{}' is missing", path_.string(), name);
  Tensor tensor(found->second.spec);
  std::ifstream stream = open_file(path_);
  stream.seekg(data_start_ + found->second.offset);
  stream.read(reinterpret_cast<char*>(tensor.bytes().data()), std::ssize(tensor.bytes()));
  require(stream.good(), "{}: tensor '{}' could not be read", path_.string(), name);
  return tensor;
}

TensorMap SafetensorsFile::read_all() const {
  TensorMap tensors;
  for (const auto& [name, entry] : entries_) tensors[name] = read(name);
  return tensors;
}

std::string serialize_safetensors(const TensorMap& tensors, const Metadata& metadata) {
  // Widest types first, so that every tensor is aligned in a mapped file.
  std::vector<const TensorMap::value_type*> order;
  for (const auto& named : tensors) order.push_back(&named);
  std::ranges::stable_sort(order, std::greater{}, [](const auto* named) { return dtype_size(named->second.dtype()); });

  auto header = nlohmann::ordered_json::object();
  if (!metadata.empty()) header[kMetadataKey] = metadata;
  std::string data;
  for (const auto* named : order) {
    const auto& [name, tensor] = *named;
    header[name] = {{"dtype", dtype_name(tensor.dtype())},
                    {"shape", tensor.shape()},
                    {"data_offsets", {data.size(), data.size() + tensor.bytes().size()}}};
    data.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text + data;
}

const std::string& metadata_named(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  require(found != metadata.end(), "metadata field '{}' is missing", key);
  return found->second;
}

}  // namespace quantcheck
