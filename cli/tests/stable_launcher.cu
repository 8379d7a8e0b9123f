// model.residual through PyTorch's stable interface, as a launcher of vLLM's would do it.
#include <quantcheck/torch.hpp>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/headeronly/core/Dispatch.h>
#include <torch/headeronly/core/ScalarType.h>

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

template <class T>
__global__ void add_values(const T* first, const torch::headeronly::Half* second, T* sums, int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) sums[i] = first[i] + __ldg(second + i);
}

Tensor add(const Tensor& first, const Tensor& second) {
  constexpr int kThreads = 128;
  STD_TORCH_CHECK(first.device().is_cuda() && second.scalar_type() == ScalarType::Half, "they do not fit");
  const torch::stable::accelerator::DeviceGuard guard(first.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(first.get_device_index(), &stream));
  Tensor sums = torch::stable::empty(first.sizes(), first.scalar_type(), std::nullopt, first.device());
  if (sums.numel() == 0) return sums;
  THO_DISPATCH_SWITCH(
      first.scalar_type(), "add", THO_DISPATCH_CASE(ScalarType::Float, [&] {
        add_values<<<(sums.numel() + kThreads - 1) / kThreads, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
            first.const_data_ptr<scalar_t>(), second.const_data_ptr<torch::headeronly::Half>(),
            sums.mutable_data_ptr<scalar_t>(), sums.numel());
      }));
  STD_CUDA_KERNEL_LAUNCH_CHECK();
  return sums;
}

STABLE_TORCH_LIBRARY_IMPL(example, CUDA, library) { library.impl("add", TORCH_BOX(&add)); }

// By a detour, on which a tensor of four axes is transposed and made dense.
Tensor first_row_of(const Tensor& matrix) {
  const Tensor tiles = torch::stable::view(matrix, {matrix.size(0), -1, 2, 2});
  const Tensor turned = torch::stable::contiguous(torch::stable::transpose(tiles, 0, 2));
  return torch::stable::flatten(torch::stable::transpose(torch::stable::select(turned, 2, 0), 0, 1));
}

// The first row and the others go through views of their own.
void run(const qc::Call& call) {
  const qc::TorchCall tensors(call);
  const Tensor first = torch::stable::select(tensors["stream"], 0, 0);
  const Tensor others = torch::stable::narrow(tensors["stream"], 0, 1, call.integer("m") - 1);
  const Tensor updates = torch::stable::flatten(tensors["update"]);
  torch::stable::copy_(first, add(first, first_row_of(tensors["update"])));
  torch::stable::copy_(others, add(others, torch::stable::narrow(updates, 0, first.numel(), others.numel())));
}

const qc::Registration kResidual(
    {.name = "model.residual.stable", .contract = "model.residual", .accepts = "m<=64 k<=512 k%4", .run = run});

}  // namespace
