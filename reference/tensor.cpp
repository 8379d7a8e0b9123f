#include "reference/tensor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "reference/errors.hpp"
#include "reference/narrow_floats.hpp"

namespace quantcheck {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor bytes are used as they are stored");

struct DTypeInfo {
  std::string_view name;
  Index bits;
  bool floating;
};

// In the order of DType.
constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"U8", 8, false},         {"I8", 8, false},     {"I16", 16, false},   {"I32", 32, false},
    {"I64", 64, false},       {"F16", 16, true},    {"BF16", 16, true},   {"F32", 32, true},
    {"F64", 64, true},        {"BOOL", 8, false},   {"U16", 16, false},   {"U32", 32, false},
    {"U64", 64, false},       {"F8_E4M3", 8, true}, {"F8_E5M2", 8, true}, {"F8_E4M3FNUZ", 8, true},
    {"F8_E5M2FNUZ", 8, true}, {"F8_E8M0", 8, true}, {"F6_E2M3", 6, true}, {"F6_E3M2", 6, true},
    {"F4", 4, true},          {"C64", 64, true},
});

// Far beyond any memory, and small enough that byte counts cannot overflow.
constexpr Index kMaxElements = Index{1} << 48;

const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }

}  // namespace

std::string_view dtype_name(DType dtype) { return info(dtype).name; }
Index dtype_bits(DType dtype) { return info(dtype).bits; }
Index dtype_size(DType dtype) { return ceil_div(info(dtype).bits, kByteBits); }
bool is_floating(DType dtype) { return info(dtype).floating; }

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypes, name, &DTypeInfo::name);
  require(found != kDTypes.end(), "unknown dtype '{}'", name);
  return static_cast<DType>(found - kDTypes.begin());
}

Index TensorSpec::elements() const {
  Index count = 1;
  for (const Index extent : shape) {
    if (extent < 0) reject("the shape [{}] has a negative extent", fmt::join(shape, ", "));
    if (extent > 0 && count > kMaxElements / extent) reject("the shape [{}] is too large", fmt::join(shape, ", "));
    count *= extent;
  }
  return count;
}

std::string TensorSpec::describe() const { return fmt::format("{} [{}]", dtype_name(dtype), fmt::join(shape, ", ")); }

std::string TensorSpec::position(Index element) const {
  Shape indices(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    indices[axis] = element % shape[axis];
    element /= shape[axis];
  }
  return fmt::format("[{}]", fmt::join(indices, ", "));
}

Tensor::Tensor(TensorSpec spec)
    : spec_(std::move(spec)),
      element_shift_(std::countr_zero(static_cast<unsigned>(dtype_size(spec_.dtype)))),
      bytes_(spec_.bytes()) {}

std::uint64_t Tensor::bits_at(Index element) const {
  // A copy of a size that the compiler knows is several times as fast.
  const auto load = [&](auto bits) -> std::uint64_t {
    std::memcpy(&bits, &bytes_[element * sizeof(bits)], sizeof(bits));
    return bits;
  };
  const int width = 1 << element_shift_;
  if (width <= 2) return width == 1 ? load(std::uint8_t()) : load(std::uint16_t());
  return width == 4 ? load(std::uint32_t()) : load(std::uint64_t());
}

double Tensor::at(Index element) const {
  const std::uint64_t bits = bits_at(element);
  switch (dtype()) {
    case DType::kI8:
      return static_cast<std::int8_t>(bits);
    case DType::kI16:
      return static_cast<std::int16_t>(bits);
    case DType::kI32:
      return static_cast<std::int32_t>(bits);
    case DType::kI64:
      return static_cast<double>(static_cast<std::int64_t>(bits));
    case DType::kF16:
      return half_value(bits);
    case DType::kBF16:
      return bfloat16_value(bits);
    case DType::kF32:
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    case DType::kF64:
      return std::bit_cast<double>(bits);
    case DType::kF8E4M3:
      return kE4M3Float.value(static_cast<int>(bits));
    case DType::kF8E5M2:
      return kE5M2Float.value(static_cast<int>(bits));
    case DType::kF8E8M0:
      return e8m0_value(static_cast<int>(bits));
    default:
      if (is_floating(dtype())) throw Unsupported(fmt::format("{} tensors cannot be decoded", dtype_name(dtype())));
      return static_cast<double>(bits);
  }
}

void Tensor::set(Index element, double value) {
  std::uint64_t bits = 0;
  switch (dtype()) {
    case DType::kF16:
      bits = half_bits(static_cast<float>(value));
      break;
    case DType::kBF16:
      bits = bfloat16_bits(static_cast<float>(value));
      break;
    case DType::kF32:
      bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
      break;
    case DType::kF64:
      bits = std::bit_cast<std::uint64_t>(value);
      break;
    case DType::kF8E4M3:
      bits = kE4M3Float.code(value);
      break;
    case DType::kF8E5M2:
      bits = kE5M2Float.code(value);
      break;
    case DType::kF8E8M0:
      bits = e8m0_code(value);
      break;
    default:
      if (is_floating(dtype())) throw Unsupported(fmt::format("{} tensors cannot be encoded", dtype_name(dtype())));
      bits = static_cast<std::int64_t>(value);
  }
  const auto store = [&](auto narrow) { std::memcpy(&bytes_[element * sizeof(narrow)], &bits, sizeof(narrow)); };
  const int width = 1 << element_shift_;
  if (width <= 2) return width == 1 ? store(std::uint8_t()) : store(std::uint16_t());
  return width == 4 ? store(std::uint32_t()) : store(std::uint64_t());
}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor result = *this;
  result.spec_.shape = std::move(shape);
  require(result.spec_.elements() == size(), "{} cannot be read as {}", spec_.describe(), result.spec_.describe());
  return result;
}

const Tensor& tensor_named(const TensorMap& tensors, std::string_view name) {
  const auto found = tensors.find(name);
  require(found != tensors.end(), "tensor '{}' is missing", name);
  return found->second;
}

const Tensor& matrix_named(const TensorMap& tensors, std::string_view name) {
  const Tensor& tensor = tensor_named(tensors, name);
  require(tensor.shape().size() == 2 && tensor.size() != 0, "{} must be a matrix with entries, not {}", name,
          tensor.spec().describe());
  return tensor;
}

}  // namespace quantcheck
