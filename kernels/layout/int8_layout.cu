// From a GPTQ layer to int8 weights with fp32 scales (docs/formats/int8.md).
#include "kernels/common/status.cuh"
#include "kernels/layout/gptq_dequantize.cuh"

namespace kernels {
namespace {

struct Int8Weights {
  View<int8_t> weight;  // [k, n]
  View<float> scales;   // [groups, n]
  int group_size;
  Status status;

  __device__ void store(int row, int64_t column, int group, const QuadScaling& scaling,
                        const HalfQuad& biased_codes) const {
    const HalfQuad differences = scaling.levels(biased_codes);
    bool expressible = true;
    Quad<int8_t> levels;
    Quad<float> steps;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int level = __half2int_rn(half_at(differences, i));
      levels[i] = static_cast<int8_t>(level);
      steps[i] = __half2float(half_at(scaling.scales, i));
      expressible = expressible && levels[i] == level;
    }
    weight.store(row, column, levels);
    if (row == group * group_size) scales.store(group, column, steps);
    if (!expressible) status.report(QC_DATA_OUT_OF_RANGE);
  }
};

__global__ void report_act_order(const int* __restrict__ g_idx, int rows, int group_size, Status status) {
  const int64_t row = flat_thread();
  if (row < rows && g_idx[row] != small_quotient(row, group_size)) status.report(QC_DATA_OUT_OF_RANGE);
}

// The conversion takes the groups to be consecutive, since its outputs mean nothing if they are not.
void run_int8_from_gptq(const qc::Call& call) {
  const GptqTensors layer(call, call.integer("bits"));
  const Status status = clear_status(call);
  launch_flat(call, report_act_order, layer.rows, call.data<const int>("g_idx"), layer.rows, layer.group_size, status);
  expand_consecutive_groups(
      call, layer,
      Int8Weights{view<int8_t>(call, "weight"), view<float>(call, "wide_scales"), layer.group_size, status});
}

const qc::Registration kInt8FromGptq({.name = "int8.from_gptq.cuda",
                                      .contract = "int8.from_gptq",
                                      .run = run_int8_from_gptq});

}  // namespace
}  // namespace kernels
