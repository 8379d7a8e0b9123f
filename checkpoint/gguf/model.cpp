#include "checkpoint/gguf/model.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "io/printable.hpp"

namespace quantcheck::gguf {

void refuse_model(const std::filesystem::path& path) {
  if (!is_model(path)) return;
  throw Unsupported(
      fmt::format("{} is GGUF, which only `inspect`, `dequantize` and the flag --model take", path.string()));
}

Model::Model(std::filesystem::path own_path, const InspectOptions& options) : path(std::move(own_path)) {
  open_parts(*this);
  check_headers(*this);
  if (!options.headers_only) scan_tensors(*this, options.on_progress);
}

void Model::add(Remark::Severity severity, std::string kind, std::string subject, std::string evidence) {
  remarks.push_back({severity, std::move(kind), std::move(subject), std::move(evidence)});
}

void Model::require_undamaged() const {
  const auto damage = std::ranges::find(remarks, Remark::kDamaged, &Remark::severity);
  if (damage == remarks.end()) return;
  reject("{}: {}: {}: {}; `quantcheck inspect` lists all faults", path.string(), damage->kind,
         printable_line(damage->subject), printable_line(damage->evidence));
}

void Model::require_decodable() const {
  require_undamaged();
  std::set<std::string> lacking;
  bool has_tensor = false;
  for (const File& file : files) {
    for (const TensorInfo& tensor : file.tensors) {
      has_tensor = true;
      if (!tensor.type.is_decodable()) lacking.insert(tensor.type.name);
    }
  }
  if (!has_tensor) throw Unsupported(fmt::format("{} holds no tensor", path.string()));
  if (lacking.empty()) return;
  throw Unsupported(
      fmt::format("{} has tensors of types that cannot be decoded: {}", path.string(), fmt::join(lacking, ", ")));
}

Index Model::quantized_tensors() const {
  Index count = 0;
  for (const File& file : files)
    count += std::ranges::count_if(file.tensors, &TensorType::is_quantized, &TensorInfo::type);
  return count;
}

double Model::elements() const {
  double count = 0;
  for (const File& file : files) {
    for (const TensorInfo& tensor : file.tensors) count += static_cast<double>(tensor.elements());
  }
  return count;
}

}  // namespace quantcheck::gguf
