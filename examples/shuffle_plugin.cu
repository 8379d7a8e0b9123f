// A kernel and its adapter in one file: quantcheck check examples/shuffle_plugin.cu
#include <quantcheck/kernel.hpp>

namespace {

// Moves the even nibbles of each word to its low half, and the odd ones to its high half.
__global__ void shuffle(uint32_t* words, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= count) return;
  uint32_t shuffled = 0;
  for (int nibble = 0; nibble < 8; ++nibble)
    shuffled |= (words[i] >> 4 * nibble & 0xf) << 4 * (nibble / 2 + nibble % 2 * 4);
  words[i] = shuffled;
}

void run(const qc::Call& call) {
  constexpr int kThreads = 256;
  const int64_t count = call.integer("k") / 8 * call.integer("n");
  shuffle<<<(count + kThreads - 1) / kThreads, kThreads, 0, call.stream<cudaStream_t>()>>>(
      call.data<uint32_t>("qweight"), count);
}

const qc::Registration kShuffle({.name = "exllama.shuffle.example", .contract = "exllama.shuffle", .run = run});

}  // namespace
