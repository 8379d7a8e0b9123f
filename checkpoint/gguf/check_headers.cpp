// The faults that a model's headers show. llama.cpp refuses a file for any of them but a name that is not UTF-8.
#include <algorithm>
#include <map>
#include <set>

#include "checkpoint/gguf/model.hpp"

namespace quantcheck::gguf {
namespace {

void check_encoding(Model& model, const Name& name) {
  if (!name.is_utf8())
    model.add(Remark::kMislabelled, "bad_name", name.text, R"(it is not UTF-8, so its bytes are spelled \xNN here)");
}

void check_keys(Model& model, const File& file) {
  std::set<std::string_view> seen;
  for (const Pair& pair : file.metadata) {
    const std::string& key = pair.key.text;
    check_encoding(model, pair.key);
    if (key.empty())
      model.add(Remark::kMislabelled, "bad_name", file.path.filename(), "a key is empty, which llama.cpp refuses");
    if (pair.type == ValueType::kArray)
      model.add(Remark::kMislabelled, "nested_array", key, "it is an array of arrays, which llama.cpp refuses");
    if (seen.insert(key).second) continue;
    // With two alignments, nobody knows where the data starts.
    model.add(key == kAlignmentKey ? Remark::kDamaged : Remark::kMislabelled, "duplicate", key,
              "the key occurs more than once, which llama.cpp refuses");
  }
}

void check_description(Model& model, const File& file, const TensorInfo& tensor) {
  constexpr Index kLongestName = 63;
  const std::string& name = tensor.name.text;
  const TensorType& type = tensor.type;
  check_encoding(model, tensor.name);
  if (tensor.name.stored_bytes > kLongestName)
    model.add(
        Remark::kMislabelled, "bad_name", name,
        fmt::format("it has {} bytes, and llama.cpp refuses more than {}", tensor.name.stored_bytes, kLongestName));
  if (!type.is_decodable())
    model.add(Remark::kUnchecked, "unsupported_type", name,
              fmt::format("its type, {}, cannot be decoded{}", type.name,
                          type.is_removed ? ", and llama.cpp no longer loads it" : ""));
  if (type.is_known() && !tensor.bytes())
    model.add(Remark::kDamaged, "misshapen", name,
              fmt::format("its rows have {} values, and a block of {} has {}", tensor.row_length(), type.name,
                          type.block_size));
  if (const Index missing = file.missing_bytes(tensor))
    model.add(Remark::kDamaged, "truncated", name,
              fmt::format("{} of its {} bytes lie past the end of {}", missing, tensor.bytes().value_or(0),
                          file.path.filename().string()));
}

// Each must start where the padding of the one before it in the header ends.
void check_offsets(Model& model, const File& file) {
  std::optional<Index> expected = 0;
  for (const TensorInfo& tensor : file.tensors) {
    if (tensor.offset % file.alignment != 0) {
      model.add(Remark::kDamaged, "bad_offset", tensor.name.text,
                fmt::format("its offset, {}, is no multiple of the alignment, {}", tensor.offset, file.alignment));
    } else if (expected && tensor.offset != *expected) {
      model.add(Remark::kMislabelled, "bad_offset", tensor.name.text,
                fmt::format("its offset is {}, and llama.cpp refuses any but {}", tensor.offset, *expected));
    }
    const std::optional<Index> bytes = tensor.bytes();
    expected = bytes ? std::optional(round_up(tensor.offset + *bytes, file.alignment)) : std::nullopt;
  }
}

void check_overlaps(Model& model, const File& file) {
  std::multimap<Index, const TensorInfo*> by_offset;
  for (const TensorInfo& tensor : file.tensors) {
    if (tensor.bytes().value_or(0) != 0) by_offset.emplace(tensor.offset, &tensor);
  }
  Index covered = 0;
  std::string_view last_name;  // Of the tensor that ends there.
  for (const auto& [offset, tensor] : by_offset) {
    if (offset < covered)
      model.add(Remark::kDamaged, "overlap", tensor->name.text,
                fmt::format("it starts at {}, within {}, which ends at {}", offset, last_name, covered));
    const Index end = offset + tensor->bytes().value_or(0);
    if (end <= covered) continue;
    covered = end;
    last_name = tensor->name.text;
  }
  const bool knows_all_sizes =
      std::ranges::all_of(file.tensors, [](const TensorInfo& tensor) { return tensor.bytes().has_value(); });
  const Index extra = file.bytes - file.data_start - round_up(covered, file.alignment);
  if (knows_all_sizes && extra > 0)
    model.add(Remark::kWarning, "trailing_bytes", file.path.filename(),
              fmt::format("{} bytes follow the last tensor", extra));
}

}  // namespace

void check_headers(Model& model) {
  std::map<std::string_view, const File*> homes;
  for (const File& file : model.files) {
    check_keys(model, file);
    for (const TensorInfo& tensor : file.tensors) {
      const auto [home, is_new] = homes.emplace(tensor.name.text, &file);
      if (!is_new)
        model.add(Remark::kDamaged, "duplicate", tensor.name.text,
                  fmt::format("{} already has a tensor of this name", home->second->path.filename().string()));
      check_description(model, file, tensor);
    }
    check_overlaps(model, file);
    check_offsets(model, file);
  }
  if (homes.empty()) model.add(Remark::kUnchecked, "no_layer", model.path, "it holds no tensor");
}

}  // namespace quantcheck::gguf
