// replay_captures FILE [wgmma]: replays dot products that a GPU's tensor cores computed (docs/simulator.md), through
// mma.sync or wgmma on the CUDA device, and exits with 1 unless every bit agrees.
#include <cuda_runtime_api.h>

#include <map>
#include <vector>

#include "io/safetensors.hpp"
#include "recorder/cuda_errors.hpp"
#include "reference/errors.hpp"

namespace quantcheck::recorder {
namespace {

constexpr int kLanes = 32;
constexpr int kLaneWords = 8;  // Four of A, two of B, and C's first, which becomes D's.
constexpr int kSumWord = 6;
constexpr int kWordBytes = 4;
constexpr int kShallowBytes = 16;  // Of a line of A or B, in the shallow instruction. The deep one has twice as many.

// TF32 is stored as fp32.
std::string_view ptx_input_type(DType dtype) {
  const std::map<DType, std::string_view> types{{DType::kF16, "f16"},
                                                {DType::kBF16, "bf16"},
                                                {DType::kF32, "tf32"},
                                                {DType::kF8E4M3, "e4m3"},
                                                {DType::kF8E5M2, "e5m2"}};
  require(types.contains(dtype), "tensor cores do not multiply {}", dtype_name(dtype));
  return types.at(dtype);
}

// Each block is a warp that does one product.
std::string product_module(bool deep, DType input, std::string_view sums) {
  const bool is_fp8 = dtype_size(input) == 1;
  return fmt::format(R"(.version 8.7
.target sm_{6}
.address_size 64
.visible .entry product(.param .u64 words) {{
  .reg .b32 r<8>, spare<3>, zero;
  .reg .b64 at;
  mov.u32 r0, %ctaid.x;
  mov.u32 r1, %tid.x;
  mad.lo.u32 r0, r0, 32, r1;
  ld.param.u64 at, [words];
  mad.wide.u32 at, r0, 32, at;
  ld.v4.b32 {{r0, r1, r2, r3}}, [at];
  ld.v4.b32 {{r4, r5, r6, zero}}, [at + 16];
  mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{2}.{1} {{r7, spare0{3}}}, {4}, {{r6, zero{5}}};
  st.b32 [at + 24], r7;
  ret;
}})",
                     (deep ? 2 : 1) * kShallowBytes / dtype_size(input), sums, ptx_input_type(input),
                     sums == "f32" ? ", spare1, spare2" : "", deep ? "{r0, r1, r2, r3}, {r4, r5}" : "{r0, r1}, {r4}",
                     sums == "f32" ? ", zero, zero" : "", is_fp8 ? 89 : 80);
}

// Likewise for a warpgroup, whose first warp has the fragments. B's are laid out as shared memory is without a swizzle.
std::string warpgroup_module(DType input, std::string_view sums) {
  const std::map<Index, std::string_view> immediates{{1, "1, 1"}, {2, "1, 1, 0"}, {4, "1, 1"}};
  return fmt::format(R"(.version 8.7
.target sm_90a
.address_size 64
.visible .entry product(.param .u64 words) {{
  .reg .b32 r<7>, zero<3>, thread, lane, place;
  .reg .b64 at, descriptor;
  .reg .pred is_first;
  .shared .align 128 .b8 b[256];
  mov.u32 r0, %ctaid.x;
  mov.u32 thread, %tid.x;
  mov.u32 lane, %laneid;
  setp.eq.u32 is_first, thread, lane;
  mad.lo.u32 r0, r0, 32, lane;
  ld.param.u64 at, [words];
  mad.wide.u32 at, r0, 32, at;
  ld.v4.b32 {{r0, r1, r2, r3}}, [at];
  ld.v4.b32 {{r4, r5, r6, zero0}}, [at + 16];
  mov.b32 zero1, 0;
  mov.b32 zero2, 0;
  mov.u32 place, b;
  mad.lo.u32 lane, lane, 4, place;
  @is_first st.shared.b32 [lane], r4;
  @is_first st.shared.b32 [lane + 128], r5;
  fence.proxy.async;
  bar.sync 0;
  shr.u32 place, place, 4;
  cvt.u64.u32 descriptor, place;
  or.b64 descriptor, descriptor, 0x80000;  // The second half of K is 128 bytes on.
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n8k{0}.{1}.{2}.{2} {{r6, zero0{3}}}, {{r0, r1, r2, r3}}, descriptor, 1, {4};
  wgmma.commit_group.sync.aligned;
  wgmma.wait_group.sync.aligned 0;
  @is_first st.b32 [at + 24], r6;
  ret;
}})",
                     2 * kShallowBytes / dtype_size(input), sums, ptx_input_type(input),
                     sums == "f32" ? ", zero1, zero2" : "", immediates.at(dtype_size(input)));
}

Index line_bytes(const Tensor& factor) { return factor.shape()[1] * dtype_size(factor.dtype()); }

// a goes in row 0 of A, b in column 0 of B, and c in C[0][0].
std::vector<std::uint32_t> lay_out_fragments(const Tensor& a, const Tensor& b, const Tensor& c) {
  require(
      a.shape().size() == 2 && a.spec() == b.spec() && a.shape()[0] == c.size() && line_bytes(a) <= 2 * kShallowBytes,
      "a, b and c do not fit each other");
  std::vector<std::uint32_t> words(c.size() * kLanes * kLaneWords);
  const Index depth = a.shape()[1];
  for (Index row = 0; row < c.size(); ++row) {
    for (Index k = 0; k < depth; ++k) {
      const Index byte = k * dtype_size(a.dtype());
      const Index half = byte / kShallowBytes;
      const Index shift = 8 * (byte % kWordBytes);
      std::uint32_t* lane = &words[(row * kLanes + byte % kShallowBytes / kWordBytes) * kLaneWords];
      lane[2 * half] |= a.bits_at(row * depth + k) << shift;
      lane[4 + half] |= b.bits_at(row * depth + k) << shift;
    }
    words[row * kLanes * kLaneWords + kSumWord] = c.bits_at(row);
  }
  return words;
}

Index count_differences(const SafetensorsFile& file, const std::string& sums, const std::string& module, int threads) {
  const Tensor a = file.read("a");
  const Tensor captured = file.read("d_" + sums);
  std::vector<std::uint32_t> words = lay_out_fragments(a, file.read("b"), file.read("c_" + sums));
  require(captured.size() == a.shape()[0], "d_{} does not fit a", sums);
  const std::size_t bytes = words.size() * sizeof(words[0]);
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  void* on_device = nullptr;
  void* argument = static_cast<void*>(&on_device);
  must(cudaLibraryLoadData(&library, module.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  must(cudaLibraryGetKernel(&kernel, library, "product"));
  must(cudaMalloc(&on_device, bytes));
  must(cudaMemcpy(on_device, words.data(), bytes, cudaMemcpyHostToDevice));
  must(cudaLaunchKernel(kernel, captured.size(), threads, &argument, 0, nullptr));
  must(cudaMemcpy(words.data(), on_device, bytes, cudaMemcpyDeviceToHost));
  Index different = 0;
  for (Index row = 0; row < captured.size(); ++row)
    different += words[row * kLanes * kLaneWords + kSumWord] == captured.bits_at(row) ? 0 : 1;
  return different;
}

int replay_captures(const SafetensorsFile& file, bool uses_wgmma) {
  const Tensor a = file.read("a");
  Index results = 0;
  Index different = 0;
  for (const std::string sums : {"f32", "f16"}) {
    if (!file.entries().contains("d_" + sums)) continue;
    results += file.read("d_" + sums).size();
    if (uses_wgmma) {
      different += count_differences(file, sums, warpgroup_module(a.dtype(), sums), 4 * kLanes);
      continue;
    }
    different += count_differences(file, sums, product_module(true, a.dtype(), sums), kLanes);
    if (line_bytes(a) <= kShallowBytes)
      different += count_differences(file, sums, product_module(false, a.dtype(), sums), kLanes);
  }
  fmt::print("{} results, {} differences\n", results, different);
  return results > 0 && different == 0 ? 0 : 1;
}

}  // namespace
}  // namespace quantcheck::recorder

int main(int count, char** arguments) {
  try {
    quantcheck::require(count == 2 || (count == 3 && std::string_view(arguments[2]) == "wgmma"),
                        "usage: replay_captures FILE [wgmma]");
    return quantcheck::recorder::replay_captures(quantcheck::SafetensorsFile(arguments[1]), count == 3);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "replay_captures: %s\n", error.what());
    return 2;
  }
}
