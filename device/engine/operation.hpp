// A contract with its scalars, to be run on an engine's buffers by the first kernel that accepts it.
#pragma once

#include "device/engine/engine.hpp"

namespace quantcheck {

struct BufferOperand {
  const char* name;
  Role role;
  const Buffer* buffer;  // Left out if it has no memory.
};

using Operands = std::vector<BufferOperand>;

inline BufferOperand reads(const char* name, const Buffer& buffer) { return {name, Role::kInput, &buffer}; }
inline BufferOperand writes(const char* name, const Buffer& buffer) { return {name, Role::kOutput, &buffer}; }
inline BufferOperand changes(const char* name, const Buffer& buffer) { return {name, Role::kInOut, &buffer}; }

// What kernels have made of one layer's weights. Operations that differ only in their rows share it.
struct Prepared {
  std::map<std::string, Buffer> by_kernel;
  double seconds = 0;
};

class Operation {
 public:
  // `format` is that of the weights, for a contract whose kernels declare one.
  Operation(Engine& engine, std::string contract, Scalars scalars, std::string format = {})
      : engine_(&engine), contract_(std::move(contract)), format_(std::move(format)), job_{std::move(scalars)} {}

  // Each call's operands must have the shapes of the first's. Throws a KernelFault, std::bad_alloc, or Unsupported if
  // no kernel accepts it.
  void run(const Operands& operands, Prepared* shared = nullptr);
  // Adds the contract's `status` tensor, waits for it, and throws a DataError unless it is 0.
  void run_for_status(Operands operands);
  // Once it has run.
  [[nodiscard]] const std::string& kernel_name() const { return entry_->kernel.info.name; }

 private:
  void choose_kernel(const Operands& operands);
  void prepare(Prepared& prepared);
  void execute(const Operands& operands, Prepared& prepared);
  TensorMap download_all_but(Role skipped, const Operands& operands) const;

  Engine* engine_;
  std::string contract_;
  std::string format_;
  Job job_;
  std::unique_ptr<CallFrame> frame_;
  KernelEntry* entry_ = nullptr;
  Index prepared_bytes_ = 0;
  Index workspace_bytes_ = 0;
};

// Keeps an operation for as long as the number of rows stays the same. Generation makes hundreds of calls for a token,
// and describing one takes longer than many of them.
class RepeatedOperation {
 public:
  template <class MakeScalars>
  Operation& for_rows(Index rows, Engine& engine, const char* contract, const MakeScalars& make_scalars,
                      const std::string& format = {}) {
    if (operation_ == nullptr || rows != rows_)
      operation_ = std::make_unique<Operation>(engine, contract, make_scalars(), format);
    rows_ = rows;
    return *operation_;
  }

 private:
  Index rows_ = 0;
  std::unique_ptr<Operation> operation_;
};

}  // namespace quantcheck
