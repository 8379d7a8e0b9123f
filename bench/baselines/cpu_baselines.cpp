// What host kernels are measured against: a copy, a read, and OpenBLAS in fp32, all on as many threads as OpenMP has.
#include <cstring>

#include "kernels/cpu/rows.hpp"

namespace kernels::cpu {
namespace {

int openmp_threads() {
  int threads = 0;
#pragma omp parallel reduction(+ : threads)
  ++threads;
  return threads;
}

void prepare_product(const qc::Call& call) {
  const auto* pattern = call.data<const float>("pattern");
  const int64_t length = call.tensor("pattern").shape[1];
  const int64_t count = call.integer("k") * call.integer("n");
  for (int64_t first = 0; first < count; first += length)
    std::copy_n(pattern, std::min(length, count - first), call.prepared<float>() + first);
}

// The weights are [n, k], as torch.nn.Linear has them.
void run_product(const qc::Call& call) {
  static const int threads = openmp_threads();
  openblas_set_num_threads(threads);
  const int64_t m = call.integer("m");
  const int64_t k = call.integer("k");
  const int64_t n = call.integer("n");
  const auto* x = call.data<const float>("x");
  auto* y = call.data<float>("y");
  if (m == 1) return cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, call.prepared<float>(), k, x, 1, 0, y, 1);
  cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, x, k, call.prepared<float>(), k, 0, y, n);
}

const qc::Registration kProduct(
    {.name = "baseline.product.cpu",
     .contract = "",
     .target = QC_HOST,
     .plan = [](const qc::Call& call) { return qc::Plan{call.integer("k") * call.integer("n") * sizeof(float)}; },
     .prepare = prepare_product,
     .run = run_product});

void run_copy(const qc::Call& call) {
  for_each_piece(
      call.integer("bytes"), ceil_div(call.integer("bytes"), openmp_threads()), [&](int64_t begin, int64_t end) {
        std::copy(call.prepared<char>() + begin, call.prepared<char>() + end, call.workspace<char>() + begin);
      });
}

void fill_prepared(const qc::Call& call) { std::fill_n(call.prepared<char>(), call.integer("bytes"), 1); }

const qc::Registration kCopy({.name = "baseline.copy.cpu",
                              .contract = "",
                              .target = QC_HOST,
                              .plan =
                                  [](const qc::Call& call) {
                                    const size_t bytes = call.integer("bytes");
                                    return qc::Plan{bytes, bytes};
                                  },
                              .prepare = fill_prepared,
                              .run = run_copy});

// The C library's search reads with the widest vectors that the CPU has. No byte is zero, so it reads them all.
void run_read(const qc::Call& call) {
  for_each_piece(call.integer("bytes"), ceil_div(call.integer("bytes"), openmp_threads()),
                 [&](int64_t begin, int64_t end) {
                   if (std::memchr(call.prepared<char>() + begin, 0, end - begin) != nullptr)
                     *call.workspace<char>() = 0;
                 });
}

const qc::Registration kRead(
    {.name = "baseline.read.cpu",
     .contract = "",
     .target = QC_HOST,
     .plan = [](const qc::Call& call) { return qc::Plan{static_cast<size_t>(call.integer("bytes")), 1}; },
     .prepare = fill_prepared,
     .run = run_read});

}  // namespace
}  // namespace kernels::cpu
