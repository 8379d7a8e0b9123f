// A matrix argument of a library call, with the checks that a kernel's accesses would get.
#pragma once

#include <library_types.h>

#include "simulator/libraries/dense.hpp"
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {

enum class Part : std::uint8_t { kWhole, kLower, kUpper, kStrictlyLower, kStrictlyUpper };

inline bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
// Throws an Abort for a type that the stand-ins lack.
std::int64_t item_bytes_of(cudaDataType type);

// Column-major, in device memory. One of FP8 can only be read.
class Operand {
 public:
  // Throws an Abort for a matrix that is misaligned or not wholly in bounds.
  Operand(Device& device, const char* role, const void* pointer, cudaDataType type, std::int64_t rows,
          std::int64_t columns, std::int64_t leading);

  [[nodiscard]] bool is_known(Part part = Part::kWhole) const;
  // Entries outside `part` read as 0. The twin is the other guess at uninitialised bits.
  [[nodiscard]] Dense read(Part part = Part::kWhole, bool twin = false) const;
  // As read(), but reports uninitialised entries at once.
  [[nodiscard]] Dense read_known(const char* function, Part part) const;
  void write(const Dense& values, Part part = Part::kWhole) const;
  // Bits in which the two differ become uninitialised, for the reason that `origin` gives.
  void write_guesses(const Dense& values, const Dense& twin, const Origin& origin) const;

  // In a sample, a library call only has its arguments checked, and leaves this result unknown.
  void leave_out(double multiplications) const;

 private:
  template <class Visit>
  void for_each_column(Part part, Visit visit) const;
  [[nodiscard]] std::uint64_t offset_of(std::int64_t row, std::int64_t column) const {
    return span_.offset + (column * leading_ + row) * item_bytes_;
  }
  [[nodiscard]] float decode(std::uint32_t bits) const;
  [[nodiscard]] std::uint32_t encode(float value) const;

  Device* device_;
  const char* role_;
  cudaDataType type_;
  std::int64_t item_bytes_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t leading_;
  Span span_{};
};

// Ends a library call over an argument that the real library rejects.
template <class... Args>
void require_valid(bool holds, fmt::format_string<Args...> cause, Args&&... args) {
  if (!holds) abort_with(QC_SIM_FAULT, "bad_library_call", cause, std::forward<Args>(args)...);
}

inline void require_leading(const char* name, std::int64_t leading, std::int64_t rows) {
  require_valid(leading >= std::max<std::int64_t>(1, rows), "{} is {}, but the matrix has {} rows", name, leading,
                rows);
}

// Queues the call's work. A finding in it fails the device, as one in a kernel does.
void submit_library_work(Device& device, const char* function, cudaStream_t stream, Work work);

}  // namespace quantcheck::sim
