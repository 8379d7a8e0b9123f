#include "transcode/gguf_dequantized.hpp"

#include <algorithm>

#include "checkpoint/values.hpp"
#include "io/printable.hpp"
#include "transcode/host_kernels.hpp"

namespace quantcheck::gguf {
namespace {

// A tensor is taken for one long row of runs of this many values, which are whole blocks of any type. A strip of runs
// then takes a megabyte, whatever the shape.
constexpr Index kRunValues = 1024;

DType written_dtype(const TensorType& type, DType wanted) {
  return type.decodes_to_f32() ? wanted : type.plain.value_or(wanted);
}

Tensor read_as(const File& file, const TensorInfo& tensor, DType dtype, Index first, Index count) {
  if (tensor.type.plain == dtype) return file.read_stored(tensor, first, count);
  Tensor values = file.read_floats(tensor, first, count);
  if (dtype == DType::kF32) return values;
  Tensor narrow({dtype, {count}});
  if (dtype == DType::kF16) {
    narrow = as_halves(std::move(values));
  } else {
    view_of<Eigen::bfloat16>(narrow) = view_of<float>(values).cast<Eigen::bfloat16>();
  }
  if (!is_all_finite(narrow))
    reject("{}: a value of {} is too large for {}; --dtype f32 holds it", file.path.string(),
           printable_line(tensor.name.text), dtype_name(dtype));
  return narrow;
}

}  // namespace

void write_dequantized(const Model& source, DType dtype, const std::filesystem::path& output, const Metadata& metadata,
                       const Progress& on_progress) {
  source.require_decodable();
  TensorSpecs specs;
  for (const File& file : source.files) {
    for (const TensorInfo& tensor : file.tensors)
      specs[tensor.name.text] = {written_dtype(tensor.type, dtype), tensor.shape};
  }
  require(!specs.contains("__metadata__"), "{}: safetensors cannot hold a tensor with the name __metadata__",
          source.path.string());

  SafetensorsWriter writer(output, specs, metadata, Durability::kLeftToTheSystem);
  const double all = std::max(source.elements(), 1.0);
  double done = 0;
  for (const File& file : source.files) {
    for (const TensorInfo& tensor : file.tensors) {
      const std::string& name = tensor.name.text;
      const DType written = specs.at(name).dtype;
      const Index elements = tensor.elements();
      on_progress("dequantizing " + name, done / all);
      done += static_cast<double>(elements);
      for_each_strip(ceil_div(elements, kRunValues), [&](Index first_run, Index runs) {
        const Index first = first_run * kRunValues;
        const Tensor piece = read_as(file, tensor, written, first, std::min(runs * kRunValues, elements - first));
        writer.write_part(name, first * dtype_size(written), piece.bytes());
      });
    }
  }
  writer.commit();
}

}  // namespace quantcheck::gguf
