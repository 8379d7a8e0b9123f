// A C++17 wrapper over kernel.h. One static qc::Registration for each kernel makes a library a plug-in.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "kernel.h"

// Hidden, so that two plug-ins in one process never share a list of kernels.
#pragma GCC visibility push(hidden)

namespace qc {

// Throw this from `plan` to decline a problem. Any other exception, from any step, is a failure.
class Refusal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Call {
 public:
  explicit Call(const qc_call& raw) : raw_(&raw) {}

  [[nodiscard]] bool has_tensor(std::string_view name) const {
    return find(raw_->tensors, raw_->tensor_count, name) != nullptr;
  }
  [[nodiscard]] const qc_tensor& tensor(std::string_view name) const {
    const qc_tensor* found = find(raw_->tensors, raw_->tensor_count, name);
    if (found == nullptr) throw std::invalid_argument("the contract has no tensor '" + std::string(name) + "'");
    return *found;
  }
  template <class T>
  [[nodiscard]] T* data(std::string_view name) const {
    return static_cast<T*>(tensor(name).data);
  }

  [[nodiscard]] int64_t integer(std::string_view name) const { return scalar(name, QC_INTEGER).integer; }
  [[nodiscard]] double real(std::string_view name) const { return scalar(name, QC_REAL).real; }
  [[nodiscard]] std::string_view text(std::string_view name) const { return scalar(name, QC_TEXT).text; }
  [[nodiscard]] std::vector<int64_t> list(std::string_view name) const {
    const qc_scalar& found = scalar(name, QC_INTEGER_LIST);
    return {found.list, found.list + found.list_size};
  }

  template <class Stream>
  [[nodiscard]] Stream stream() const {
    return static_cast<Stream>(raw_->stream);
  }
  template <class T>
  [[nodiscard]] T* prepared() const {
    return static_cast<T*>(raw_->prepared);
  }
  template <class T>
  [[nodiscard]] T* workspace() const {
    return static_cast<T*>(raw_->workspace);
  }

 private:
  template <class Named>
  static const Named* find(const Named* const* items, size_t count, std::string_view name) {
    for (size_t i = 0; i < count; ++i) {
      if (name == items[i]->name) return items[i];
    }
    return nullptr;
  }

  [[nodiscard]] const qc_scalar& scalar(std::string_view name, qc_scalar_kind kind) const {
    const qc_scalar* found = find(raw_->scalars, raw_->scalar_count, name);
    if (found == nullptr || found->kind != kind) {
      throw std::invalid_argument("the contract has no scalar '" + std::string(name) + "' of that kind");
    }
    return *found;
  }

  const qc_call* raw_;
};

struct Plan {
  size_t prepared_bytes = 0;
  size_t workspace_bytes = 0;
};

// The members mean what those of qc_kernel do.
struct Kernel {
  const char* name = nullptr;
  const char* contract = nullptr;
  const char* accepts = nullptr;
  const char* arithmetic = nullptr;
  qc_target target = QC_CUDA;
  bool deterministic = true;
  Plan (*plan)(const Call&) = nullptr;
  void (*prepare)(const Call&) = nullptr;
  void (*run)(const Call&) = nullptr;
  const char* format = nullptr;
  const char* architectures = nullptr;
};

class Registration {
 public:
  explicit Registration(const Kernel& kernel)
      : kernel_(kernel),
        raw_{sizeof(qc_kernel),
             kernel.name,
             kernel.contract,
             kernel.accepts,
             kernel.arithmetic,
             kernel.target,
             kernel.deterministic ? 1 : 0,
             &kernel_,
             kernel.plan != nullptr ? plan : nullptr,
             kernel.prepare != nullptr ? prepare : nullptr,
             kernel.run != nullptr ? run : nullptr,
             kernel.format,
             kernel.architectures} {
    all().push_back(&raw_);
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  static std::vector<const qc_kernel*>& all() {
    static std::vector<const qc_kernel*> kernels;
    return kernels;
  }

 private:
  // No exception may cross the C interface.
  template <class Step>
  static int32_t guarded(const qc_call* call, Step step) {
    try {
      step(Call(*call));
      return QC_OK;
    } catch (const std::exception& error) {
      std::snprintf(call->message, call->message_size, "%s", error.what());
      return dynamic_cast<const Refusal*>(&error) != nullptr ? QC_REFUSED : QC_FAILED;
    }
  }

  static int32_t plan(void* kernel, const qc_call* raw, qc_plan* result) {
    return guarded(raw, [&](const Call& call) {
      const Plan sizes = static_cast<Kernel*>(kernel)->plan(call);
      result->prepared_bytes = sizes.prepared_bytes;
      result->workspace_bytes = sizes.workspace_bytes;
    });
  }
  static int32_t prepare(void* kernel, const qc_call* raw) {
    return guarded(raw, static_cast<Kernel*>(kernel)->prepare);
  }
  static int32_t run(void* kernel, const qc_call* raw) { return guarded(raw, static_cast<Kernel*>(kernel)->run); }

  Kernel kernel_;
  qc_kernel raw_;
};

}  // namespace qc

#pragma GCC visibility pop

// Weak, so that every file of a plug-in may include this header.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" __attribute__((weak)) const qc_plugin* qc_get_plugin(void) {
  static const qc_plugin plugin{sizeof(qc_plugin), QC_KERNEL_ABI, qc::Registration::all().data(),
                                qc::Registration::all().size()};
  return &plugin;
}
