// One file of upstream's outputs, and the comparisons that its README asks for.
#pragma once

#include <functional>
#include <set>

#include "io/safetensors.hpp"
#include "properties/contracts/common.hpp"

namespace quantcheck {

std::filesystem::path committed_vectors();
// $QUANTCHECK_VECTORS, or those.
std::filesystem::path vectors_root();

// The references or the kernels: gives a contract's outputs. Throws a DataError where `status` is set, and an
// InputError for a problem that it refuses.
using Implementation = std::function<TensorMap(const std::string& contract, const Problem& problem)>;

// Comparisons throw a Mismatch.
class VectorFile {
 public:
  VectorFile(Metadata metadata, TensorMap tensors) : metadata_(std::move(metadata)), tensors_(std::move(tensors)) {}

  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] bool has_setting(const std::string& key) const { return metadata_.contains(key); }
  [[nodiscard]] const std::string& text(const std::string& key) const { return metadata_named(metadata_, key); }
  [[nodiscard]] Index integer(const std::string& key) const { return std::stoll(text(key)); }
  [[nodiscard]] std::vector<std::string> names_starting(const std::string& prefix) const;

  const Tensor& take(const std::string& name);
  // `actual` is converted to the stored type first.
  void exact(const std::string& name, const Tensor& actual);
  // Within `tolerance` times the largest stored magnitude, or times each entry's own.
  void close(const std::string& name, const Tensor& actual, double tolerance, bool per_entry = false);
  // So that no tensor goes unchecked.
  void expect_all_taken() const;

 private:
  Metadata metadata_;
  TensorMap tensors_;
  std::set<std::string> taken_;
};

Tensor transposed(const Tensor& matrix, DType dtype);
inline Tensor transposed(const Tensor& matrix) { return transposed(matrix, matrix.dtype()); }

void check_exl2_vector(VectorFile& file, const Implementation& run);
void check_gptq_awq_vector(VectorFile& file, const Implementation& run);

}  // namespace quantcheck
