// EXL2 quantization: the scale search alone, with plain rounding, and with GPTQ's error feedback.
#include "kernels/quantize/exl2_gptq.cuh"

namespace kernels {
namespace {

__global__ void round_exl2_rows(Cells cells, WeightRows<float> rows, Exl2Run run, Exl2Outputs outputs) {
  if (!cells.has_this_thread()) return;
  const int64_t row = run.first_row + Cells::row();
  const Quad<float> weights = rows.load(row, lane_first_column());
  const Quad<half> scales =
      outputs.scales.load_quad(run.first_group + small_quotient(Cells::row(), run.group_size), lane_first_column());
  Quad<uint8_t> codes;
  Quad<half> values;
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const Exl2Code rounded = round_exl2(weights[i], __half2float(scales[i]), run.bits, outputs.status);
    codes[i] = rounded.code;
    values[i] = rounded.value;
  }
  outputs.codes.store_quad(row, lane_first_column(), codes);
  outputs.quantized.store_quad(row, lane_first_column(), values);
}

qc::Plan plan_exl2_search(const qc::Call& call) {
  Workspace workspace(call);
  make_scale_search(call, workspace, true);
  return workspace.plan();
}

void run_exl2_search(const qc::Call& call) {
  Workspace workspace(call);
  const ScaleSearch search = make_scale_search(call, workspace, true);
  const WeightRows<float> rows{.weights = view<const float>(call, "weight"), .status = search.status};
  start_search(call, search);
  for (const Exl2Run& run : exl2_runs(call)) search_run(call, search, rows, run);
}

void run_exl2_rtn(const qc::Call& call) {
  Workspace workspace(call);
  const ScaleSearch search = make_scale_search(call, workspace, true);
  const WeightRows<float> rows{
      .weights = view<const float>(call, "weight"), .perm = call.data<const int>("perm"), .status = search.status};
  start_search(call, search);
  for (const Exl2Run& run : exl2_runs(call)) {
    search_run(call, search, rows, run);
    launch_cells(call, round_exl2_rows, {run.rows, ceil_div(rows.weights.columns, kQuad)}, rows, run,
                 exl2_outputs(call, search));
  }
}

void run_exl2_sweeps(const qc::Call& call) {
  run_exl2_gptq(call, [&](const Sweep& sweep, int64_t begin, int64_t end, RoundToExl2Group round) {
    sweep_block(call, sweep, begin, end, round);
  });
}

const qc::Registration kExl2Search({.name = "exl2.scale_search.cuda",
                                    .contract = "exl2.scale_search",
                                    .plan = plan_exl2_search,
                                    .run = run_exl2_search});
const qc::Registration kExl2Rtn(
    {.name = "exl2.rtn.cuda", .contract = "exl2.rtn", .plan = plan_exl2_search, .run = run_exl2_rtn});
const qc::Registration kExl2Gptq(
    {.name = "exl2.gptq.cuda", .contract = "exl2.gptq", .plan = plan_exl2_gptq, .run = run_exl2_sweeps});

}  // namespace
}  // namespace kernels
