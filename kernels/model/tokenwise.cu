// What a decoder does to each token between its products: norms, rotary positions, activations, the residual sum.
#include <cuda_fp16.h>

#include "kernels/common/reduce.cuh"
#include "kernels/common/view.cuh"

namespace kernels {
namespace {

struct NormShape {
  const float* weight;
  const float* bias;  // May be null.
  float epsilon;
  bool centred;
};

// A warp takes a token. Its second and third pass find the row in L1.
__global__ void normalise_tokens(View<const float> x, NormShape norm, View<half> y) {
  const int64_t row = int64_t{blockIdx.x} * kBlockRows + threadIdx.y;
  if (row >= x.rows) return;
  const auto count = static_cast<float>(x.columns);
  float sum = 0;
  for (int64_t k = threadIdx.x; norm.centred && k < x.columns; k += kWarpSize) sum += x(row, k);
  const float mean = warp_sum(sum) / count;
  float squares = 0;
  for (int64_t k = threadIdx.x; k < x.columns; k += kWarpSize)
    squares = fmaf(x(row, k) - mean, x(row, k) - mean, squares);
  const float factor = 1 / sqrtf(warp_sum(squares) / count + norm.epsilon);
  for (int64_t k = threadIdx.x; k < x.columns; k += kWarpSize)
    y(row, k) =
        __float2half_rn(fmaf((x(row, k) - mean) * factor, norm.weight[k], norm.bias == nullptr ? 0 : norm.bias[k]));
}

// A cell is a pair of channels.
__global__ void rotate_pairs(Cells cells, View<half> x, View<const float> cosines, View<const float> sines) {
  if (!cells.has_this_thread()) return;
  const int64_t row = Cells::row();
  const int64_t head = small_quotient(Cells::column(), cosines.columns);
  const int64_t pair = Cells::column() - head * cosines.columns;
  half& first = x(row, 2 * head * cosines.columns + pair);
  half& second = (&first)[cosines.columns];
  const float a = __half2float(first);
  const float b = __half2float(second);
  first = __float2half_rn(fmaf(a, cosines(row, pair), -b * sines(row, pair)));
  second = __float2half_rn(fmaf(b, cosines(row, pair), a * sines(row, pair)));
}

struct Silu {
  __device__ static float of(float x) { return x / (1 + expf(-x)); }
};

// (1 + tanh(u)) / 2 is the logistic function of 2 u.
struct GeluTanh {
  __device__ static float of(float x) {
    constexpr float kSlope = 1.5957691216F;  // 2 sqrt(2 / pi)
    constexpr float kCubic = 0.044715F;
    return x / (1 + expf(-kSlope * x * fmaf(kCubic * x, x, 1)));
  }
};

struct Gelu {
  __device__ static float of(float x) { return x / 2 * erfcf(-x * static_cast<float>(M_SQRT1_2)); }
};

template <class Function>
__global__ void activate_values(const half* __restrict__ x, const half* __restrict__ up, int64_t count,
                                half* __restrict__ y) {
  const int64_t i = flat_thread();
  if (i < count) y[i] = __float2half_rn(Function::of(__half2float(x[i])) * (up == nullptr ? 1 : __half2float(up[i])));
}

__global__ void add_update(const half* __restrict__ update, int64_t count, float* __restrict__ stream) {
  if (flat_thread() < count) stream[flat_thread()] += __half2float(update[flat_thread()]);
}

void run_norm(const qc::Call& call) {
  const NormShape norm{call.data<const float>("weight"),
                       call.has_tensor("bias") ? call.data<const float>("bias") : nullptr,
                       static_cast<float>(call.real("epsilon")), call.integer("centred") != 0};
  launch(call, normalise_tokens, grid_of(ceil_div(call.integer("m"), kBlockRows)), standard_block(),
         view<const float>(call, "x"), norm, view<half>(call, "y"));
}

void run_rope(const qc::Call& call) {
  launch_cells(call, rotate_pairs, {call.integer("m"), call.integer("k") / 2}, view<half>(call, "x"),
               view<const float>(call, "cosines"), view<const float>(call, "sines"));
}

void run_activation(const qc::Call& call) {
  const int64_t count = call.integer("m") * call.integer("k");
  auto* kernel = call.text("function") == "silu" ? activate_values<Silu> : activate_values<GeluTanh>;
  if (call.text("function") == "gelu") kernel = activate_values<Gelu>;
  launch_flat(call, kernel, count, call.data<const half>("x"),
              call.has_tensor("up") ? call.data<const half>("up") : nullptr, count, call.data<half>("y"));
}

void run_residual(const qc::Call& call) {
  const int64_t count = call.integer("m") * call.integer("k");
  launch_flat(call, add_update, count, call.data<const half>("update"), count, call.data<float>("stream"));
}

const qc::Registration kNorm({.name = "model.norm.cuda", .contract = "model.norm", .run = run_norm});
const qc::Registration kRope({.name = "model.rope.cuda", .contract = "model.rope", .run = run_rope});
const qc::Registration kActivation({.name = "model.activation.cuda",
                                    .contract = "model.activation",
                                    .run = run_activation});
const qc::Registration kResidual({.name = "model.residual.cuda", .contract = "model.residual", .run = run_residual});

}  // namespace
}  // namespace kernels
