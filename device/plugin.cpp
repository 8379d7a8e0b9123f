#include "device/plugin.hpp"

#include <quantcheck/sim.h>

#include <algorithm>
#include <cstring>

#include "device/architectures.hpp"
#include "device/library.hpp"
#include "io/files.hpp"

namespace quantcheck {
namespace {

std::string text_or_empty(const char* text) { return text == nullptr ? "" : text; }

std::string why_unavailable(const Library& library, DeviceKind device) {
  if (device == DeviceKind::kCpu) return "it is a CUDA kernel, and the device is cpu";
  if (device == DeviceKind::kSim && QUANTCHECK_FIND(library, qc_sim_abi) == nullptr)
    return "its plug-in does not link libcudart.so.13 or .12; build it with -cudart shared";
  return {};
}

}  // namespace

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (Index axis = std::ssize(shape) - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

LoadedKernel read_kernel(const qc_kernel& given) {
  // Its author may know fewer members than we do, or more.
  qc_kernel raw{};
  std::memcpy(&raw, &given, std::min(given.struct_size, sizeof(raw)));
  require(raw.name != nullptr && raw.contract != nullptr && raw.run != nullptr,
          "a kernel lacks a name, a contract or a run step");
  runs_on(text_or_empty(raw.architectures), 0);  // It throws if they are malformed.
  return {{.name = raw.name,
           .contract = raw.contract,
           .accepts = text_or_empty(raw.accepts),
           .arithmetic = text_or_empty(raw.arithmetic),
           .deterministic = raw.deterministic != 0,
           .on_host = raw.target == QC_HOST,
           .format = text_or_empty(raw.format),
           .architectures = text_or_empty(raw.architectures)},
          raw};
}

std::vector<LoadedKernel> load_plugin(const std::string& path, DeviceKind device) {
  const Library library(path);
  auto* const get_plugin = QUANTCHECK_FIND(library, qc_get_plugin);
  require(get_plugin != nullptr, "{} is not a plug-in: it does not export qc_get_plugin", path);
  const qc_plugin* plugin = get_plugin();
  require(plugin != nullptr && plugin->abi == QC_KERNEL_ABI, "{} was not built for version {} of kernel.h", path,
          QC_KERNEL_ABI);
  require(plugin->kernel_count > 0, "{} has no kernels", path);

  std::vector<LoadedKernel> kernels;
  for (const qc_kernel* given : std::span(plugin->kernels, plugin->kernel_count)) {
    KernelInfo& info = kernels.emplace_back(reading(path, [&] { return read_kernel(*given); })).info;
    info.device = info.on_host ? DeviceKind::kCpu : device;
    info.unavailable = info.on_host ? "" : why_unavailable(library, device);
    info.plugin = path;
    // kernels/CMakeLists.txt gives the built-in plug-in this.
    if (const char* digest = library.find<const char>("quantcheck_code_digest")) info.code = digest;
    require(std::ranges::count(kernels, info.name, [](const LoadedKernel& kernel) { return kernel.info.name; }) == 1,
            "{} has two kernels named '{}'", path, info.name);
  }
  std::ranges::sort(kernels, {}, [](const LoadedKernel& kernel) { return kernel.info.name; });
  return kernels;
}

CallFrame::CallFrame(const Job& job) {
  for (const Argument& argument : job.arguments) {
    const Shape& shape = argument.spec.shape;
    const Shape& strides = strides_.emplace_back(argument.strides.empty() ? dense_strides(shape) : argument.strides);
    tensor_list_.push_back(&tensors_.emplace_back(
        qc_tensor{sizeof(qc_tensor), argument.name.c_str(), nullptr, static_cast<int32_t>(argument.spec.dtype),
                  static_cast<int32_t>(shape.size()), shape.data(), strides.data()}));
  }
  for (const auto& [name, value] : job.scalars) {
    qc_scalar& scalar =
        scalars_.emplace_back(qc_scalar{sizeof(qc_scalar), name.c_str(), static_cast<int32_t>(value.index())});
    if (const auto* integer = std::get_if<Index>(&value)) scalar.integer = *integer;
    if (const auto* real = std::get_if<double>(&value)) scalar.real = *real;
    if (const auto* text = std::get_if<std::string>(&value)) scalar.text = text->c_str();
    if (const auto* list = std::get_if<std::vector<Index>>(&value)) {
      scalar.list = list->data();
      scalar.list_size = list->size();
    }
    scalar_list_.push_back(&scalar);
  }
  call = {.struct_size = sizeof(qc_call),
          .tensors = tensor_list_.data(),
          .tensor_count = tensor_list_.size(),
          .scalars = scalar_list_.data(),
          .scalar_count = scalar_list_.size(),
          .message = message_.data(),
          .message_size = kMessageBytes};
}

}  // namespace quantcheck
