// A GGUF model in one file or in several parts, and all that is wrong with it (docs/formats/gguf.md).
#pragma once

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/gguf/file.hpp"

namespace quantcheck::gguf {

// Whether it is a GGUF file, by its name or its first bytes, or a folder with such files and no safetensors.
bool is_model(const std::filesystem::path& path);
// For the commands that take only safetensors. Throws Unsupported if it is one.
void refuse_model(const std::filesystem::path& path);

struct Model {
  // Inspects it. `own_path` is a file, any part of a split one, or a folder that holds one model. Throws as File does.
  explicit Model(std::filesystem::path own_path, const InspectOptions& options = {});

  void add(Remark::Severity severity, std::string kind, std::string subject, std::string evidence);
  // Throws an InputError that names the first damage.
  void require_undamaged() const;
  // And Unsupported if it has no tensor, or types that we lack, which it names.
  void require_decodable() const;
  [[nodiscard]] Index quantized_tensors() const;
  // Of all tensors.
  [[nodiscard]] double elements() const;

  std::filesystem::path path;
  std::vector<File> files;  // The parts that exist, in their order.
  std::vector<Remark> remarks;
};

// The steps of an inspection, in their order.
void open_parts(Model& model);
void check_headers(Model& model);
void scan_tensors(Model& model, const Progress& on_progress);

}  // namespace quantcheck::gguf
