// A kernel for the CPU: quantcheck check examples/host_plugin.cpp
#include <quantcheck/kernel.hpp>

namespace {

// Packs eight codes to a word, in AWQ's order.
void pack(const uint8_t* codes, int64_t count, uint32_t* words) {
  constexpr int kOrder[] = {0, 2, 4, 6, 1, 3, 5, 7};
  for (int64_t word = 0; word < count / 8; ++word) {
    words[word] = 0;
    for (int i = 0; i < 8; ++i) words[word] |= uint32_t{codes[word * 8 + kOrder[i]]} << 4 * i;
  }
}

void run(const qc::Call& call) {
  pack(call.data<uint8_t>("codes"), call.integer("k") * call.integer("n"), call.data<uint32_t>("qweight"));
  pack(call.data<uint8_t>("zeros"), call.integer("groups") * call.integer("n"), call.data<uint32_t>("qzeros"));
}

const qc::Registration kPack(
    {.name = "awq.pack_gemm.host", .contract = "awq.pack_gemm", .target = QC_HOST, .run = run});

}  // namespace
