// EXL2's stored tensors: packing and dequantization, with one launch for each width.
#include "kernels/layout/exl2_readable.cuh"
#include "kernels/layout/half_octet.cuh"
#include "kernels/layout/pack_columns.cuh"
#include "kernels/layout/stream_tile.cuh"

namespace kernels {
namespace {

constexpr uint8_t kPaddingScaleCode = 16;

__global__ void pack_scale_codes(Cells cells, View<const uint8_t> scale_codes, View<uint32_t> q_scale) {
  if (!cells.has_this_thread()) return;
  uint32_t word = 0;
#pragma unroll
  for (int first = 0; first < kOctet; first += kQuad) {
    const Quad<uint8_t> codes =
        scale_codes.load_quad(Cells::row(), Cells::column() * kOctet + first, kPaddingScaleCode);
#pragma unroll
    for (int i = 0; i < kQuad; ++i) word |= (codes[i] - 1U) << (kNibbleBits * (first + i));
  }
  q_scale(Cells::row(), Cells::column()) = word;
}

__global__ void write_group_table(Exl2Run run, int64_t first_word, const float* __restrict__ scale_max,
                                  half* __restrict__ q_scale_max, ushort2* __restrict__ q_groups) {
  if (flat_thread() * run.group_size >= run.rows) return;
  const int64_t group = run.first_group + flat_thread();
  q_scale_max[group] = __float2half_rn(scale_max[group]);
  q_groups[group] = make_ushort2(run.bits, first_word + flat_thread() * run.group_size * run.bits / kWordBits);
}

// A warp expands one tile; `words` starts at the run's first row.
__global__ void dequantize_exl2(Cells cells, Exl2Run run, View<const uint32_t> words, View<const uint32_t> q_scale,
                                const half* __restrict__ q_scale_max, float step_ratio, const int* __restrict__ perm,
                                View<half> weight) {
  if (Cells::row() >= cells.rows) return;
  const QuadTile tile(words, run.bits, run.rows, Cells::row() * QuadTile::kRows);
  const int own_channel = perm[run.first_row + tile.lane_row()];
  QuadScaling scaling{.biased_zeros = biased_halves<kQuad>([&](int) { return 1U << (run.bits - 1); })};
  int64_t group_end = 0;
  tile.for_each_row([&](int row, const HalfQuad& biased_codes) {
    // Groups start with an octet, so the unrolled loop asks only once.
    if (row % kOctet == 0 && row >= group_end) {
      const int64_t group_in_run = small_quotient(row, run.group_size);
      const int64_t group = run.first_group + group_in_run;
      const half step = exl2_step(q_scale_max[group], step_ratio);
      const uint32_t stored = q_scale(group, tile.column() / kOctet) >> (tile.column() % kOctet * kNibbleBits);
      scaling.scales = gather_halves<kQuad>([&](int i) { return exl2_scale(nibble(stored, i), step); });
      group_end = (group_in_run + 1) * run.group_size;
    }
    const int channel = tile.of_row(row, own_channel);
    if (tile.has_columns()) store_halves(weight, channel, tile.column(), scaling.decode(biased_codes));
  });
}

qc::Plan plan_exl2_pack(const qc::Call& call) {
  refuse_unreadable(call);
  return {};
}

void run_exl2_pack(const qc::Call& call) {
  const auto codes = view<const uint8_t>(call, "codes");
  const auto q_weight = view<uint32_t>(call, "q_weight");
  const auto q_scale = view<uint32_t>(call, "q_scale");
  int64_t first_word = 0;
  for (const Exl2Run& run : exl2_runs(call)) {
    // Every group fills whole words, so a run is one unbroken stream.
    launch_cells(call, pack_columns, {words_of(run), q_weight.columns / kQuad},
                 View<const uint8_t>{&codes(run.first_row, 0), run.rows, codes.columns}, run.bits, 1 << (run.bits - 1),
                 View<uint32_t>{&q_weight(first_word, 0), words_of(run), q_weight.columns});
    launch_flat(call, write_group_table, run.groups(), run, first_word, call.data<const float>("scale_max"),
                call.data<half>("q_scale_max"), call.data<ushort2>("q_groups"));
    first_word += words_of(run);
  }
  launch_cells(call, pack_scale_codes, {q_scale.rows, q_scale.columns}, view<const uint8_t>(call, "scale_codes"),
               q_scale);
  launch_flat(call, invert_order, codes.rows, call.data<const int>("perm"), codes.rows, call.data<int>("q_invperm"));
}

qc::Plan plan_exl2_dequantize(const qc::Call& call) {
  refuse_unreadable(call);
  return {.prepared_bytes = call.integer("k") * sizeof(int)};
}

void prepare_row_order(const qc::Call& call) {
  launch_flat(call, invert_order, call.integer("k"), call.data<const int>("q_invperm"), call.integer("k"),
              call.prepared<int>());
}

void run_exl2_dequantize(const qc::Call& call) {
  const auto q_weight = view<const uint32_t>(call, "q_weight");
  const float step_ratio = exl2_step_ratio(call);
  int64_t first_word = 0;
  for (const Exl2Run& run : exl2_runs(call)) {
    launch_cells(call, dequantize_exl2, QuadTile::cells(run.rows, q_weight.columns), run,
                 View<const uint32_t>{&q_weight(first_word, 0), words_of(run), q_weight.columns},
                 view<const uint32_t>(call, "q_scale"), call.data<const half>("q_scale_max"), step_ratio,
                 call.prepared<const int>(), view<half>(call, "weight"));
    first_word += words_of(run);
  }
}

const qc::Registration kExl2Pack(
    {.name = "exl2.pack.cuda", .contract = "exl2.pack", .plan = plan_exl2_pack, .run = run_exl2_pack});
const qc::Registration kExl2Dequantize({.name = "exl2.dequantize.cuda",
                                        .contract = "exl2.dequantize",
                                        .plan = plan_exl2_dequantize,
                                        .prepare = prepare_row_order,
                                        .run = run_exl2_dequantize});

}  // namespace
}  // namespace kernels
