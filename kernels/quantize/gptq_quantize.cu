// The original GPTQ quantizer, with plain rounding and with error feedback (docs/formats/gptq-awq.md, section 1).
#include <algorithm>
#include <cfloat>

#include "kernels/common/workspace.cuh"
#include "kernels/quantize/sweep.cuh"

namespace kernels {
namespace {

struct GptqOutputs {
  int bits;
  bool symmetric;
  int64_t group_size;
  View<float> scales;
  View<uint8_t> zeros;
  View<uint8_t> codes;
  View<float> quantized;
  Status status;

  [[nodiscard]] __device__ float top() const { return static_cast<float>((1 << bits) - 1); }
};

GptqOutputs gptq_outputs(const qc::Call& call) {
  const int64_t group_size = call.integer("group_size");
  return {static_cast<int>(call.integer("bits")),
          call.integer("symmetric") != 0,
          group_size < 0 ? call.integer("k") : group_size,
          view<float>(call, "scales"),
          view<uint8_t>(call, "zeros"),
          view<uint8_t>(call, "codes"),
          view<float>(call, "quantized"),
          clear_status(call)};
}

struct AffineQuantizer {
  float scale;
  float zero;

  // A symmetric group's extremes fall on ties, so this must be a true division.
  [[nodiscard]] __device__ float code(float weight, float top) const {
    return fminf(fmaxf(rintf(weight / scale) + zero, 0), top);
  }
  [[nodiscard]] __device__ float value(float code) const { return scale * (code - zero); }
};

__device__ AffineQuantizer fit_quantizer(float smallest, float largest, const GptqOutputs& outputs) {
  float low = fminf(smallest, 0);
  float high = fmaxf(largest, 0);
  if (outputs.symmetric) {
    high = fmaxf(-low, high);
    low = low < 0 ? -high : low;
  }
  if (low == 0 && high == 0) {
    low = -1;
    high = 1;
  }
  const float scale = (high - low) / outputs.top();
  if (!(scale >= FLT_MIN && scale <= FLT_MAX)) outputs.status.report(QC_DATA_OUT_OF_RANGE);
  return {scale, outputs.symmetric ? (outputs.top() + 1) / 2 : rintf(fabsf(low) / scale)};
}

// A block fits one group of 128 columns and, for plain rounding, goes on to round it while it is still in the cache.
template <bool kRound>
__global__ void fit_groups(WeightRows<float> rows, int64_t first_group, GptqOutputs outputs) {
  const int64_t group = first_group + blockIdx.y;
  const int64_t begin = group * outputs.group_size;
  const int64_t end = min(begin + outputs.group_size, rows.weights.rows);
  const int64_t column = lane_first_column();
  const ColumnRange range = column_range(rows, begin, end);
  AffineQuantizer quantizers[kQuad];
  Quad<float> scales;
  Quad<uint8_t> zeros;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    quantizers[i] = fit_quantizer(range.low[i], range.high[i], outputs);
    scales[i] = quantizers[i].scale;
    zeros[i] = static_cast<uint8_t>(quantizers[i].zero);
  }
  if (threadIdx.y == 0) {
    outputs.scales.store_quad(group, column, scales);
    outputs.zeros.store_quad(group, column, zeros);
  }
  if constexpr (kRound) {
    for (int64_t row = begin + threadIdx.y; row < end; row += kBlockRows) {
      Quad<float> values = rows.weights.load_quad(row, column);
      Quad<uint8_t> codes;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        const float code = quantizers[i].code(values[i], outputs.top());
        codes[i] = static_cast<uint8_t>(code);
        values[i] = quantizers[i].value(code);
      }
      outputs.codes.store_quad(row, column, codes);
      outputs.quantized.store_quad(row, column, values);
    }
  }
}

__global__ void assign_groups(const int* __restrict__ perm, int64_t rows, int64_t group_size, bool by_channel,
                              int* __restrict__ g_idx) {
  if (flat_thread() >= rows) return;
  const int channel = perm[flat_thread()];
  g_idx[channel] = static_cast<int>(small_quotient(by_channel ? channel : flat_thread(), group_size));
}

// The read-only loads do not wait for the stores before them, which keeps them off the sweep's critical path.
struct RoundToGptqCodes {
  GptqOutputs outputs;
  const int* perm;
  const int* g_idx;

  __device__ float operator()(int64_t row, int64_t column, float weight) const {
    const int channel = __ldg(&perm[row]);
    const int group = __ldg(&g_idx[channel]);
    const AffineQuantizer quantizer{__ldg(&outputs.scales(group, column)),
                                    static_cast<float>(__ldg(&outputs.zeros(group, column)))};
    const float code = quantizer.code(weight, outputs.top());
    outputs.codes(channel, column) = static_cast<uint8_t>(code);
    outputs.quantized(channel, column) = quantizer.value(code);
    return quantizer.value(code);
  }
};

// Fits the groups that start in rows [begin, end).
template <bool kRound>
void launch_fit(const qc::Call& call, const WeightRows<float>& rows, int64_t begin, int64_t end,
                const GptqOutputs& outputs) {
  const int64_t first_group = ceil_div(begin, outputs.group_size);
  const int64_t groups = ceil_div(end, outputs.group_size) - first_group;
  if (groups == 0) return;
  launch(call, fit_groups<kRound>, grid_of(ceil_div(rows.weights.columns, kBlockColumns), groups), standard_block(),
         rows, first_group, outputs);
}

void run_gptq_rtn(const qc::Call& call) {
  const GptqOutputs outputs = gptq_outputs(call);
  launch_fit<true>(call, {.weights = view<const float>(call, "weight"), .status = outputs.status}, 0, call.integer("k"),
                   outputs);
}

Sweep make_gptq_sweep(const qc::Call& call, Workspace& workspace) {
  const int64_t rows = call.integer("k");
  return {workspace.take<float>(rows, call.integer("n")),
          workspace.take<float>(std::min(call.integer("block_size"), rows), call.integer("n")),
          view<const float>(call, "factor")};
}

qc::Plan plan_gptq_quantize(const qc::Call& call) {
  blas(call);
  Workspace workspace(call);
  make_gptq_sweep(call, workspace);
  return workspace.plan();
}

void run_gptq_quantize(const qc::Call& call) {
  Workspace workspace(call);
  const Sweep sweep = make_gptq_sweep(call, workspace);
  const GptqOutputs outputs = gptq_outputs(call);
  const auto weight = view<const float>(call, "weight");
  const int* perm = call.data<const int>("perm");
  const auto* diagonal = call.data<const float>("diagonal");
  int* g_idx = call.data<int>("g_idx");
  const bool static_groups = call.integer("static_groups") != 0;
  const bool ungrouped = call.integer("group_size") < 0;

  start_sweep(call, sweep, {weight, perm, diagonal, outputs.status});
  launch_flat(call, assign_groups, weight.rows, perm, weight.rows, outputs.group_size, static_groups, g_idx);
  // Without groups, the only scale and zero point are fitted before dead channels are cleared.
  if (static_groups || ungrouped)
    launch_fit<false>(call, {.weights = weight, .diagonal = ungrouped ? nullptr : diagonal}, 0, weight.rows, outputs);

  for (int64_t begin = 0; begin < weight.rows; begin += sweep.errors.rows) {
    const int64_t end = std::min(begin + sweep.errors.rows, weight.rows);
    if (!static_groups && !ungrouped)
      launch_fit<false>(call, {.weights = sweep.weights.read_only()}, begin, end, outputs);
    sweep_block(call, sweep, begin, end, RoundToGptqCodes{outputs, perm, g_idx});
  }
}

const qc::Registration kGptqRtn({.name = "gptq.rtn.cuda", .contract = "gptq.rtn", .run = run_gptq_rtn});
const qc::Registration kGptqQuantize(
    {.name = "gptq.quantize.cuda", .contract = "gptq.quantize", .plan = plan_gptq_quantize, .run = run_gptq_quantize});

}  // namespace
}  // namespace kernels
