// Expands FP8, int8, MXFP4, MXFP8 or NVFP4 weights. A thread block takes 32 rows by 512 channels. It first brings their
// scales to shared memory, since a warp that fetched its own would use a few bytes of each sector.
#include "kernels/cast/narrow_floats.cuh"
#include "kernels/cast/scale_layout.cuh"

namespace kernels::cast {
namespace {

constexpr int kExpandedRows = 32;
constexpr int kExpandedSteps = 4;
constexpr int kExpandedChannels = kExpandedSteps * kWarpChannels;
// So many rows or channels share a scale: 2 to these powers.
constexpr int kShiftOfAll = 30;
constexpr int kShiftOfFp8Block = 7;
constexpr int kShiftOfMxBlock = 5;
constexpr int kShiftOfNvBlock = 4;

struct NarrowCodes {
  View<const uint8_t> bytes;
  int dtype;  // QC_U8 stands for e2m1.
  bool drops_sign_of_zero;

  // A code in each byte, or for e2m1 in each of the low nibbles.
  [[nodiscard]] __device__ uint32_t fetch(int row, int channel) const {
    if (dtype == QC_U8) return *reinterpret_cast<const uint16_t*>(&bytes(row, channel / 2));
    if (bytes.columns % kQuad == 0) return *reinterpret_cast<const uint32_t*>(&bytes(row, channel));
    const Quad<uint8_t> quad = bytes.load_quad(row, channel);
    return quad[0] | quad[1] << 8 | quad[2] << 16 | uint32_t{quad[3]} << 24;
  }

  [[nodiscard]] __device__ Quad<float> values(uint32_t word) const {
    Quad<float> result;
    if (dtype == QC_U8) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) result[i] = e2m1_value(word >> (4 * i)) + (drops_sign_of_zero ? 0.0F : -0.0F);
    } else if (dtype == QC_F8_E4M3) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) result[i] = e4m3_value(word >> (8 * i));
    } else if (dtype == QC_F8_E5M2) {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) result[i] = e5m2_value(word >> (8 * i));
    } else {
#pragma unroll
      for (int i = 0; i < kQuad; ++i) result[i] = static_cast<int8_t>(word >> (8 * i));
    }
    return result;
  }
};

struct StoredScales {
  const void* data;
  int dtype;
  ScaleLayout layout;
  int row_shift;
  int channel_shift;
  const int* zero_points;     // May be null,
  const float* global_scale;  // and so may this.
  bool global_divides;

  [[nodiscard]] __device__ float at(int64_t position) const {
    if (dtype == QC_F32) return static_cast<const float*>(data)[position];
    const uint32_t code = static_cast<const uint8_t*>(data)[position];
    return dtype == QC_F8_E8M0 ? e8m0_value(code) : e4m3_value(code);
  }
};

// Where a thread block's rows and channels lie.
struct ExpandedTile {
  int number_down;
  int first_channel;
  bool is_swizzled;

  // Under swizzled scales they are the rows of eight lines of a tile, whose scales are 128 consecutive bytes.
  [[nodiscard]] __device__ int row(int slot) const {
    constexpr int kParts = kScaleTileRows / kExpandedRows;
    if (!is_swizzled) return number_down * kExpandedRows + slot;
    const int line = number_down % kParts * (kExpandedRows / kRowsInLine) + slot / kRowsInLine;
    return number_down / kParts * kScaleTileRows + slot % kRowsInLine * kScaleTileLines + line;
  }
};

struct StagedScales {
  // The padding puts the four columns of eight swizzled rows into 32 banks.
  float scales[kExpandedRows][(kExpandedChannels >> kShiftOfNvBlock) + kScaleTileColumns];
  float zero_points[kExpandedRows];
};

// Neighbouring threads take scales that are neighbours in memory. Rows that share their scales use slot 0.
__device__ void stage_scales(const StoredScales& stored, const ExpandedTile& tile, StagedScales& staged) {
  const int slots = stored.row_shift == 0 ? kExpandedRows : 1;
  const int columns = max(kExpandedChannels >> stored.channel_shift, 1);
  const int run = tile.is_swizzled ? kScaleTileColumns : columns;
  const float global = stored.global_scale == nullptr ? 1 : *stored.global_scale;
  for (int i = static_cast<int>(threadIdx.x); i < slots * columns; i += kBlockThreads) {
    const int slot = i / run % slots;
    const int own_column = i / (run * slots) * run + i % run;
    const int row = tile.row(slot) >> stored.row_shift;
    const int column = (tile.first_channel >> stored.channel_shift) + own_column;
    if (row >= stored.layout.rows || column >= stored.layout.columns) continue;
    const int64_t position = stored.layout.position(row, column);
    staged.scales[slot][own_column] =
        stored.global_divides ? stored.at(position) / global : stored.at(position) * global;
    if (stored.zero_points != nullptr) staged.zero_points[slot] = static_cast<float>(stored.zero_points[position]);
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    expand_operand_tiles(NarrowCodes codes, StoredScales scales, WideOutput output, unsigned tiles_across) {
  __shared__ StagedScales staged;
  const ExpandedTile tile{static_cast<int>(blockIdx.x / tiles_across),
                          static_cast<int>(blockIdx.x % tiles_across) * kExpandedChannels, scales.layout.is_swizzled};
  stage_scales(scales, tile, staged);
  __syncthreads();

  const int channels = static_cast<int>(output.channels) - tile.first_channel;
  const auto own_channel = [](int step) { return step * kWarpChannels + lane_of_thread() * kQuad; };
  for (int slot = warp_of_thread(); slot < kExpandedRows; slot += kBlockRows) {
    const int row = tile.row(slot);
    if (row >= output.rows) continue;
    const int scale_slot = scales.row_shift == 0 ? slot : 0;
    const float zero_point = scales.zero_points == nullptr ? 0 : staged.zero_points[scale_slot];
    uint32_t words[kExpandedSteps] = {};
#pragma unroll
    for (int step = 0; step < kExpandedSteps; ++step) {
      if (own_channel(step) < channels) words[step] = codes.fetch(row, tile.first_channel + own_channel(step));
    }
#pragma unroll
    for (int step = 0; step < kExpandedSteps; ++step) {
      if (own_channel(step) >= channels) break;
      const float scale = staged.scales[scale_slot][own_channel(step) >> scales.channel_shift];
      Quad<float> values = codes.values(words[step]);
#pragma unroll
      for (float& value : values.items) value = scale * (value - zero_point);
      output.store(row, tile.first_channel + own_channel(step), values);
    }
  }
}

// The scales come with their blocks and any global scale, and get the rest here.
void expand_operand(const qc::Call& call, StoredScales scales, bool is_swizzled) {
  const WideOutput output(call.tensor("dequantized"));
  scales.data = call.tensor("weight_scale").data;
  scales.dtype = call.tensor("weight_scale").dtype;
  scales.layout = {static_cast<int>(ceil_div(output.rows, int64_t{1} << scales.row_shift)),
                   static_cast<int>(ceil_div(output.channels, int64_t{1} << scales.channel_shift)), is_swizzled};
  // ModelOpt, whose global scale multiplies, reads the code of -0 as +0.
  const NarrowCodes codes{view<const uint8_t>(call, "weight"), call.tensor("weight").dtype,
                          scales.global_scale != nullptr && !scales.global_divides};
  const int64_t tiles_down = ceil_div(is_swizzled ? scales.layout.stored_rows() : output.rows, kExpandedRows);
  const int64_t tiles_across = ceil_div(output.channels, kExpandedChannels);
  launch(call, expand_operand_tiles, grid_of(tiles_down * tiles_across), kBlockThreads, codes, scales, output,
         static_cast<unsigned>(tiles_across));
}

void run_byte_dequantize(const qc::Call& call) {
  StoredScales scales{.row_shift = 0, .channel_shift = kShiftOfAll};
  if (call.text("weight_scaling") == "tensor") scales.row_shift = kShiftOfAll;
  if (call.text("weight_scaling") == "block") scales.row_shift = scales.channel_shift = kShiftOfFp8Block;
  if (call.has_tensor("weight_zero_point")) scales.zero_points = call.data<const int>("weight_zero_point");
  expand_operand(call, scales, false);
}

void run_mx_dequantize(const qc::Call& call) {
  expand_operand(call, {.channel_shift = kShiftOfMxBlock}, has_swizzled_scales(call));
}

void run_nv_dequantize(const qc::Call& call) {
  const StoredScales scales{.channel_shift = kShiftOfNvBlock,
                            .global_scale = call.data<const float>("weight_global_scale"),
                            .global_divides = call.integer("global_divides") != 0};
  expand_operand(call, scales, has_swizzled_scales(call));
}

const qc::Registration kFp8Dequantize({.name = "fp8.dequantize.cuda",
                                       .contract = "fp8.dequantize",
                                       .run = run_byte_dequantize});
const qc::Registration kInt8Dequantize({.name = "w8a8.dequantize.cuda",
                                        .contract = "w8a8.dequantize",
                                        .run = run_byte_dequantize});
const qc::Registration kMxDequantize({.name = "mxfp4.dequantize.cuda",
                                      .contract = "mxfp4.dequantize",
                                      .accepts = "weight_dtype=e2m1,e4m3",
                                      .run = run_mx_dequantize});
const qc::Registration kNvDequantize({.name = "nvfp4.dequantize.cuda",
                                      .contract = "nvfp4.dequantize",
                                      .run = run_nv_dequantize});

}  // namespace
}  // namespace kernels::cast
