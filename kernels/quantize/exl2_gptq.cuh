// Rounding to EXL2's codes, and the loop over groups with error feedback.
#pragma once

#include "kernels/quantize/exl2_search.cuh"
#include "kernels/quantize/sweep.cuh"

namespace kernels {

struct Exl2Code {
  uint8_t code;
  half value;
};

// With a zero scale 0 / 0 is NaN, which fminf turns into the top code, as upstream does.
__device__ inline Exl2Code round_exl2(float weight, float scale, int bits, Status status) {
  const auto zero = static_cast<float>(1 << (bits - 1));
  const float code = fmaxf(0, fminf(2 * zero - 1, rintf(weight / scale) + zero));
  const half value = __float2half_rn((code - zero) * scale);
  if (isinf(__half2float(value))) status.report(QC_DATA_OUT_OF_RANGE);
  return {static_cast<uint8_t>(code), value};
}

struct Exl2Outputs {
  View<const half> scales;
  View<uint8_t> codes;
  View<half> quantized;
  Status status;
};

inline Exl2Outputs exl2_outputs(const qc::Call& call, const ScaleSearch& search) {
  return {search.scales.read_only(), view<uint8_t>(call, "codes"), view<half>(call, "quantized"), search.status};
}

struct RoundToExl2Group {
  Exl2Outputs outputs;
  Exl2Run group;

  __device__ float operator()(int64_t row, int64_t column, float weight) const {
    // Loaded as an integer: the compiler may move the fp16 __ldg out of the branch that keeps it in bounds.
    const auto* bits = reinterpret_cast<const unsigned short*>(&outputs.scales(group.first_group, column));
    const float scale = __half2float(__ushort_as_half(__ldg(bits)));
    const Exl2Code rounded = round_exl2(weight, scale, group.bits, outputs.status);
    outputs.codes(row, column) = rounded.code;
    outputs.quantized(row, column) = rounded.value;
    return __half2float(rounded.value);
  }
};

inline Sweep make_exl2_sweep(const qc::Call& call, Workspace& workspace) {
  int64_t largest_group = 0;
  for (const Exl2Run& run : exl2_runs(call)) largest_group = std::max(largest_group, run.group_size);
  return {workspace.take<float>(call.integer("k"), call.integer("n")),
          workspace.take<float>(largest_group, call.integer("n")), view<const float>(call, "factor")};
}

inline qc::Plan plan_exl2_gptq(const qc::Call& call) {
  blas(call);
  Workspace workspace(call);
  make_scale_search(call, workspace, false);
  make_exl2_sweep(call, workspace);
  return workspace.plan();
}

// The scales stay on the device, so the host enqueues the whole matrix without waiting.
// sweep_group(sweep, begin, end, round) rounds a group and corrects the rows after it.
template <class SweepGroup>
void run_exl2_gptq(const qc::Call& call, SweepGroup sweep_group) {
  Workspace workspace(call);
  const ScaleSearch search = make_scale_search(call, workspace, false);
  const Sweep sweep = make_exl2_sweep(call, workspace);
  start_search(call, search);
  start_sweep(
      call, sweep,
      {.weights = view<const float>(call, "weight"), .perm = call.data<const int>("perm"), .status = search.status});
  for (const Exl2Run& run : exl2_runs(call)) {
    for (int64_t i = 0; i < run.groups(); ++i) {
      const Exl2Run group = run.group(i);
      search_run(call, search, {.weights = sweep.weights.read_only()}, group);
      sweep_group(sweep, group.first_row, group.end_row(), RoundToExl2Group{exl2_outputs(call, search), group});
    }
  }
}

}  // namespace kernels
