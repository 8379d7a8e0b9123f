// The simulator's speed on Hopper's instructions: a 128 x 4096 x 4096 product of fp16, against a scalar loop on the
// host. Run it as `quantcheck sim --card h100 -- wgmma_speed`. It exits with 1 if their results differ.
#include <cuda_fp16.h>

#include <chrono>
#include <cstdio>
#include <random>
#include <vector>

#include "faults/hopper/pipeline.cuh"

namespace {

constexpr int64_t kRows = 128;
constexpr int64_t kSide = 4096;

template <class Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// With these values every sum is exact, in fp16 too.
std::vector<float> small_integers(int64_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 3) - 1;
  return values;
}

half* upload(const std::vector<float>& values) {
  const std::vector<half> halves(values.begin(), values.end());
  half* copy = nullptr;
  cudaMalloc(&copy, halves.size() * sizeof(half));
  cudaMemcpy(copy, halves.data(), halves.size() * sizeof(half), cudaMemcpyHostToDevice);
  return copy;
}

// A compiler may not reorder the sum, so it stays scalar.
void multiply_on_host(const std::vector<float>& x, const std::vector<float>& weight, std::vector<float>& y) {
  for (int64_t column = 0; column < kSide; ++column) {
    for (int64_t row = 0; row < kRows; ++row) {
      float sum = 0;
      for (int64_t k = 0; k < kSide; ++k) sum += x[row * kSide + k] * weight[column * kSide + k];
      y[row * kSide + column] = sum;
    }
  }
}

}  // namespace

int main() try {
  std::mt19937 random(1);
  const std::vector<float> x = small_integers(kRows * kSide, random);
  const std::vector<float> weight = small_integers(kSide * kSide, random);
  std::vector<float> expected(kRows * kSide);
  const hopper::Operands operands{upload(x), upload(weight), kRows, kSide, kSide};
  half* y = upload(expected);
  const double simulated = seconds_of([&] {
    hopper::launch_product<sizeof(half)>(operands, y, hopper::Variant::kCorrect);
    cudaDeviceSynchronize();
  });
  const double scalar = seconds_of([&] { multiply_on_host(x, weight, expected); });
  std::printf("simulated %.2f s, scalar %.2f s, ratio %.3f\n", simulated, scalar, simulated / scalar);
  std::vector<half> results(expected.size());
  cudaMemcpy(results.data(), y, results.size() * sizeof(half), cudaMemcpyDeviceToHost);
  return std::vector<float>(results.begin(), results.end()) == expected ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "wgmma_speed: %s\n", error.what());
  return 2;
}
