#include "golden/tests/vector_file.hpp"

#include "properties/judges/exact.hpp"

namespace quantcheck {

std::filesystem::path committed_vectors() { return QUANTCHECK_SOURCE_DIR "/golden/upstream"; }

std::filesystem::path vectors_root() {
  const char* setting = std::getenv("QUANTCHECK_VECTORS");
  // ctest changes the working directory, so a relative path is taken from the project's root.
  return setting == nullptr || *setting == 0 ? committed_vectors()
                                             : std::filesystem::path(QUANTCHECK_SOURCE_DIR) / setting;
}

std::vector<std::string> VectorFile::names_starting(const std::string& prefix) const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors_) {
    if (name.starts_with(prefix)) names.push_back(name);
  }
  return names;
}

const Tensor& VectorFile::take(const std::string& name) {
  taken_.insert(name);
  return tensor_named(tensors_, name);
}

void VectorFile::exact(const std::string& name, const Tensor& actual) {
  const Tensor& stored = take(name);
  expect(actual.size() == stored.size(), "{} is {}, and upstream's is {}", name, actual.spec().describe(),
         stored.spec().describe());
  const Tensor converted = to_tensor(stored.dtype(), to_vector<double>(actual)).reshaped(stored.shape());
  expect_equal(name, to_tensor(kF64, to_vector<double>(actual)), to_tensor(kF64, to_vector<double>(converted)));
  expect_same_bits(name, converted, stored);
}

void VectorFile::close(const std::string& name, const Tensor& actual, double tolerance, bool per_entry) {
  const Tensor& stored = take(name);
  expect(actual.size() == stored.size(), "{} is {}, and upstream's is {}", name, actual.spec().describe(),
         stored.spec().describe());
  expect_finite(name, stored);
  const double largest = to_matrix<double>(stored).cwiseAbs().maxCoeff();
  for (Index i = 0; i < stored.size(); ++i) {
    const double bound = tolerance * (per_entry ? std::abs(stored.at(i)) : largest) + kUnderflow;
    expect(std::abs(actual.at(i) - stored.at(i)) <= bound, "element {} of {} is {}, and upstream's is {}", i, name,
           actual.at(i), stored.at(i));
  }
}

void VectorFile::expect_all_taken() const {
  for (const auto& [name, tensor] : tensors_) expect(taken_.contains(name), "nothing checked the tensor '{}'", name);
}

Tensor transposed(const Tensor& matrix, DType dtype) {
  return to_tensor<double>(dtype, to_matrix<double>(matrix).transpose());
}

}  // namespace quantcheck
