// AWQ's GEMM layout: packing, dequantization, and conversion to the GPTQ order that exllama reads.
#include "kernels/layout/awq_to_exllama.cuh"

namespace kernels {
namespace {

// Squeezes eight bytes, each holding a nibble, into a word.
__device__ uint32_t nibbles_of(uint32_t low, uint32_t high) {
  constexpr uint32_t kEvenBytes = 0x6420;
  return __byte_perm(low | (low >> kNibbleBits), high | (high >> kNibbleBits), kEvenBytes);
}

// Both matrices are contiguous, so a thread takes any 16 codes and writes two words; the last may have only one.
__global__ void pack_interleaved(const uint8_t* __restrict__ codes, int64_t count, uint32_t* __restrict__ words) {
  const int64_t word = 2 * flat_thread();
  if (word + 1 < count) {
    const uint4 bytes = *reinterpret_cast<const uint4*>(codes + word * kOctet);
    store_whole(words + word,
                make_uint2(interleave(nibbles_of(bytes.x, bytes.y)), interleave(nibbles_of(bytes.z, bytes.w))));
  } else if (word < count) {
    const uint2 bytes = *reinterpret_cast<const uint2*>(codes + word * kOctet);
    words[word] = interleave(nibbles_of(bytes.x, bytes.y));
  }
}

// A thread expands so many rows of one word. With fewer, fetching the scales again would weigh more than a quarter of
// the codes.
constexpr int kAwqThreadRows = 32;

__global__ void dequantize_awq_gemm(Cells cells, View<const uint32_t> qweight, View<const uint32_t> qzeros,
                                    View<const half> scales, int64_t group_size, View<half> weight) {
  if (!cells.has_this_thread()) return;
  const int64_t column = Cells::column() * kOctet;
  const int64_t end_row = min(qweight.rows, (Cells::row() + 1) * kAwqThreadRows);
  OctetScaling scaling{};
  int64_t loaded_group = -1;
  for (int64_t first_row = Cells::row() * kAwqThreadRows; first_row < end_row; first_row += kOctet) {
    uint32_t words[kOctet];
#pragma unroll
    for (int i = 0; i < kOctet; ++i) words[i] = qweight(first_row + i, Cells::column());
    const int64_t group = small_quotient(first_row, group_size);
    if (group != loaded_group)
      scaling = {biased_interleaved(qzeros(group, Cells::column())), load_halves<kOctet>(scales, group, column)};
    loaded_group = group;
#pragma unroll
    for (int i = 0; i < kOctet; ++i)
      store_halves(weight, first_row + i, column, scaling.decode(biased_interleaved(words[i])));
  }
}

void run_pack_gemm(const qc::Call& call) {
  const auto pack = [&](std::string_view from, std::string_view to) {
    const auto codes = view<const uint8_t>(call, from);
    const int64_t count = codes.rows * codes.columns / kOctet;
    launch_flat(call, pack_interleaved, ceil_div(count, 2), codes.data, count, call.data<uint32_t>(to));
  };
  pack("codes", "qweight");
  pack("zeros", "qzeros");
}

void run_dequantize_gemm(const qc::Call& call) {
  const auto qweight = view<const uint32_t>(call, "qweight");
  launch_cells(call, dequantize_awq_gemm, {ceil_div(qweight.rows, kAwqThreadRows), qweight.columns}, qweight,
               view<const uint32_t>(call, "qzeros"), view<const half>(call, "scales"), call.integer("group_size"),
               view<half>(call, "weight"));
}

void run_awq_to_exllama(const qc::Call& call) {
  convert_awq_to_exllama(call, zero_writer(call), view<uint32_t>(call, "exllama_qweight"),
                         call.data<uint32_t>("exllama_qzeros"));
}

const qc::Registration kPackGemm({.name = "awq.pack_gemm.cuda", .contract = "awq.pack_gemm", .run = run_pack_gemm});
const qc::Registration kDequantizeGemm({.name = "awq.dequantize_gemm.cuda",
                                        .contract = "awq.dequantize_gemm",
                                        .accepts = "group_size%8",
                                        .run = run_dequantize_gemm});
const qc::Registration kAwqToExllama({.name = "awq.to_exllama.cuda",
                                      .contract = "awq.to_exllama",
                                      .run = run_awq_to_exllama});

}  // namespace
}  // namespace kernels
