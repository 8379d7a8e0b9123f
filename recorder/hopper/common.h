// What every program shares: the command line, the input generator, and a few one-line PTX wrappers.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

using Bytes = std::vector<uint8_t>;
using Words = std::vector<uint32_t>;

#define CHECK(call)                                                                \
  do {                                                                             \
    if (const int failure = static_cast<int>(call)) {                              \
      std::fprintf(stderr, "line %d: %s returned %d\n", __LINE__, #call, failure); \
      std::exit(2);                                                                \
    }                                                                              \
  } while (0)

// SplitMix64. No expression draws twice, so the order of draws does not depend on the compiler.
struct Random {
  uint64_t state;

  uint32_t next() {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) >> 32;
  }
  int between(int low, int high) { return low + static_cast<int>(next() % (high - low + 1)); }
  bool one_in(int n) { return next() % n == 0; }
  template <class T>
  std::vector<T> many(size_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = static_cast<T>(next());
    return values;
  }
};

inline uint64_t get(const void* base, size_t offset, int bytes) {
  uint64_t value = 0;
  std::memcpy(&value, static_cast<const uint8_t*>(base) + offset, bytes);
  return value;
}

inline void put(void* base, size_t offset, int bytes, uint64_t value) {
  std::memcpy(static_cast<uint8_t*>(base) + offset, &value, bytes);
}

template <class T>
Bytes as_bytes(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const uint8_t*>(values.data());
  return Bytes(first, first + values.size() * sizeof(T));
}

inline void append(Bytes& to, const Bytes& more) { to.insert(to.end(), more.begin(), more.end()); }

template <class T>
T* upload(const std::vector<T>& values) {
  T* pointer;
  CHECK(cudaMalloc(&pointer, values.size() * sizeof(T)));
  CHECK(cudaMemcpy(pointer, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return pointer;
}

inline Bytes download(const void* pointer, size_t bytes) {
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
  Bytes result(bytes);
  CHECK(cudaMemcpy(result.data(), pointer, bytes, cudaMemcpyDeviceToHost));
  return result;
}

template <class... Parameters, class... Arguments>
cudaError_t launch_clusters(void (*kernel)(Parameters...), dim3 grid, dim3 cluster, int threads, size_t shared,
                            Arguments... arguments) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  const cudaLaunchConfig_t config{grid, dim3(threads), shared, nullptr, &attribute, 1};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

inline decltype(&cuTensorMapEncodeTiled) tensor_map_encoder() {
  void* function;
  CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// Where a swizzle of `span` bytes (0, 32, 64 or 128) moves a shared address. Copies and wgmma use the same function.
inline uint32_t swizzled(uint32_t address, int span, int base_offset = 0) {
  return span == 0 ? address : address ^ (((address >> 7) - base_offset) & (span / 16 - 1)) << 4;
}

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Dynamic shared memory from its first 1024-byte boundary, which is where every swizzle pattern starts.
__device__ inline uint8_t* aligned_shared() {
  extern __shared__ __align__(16) uint8_t dynamic_shared[];
  return dynamic_shared + (-shared_address(dynamic_shared) & 1023);
}

__device__ inline void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
}

__device__ inline uint32_t cluster_rank() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ inline uint32_t in_block(uint32_t address, uint32_t rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ inline void barrier_init(uint32_t barrier, uint32_t count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  fence_async();
}

__device__ inline void arrive_expecting(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void arrive_in_block(uint32_t barrier, uint32_t rank) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank))
               : "memory");
}

// Gives up after about a fifth of a second, so that no mistake can hang the card.
__device__ inline bool barrier_wait(uint32_t barrier, uint32_t parity) {
  const long long start = clock64();
  uint32_t done;
  do {
    asm volatile(
        "{\n.reg .pred p;\nmbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;\n"
        "selp.u32 %0, 1, 0, p;\n}"
        : "=r"(done)
        : "r"(barrier), "r"(parity)
        : "memory");
  } while (!done && clock64() - start < 400000000);
  return done;
}

// A case draws its inputs, then returns the device's output, or else that of the host model.
struct Case {
  std::string name;
  std::function<Bytes(Random&, bool on_device)> run;
};

// Status 0: the output equals the host model's. 1: it differs. 2: a CUDA call failed, or the command line is wrong.
inline int run_cases(int argc, char** argv, const std::vector<Case>& cases) {
  if (argc == 1) {
    for (const Case& each : cases) std::puts(each.name.c_str());
    return 0;
  }
  const bool model_only = argc == 5 && std::strcmp(argv[4], "--model") == 0;
  const auto found = std::ranges::find_if(cases, [&](const Case& each) { return each.name == argv[1]; });
  if ((argc != 4 && !model_only) || found == cases.end()) {
    std::fprintf(stderr, "usage: %s [CASE SEED OUTFILE [--model]]\n", argv[0]);
    return 2;
  }
  uint64_t state = std::strtoull(argv[2], nullptr, 10);
  for (const char letter : found->name) state = state * 131 + letter;
  Random for_output{state}, for_model{state};

  const Bytes output = found->run(for_output, !model_only);
  FILE* file = std::fopen(argv[3], "wb");
  CHECK(file == nullptr || std::fwrite(output.data(), 1, output.size(), file) != output.size() || std::fclose(file));
  if (model_only) return 0;

  const Bytes model = found->run(for_model, false);
  if (output == model) {
    std::printf("%s: %zu bytes, equal to the host model\n", argv[1], output.size());
    return 0;
  }
  const auto first = std::ranges::mismatch(output, model).in1;
  std::printf("%s: %zu bytes, DIFFERENT from the host model, first at byte %td\n", argv[1], output.size(),
              first - output.begin());
  return 1;
}
