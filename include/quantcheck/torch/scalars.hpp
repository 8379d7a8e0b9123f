// Stand-ins for PyTorch's element types and devices. The names are PyTorch's.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <optional>
#include <ostream>

// NOLINTBEGIN(readability-identifier-naming)
namespace c10 {

// Its arithmetic is done in fp32.
template <class Native>
struct alignas(2) NarrowFloat {
  unsigned short x;

  NarrowFloat() = default;
  __host__ __device__ NarrowFloat(float value) : NarrowFloat(Native(value)) {}
  template <class Same, std::enable_if_t<std::is_same_v<Same, Native>, int> = 0>  // NOLINT(modernize-use-constraints)
  __host__ __device__ NarrowFloat(const Same& value) {
    memcpy(&x, static_cast<const void*>(&value), sizeof(x));
  }
  template <class Same, std::enable_if_t<std::is_same_v<Same, Native>, int> = 0>  // NOLINT(modernize-use-constraints)
  __host__ __device__ operator Same() const {
    Native value;
    memcpy(static_cast<void*>(&value), &x, sizeof(x));
    return value;
  }
  __host__ __device__ operator float() const { return static_cast<float>(operator Native()); }

  __host__ __device__ NarrowFloat& operator+=(NarrowFloat other) { return *this = *this + other; }
  __host__ __device__ NarrowFloat& operator-=(NarrowFloat other) { return *this = *this - other; }
  __host__ __device__ NarrowFloat& operator*=(NarrowFloat other) { return *this = *this * other; }
};

// Only between two of a kind is the result rounded again.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define QC_TORCH_OPERATOR(symbol)                                                                         \
  template <class Native>                                                                                 \
  __host__ __device__ NarrowFloat<Native> operator symbol(NarrowFloat<Native> a, NarrowFloat<Native> b) { \
    return static_cast<float>(a) symbol static_cast<float>(b);                                            \
  }
// NOLINTEND(bugprone-macro-parentheses)
QC_TORCH_OPERATOR(+)
QC_TORCH_OPERATOR(-)
QC_TORCH_OPERATOR(*)
QC_TORCH_OPERATOR(/)
#undef QC_TORCH_OPERATOR

using Half = NarrowFloat<__half>;
using BFloat16 = NarrowFloat<__nv_bfloat16>;

enum class ScalarType : int8_t { Byte, Char, Short, Int, Long, Half, Float, Double, Bool, BFloat16 };

inline constexpr ScalarType kByte = ScalarType::Byte, kUInt8 = kByte, kChar = ScalarType::Char, kInt8 = kChar,
                            kShort = ScalarType::Short, kInt16 = kShort, kInt = ScalarType::Int, kInt32 = kInt,
                            kLong = ScalarType::Long, kInt64 = kLong, kHalf = ScalarType::Half, kFloat16 = kHalf,
                            kFloat = ScalarType::Float, kFloat32 = kFloat, kDouble = ScalarType::Double,
                            kFloat64 = kDouble, kBool = ScalarType::Bool, kBFloat16 = ScalarType::BFloat16;

// Calls use(T()) with the type's elements.
template <class Use>
auto with_element_type(ScalarType type, Use use) {
  switch (type) {
    case kByte:
      return use(uint8_t());
    case kChar:
      return use(int8_t());
    case kShort:
      return use(int16_t());
    case kInt:
      return use(int32_t());
    case kLong:
      return use(int64_t());
    case kHalf:
      return use(Half());
    case kFloat:
      return use(float());
    case kDouble:
      return use(double());
    case kBool:
      return use(bool());
    default:
      return use(BFloat16());
  }
}

inline size_t elementSize(ScalarType type) {
  return with_element_type(type, [](auto element) { return sizeof(element); });
}

inline const char* toString(ScalarType type) {
  constexpr const char* kNames[] = {"Byte", "Char",  "Short",  "Int",  "Long",
                                    "Half", "Float", "Double", "Bool", "BFloat16"};
  return kNames[static_cast<int>(type)];
}

inline std::ostream& operator<<(std::ostream& stream, ScalarType type) { return stream << toString(type); }

// Every tensor is on the one CUDA device.
enum class DeviceType : int8_t { CPU, CUDA, Meta };
inline constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA, kMeta = DeviceType::Meta;

struct Device {
  Device(DeviceType given = kCUDA, int /*index*/ = 0) : kind(given) {}

  DeviceType type() const { return kind; }
  static int index() { return 0; }
  bool is_cuda() const { return kind == kCUDA; }
  bool is_meta() const { return kind == kMeta; }
  bool operator==(const Device& other) const { return kind == other.kind; }

  DeviceType kind;
};

struct TensorOptions {
  TensorOptions(ScalarType given = kFloat) : type(given) {}

  TensorOptions dtype(ScalarType other) const { return TensorOptions(other).device(place); }
  TensorOptions device(Device other) const {
    TensorOptions options = *this;
    options.place = other;
    return options;
  }

  ScalarType type;
  Device place;
};

template <class T>
using optional = std::optional<T>;
using std::nullopt;

}  // namespace c10
// NOLINTEND(readability-identifier-naming)
