// Stand-ins for PyTorch's element types and devices. The names are PyTorch's.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <limits>
#include <optional>
#include <ostream>

// NOLINTBEGIN(readability-identifier-naming)
namespace c10 {

struct FromBits {};

// Its arithmetic is done in fp32.
template <class Native>
struct alignas(2) NarrowFloat {
  unsigned short x;

  NarrowFloat() = default;
  __host__ __device__ static constexpr FromBits from_bits() { return {}; }
  __host__ __device__ constexpr NarrowFloat(unsigned short bits, FromBits /*tag*/) : x(bits) {}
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

template <class Native>
__host__ __device__ NarrowFloat<Native> operator-(NarrowFloat<Native> value) {
  return -static_cast<float>(value);
}

#ifdef __CUDACC__
template <class Native>
__device__ NarrowFloat<Native> __ldg(const NarrowFloat<Native>* address) {  // NOLINT(bugprone-reserved-identifier)
  return {::__ldg(&address->x), FromBits()};
}
#endif

using Half = NarrowFloat<__half>;
using BFloat16 = NarrowFloat<__nv_bfloat16>;

// A type of one byte that has no conversions here.
template <int kDistinct>
struct ByteBits {
  uint8_t x;

  ByteBits() = default;
  __host__ __device__ static constexpr FromBits from_bits() { return {}; }
  __host__ __device__ constexpr ByteBits(uint8_t bits, FromBits /*tag*/) : x(bits) {}
};

// As in PyTorch, a value that is too large does not saturate.
template <__nv_fp8_interpretation_t kFormat>
struct Float8 : ByteBits<kFormat> {
  using ByteBits<kFormat>::ByteBits;

  Float8() = default;
  __host__ __device__ Float8(float value) : ByteBits<kFormat>(__nv_cvt_float_to_fp8(value, __NV_NOSAT, kFormat), {}) {}
  __host__ __device__ operator float() const { return __half2float(__nv_cvt_fp8_to_halfraw(this->x, kFormat)); }
};

// Each type's elements, its name, and PyTorch's number for it.
#define QC_TORCH_TYPES(X)                 \
  X(uint8_t, Byte, 0)                     \
  X(int8_t, Char, 1)                      \
  X(int16_t, Short, 2)                    \
  X(int32_t, Int, 3)                      \
  X(int64_t, Long, 4)                     \
  X(Half, Half, 5)                        \
  X(float, Float, 6)                      \
  X(double, Double, 7)                    \
  X(bool, Bool, 11)                       \
  X(BFloat16, BFloat16, 15)               \
  X(Float8_e5m2, Float8_e5m2, 23)         \
  X(Float8_e4m3fn, Float8_e4m3fn, 24)     \
  X(Float8_e5m2fnuz, Float8_e5m2fnuz, 25) \
  X(Float8_e4m3fnuz, Float8_e4m3fnuz, 26) \
  X(uint16_t, UInt16, 27)                 \
  X(uint32_t, UInt32, 28)                 \
  X(uint64_t, UInt64, 29)                 \
  X(Float8_e8m0fnu, Float8_e8m0fnu, 44)   \
  X(Float4_e2m1fn_x2, Float4_e2m1fn_x2, 45)

#define QC_TORCH_ENUMERATOR(element, name, number) name = (number),
enum class ScalarType : int8_t { QC_TORCH_TYPES(QC_TORCH_ENUMERATOR) Undefined };
#undef QC_TORCH_ENUMERATOR

using Float8_e5m2 = Float8<__NV_E5M2>;
using Float8_e4m3fn = Float8<__NV_E4M3>;
using Float8_e5m2fnuz = ByteBits<static_cast<int>(ScalarType::Float8_e5m2fnuz)>;
using Float8_e4m3fnuz = ByteBits<static_cast<int>(ScalarType::Float8_e4m3fnuz)>;
using Float8_e8m0fnu = ByteBits<static_cast<int>(ScalarType::Float8_e8m0fnu)>;
using Float4_e2m1fn_x2 = ByteBits<static_cast<int>(ScalarType::Float4_e2m1fn_x2)>;

template <class Element>
struct CppTypeToScalarType;
template <ScalarType kType>
struct ScalarTypeToCPPType;

#define QC_TORCH_BOTH_WAYS(element, name, number)                                                \
  template <>                                                                                    \
  struct CppTypeToScalarType<element> : std::integral_constant<ScalarType, ScalarType::name> {}; \
  template <>                                                                                    \
  struct ScalarTypeToCPPType<ScalarType::name> {                                                 \
    using type = element;                                                                        \
  };
QC_TORCH_TYPES(QC_TORCH_BOTH_WAYS)
#undef QC_TORCH_BOTH_WAYS

template <ScalarType kType>
using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<kType>::type;

inline constexpr ScalarType kByte = ScalarType::Byte, kUInt8 = kByte, kChar = ScalarType::Char, kInt8 = kChar,
                            kShort = ScalarType::Short, kInt16 = kShort, kInt = ScalarType::Int, kInt32 = kInt,
                            kLong = ScalarType::Long, kInt64 = kLong, kHalf = ScalarType::Half, kFloat16 = kHalf,
                            kFloat = ScalarType::Float, kFloat32 = kFloat, kDouble = ScalarType::Double,
                            kFloat64 = kDouble, kBool = ScalarType::Bool, kBFloat16 = ScalarType::BFloat16,
                            kFloat8_e5m2 = ScalarType::Float8_e5m2, kFloat8_e4m3fn = ScalarType::Float8_e4m3fn,
                            kFloat8_e5m2fnuz = ScalarType::Float8_e5m2fnuz,
                            kFloat8_e4m3fnuz = ScalarType::Float8_e4m3fnuz,
                            kFloat8_e8m0fnu = ScalarType::Float8_e8m0fnu,
                            kFloat4_e2m1fn_x2 = ScalarType::Float4_e2m1fn_x2, kUInt16 = ScalarType::UInt16,
                            kUInt32 = ScalarType::UInt32, kUInt64 = ScalarType::UInt64;

// Calls use(T()) with the type's elements.
template <class Use>
auto with_element_type(ScalarType type, Use use) {
#define QC_TORCH_USE(element, name, number) \
  if (type == ScalarType::name) return use(element());
  QC_TORCH_TYPES(QC_TORCH_USE)
#undef QC_TORCH_USE
  return use(uint8_t());
}

inline size_t elementSize(ScalarType type) {
  return with_element_type(type, [](auto element) { return sizeof(element); });
}

inline const char* toString(ScalarType type) {
#define QC_TORCH_NAME(element, name, number) \
  if (type == ScalarType::name) return #name;
  QC_TORCH_TYPES(QC_TORCH_NAME)
#undef QC_TORCH_NAME
  return "Undefined";
}
#undef QC_TORCH_TYPES

inline std::ostream& operator<<(std::ostream& stream, ScalarType type) { return stream << toString(type); }

// Every tensor is on the one CUDA device.
enum class DeviceType : int8_t { CPU, CUDA, Meta };
inline constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA, kMeta = DeviceType::Meta;

struct Device {
  Device(DeviceType given = kCUDA, int /*index*/ = 0) : kind(given) {}

  DeviceType type() const { return kind; }
  static int index() { return 0; }
  bool is_cuda() const { return kind == kCUDA; }
  bool is_cpu() const { return kind == kCPU; }
  bool is_meta() const { return kind == kMeta; }
  static bool has_index() { return true; }
  bool operator==(const Device& other) const { return kind == other.kind; }
  bool operator!=(const Device& other) const { return kind != other.kind; }

  DeviceType kind;
};

enum class Layout : int8_t { Strided };
enum class MemoryFormat : int8_t { Contiguous, Preserve };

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

template <__nv_fp8_interpretation_t kFormat>
// NOLINTNEXTLINE(bugprone-std-namespace-modification): the standard allows this specialisation.
struct std::numeric_limits<c10::Float8<kFormat>> {
  static constexpr bool is_specialized = true;
  static constexpr uint8_t kLargest = kFormat == __NV_E4M3 ? 0x7e : 0x7b;  // 448 and 57344.
  static constexpr uint8_t kSign = 0x80;

  static constexpr c10::Float8<kFormat> max() { return {kLargest, c10::FromBits()}; }
  static constexpr c10::Float8<kFormat> lowest() { return {kSign | kLargest, c10::FromBits()}; }
};
// NOLINTEND(readability-identifier-naming)
