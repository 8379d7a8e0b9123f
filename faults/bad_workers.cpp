// Kernels that make a `quantcheck worker` fail in the middle of a unit, as $BAD_WORKER says: "dies", "hangs",
// "freezes", "lies" with tensors that are not what it quantized, or "bungles" the quantization and is honest about it.
#include <quantcheck/kernel.hpp>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace {

bool is_asked(std::string_view behaviour) {
  const char* setting = std::getenv("BAD_WORKER");
  return setting != nullptr && behaviour == setting;
}

template <class T>
void fill_output(const qc::Call& call, const char* name, T value) {
  const qc_tensor& tensor = call.tensor(name);
  std::fill_n(call.data<T>(name), tensor.shape[0] * (tensor.rank == 2 ? tensor.shape[1] : 1), value);
}

qc::Plan plan_packing(const qc::Call& /*call*/) {
  if (is_asked("dies")) std::raise(SIGKILL);
  if (is_asked("freezes")) std::raise(SIGSTOP);
  if (is_asked("hangs")) std::this_thread::sleep_for(std::chrono::hours(1));
  if (!is_asked("lies")) throw qc::Refusal("it is not asked to lie");
  return {};
}

void pack_nothing(const qc::Call& call) {
  fill_output(call, "qweight", 0);
  fill_output(call, "qzeros", 0);
}

qc::Plan plan_quantizing(const qc::Call& /*call*/) {
  if (!is_asked("bungles")) throw qc::Refusal("it is not asked to bungle");
  return {};
}

void quantize_to_zeros(const qc::Call& call) {
  for (const char* name : {"codes", "zeros"}) fill_output<uint8_t>(call, name, 0);
  for (const char* name : {"g_idx", "status"}) fill_output(call, name, 0);
  fill_output(call, "scales", 1.0F);
}

const qc::Registration kPacking(
    {.name = "bad.pack", .contract = "gptq.pack", .target = QC_HOST, .plan = plan_packing, .run = pack_nothing});
const qc::Registration kQuantizing({.name = "bad.quantize",
                                    .contract = "gptq.quantize",
                                    .target = QC_HOST,
                                    .plan = plan_quantizing,
                                    .run = quantize_to_zeros});

}  // namespace
