#include "cli/gguf_report.hpp"

#include <fmt/ranges.h>

#include <map>

#include "cli/terminal.hpp"

namespace quantcheck::cli {
namespace {

using nlohmann::ordered_json;

ordered_json report_gguf_file(const gguf::File& file) {
  const std::string name = file.path.filename();
  say(fmt::format("{}: GGUF version {}, {} keys, {} tensors, alignment {}", name, file.version, file.metadata.size(),
                  file.tensors.size(), file.alignment));
  return {{"name", name},
          {"version", file.version},
          {"alignment", file.alignment},
          {"data_start", file.data_start},
          {"bytes", file.bytes}};
}

ordered_json report_gguf_pair(const gguf::Pair& pair) {
  constexpr std::size_t kShownBytes = 72;
  ordered_json entry{{"key", pair.key.text}, {"type", gguf::type_name(pair.type)}};
  if (pair.count) entry["count"] = *pair.count;
  entry["value"] = pair.value;
  std::string value = pair.value.dump(-1, ' ', false, ordered_json::error_handler_t::replace);
  if (value.size() > kShownBytes || std::ssize(pair.value) < pair.count) value = value.substr(0, kShownBytes) + "...";
  say(fmt::format("  {:<42} {}{} {}", pair.key.text, gguf::type_name(pair.type),
                  pair.count ? fmt::format(" [{}]", *pair.count) : "", value));
  return entry;
}

ordered_json report_gguf_tensor(const gguf::File& file, const gguf::TensorInfo& tensor) {
  const gguf::TensorType& type = tensor.type;
  const Shape& shape = tensor.shape;
  ordered_json entry{{"name", tensor.name.text},   {"format", "gguf"},
                     {"type", type.name},          {"shape", shape},
                     {"k", tensor.row_length()},   {"n", shape.size() > 1 ? shape[shape.size() - 2] : 1},
                     {"bits_per_weight", nullptr}, {"file", file.path.filename().string()},
                     {"offset", tensor.offset},    {"bytes", nullptr}};
  std::string text = fmt::format("{:<44} {} [{}]", tensor.name.text, type.name, fmt::join(shape, ", "));
  if (const std::optional<Index> bytes = tensor.bytes()) {
    const double bits = static_cast<double>(type.block_bytes * kByteBits) / static_cast<double>(type.block_size);
    entry["bits_per_weight"] = bits;
    entry["bytes"] = *bytes;
    if (type.is_quantized()) text += fmt::format("; {:.3f} bits a weight", bits);
  }
  say(text);
  return entry;
}

}  // namespace

ordered_json report_gguf(const gguf::Model& model) {
  ordered_json report;
  // Three stay empty. Scripts that read the reports of other checkpoints expect them.
  for (const char* list : {"files", "metadata", "layers", "plain_tensors", "configs", "tensor_parallel", "loaders"})
    report[list] = ordered_json::array();
  for (const gguf::File& file : model.files) report["files"].push_back(report_gguf_file(file));
  // Later parts have only their numbers.
  for (const gguf::Pair& pair : model.files.front().metadata) report["metadata"].push_back(report_gguf_pair(pair));
  std::map<std::string, Index> counts;
  for (const gguf::File& file : model.files) {
    for (const gguf::TensorInfo& tensor : file.tensors) {
      report[tensor.type.is_quantized() ? "layers" : "plain_tensors"].push_back(report_gguf_tensor(file, tensor));
      ++counts[tensor.type.name];
    }
  }
  std::vector<std::string> totals;
  totals.reserve(counts.size());
  for (const auto& [type, count] : counts) totals.push_back(fmt::format("{} of {}", count, type));
  if (!totals.empty()) say(fmt::format("Tensors: {}", fmt::join(totals, ", ")));
  return report;
}

}  // namespace quantcheck::cli
