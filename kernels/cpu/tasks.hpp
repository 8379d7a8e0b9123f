// Threads and vector instructions. Work is cut up by its size alone, so no result depends on the number of threads.
#pragma once

#include <cblas.h>
#include <hwy/ops/set_macros-inl.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace kernels::cpu {

constexpr int kVectorFloats = 16;  // In the widest vector.
constexpr int kVectorBytes = kVectorFloats * sizeof(float);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// For cutting up a matrix: pieces large enough for OpenBLAS to reach its speed, but several of them.
constexpr int64_t piece_size(int64_t extent) {
  constexpr int64_t kWantedPieces = 8;
  constexpr int64_t kSmallest = 32;
  constexpr int64_t kLargest = 256;
  return std::clamp(round_up(extent / kWantedPieces, kVectorFloats), kSmallest, kLargest);
}

// For work that takes a few instructions a value: enough rows to be worth a thread.
constexpr int64_t rows_in_task(int64_t columns) {
  constexpr int64_t kValues = 16384;
  return ceil_div(kValues, columns);
}

enum class Vectors : uint8_t { kPortable, kAvx2, kAvx512 };

// The widest that Highway finds in the CPU, unless QUANTCHECK_CPU_ISA is "portable" or "avx2". AVX3 is its name for
// AVX-512.
inline Vectors widest_vectors() {
  const char* setting = std::getenv("QUANTCHECK_CPU_ISA");
  const std::string_view limit = setting == nullptr ? "" : setting;
  const int64_t targets = hwy::SupportedTargets();
  if (limit == "portable" || (targets & HWY_AVX2) == 0) return Vectors::kPortable;
  if (limit == "avx2" || (targets & HWY_AVX3) == 0) return Vectors::kAvx2;
  return Vectors::kAvx512;
}

inline const Vectors kVectors = widest_vectors();

template <int kLanes>
using VectorLanes = std::integral_constant<int, kLanes>;

// One copy of a task for each instruction set, with Highway's list of its features. Highway's own dispatch tables
// cannot hold templates.
template <class Task>
[[gnu::noinline]] void run_portably(const Task& task, int64_t i) {
  task(i, VectorLanes<4>());
}

template <class Task>
[[gnu::flatten, gnu::target(HWY_TARGET_STR_AVX2)]] void run_with_avx2(const Task& task, int64_t i) {
  task(i, VectorLanes<8>());
}

template <class Task>
[[gnu::flatten, gnu::target(HWY_TARGET_STR_AVX3)]] void run_with_avx512(const Task& task, int64_t i) {
  task(i, VectorLanes<kVectorFloats>());
}

// Runs task(i, lanes) for each i below `count` on OpenMP's threads, with all that it calls inlined and vectorised for
// this CPU. A task that calls OpenBLAS keeps it on its own thread.
template <class Task>
void for_each_vector_task(int64_t count, const Task& task) {
  if (openblas_get_num_threads() != 1) openblas_set_num_threads(1);
  const auto run = [&](int64_t i) {
    if (kVectors == Vectors::kPortable) return run_portably(task, i);
    if (kVectors == Vectors::kAvx2) {
      run_with_avx2(task, i);
    } else {
      run_with_avx512(task, i);
    }
  };
  // Even a region of one thread takes longer than a token's small steps.
  if (count == 1) return run(0);
#pragma omp parallel for schedule(dynamic)
  for (int64_t i = 0; i < count; ++i) run(i);
}

// For a task that leaves the vectors to the compiler.
template <class Task>
void for_each_task(int64_t count, const Task& task) {
  for_each_vector_task(count, [&](int64_t i, auto /*lanes*/) { task(i); });
}

// Runs task(begin, end) over [0, extent), in pieces of `size`.
template <class Task>
void for_each_piece(int64_t extent, int64_t size, const Task& task) {
  for_each_task(ceil_div(extent, size), [&](int64_t i) { task(i * size, std::min(extent, (i + 1) * size)); });
}

}  // namespace kernels::cpu
