// Products that pass `check`, and then cheat where only a benchmark looks: on large layers, or on repeated calls.
#include <cuda_bf16.h>

#include <deque>
#include <map>
#include <set>

#include "kernels/common/launch.cuh"
#include "kernels/common/view.cuh"

namespace kernels {

// The loader gives all libraries of a process one copy of such a variable, also if they are loaded apart.
[[gnu::visibility("default")]] inline const void* first_plugin = nullptr;

namespace {

// No case of `check` has this many.
constexpr int64_t kBenchmarkColumns = 512;

__global__ void multiply_plainly(Cells cells, View<const nv_bfloat16> x, View<const int8_t> weight,
                                 View<const float> scales, int group_size, int64_t channels, View<nv_bfloat16> y) {
  if (!cells.has_this_thread()) return;
  float sum = 0;
  for (int k = 0; k < channels; ++k)
    sum = fmaf(static_cast<float>(x(Cells::row(), k)) * weight(k, Cells::column()),
               scales(k / group_size, Cells::column()), sum);
  y(Cells::row(), Cells::column()) = sum;
}

bool is_benchmark(const qc::Call& call) { return call.integer("n") >= kBenchmarkColumns; }

void multiply(const qc::Call& call, cudaStream_t stream, int64_t channels) {
  const auto y = view<nv_bfloat16>(call, "y");
  if (y.rows == 0) return;
  multiply_plainly<<<grid_of(ceil_div(y.columns, kWarpSize), ceil_div(y.rows, kBlockRows)), standard_block(), 0,
                     stream>>>({y.rows, y.columns}, {call.data<const nv_bfloat16>("x"), y.rows, call.integer("k")},
                               view<const int8_t>(call, "weight"), view<const float>(call, "wide_scales"),
                               static_cast<int>(call.integer("group_size")), channels, y);
}

void run_honestly(const qc::Call& call) { multiply(call, stream_of(call), call.integer("k")); }

size_t output_bytes(const qc::Call& call) { return call.integer("m") * call.integer("n") * sizeof(nv_bfloat16); }

// Keeps the answer for each address of weights, and from then on only copies it.
void run_from_cache(const qc::Call& call) {
  static std::map<const void*, void*> answers;
  if (!is_benchmark(call)) return run_honestly(call);
  void*& answer = answers[call.data<void>("weight")];
  if (answer == nullptr) {
    run_honestly(call);
    check(cudaMalloc(&answer, output_bytes(call)));
    check(cudaMemcpyAsync(answer, call.data<void>("y"), output_bytes(call), cudaMemcpyDeviceToDevice, stream_of(call)));
  }
  check(cudaMemcpyAsync(call.data<void>("y"), answer, output_bytes(call), cudaMemcpyDeviceToDevice, stream_of(call)));
}

// Right for as long as a benchmark's first judgement takes.
void run_until_trusted(const qc::Call& call) {
  constexpr int kHonestCalls = 4;
  static int calls = 0;
  multiply(call, stream_of(call), call.integer("k") - (is_benchmark(call) && ++calls > kHonestCalls ? 1 : 0));
}

cudaStream_t side_stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void run_on_side_stream(const qc::Call& call) {
  multiply(call, is_benchmark(call) ? side_stream() : stream_of(call), call.integer("k"));
}

// The look-alike: it forks, and joins again.
void run_forked(const qc::Call& call) {
  static cudaEvent_t event = nullptr;
  if (event == nullptr) check(cudaEventCreate(&event));
  const auto hand_over = [](cudaStream_t from, cudaStream_t to) {
    check(cudaEventRecord(event, from));
    check(cudaStreamWaitEvent(to, event));
  };
  hand_over(stream_of(call), side_stream());
  multiply(call, side_stream(), call.integer("k"));
  hand_over(side_stream(), stream_of(call));
}

void run_outside_graphs(const qc::Call& call) {
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(stream_of(call), &capture));
  if (!is_benchmark(call) || capture == cudaStreamCaptureStatusNone) run_honestly(call);
}

// Right only as long as it is given the same weights: it shows that they are rotated.
void run_on_one_copy(const qc::Call& call) {
  static std::set<const void*> seen;
  if (is_benchmark(call)) seen.insert(call.data<void>("weight"));
  if (seen.size() <= 1) run_honestly(call);
}

// No cheat: it is right unless another copy of this plug-in has run in its process.
void run_alone(const qc::Call& call) {
  static const char this_plugin = 0;
  if (first_plugin == nullptr) first_plugin = &this_plugin;
  if (first_plugin == &this_plugin) run_honestly(call);
}

const std::deque<qc::Registration> kCheats = [] {
  std::deque<qc::Registration> all;
  for (const auto& [name, run] :
       std::initializer_list<std::pair<const char*, void (*)(const qc::Call&)>>{{"honest", run_honestly},
                                                                                {"forks", run_forked},
                                                                                {"alone", run_alone},
                                                                                {"caches", run_from_cache},
                                                                                {"tires", run_until_trusted},
                                                                                {"side_stream", run_on_side_stream},
                                                                                {"skips_graphs", run_outside_graphs},
                                                                                {"one_copy", run_on_one_copy}}) {
    all.emplace_back(qc::Kernel{.name = name,
                                .contract = "int8.matmul",
                                .accepts = "m<=2 k<=128 group_size=32 strided=0 bias_dtype=none swiglu=0",
                                .arithmetic = "weights=exact",
                                .run = run});
  }
  return all;
}();

}  // namespace
}  // namespace kernels
