// The dequantizer of a format whose 4-bit codes index a table. matmul/table.cuh says what such a format has; here its
// groups must also be multiples of 16 rows.
#pragma once

#include <climits>

#include "kernels/matmul/table.cuh"

namespace kernels {

// A warp takes 512 input channels of one output, in steps of 64. In each a lane takes two, which are one byte, so that
// the warp reads a whole sector.
constexpr int kTableStepChannels = 2 * kWarpSize;
constexpr int kTableSteps = 8;
// Each lane fetches the scale of so many of the warp's channels.
constexpr int kChannelsPerScale = kTableSteps * kTableStepChannels / kWarpSize;

// The product is formed in fp32, and rounded once more to T.
//   weight   [n, k], the bits of T
template <class T, class TableFormat>
__global__ void dequantize_by_table(Cells cells, TableFormat format, const __grid_constant__ CodeTable table,
                                    View<uint16_t> weight) {
  // Constant memory would serve a warp's different codes one after another. Here each value has a bank of its own.
  __shared__ float values[kTableSize];
  if (threadIdx.y == 0 && threadIdx.x < kTableSize) values[threadIdx.x] = table.values[threadIdx.x];
  __syncthreads();
  if (Cells::row() >= cells.rows) return;
  const auto output = static_cast<int>(Cells::row());
  const auto channels = static_cast<int>(weight.columns);
  const auto lane = static_cast<int>(threadIdx.x);
  const int first_channel = static_cast<int>(blockIdx.x) * kTableSteps * kTableStepChannels;
  const auto offset = [&](int step) { return step * kTableStepChannels + 2 * lane; };

  const float own_scale = format.scale(min(first_channel + lane * kChannelsPerScale, channels - 1), output);
  uint2 codes[kTableSteps]{};
#pragma unroll
  for (int step = 0; step < kTableSteps; ++step) {
    const int channel = first_channel + offset(step);
    if (channel >= channels) continue;
    // The mask and the bit let the compiler see that both codes are in one byte, which it then loads once.
    const int even = channel & (INT_MAX - 1);
    codes[step] = {format.code(even, output), format.code(even | 1, output)};
  }
#pragma unroll
  for (int step = 0; step < kTableSteps; ++step) {
    const int channel = first_channel + offset(step);
    const float scale = __shfl_sync(kAllLanes, own_scale, offset(step) / kChannelsPerScale);
    const Vector<uint16_t, 2> rounded{
        {Format<T>::bits(values[codes[step].x] * scale), Format<T>::bits(values[codes[step].y] * scale)}};
    if (channel < channels) weight.store(output, channel, rounded);
  }
}

template <class TableFormat>
void run_table_dequantizer(const qc::Call& call) {
  const auto weight = view<uint16_t>(call, "weight");
  with_activation_type(call, [&]<class T>(T) {
    launch_cells(call, dequantize_by_table<T, TableFormat>, {weight.rows, weight.columns / kChannelsPerScale},
                 TableFormat(call), TableFormat::Table::kTable, weight);
  });
}

template <class TableFormat>
qc::Kernel table_dequantizer(const char* name, const char* contract) {
  return {.name = name, .contract = contract, .run = run_table_dequantizer<TableFormat>};
}

}  // namespace kernels
