// EXL2's GPTQ with upstream's structure: for every row, one launch rounds it and one corrects the rest of its group.
// The search and the product after each group are ours, and the host never waits, so upstream itself is slower still.
#include "kernels/quantize/exl2_gptq.cuh"

namespace kernels {
namespace {

__global__ void round_row(Sweep sweep, int64_t begin, int64_t row, RoundToExl2Group round) {
  const int64_t column = flat_thread();
  if (column >= sweep.weights.columns) return;
  const float weight = sweep.weights(row, column);
  sweep.errors(row - begin, column) = (weight - round(row, column, weight)) / sweep.factor(row, row);
}

__global__ void correct_group(Cells cells, Sweep sweep, int64_t begin, int64_t row) {
  if (!cells.has_this_thread()) return;
  const int64_t later = row + 1 + Cells::row();
  float& weight = sweep.weights(later, Cells::column());
  weight = fmaf(-sweep.factor(row, later), sweep.errors(row - begin, Cells::column()), weight);
}

void run_row_launches(const qc::Call& call) {
  run_exl2_gptq(call, [&](const Sweep& sweep, int64_t begin, int64_t end, RoundToExl2Group round) {
    for (int64_t row = begin; row < end; ++row) {
      launch_flat(call, round_row, sweep.weights.columns, sweep, begin, row, round);
      if (row + 1 < end) launch_cells(call, correct_group, {end - row - 1, sweep.weights.columns}, sweep, begin, row);
    }
    correct_later_rows(call, sweep, begin, end);
  });
}

const qc::Registration kRowLaunches(
    {.name = "baseline.exl2.gptq", .contract = "exl2.gptq", .plan = plan_exl2_gptq, .run = run_row_launches});

}  // namespace
}  // namespace kernels
