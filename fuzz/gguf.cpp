// The input is a GGUF file. It is inspected, and if it passes, each tensor must decode to finite values.
#include "checkpoint/gguf/model.hpp"
#include "checkpoint/values.hpp"
#include "fuzz/input_file.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace quantcheck;
  std::optional<gguf::Model> model;
  try {
    model.emplace(input_file(data, size));
    model->require_decodable();
  } catch (const InputError&) {
    return 0;
  } catch (const Unsupported&) {
    return 0;
  }
  for (const gguf::File& file : model->files) {
    for (const gguf::TensorInfo& tensor : file.tensors) {
      if (tensor.elements() == 0 || !tensor.type.decodes_to_f32()) continue;
      if (!is_all_finite(file.read_floats(tensor, 0, tensor.elements()))) std::abort();
    }
  }
  return 0;
}
