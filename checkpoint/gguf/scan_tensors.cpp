// The faults that only a tensor's values show. Of a quantized tensor, the blocks' scales are enough to find them.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "checkpoint/gguf/model.hpp"
#include "checkpoint/values.hpp"

namespace quantcheck::gguf {
namespace {

// Whole blocks of any type, which stay in the cache.
constexpr Index kScannedValues = Index{1} << 16;

struct BadValue {
  const char* kind;
  Index element;  // Within the piece. Of a block, its first.
  std::string evidence;
};

std::optional<BadValue> first_bad_element(const Tensor& values) {
  if (!is_floating(values.dtype())) return std::nullopt;
  if (values.dtype() != DType::kF64 && is_all_finite(values)) return std::nullopt;
  for (Index i = 0; i < values.size(); ++i) {
    if (!std::isfinite(values.at(i))) return BadValue{"not_finite", i, "is NaN or infinite"};
  }
  return std::nullopt;
}

template <class T>
T stored_at(std::span<const std::byte> block, Index byte) {
  T value{};
  std::memcpy(&value, &block[byte], sizeof(value));
  return value;
}

DType scale_dtype(const BlockType& type) {
  if (type.name == "mxfp4") return DType::kF8E8M0;
  return type.name == "q8_k" ? DType::kF32 : DType::kF16;
}

double scale_in(std::span<const std::byte> block, Index byte, DType dtype) {
  if (dtype == DType::kF16) return half_value(stored_at<std::uint16_t>(block, byte));
  return dtype == DType::kF32 ? stored_at<float>(block, byte) : e8m0_value(stored_at<std::uint8_t>(block, byte));
}

std::optional<BadValue> first_bad_block(const BlockType& type, const Tensor& blocks) {
  // No code exceeds 2^7, so up to here every value fits in fp32.
  constexpr double kHarmlessScale = 0x1p120;
  const DType dtype = scale_dtype(type);
  for (Index i = 0; i < blocks.size() / type.bytes; ++i) {
    const std::span<const std::byte> block = blocks.bytes().subspan(i * type.bytes, type.bytes);
    const auto bad = [&](const char* kind, const std::string& what) {
      return BadValue{kind, i * type.size, fmt::format("starts a block whose {}", what)};
    };
    const double scale = scale_in(block, type.scale_at, dtype);
    if (!std::isfinite(scale))
      return bad("not_finite", dtype == DType::kF8E8M0 ? "scale has the code 255, which in e8m0 is NaN"
                                                       : fmt::format("scale is {}", scale));
    const double second = type.second_at ? scale_in(block, *type.second_at, DType::kF16) : 0;
    if (!std::isfinite(second)) return bad("not_finite", fmt::format("second scale is {}", second));
    if (std::abs(scale) > kHarmlessScale &&
        !dequantize(type, slice_columns(blocks, i * type.bytes, type.bytes)).allFinite())
      return bad("overflow", fmt::format("scale, {:g}, makes a value infinite in fp32", scale));
  }
  return std::nullopt;
}

bool has_only_zero_bytes(const Tensor& piece) {
  return std::ranges::all_of(piece.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
}

void scan_tensor(Model& model, const File& file, const TensorInfo& tensor) {
  constexpr Index kSuspectZeroBytes = Index{1} << 20;
  const std::string& name = tensor.name.text;
  const Index elements = tensor.elements();
  Index zero_run = 0;  // In bytes, counted in whole pieces.
  Index longest_zero_run = 0;
  for (Index first = 0; first < elements; first += kScannedValues) {
    const Tensor piece = file.read_stored(tensor, first, std::min(kScannedValues, elements - first));
    const std::optional<BadValue> bad =
        tensor.type.plain ? first_bad_element(piece) : first_bad_block(*tensor.type.blocks, piece);
    if (bad) {
      const std::string position = TensorSpec{DType::kF32, tensor.shape}.position(first + bad->element);
      return model.add(Remark::kDamaged, bad->kind, name, fmt::format("its element {} {}", position, bad->evidence));
    }
    zero_run = has_only_zero_bytes(piece) ? zero_run + std::ssize(piece.bytes()) : 0;
    longest_zero_run = std::max(longest_zero_run, zero_run);
  }
  // A bias or a norm may well be 0.
  const bool is_weight_matrix = tensor.shape.size() > 1 && name.ends_with("weight");
  if (elements == 0 || !(tensor.type.is_quantized() || is_weight_matrix)) return;
  if (longest_zero_run == tensor.bytes()) {
    model.add(Remark::kMislabelled, "all_zero", name,
              fmt::format("all of its {} bytes are 0, as if it was allocated and never filled", longest_zero_run));
  } else if (longest_zero_run >= kSuspectZeroBytes) {
    model.add(Remark::kWarning, "zero_stretch", name,
              fmt::format("{} bytes in a row are 0, as in an unfinished download", longest_zero_run));
  }
}

}  // namespace

void scan_tensors(Model& model, const Progress& on_progress) {
  // Their bytes are missing or are another tensor's, so their values would only add false faults.
  std::set<std::string> damaged;
  for (const Remark& remark : model.remarks) {
    if (remark.severity == Remark::kDamaged) damaged.insert(remark.subject);
  }
  const double all = std::max(model.elements(), 1.0);
  double done = 0;
  for (const File& file : model.files) {
    for (const TensorInfo& tensor : file.tensors) {
      on_progress("reading " + tensor.name.text, done / all);
      done += static_cast<double>(tensor.elements());
      if (tensor.type.is_decodable() && !damaged.contains(tensor.name.text)) scan_tensor(model, file, tensor);
    }
  }
}

}  // namespace quantcheck::gguf
