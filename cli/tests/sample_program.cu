// A user's program, for the tests of `quantcheck sim`. It prints a sum that depends on the order of atomics, and its
// other arguments; then it exits with status 7. The first argument may ask for a fault.
#include <cstdio>
#include <string_view>

namespace {

constexpr int kBlocks = 300;
constexpr int kThreads = 96;

__global__ void add_reciprocals(float* sum) {
  atomicAdd(sum, 1.0F / static_cast<float>(1 + blockIdx.x * blockDim.x + threadIdx.x));
}

__global__ void use_heap(float* sum) {
  void* memory = malloc(1);
  *sum = static_cast<float>(memory != nullptr);
  free(memory);
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view mode = count > 1 ? arguments[1] : "";
  float* sum = nullptr;
  float result = 0;
  cudaMalloc(&sum, sizeof(float));
  cudaMemset(sum, 0, sizeof(float));
  if (mode == "heap") use_heap<<<1, 1>>>(sum);
  add_reciprocals<<<kBlocks, kThreads>>>(mode == "stray" ? sum + 1 : sum);
  cudaMemcpy(&result, sum, sizeof(float), cudaMemcpyDeviceToHost);
  std::printf("sum %.9g", result);
  for (int i = 2; i < count; ++i) std::printf(" <%s>", arguments[i]);
  std::printf("\n");
  return 7;
}
