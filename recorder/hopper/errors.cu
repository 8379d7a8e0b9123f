// What the driver and the runtime return for arguments at and beyond their limits. The output is text, a line for each
// try: its name and the code. The model is the code written beside each try. The seed does not matter.
#include "common.h"

void add_line(Bytes& text, const std::string& name, int code) {
  const std::string line = name + " " + std::to_string(code) + "\n";
  text.insert(text.end(), line.begin(), line.end());
}

// A legal map, which each try changes.
struct Map {
  int type = CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  cuuint32_t rank = 2;
  int offset = 0;  // from a fresh allocation; -1 stands for a null address
  cuuint64_t size[6] = {256, 64, 2, 2, 2, 2}, pitch[5] = {512, 1 << 15, 1 << 16, 1 << 17, 1 << 18};
  cuuint32_t box[6] = {64, 8, 1, 1, 1, 1}, step[6] = {1, 1, 1, 1, 1, 1};
  int interleave = 0, swizzle = 0, promotion = 0, fill = 0;
  int map_offset = 0;  // from a 128-byte boundary
};

Bytes tensor_maps(Random&, bool on_device) {
  Bytes text;
  uint8_t* memory = on_device ? upload(Bytes(1 << 20)) : nullptr;
  const auto encode = [&](const Map& m) {
    alignas(128) uint8_t storage[256];
    return tensor_map_encoder()(reinterpret_cast<CUtensorMap*>(storage + m.map_offset), CUtensorMapDataType(m.type),
                                m.rank, m.offset < 0 ? nullptr : memory + m.offset, m.size, m.pitch, m.box, m.step,
                                CUtensorMapInterleave(m.interleave), CUtensorMapSwizzle(m.swizzle),
                                CUtensorMapL2promotion(m.promotion), CUtensorMapFloatOOBfill(m.fill));
  };
#define TRY_MAP(NAME, CODE, ...)                              \
  {                                                           \
    Map m;                                                    \
    __VA_ARGS__;                                              \
    add_line(text, #NAME, on_device ? int(encode(m)) : CODE); \
  }
  TRY_MAP(legal, 0, m.rank = 2)
  TRY_MAP(rank_0, 1, m.rank = 0)
  TRY_MAP(rank_5, 0, m.rank = 5)
  TRY_MAP(rank_6, 1, m.rank = 6)
  TRY_MAP(type_99, 1, m.type = 99)
  TRY_MAP(type_packed_4_bits, 1, m.type = CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B)
  TRY_MAP(address_null, 0, m.offset = -1)
  TRY_MAP(address_plus_8, 1, m.offset = 8)
  TRY_MAP(address_plus_16, 0, m.offset = 16)
  TRY_MAP(address_plus_16_swizzle_128, 0, m.offset = 16, m.swizzle = 3)
  TRY_MAP(map_plus_16, 1, m.map_offset = 16)
  TRY_MAP(map_plus_64, 0, m.map_offset = 64)
  TRY_MAP(size_0, 1, m.size[1] = 0)
  TRY_MAP(size_2_to_32, 0, m.size[1] = 1ull << 32)
  TRY_MAP(size_above_2_to_32, 1, m.size[1] = (1ull << 32) + 1)
  TRY_MAP(pitch_520, 1, m.pitch[0] = 520)
  TRY_MAP(pitch_0, 0, m.pitch[0] = 0)
  TRY_MAP(pitch_shorter_than_row, 0, m.pitch[0] = 256)
  TRY_MAP(pitch_below_2_to_40, 0, m.pitch[0] = (1ull << 40) - 16)
  TRY_MAP(pitch_2_to_40, 1, m.pitch[0] = 1ull << 40)
  TRY_MAP(box_0, 1, m.box[1] = 0)
  TRY_MAP(box_256_beyond_tensor, 0, m.box[1] = 256)
  TRY_MAP(box_257, 1, m.box[1] = 257)
  TRY_MAP(box_line_8_bytes, 1, m.box[0] = 4)
  TRY_MAP(box_line_24_bytes, 1, m.box[0] = 12)
  TRY_MAP(box_227_kib, 0, m.type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32, m.box[0] = 256, m.box[1] = 227)
  TRY_MAP(box_228_kib, 0, m.type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32, m.box[0] = 256, m.box[1] = 228)
  TRY_MAP(box_229_kib, 1, m.type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32, m.box[0] = 256, m.box[1] = 229)
  TRY_MAP(box_256_kib, 1, m.type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32, m.box[0] = 256, m.box[1] = 256)
  TRY_MAP(step_0, 1, m.step[1] = 0)
  TRY_MAP(step_8, 0, m.step[1] = 8)
  TRY_MAP(step_9, 1, m.step[1] = 9)
  TRY_MAP(inner_step_0, 1, m.step[0] = 0)
  TRY_MAP(inner_step_2, 0, m.step[0] = 2)
  TRY_MAP(swizzle_32_line_48, 1, m.swizzle = 1, m.box[0] = 24)
  TRY_MAP(swizzle_64_line_128, 1, m.swizzle = 2)
  TRY_MAP(swizzle_128_line_144, 1, m.swizzle = 3, m.box[0] = 72)
  TRY_MAP(swizzle_128_line_16, 0, m.swizzle = 3, m.box[0] = 8)
  TRY_MAP(swizzle_128_atom_32, 1, m.swizzle = CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B)
  TRY_MAP(swizzle_99, 1, m.swizzle = 99)
  TRY_MAP(interleave_16_rank_2, 1, m.interleave = 1)
  TRY_MAP(interleave_16_rank_3, 0, m.interleave = 1, m.rank = 3)
  TRY_MAP(interleave_32_no_swizzle, 1, m.interleave = 2, m.rank = 3)
  TRY_MAP(interleave_32_address_plus_16, 1, m.interleave = 2, m.rank = 3, m.swizzle = 1, m.offset = 16)
  TRY_MAP(interleave_3, 1, m.interleave = 3, m.rank = 3)
  TRY_MAP(promotion_4, 1, m.promotion = 4)
  TRY_MAP(nan_fill_of_integers, 1, m.fill = 1, m.type = CU_TENSOR_MAP_DATA_TYPE_UINT16)
  TRY_MAP(fill_2, 1, m.fill = 2)
  return text;
}

__global__ void any_size() {}
__global__ void allowed_16() {}
__global__ void __cluster_dims__(2, 1, 1) fixed_2() {}
// clang, which lints this file, has neither form.
#ifdef __NVCC__
__global__ void __cluster_dims__() size_required() {}
__global__ void __launch_bounds__(32, 1, 2) at_most_2() {}
#else
__global__ void size_required();
__global__ void at_most_2();
#endif

// No error is sticky: cudaGetLastError repeats it once, and the device still works. Anything else adds a line.
void add_launch(Bytes& text, const std::string& name, int code, bool on_device) {
  add_line(text, name, code);
  if (!on_device) return;
  if (const int last = cudaGetLastError(); last != code) add_line(text, name + "_last_error", last);
  if (const int later = cudaDeviceSynchronize()) add_line(text, name + "_synchronize", later);
}

#define TRY_LAUNCH(NAME, CODE, ...) add_launch(text, #NAME, on_device ? int(__VA_ARGS__) : CODE, on_device);

Bytes cluster_launches(Random&, bool on_device) {
  Bytes text;
  if (on_device) CHECK(cudaFuncSetAttribute(allowed_16, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  const auto plain = [](void (*kernel)(), int blocks) {
    kernel<<<blocks, 32>>>();
    return cudaPeekAtLastError();
  };
  TRY_LAUNCH(legal_8, 0, launch_clusters(any_size, 16, 8, 32, 0))
  TRY_LAUNCH(legal_7, 0, launch_clusters(any_size, 14, 7, 32, 0))
  TRY_LAUNCH(legal_8_of_1024_threads, 0, launch_clusters(any_size, 8, 8, 1024, 0))
  TRY_LAUNCH(grid_x_not_a_multiple, 912, launch_clusters(any_size, 5, 2, 32, 0))
  TRY_LAUNCH(grid_y_not_a_multiple, 912, launch_clusters(any_size, {2, 3}, {2, 2}, 32, 0))
  TRY_LAUNCH(grid_smaller_than_cluster, 912, launch_clusters(any_size, 2, 4, 32, 0))
  TRY_LAUNCH(cluster_9, 912, launch_clusters(any_size, 9, 9, 32, 0))
  TRY_LAUNCH(cluster_4_by_4, 912, launch_clusters(any_size, {4, 4}, {4, 4}, 32, 0))
  TRY_LAUNCH(allowed_9, 0, launch_clusters(allowed_16, 9, 9, 32, 0))
  TRY_LAUNCH(allowed_16, 0, launch_clusters(allowed_16, 16, 16, 32, 0))
  TRY_LAUNCH(allowed_17, 912, launch_clusters(allowed_16, 17, 17, 32, 0))
  TRY_LAUNCH(allowed_32, 912, launch_clusters(allowed_16, 32, 32, 32, 0))
  TRY_LAUNCH(threads_1025, 9, launch_clusters(any_size, 2, 2, 1025, 0))
  TRY_LAUNCH(shared_49_kib_without_asking, 9, launch_clusters(any_size, 2, 2, 32, 49 * 1024))
  TRY_LAUNCH(fixed_2_plain_launch, 0, plain(fixed_2, 4))
  TRY_LAUNCH(fixed_2_odd_grid, 912, plain(fixed_2, 3))
  TRY_LAUNCH(fixed_2_launched_as_2, 0, launch_clusters(fixed_2, 4, 2, 32, 0))
  TRY_LAUNCH(fixed_2_launched_as_4, 912, launch_clusters(fixed_2, 4, 4, 32, 0))
  TRY_LAUNCH(required_but_plain_launch, 912, plain(size_required, 4))
  TRY_LAUNCH(required_and_given, 0, launch_clusters(size_required, 4, 2, 32, 0))
  TRY_LAUNCH(at_most_2_launched_as_2, 0, launch_clusters(at_most_2, 4, 2, 32, 0))
  TRY_LAUNCH(at_most_2_launched_as_4, 912, launch_clusters(at_most_2, 4, 4, 32, 0))
  TRY_LAUNCH(set_width_of_fixed_2, 800, cudaFuncSetAttribute(fixed_2, cudaFuncAttributeRequiredClusterWidth, 4))
  TRY_LAUNCH(ask_for_227_kib, 0, cudaFuncSetAttribute(any_size, cudaFuncAttributeMaxDynamicSharedMemorySize, 232448))
  TRY_LAUNCH(legal_8_of_227_kib, 0, launch_clusters(any_size, 8, 8, 32, 232448))
  TRY_LAUNCH(ask_for_a_byte_more, 1,
             cudaFuncSetAttribute(any_size, cudaFuncAttributeMaxDynamicSharedMemorySize, 232449))
  return text;
}

Bytes zero_sizes(Random&, bool on_device) {
  Bytes text;
  TRY_LAUNCH(grid_0, 9, launch_clusters(any_size, 0, 2, 32, 0))
  TRY_LAUNCH(cluster_0_1_1, 912, launch_clusters(any_size, 4, 0, 32, 0))
  TRY_LAUNCH(cluster_0_0_0, 0, launch_clusters(any_size, 4, {0, 0, 0}, 32, 0))
  return text;
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {{"tensor_maps", tensor_maps}, {"cluster_launches", cluster_launches}, {"zero_sizes", zero_sizes}});
}
