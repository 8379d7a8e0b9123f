// What a decoder does to each token between its products: norms, rotary positions, activations, the residual sum.
#include <array>
#include <numbers>

#include "kernels/cpu/exponential.hpp"
#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

// Values are widened in runs that fit the stack.
constexpr int64_t kRunValues = 512;
using Run = std::array<float, kRunValues>;

template <class Task>
void for_each_token(const qc::Call& call, const Task& task) {
  for_each_piece(call.integer("m"), rows_in_task(call.integer("k")), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) task(row);
  });
}

// Runs task(first, count) over all of [m, k].
template <class Task>
void for_each_run(const qc::Call& call, const Task& task) {
  for_each_piece(call.integer("m") * call.integer("k"), rows_in_task(1), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kRunValues) task(first, std::min(kRunValues, end - first));
  });
}

void normalise_tokens(const qc::Call& call) {
  const int64_t channels = call.integer("k");
  const auto x = rows_of<const float>(call, "x");
  const auto y = rows_of<Half>(call, "y");
  const auto* weight = call.data<const float>("weight");
  const float* bias = call.has_tensor("bias") ? call.data<const float>("bias") : nullptr;
  const auto epsilon = static_cast<float>(call.real("epsilon"));
  const int64_t summed = call.integer("centred") != 0 ? channels : 0;
  for_each_token(call, [&](int64_t row) {
    const float* values = x[row];
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < summed; ++k) sum += values[k];
    const float mean = sum / static_cast<float>(channels);
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int64_t k = 0; k < channels; ++k) squares += (values[k] - mean) * (values[k] - mean);
    const float factor = 1 / std::sqrt(squares / static_cast<float>(channels) + epsilon);
    for (int64_t first = 0; first < channels; first += kRunValues) {
      const int64_t count = std::min(kRunValues, channels - first);
      Run run;
      for (int64_t i = 0; i < count; ++i) run[i] = (values[first + i] - mean) * factor * weight[first + i];
      for (int64_t i = 0; bias != nullptr && i < count; ++i) run[i] += bias[first + i];
      narrow(run.data(), count, y[row] + first);
    }
  });
}

void rotate_tokens(const qc::Call& call) {
  const int64_t channels = call.integer("k");
  const int64_t half = call.integer("head_size") / 2;
  const auto x = rows_of<Half>(call, "x");
  const auto cosines = rows_of<const float>(call, "cosines");
  const auto sines = rows_of<const float>(call, "sines");
  for_each_token(call, [&](int64_t row) {
    for (Half* head = x[row]; head < x[row] + channels; head += 2 * half) {
      for (int64_t first = 0; first < half; first += kRunValues) {
        const int64_t count = std::min(kRunValues, half - first);
        Run a;
        Run b;
        widen(head + first, count, a.data());
        widen(head + half + first, count, b.data());
        for (int64_t i = 0; i < count; ++i) {
          const float turned = a[i] * cosines[row][first + i] - b[i] * sines[row][first + i];
          b[i] = b[i] * cosines[row][first + i] + a[i] * sines[row][first + i];
          a[i] = turned;
        }
        narrow(a.data(), count, head + first);
        narrow(b.data(), count, head + half + first);
      }
    }
  });
}

template <class Function>
void activate_with(const qc::Call& call, const Function& function) {
  const auto* x = call.data<const Half>("x");
  const Half* up = call.has_tensor("up") ? call.data<const Half>("up") : nullptr;
  auto* y = call.data<Half>("y");
  for_each_run(call, [&](int64_t first, int64_t count) {
    Run values;
    widen(x + first, count, values.data());
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) values[i] = function(values[i]);
    if (up != nullptr) {
      Run factors;
      widen(up + first, count, factors.data());
      for (int64_t i = 0; i < count; ++i) values[i] *= factors[i];
    }
    narrow(values.data(), count, y + first);
  });
}

void activate_tokens(const qc::Call& call) {
  // (1 + tanh(u)) / 2 is the logistic function of 2 u.
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  constexpr float kCubic = 0.044715F;
  const std::string_view function = call.text("function");
  if (function == "silu") return activate_with(call, [](float x) { return x / (1 + exponential(-x)); });
  if (function == "gelu")
    return activate_with(call, [](float x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<float>); });
  activate_with(call, [](float x) { return x / (1 + exponential(-kSlope * x * (1 + kCubic * x * x))); });
}

void add_to_stream(const qc::Call& call) {
  const auto* update = call.data<const Half>("update");
  auto* stream = call.data<float>("stream");
  for_each_run(call, [&](int64_t first, int64_t count) {
    Run values;
    widen(update + first, count, values.data());
    for (int64_t i = 0; i < count; ++i) stream[first + i] += values[i];
  });
}

const qc::Registration kNorm(host_kernel("model.norm.cpu", "model.norm", normalise_tokens));
const qc::Registration kRope(host_kernel("model.rope.cpu", "model.rope", rotate_tokens));
const qc::Registration kActivation(host_kernel("model.activation.cpu", "model.activation", activate_tokens));
const qc::Registration kResidual(host_kernel("model.residual.cpu", "model.residual", add_to_stream));

}  // namespace
}  // namespace kernels::cpu
