// exllama.shuffle with a race in shared memory, three ways: its value is never used; it is used, and the results are
// still right; and it makes them wrong. A fourth launcher fails only on a full-sized card, and two end the
// process on a CUDA error.
#include <quantcheck/kernel.hpp>

#include <cstdlib>

enum Harm : std::uint8_t { kUnusedValue, kLateBarrier, kWrongByRace };

constexpr int kThreads = 64;
constexpr int kLanes = 32;

__global__ void never_launched() {}

template <class T>
__global__ void for_other_types(T* /*values*/) {}
template __global__ void for_other_types(int8_t* values);
template __global__ void for_other_types(int16_t* values);
template __global__ void for_other_types(int32_t* values);
template __global__ void for_other_types(int64_t* values);

__global__ void shuffle_words(uint32_t* words, int64_t count, Harm harm) {
  __shared__ uint32_t first[kThreads];
  __shared__ uint32_t second[kThreads];
  for (uint32_t* array : {first, second}) array[threadIdx.x] = 0;
  __syncthreads();

  // No barrier lies between these writes and the other warp's reads.
  first[threadIdx.x] = 1;
  second[threadIdx.x] = 2;
  const uint32_t one = first[threadIdx.x ^ kLanes];
  const uint32_t two = second[threadIdx.x ^ kLanes];
  uint32_t seen = 0;
  asm volatile("or.b32 %0, %1, %2;" : "=r"(seen) : "r"(one), "r"(two));

  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= count) return;
  uint32_t shuffled = 0;
  for (int nibble = 0; nibble < 8; ++nibble)
    shuffled |= (words[i] >> 4 * nibble & 0xf) << 4 * (nibble / 2 + nibble % 2 * 4);
  const uint32_t used = harm == kUnusedValue ? 3 : seen;
  const bool is_spoiled = harm == kWrongByRace ? used != 3 : used > 3;
  words[i] = is_spoiled ? 0 : shuffled;
}

namespace {

template <Harm kHarm>
void run(const qc::Call& call) {
  const int64_t count = call.integer("k") / 8 * call.integer("n");
  shuffle_words<<<(count + kThreads - 1) / kThreads, kThreads, 0, call.stream<cudaStream_t>()>>>(
      call.data<uint32_t>("qweight"), count, kHarm);
}

void run_on_few_multiprocessors(const qc::Call& call) {
  constexpr int kMost = 128;
  int count = 0;
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0);
  if (count > kMost) throw std::runtime_error("too many multiprocessors");
  run<kUnusedValue>(call);
}

template <bool kAborts>
void overrun_and_end(const qc::Call& call) {
  const int64_t count = call.integer("k") / 8 * call.integer("n");
  shuffle_words<<<1, kThreads, 0, call.stream<cudaStream_t>()>>>(call.data<uint32_t>("qweight") + count, 1,
                                                                 kUnusedValue);
  if (cudaStreamSynchronize(call.stream<cudaStream_t>()) == cudaSuccess) return;
  if (kAborts) std::abort();
  std::exit(EXIT_FAILURE);
}

const qc::Registration kAborting({.name = "aborts", .contract = "exllama.shuffle", .run = overrun_and_end<true>});
const qc::Registration kExiting({.name = "exits", .contract = "exllama.shuffle", .run = overrun_and_end<false>});

constexpr const char* kSmall = "k<=256 n<=256";
const qc::Registration kUnused(
    {.name = "unused_value", .contract = "exllama.shuffle", .accepts = kSmall, .run = run<kUnusedValue>});
const qc::Registration kLate(
    {.name = "late_barrier", .contract = "exllama.shuffle", .accepts = kSmall, .run = run<kLateBarrier>});
const qc::Registration kWrong(
    {.name = "wrong_by_race", .contract = "exllama.shuffle", .accepts = kSmall, .run = run<kWrongByRace>});
const qc::Registration kFew({.name = "few_multiprocessors",
                             .contract = "exllama.shuffle",
                             .accepts = kSmall,
                             .run = run_on_few_multiprocessors});

}  // namespace
