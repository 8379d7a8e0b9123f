// The residual streams of many rows of text. The first few stay on the device, and the others are paged to the host.
#pragma once

#include "quant/model/decoder.hpp"

namespace quantcheck::quant {

using TokenRows = Matrix<int>;

class States {
 public:
  States(Runtime& runtime, Index resident_rows)
      : engine_(&runtime.engine()), resident_rows_(engine_->is_host() ? 0 : resident_rows) {}

  void append(Tensor stream);
  // Replaces the rows with those of `others`, which must all be on the host.
  void take(States others);
  void append_embedded(const Embedding& embedding, const TokenRows& tokens);

  [[nodiscard]] Index size() const { return std::ssize(resident_) + std::ssize(paged_); }
  [[nodiscard]] Buffer on_device(Index row) const;
  [[nodiscard]] Tensor on_host(Index row) const;

  // Takes every row through the module. Throws a DataError that names it if a result is not finite.
  void advance(Decoder& decoder, Module& module);

 private:
  Engine* engine_;
  Index resident_rows_;
  std::vector<Buffer> resident_;
  std::vector<Tensor> paged_;
};

// Returns the stream, or throws that error.
Tensor finite_output(Tensor stream, const ModuleLayout& module, Index row);

}  // namespace quantcheck::quant
